package rankd

import (
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"slices"

	"github.com/golaunch/golaunch/internal/proto"
	"github.com/golaunch/golaunch/internal/setting"
	"github.com/golaunch/golaunch/internal/spawnkey"
	"github.com/golaunch/golaunch/pmi"
)

// Limits on the host files of one spawn, all together.
const (
	maxHostFiles    = 1 << 10
	maxHostFileText = 4 << 20
)

// Spawn reads the host files that a request names, and then passes it on. They
// are read here, since the caller may have just written them, and since a rank
// must not be able to read the head's files.
func (b backend) Spawn(s *pmi.Spawn, done func(*pmi.Job, error)) {
	if root := b.r.job.roots[b.r.self.App]; root != "" {
		for i := range s.Apps {
			s.Apps[i].Dir = portableDir(s.Apps[i].Dir, b.r.app().Dir, root)
		}
	}
	names := spawnkey.Files(s.Info)
	for _, app := range s.Apps {
		names = append(names, spawnkey.Files(app.Info)...)
	}
	if len(names) == 0 {
		b.Rank.Spawn(s, done)
		return
	}
	slices.Sort(names)
	names = slices.Compact(names)
	r, a, dir := b.r, b.r.job.attempt, b.r.app().Dir
	go func() {
		files := a.d.readHostFiles(dir, names)
		a.d.locked(func() {
			if a.state != attemptEnded && r.state != rankExited { // or else its sockets are closed
				b.SpawnWithFiles(s, files, done)
			}
		})
	}()
}

// portableDir returns a spawn's directory as other hosts can find it, where the caller's
// is within a root that is elsewhere on each. Open MPI names even the caller's own in full.
func portableDir(dir, callers, root string) string {
	if !filepath.IsAbs(dir) {
		dir = filepath.Join(callers, dir)
	}
	if within, err := filepath.Rel(root, dir); err == nil && filepath.IsLocal(within) {
		dir, _ = filepath.Rel(callers, dir) // both are absolute
	}
	return dir
}

// readHostFiles returns files up to the first that cannot be read, also if a
// file system hangs.
func (d *daemon) readHostFiles(dir string, names []string) (files []proto.HostFile) {
	room := maxHostFileText
	for i, name := range names {
		file := proto.HostFile{Name: name, Path: name}
		if !filepath.IsAbs(name) {
			file.Path = dir + "/" + name // filepath.Join would resolve ".." without regard to links
		}
		limit := room
		read, ok := resultWithin(d.Timeout, func() proto.HostFile { return readHostFile(file, limit) })
		switch {
		case !ok:
			read = file
			read.Err = fmt.Sprintf("it could not be read within %v; look for a hung file system, or raise %s", d.Timeout, setting.HostTimeout)
		case i == maxHostFiles:
			read.Err = fmt.Sprintf("the spawn names more than %d host files; join them", maxHostFiles)
		}
		files, room = append(files, read), room-len(read.Text)
		if read.Err != "" {
			break
		}
	}
	return files
}

// readHostFile fills in the text of a file, or the error.
func readHostFile(file proto.HostFile, limit int) proto.HostFile {
	text, err := readRegular(file.Path, limit+1)
	if pathErr, ok := errors.AsType[*fs.PathError](err); ok {
		err = pathErr.Err
	}
	switch {
	case err != nil:
		file.Err = fmt.Sprintf("%v; check the path, which is read on the host of the rank that spawns", err)
	case len(text) > limit:
		file.Err = fmt.Sprintf("it takes the spawn's host files over the limit of %d MiB; is this the right file?", maxHostFileText>>20)
	default:
		file.Text = string(text)
	}
	return file
}

// readRegular returns at most limit bytes of a file. It refuses pipes and
// devices, since they may never end, and /dev/stdin is the daemon's link.
func readRegular(path string, limit int) ([]byte, error) {
	if info, err := os.Stat(path); err != nil {
		return nil, err
	} else if !info.Mode().IsRegular() {
		return nil, errors.New("it is not a regular file")
	}
	f, err := os.Open(path)
	if err != nil {
		return nil, err
	}
	defer f.Close()
	return io.ReadAll(io.LimitReader(f, int64(limit)))
}
