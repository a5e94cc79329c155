package rankd

import (
	"cmp"
	"encoding/hex"
	"errors"
	"fmt"
	"hash/fnv"
	"io"
	"os"
	"path/filepath"
	"strings"
)

// maxCleanup bounds the bytes of paths that ranks can register for removal.
const maxCleanup = 16 << 20

// A cleanupList lists the files and folders that must not outlive the run.
type cleanupList struct {
	paths  []string
	size   int
	keeper io.Writer // told of each, in case the daemon is killed
}

func (l *cleanupList) add(path string) {
	if l.size += len(path) + 1; l.size > maxCleanup || strings.Contains(path, "\x00") {
		return
	}
	l.paths = append(l.paths, path)
	_, _ = io.WriteString(l.keeper, path+"\x00") // the daemon can do without its keeper
}

func (l *cleanupList) remove() error {
	var errs []error
	for _, path := range l.paths {
		if _, err := os.Lstat(path); err == nil {
			errs = append(errs, os.RemoveAll(path))
		}
	}
	return errors.Join(errs...)
}

// makeScratch creates the run's private folders, unless that has been done:
// one for error files and Open MPI's session, and one for shared memory.
func (d *daemon) makeScratch() error {
	if d.node.TempDir != "" {
		return nil
	}
	d.shm, _ = d.makeFolder("/dev/shm") // without it, libraries choose for themselves
	dir, err := d.makeFolder(os.TempDir())
	if err != nil {
		dir, _ = d.makeFolder("/tmp")
	}
	if d.node.TempDir = cmp.Or(dir, d.shm); d.node.TempDir == "" {
		return err
	}
	return nil
}

func (d *daemon) makeFolder(parent string) (string, error) {
	dir, err := filepath.Abs(filepath.Join(parent, fmt.Sprintf("golaunch-%s-%d", d.Pool, d.Host)))
	if err != nil {
		return "", err
	}
	d.cleanup.add(dir) // first, so that there is no moment to be killed in
	if err := os.Mkdir(dir, 0o700); err != nil {
		return "", err
	}
	return dir, nil
}

// expectFiles registers the shared memory of MPICH 5, which removes it only
// if the job gets far enough. Its name is a hash of the job's.
func (d *daemon) expectFiles(j *job) {
	hash := fnv.New32a()
	_, _ = io.WriteString(hash, j.ranks[0].self.Job.Name)
	d.mu.Lock()
	defer d.mu.Unlock()
	for _, kind := range []string{"shm", "vci"} {
		d.cleanup.add(fmt.Sprintf("/dev/shm/mpich_%s_%x_%d", kind, hash.Sum32(), j.hostIndex))
	}
}

// Put notes the shared memory of MPICH 4, MVAPICH and Intel MPI, whose random
// name the first rank of a host tells the others. They remove it only once all
// have mapped it, which a job that fails early never gets to.
func (b backend) Put(key, value string) error {
	if strings.HasPrefix(key, "-bcast-") && len(value) < 128 {
		name, _ := hex.DecodeString(value)
		path := filepath.Clean(strings.TrimSuffix(string(name), "\x00"))
		if strings.HasPrefix(path, "/dev/shm/mpich_shar_tmp") || strings.HasPrefix(path, "/dev/shm/Intel_MPI_") {
			b.d.cleanup.add(path)
		}
	}
	return b.Rank.Put(key, value)
}
