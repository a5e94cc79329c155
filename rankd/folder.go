package rankd

import (
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"sync"
	"syscall"
	"time"

	"github.com/golaunch/golaunch/internal/ship"
)

// A private folder tells whoever finds it what to remove, and whether to.
//
// Its daemon holds a lock on its record, and writes the record only once it has
// the lock. So a complete record that is not locked is a dead daemon's. The
// record names the kernel's boot, since another machine that shares the folder
// may not see the lock, and then the parents of the attempt's other folders.
// A list holds the paths that a job has registered. Each item ends with a NUL,
// and a record with an empty one.
const (
	folderPrefix = "golaunch-"
	recordName   = ".record"
	listPrefix   = ".paths-"
)

// folderName is unique to an attempt, so a removal that is late can do no harm.
func folderName(run string, host, generation, attempt int) string {
	return fmt.Sprintf("%s%s-%d-%d-%d", folderPrefix, run, host, generation, attempt)
}

// isFolderName tells those from the cache, the folder of sockets, and a user's own.
func isFolderName(name string) bool {
	var run string
	var host, generation, attempt int
	_, _ = fmt.Sscanf(name, folderPrefix+"%16s-%d-%d-%d", &run, &host, &generation, &attempt) // what fails, differs
	return name == folderName(run, host, generation, attempt) && strings.Trim(run, "abcdefghijklmnopqrstuvwxyz234567") == ""
}

// A folder is one of an attempt's private folders.
type folder struct {
	path   string
	record *os.File // locked; may be nil
	dir    *os.File // locked too, so that systemd-tmpfiles spares what is old in it; may be nil
	full   bool     // there was no room for the record
}

// scratchParents returns where private folders go: the place for shared memory,
// and then the choices for the rest.
func scratchParents() []string {
	parents := []string{"/dev/shm"}
	for _, dir := range []string{os.TempDir(), "/tmp"} {
		if dir, err := filepath.Abs(dir); err == nil && !slices.Contains(parents, dir) {
			parents = append(parents, dir)
		}
	}
	return parents
}

// bootID returns "" if the kernel does not tell.
var bootID = sync.OnceValue(func() string {
	id, _ := os.ReadFile("/proc/sys/kernel/random/boot_id")
	return strings.TrimSpace(string(id))
})

func createFolder(path string, parents []string) (*folder, error) {
	if err := os.Mkdir(path, 0o700); err != nil {
		return nil, err
	}
	// Without a record, the folder is taken for a dead job's only while it is empty.
	f := &folder{path: path}
	record, err := f.openRecord(syscall.O_CREAT | syscall.O_EXCL)
	if errors.Is(err, fs.ErrNotExist) { // another daemon has met it empty
		return createFolder(path, parents)
	}
	if err == nil {
		f.record = record
		text := "unlocked" // neither complete nor empty, so that nobody takes the folder
		if lock(record) {
			text = bootID() + "\x00" + strings.Join(parents, "\x00") + "\x00\x00"
		}
		_, err = record.WriteString(text)
	}
	if dir, err := os.Open(path); err == nil {
		f.dir = dir
		_ = syscall.Flock(int(dir.Fd()), syscall.LOCK_SH|syscall.LOCK_NB) // the job runs all the same
	}
	f.full = errors.Is(err, syscall.ENOSPC) || errors.Is(err, syscall.EDQUOT)
	return f, nil
}

func (f *folder) openRecord(flags int) (*os.File, error) {
	// NFS locks only what is open for writing.
	return os.OpenFile(filepath.Join(f.path, recordName), flags|os.O_RDWR|syscall.O_NOFOLLOW|syscall.O_NONBLOCK, 0o600)
}

func lock(f *os.File) bool { return syscall.Flock(int(f.Fd()), syscall.LOCK_EX|syscall.LOCK_NB) == nil }

func (f *folder) list(job int) string { return filepath.Join(f.path, listPrefix+strconv.Itoa(job)) }

// registered returns the paths in all of the folder's lists.
func (f *folder) registered() (paths []string) {
	entries, _ := os.ReadDir(f.path) // remove reports what is wrong with it
	for _, e := range entries {
		if strings.HasPrefix(e.Name(), listPrefix) && e.Type().IsRegular() {
			list, _ := os.ReadFile(filepath.Join(f.path, e.Name()))
			items := strings.Split(string(list), "\x00")
			paths = append(paths, items[:len(items)-1]...) // a path that was cut short is another path
		}
	}
	return paths
}

// remove takes the record last, so that another can finish what it leaves undone.
func (f *folder) remove() error {
	entries, _ := os.ReadDir(f.path) // RemoveAll reports what is wrong with it
	var errs []error
	for _, e := range entries {
		if e.Name() != recordName {
			errs = append(errs, ship.RemoveTree(filepath.Join(f.path, e.Name())))
		}
	}
	_, _ = f.record.Close(), f.dir.Close() // NFS cannot remove a file that is open
	if err := errors.Join(errs...); err != nil {
		return err
	}
	_ = syscall.Unlink(filepath.Join(f.path, recordName))
	if err := syscall.Rmdir(f.path); err == nil || errors.Is(err, fs.ErrNotExist) {
		return nil
	}
	return os.RemoveAll(f.path)
}

// ownFile returns what is at path, without following a link, if it is our user's.
func ownFile(path string) (fs.FileInfo, bool) {
	info, err := os.Lstat(path)
	return info, err == nil && int(info.Sys().(*syscall.Stat_t).Uid) == os.Geteuid()
}

func isPrivateFolder(path string) bool {
	info, ours := ownFile(path)
	return ours && info.IsDir() && info.Mode().Perm()&0o077 == 0
}

// claimFolder locks the folder at path if it is a dead daemon's, and also returns
// the parents that its record names. Otherwise it returns nil.
func claimFolder(path string) (f *folder, parents []string) {
	if !isPrivateFolder(path) {
		return nil, nil
	}
	f = &folder{path: path}
	record, err := f.openRecord(0)
	if err != nil {
		return nil, nil
	}
	text, _ := io.ReadAll(io.LimitReader(record, 16<<10))
	items, complete := strings.CutSuffix(string(text), "\x00\x00")
	boot, items, _ := strings.Cut(items, "\x00")
	if !complete || boot == "" || boot != bootID() || !lock(record) {
		_ = record.Close()
		return nil, nil
	}
	f.record = record
	return f, strings.Split(items, "\x00")
}

// reclaim removes the folder at path if it is a dead daemon's, with the other
// folders of its attempt and the registered paths that lie beside them. What
// cannot be removed is left for the next job to try.
func reclaim(path string) {
	first, parents := claimFolder(path)
	if first == nil {
		removeIfEmpty(path)
		return
	}
	folders, seen := []*folder{first}, []string{filepath.Dir(path)}
	for _, parent := range parents {
		if f, _ := claimFolder(filepath.Join(parent, filepath.Base(path))); f != nil {
			folders, seen = append(folders, f), append(seen, parent)
		}
	}
	for _, f := range folders {
		// Elsewhere the path may name another file than it did for the job, as
		// from another container, or lead through a link that is not ours.
		_ = removePaths(slices.DeleteFunc(f.registered(), func(path string) bool {
			_, ours := ownFile(path)
			return !ours || path != filepath.Clean(path) || !slices.Contains(seen, filepath.Dir(path))
		}))
	}
	for _, f := range slices.Backward(folders) {
		_ = f.remove()
	}
}

// removeIfEmpty is for the folder of a daemon that was killed just before it had
// written the record, or just after it had removed that.
func removeIfEmpty(path string) {
	if !isFolderName(filepath.Base(path)) || !isPrivateFolder(path) {
		return
	}
	f := &folder{path: path}
	if record, err := f.openRecord(0); err == nil {
		// A live daemon is about to lock it, or has done so and found the disk full.
		if info, err := record.Stat(); err == nil && info.Size() == 0 && time.Since(info.ModTime()) > time.Minute && lock(record) {
			if entries, _ := os.ReadDir(path); len(entries) == 1 { // more may be a job's on another machine
				_ = syscall.Unlink(record.Name())
			}
		}
		_ = record.Close()
	}
	_ = syscall.Rmdir(path)
}

// namesAtOnce is more than an ordinary temporary folder holds, and is read in
// about a millisecond.
const namesAtOnce = 2048

// reclaimFolders removes what dead daemons have left. Beyond the first names of a
// huge folder it goes on slowly in the background, while the process lasts.
func reclaimFolders() {
	for _, parent := range scratchParents() {
		dir, err := os.OpenFile(parent, os.O_RDONLY|syscall.O_DIRECTORY, 0)
		if err != nil || !reclaimSome(dir, parent) {
			continue
		}
		go func() {
			for more := true; more; more = reclaimSome(dir, parent) {
				time.Sleep(20 * time.Millisecond)
			}
		}()
	}
}

// reclaimSome looks at the next names in dir, and closes it if there are no more.
func reclaimSome(dir *os.File, parent string) (more bool) {
	names, _ := dir.Readdirnames(namesAtOnce)
	for _, name := range names {
		if strings.HasPrefix(name, folderPrefix) {
			reclaim(filepath.Join(parent, name))
		}
	}
	if len(names) < namesAtOnce {
		_ = dir.Close()
		return false
	}
	return true
}
