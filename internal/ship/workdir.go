package ship

import (
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"syscall"
	"time"
)

// A workDir is a run's private folder on a host. Its daemon holds the lock on a file
// in it, and writes to that file only once it has. So one that is not empty and not
// locked is a dead daemon's, and it says whether results may be waiting.
type workDir struct {
	path string
	lock *os.File

	abandoned []string // the files of some dead daemons' folders that hold results
}

const maxAbandoned = 3

const (
	lockName    = "lock"
	filesName   = "files"   // the ranks' working directory
	partialName = "partial" // becomes that when it is whole
	shippedName = "shipped" // has the fingerprints of the files as they arrived

	disposable = "disposable\n"
	hasResults = "results\n"
	lasting    = "lasting\n"   // its job may restart
	unclaimed  = "unclaimed\n" // another job has found it so, at the time of this mark

	// claimTime is how long an unclaimed folder waits for its job's next daemon.
	claimTime = 24 * time.Hour
)

// openWorkDir makes the folder, or takes over that of the host's last daemon.
func openWorkDir(cache, name string) (*workDir, error) {
	host, _ := os.Hostname() // another host that shares the cache may not see our locks
	parent := filepath.Join(cache, "work", filepath.Base("/"+host))
	w := &workDir{path: filepath.Join(parent, name)}
	if err := os.MkdirAll(w.path, 0o700); err != nil {
		return nil, err
	}
	if err := w.claim(); err != nil {
		return nil, err
	}
	others, _ := os.ReadDir(parent) // the next job tries again
	for _, other := range others {
		o := &workDir{path: filepath.Join(parent, other.Name())}
		if other.Name() != name && o.reclaim() && len(w.abandoned) < maxAbandoned {
			w.abandoned = append(w.abandoned, o.files())
		}
	}
	return w, nil
}

// claim takes the lock of a folder that exists.
func (w *workDir) claim() (err error) {
	if w.lock, err = os.OpenFile(filepath.Join(w.path, lockName), os.O_RDWR|os.O_CREATE, 0o600); err != nil {
		_ = os.Remove(w.path) // if it is empty
		return err
	}
	if tryLock(w.lock) && !w.isWhole() { // without the lock, nobody must take it for a dead daemon's
		_ = w.mark(disposable)
	}
	return nil
}

func tryLock(f *os.File) bool {
	return syscall.Flock(int(f.Fd()), syscall.LOCK_EX|syscall.LOCK_NB) == nil
}

// reclaim removes the folder if its daemon is dead, unless it holds results or its job may yet restart.
func (w *workDir) reclaim() (holdsResults bool) {
	var err error
	if w.lock, err = os.OpenFile(filepath.Join(w.path, lockName), os.O_RDWR, 0); err != nil {
		return false
	}
	defer w.release()
	info, err := w.lock.Stat()
	if err != nil || info.Size() == 0 || !tryLock(w.lock) { // a new daemon is about to lock an empty one
		return false
	}
	state, _ := io.ReadAll(io.LimitReader(w.lock, 64))
	_, err = os.Lstat(w.files())
	expired := string(state) == unclaimed && time.Since(info.ModTime()) > claimTime
	if string(state) == disposable || expired || errors.Is(err, fs.ErrNotExist) { // or the user has removed them
		_ = w.remove() // the next job tries again
		return false
	}
	if string(state) == lasting {
		_ = w.mark(unclaimed) // likewise
	}
	return string(state) == hasResults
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
	err := errors.Join(RemoveTree(partial), os.Mkdir(partial, 0o700))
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
	_ = w.mark(disposable) // or else what is left passes for results
	err := errors.Join(RemoveTree(w.files()), RemoveTree(filepath.Join(w.path, partialName)))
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
