package ship

import (
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"syscall"
)

// A workDir is a run's private folder on a host. Its daemon holds the lock on a file
// in it, and writes to that file only once it has. So one that is not empty and not
// locked is a dead daemon's, and it says whether results may be waiting.
type workDir struct {
	path string
	lock *os.File
}

const (
	lockName    = "lock"
	filesName   = "files"   // the ranks' working directory
	partialName = "partial" // becomes that when it is whole

	disposable = "disposable\n"
	hasResults = "results\n"
)

// openWorkDir makes the folder, or takes over that of the host's last daemon.
func openWorkDir(cache, name string) (*workDir, error) {
	host, _ := os.Hostname() // another host that shares the cache may not see our locks
	parent := filepath.Join(cache, "work", filepath.Base("/"+host))
	w := &workDir{path: filepath.Join(parent, name)}
	err := os.MkdirAll(w.path, 0o700)
	if err == nil {
		w.lock, err = os.OpenFile(filepath.Join(w.path, lockName), os.O_RDWR|os.O_CREATE, 0o600)
	}
	if err != nil {
		_ = os.Remove(w.path) // if it is empty
		return nil, err
	}
	if tryLock(w.lock) && !w.isWhole() { // without the lock, nobody must take it for a dead daemon's
		_ = w.mark(disposable)
	}
	others, _ := os.ReadDir(parent) // the next job tries again
	for _, other := range others {
		if other.Name() != name {
			reclaim(filepath.Join(parent, other.Name()))
		}
	}
	return w, nil
}

func tryLock(f *os.File) bool {
	return syscall.Flock(int(f.Fd()), syscall.LOCK_EX|syscall.LOCK_NB) == nil
}

func reclaim(path string) {
	lock, err := os.OpenFile(filepath.Join(path, lockName), os.O_RDWR, 0)
	if err != nil {
		return
	}
	w := &workDir{path, lock}
	if tryLock(lock) {
		if state, _ := io.ReadAll(io.LimitReader(lock, 64)); string(state) == disposable {
			_ = w.remove() // the next job tries again
		}
	}
	w.release()
}

func (w *workDir) mark(state string) error {
	_, err := w.lock.WriteAt([]byte(state), 0)
	return errors.Join(err, w.lock.Truncate(int64(len(state))))
}

func (w *workDir) files() string { return filepath.Join(w.path, filesName) }

func (w *workDir) isWhole() bool {
	_, err := os.Stat(w.files())
	return err == nil
}

// fill unpacks an archive, and gives the result its name only once it is whole.
func (w *workDir) fill(archive io.Reader) error {
	partial := filepath.Join(w.path, partialName)
	err := errors.Join(removeTree(partial), os.Mkdir(partial, 0o700))
	if err == nil {
		err = unpack(partial, archive)
	}
	if err != nil {
		return err
	}
	return os.Rename(partial, w.files())
}

// remove takes the lock last, so that another can finish what it leaves undone.
func (w *workDir) remove() error {
	err := errors.Join(removeTree(w.files()), removeTree(filepath.Join(w.path, partialName)))
	w.release() // NFS cannot remove a file that is open
	if err == nil {
		err = os.RemoveAll(w.path)
	}
	if err != nil {
		return fmt.Errorf("cannot remove the working directory: %w", err)
	}
	return nil
}

func (w *workDir) release() { _ = w.lock.Close() } // this may be the second time
