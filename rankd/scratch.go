package rankd

import (
	"cmp"
	"errors"
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"time"
)

const (
	// fileWait is how long a rank or the head is kept waiting for a small file.
	fileWait = 2 * time.Second

	// removeWait is how long all of an attempt's files may take to remove.
	removeWait = 5 * time.Second

	// maxRegistered bounds the bytes of paths that are registered for removal.
	maxRegistered = 16 << 20
)

var (
	errHung    = fmt.Errorf("the temporary folder has not answered within %v; look for a hung file system", fileWait)
	errRemoved = errors.New("the job has ended")
)

// A scratch is the files that must not outlive an attempt: its private folders,
// and the paths that its jobs have registered. It is safe for concurrent use.
// Only register and forget may be called with daemon.mu.
type scratch struct {
	name    string
	keeper  keeperPipe
	tasks   queue
	overdue atomic.Bool // a call of bounded is stuck

	writing         sync.Mutex // held while files are made, so that remove can wait for that
	tempDir, shmDir string

	mu      sync.Mutex // never held for I/O
	removed bool
	folders []*folder // the first holds the lists of paths
	paths   map[int][]string
	size    int
}

func newScratch(name string, keeper keeperPipe) *scratch {
	return &scratch{name: name, keeper: keeper, paths: make(map[int][]string)}
}

// change calls f, which makes or removes files, unless remove has begun.
func (s *scratch) change(f func() error) error {
	s.writing.Lock()
	defer s.writing.Unlock()
	s.mu.Lock()
	removed := s.removed
	s.mu.Unlock()
	if removed {
		return errRemoved
	}
	return f()
}

// create makes the private folders, unless that has been done: one for error
// files and Open MPI's session, and if it can one for shared memory.
func (s *scratch) create() (tempDir, shmDir string, err error) {
	err = s.change(func() (err error) {
		if s.tempDir == "" {
			err = s.addFolders(scratchParents())
		}
		tempDir, shmDir = s.tempDir, s.shmDir
		return err
	})
	return tempDir, shmDir, err
}

// addFolders takes a temporary folder that is full only for want of any other, since
// a rank's error file would be lost there.
func (s *scratch) addFolders(parents []string) error {
	shm, err := s.addFolder(parents[0], parents)
	if err == nil { // without it, libraries choose for themselves
		s.shmDir = shm.path
	}
	var first error
	var full string
	for _, parent := range parents[1:] {
		switch f, err := s.addFolder(parent, parents); {
		case err != nil:
			first = cmp.Or(first, err)
		case f.full:
			full = cmp.Or(full, f.path)
		default:
			s.tempDir = f.path
			return nil
		}
	}
	if s.tempDir = cmp.Or(s.shmDir, full); s.tempDir == "" {
		return first
	}
	return nil
}

func (s *scratch) addFolder(parent string, parents []string) (*folder, error) {
	path := filepath.Join(parent, s.name)
	s.keeper.tell(noteFolder, path) // first, so that there is no moment to be killed in
	f, err := createFolder(path, parents)
	if err != nil {
		s.keeper.tell(noteRemoved, path)
		return nil, err
	}
	s.mu.Lock()
	late := s.removed && s.folders == nil // remove may have stopped waiting
	if !late {
		s.folders = append(s.folders, f)
	}
	s.mu.Unlock()
	if late {
		return nil, errors.Join(errRemoved, f.remove())
	}
	return f, nil
}

// bounded is for reading or writing a small file in the private folders. Once a
// call is stuck, later ones fail at once.
func bounded[T any](s *scratch, f func() (T, error)) (T, error) {
	type result struct {
		value T
		err   error
	}
	var r result
	if s.overdue.Load() {
		return r.value, errHung
	}
	returned := make(chan struct{})
	r, ok := resultWithin(fileWait, func() (r result) {
		defer close(returned)
		r.value, r.err = f()
		return r
	})
	if ok {
		return r.value, r.err
	}
	s.overdue.Store(true)
	go func() {
		<-returned
		s.overdue.Store(false)
	}()
	return r.value, errHung
}

// write calls f, which writes a small file in the private folders.
func (s *scratch) write(f func() error) error {
	_, err := bounded(s, func() (any, error) { return nil, s.change(f) })
	return err
}

// register has paths removed with a job. It never blocks.
func (s *scratch) register(job int, paths ...string) {
	s.mu.Lock()
	defer s.mu.Unlock()
	var list strings.Builder
	for _, path := range paths {
		// A private folder is other jobs' too.
		holdsOurs := slices.ContainsFunc(s.folders, func(f *folder) bool { return strings.HasPrefix(f.path+"/", filepath.Clean(path)+"/") })
		if holdsOurs || s.size+len(path) >= maxRegistered || strings.Contains(path, "\x00") {
			continue
		}
		s.size += len(path) + 1
		s.paths[job] = append(s.paths[job], path)
		list.WriteString(path + "\x00")
	}
	if list.Len() > 0 && len(s.folders) > 0 {
		file := s.folders[0].list(job)
		// The list matters only if the daemon is killed.
		s.tasks.add(func() { _ = s.change(func() error { return appendFile(file, list.String()) }) })
	}
}

// forget removes a job's registered paths, and some files. It never blocks.
func (s *scratch) forget(job int, files []string) {
	s.tasks.add(func() {
		_ = s.change(func() error {
			s.mu.Lock()
			paths := s.paths[job]
			for _, f := range s.folders {
				files = append(files, f.list(job))
			}
			own := s.unshared(job)
			s.mu.Unlock()
			if err := removePaths(slices.Concat(own, files)); err != nil {
				return err // remove tries again, and reports it
			}
			s.mu.Lock()
			defer s.mu.Unlock()
			for _, path := range paths {
				s.size -= len(path) + 1
			}
			delete(s.paths, job)
			return nil
		})
	})
}

// unshared returns the paths that a job has registered, and no other.
func (s *scratch) unshared(job int) []string {
	own := make(map[string]bool)
	for _, path := range s.paths[job] {
		own[path] = true
	}
	for other, paths := range s.paths {
		if other != job {
			for _, path := range paths {
				delete(own, path)
			}
		}
	}
	return slices.Collect(maps.Keys(own))
}

// remove removes all, in bounded time.
func (s *scratch) remove() error {
	s.mu.Lock()
	s.removed = true
	s.mu.Unlock()
	within(fileWait, func() { _ = s.change(nil) }) // waits for the change that is under way

	s.mu.Lock()
	folders, paths := s.folders, slices.Concat(slices.Collect(maps.Values(s.paths))...)
	s.folders = nil
	s.mu.Unlock()
	return removeFolders(folders, func(f *folder) error {
		var err error
		if f == folders[0] {
			err = removePaths(paths)
		}
		err = errors.Join(err, f.remove())
		if err == nil {
			s.keeper.tell(noteRemoved, f.path)
		}
		return err
	})
}

// removeFolders calls remove for all at once, since they are on different file
// systems of which one may hang.
func removeFolders(folders []*folder, remove func(*folder) error) error {
	results := make([]chan error, len(folders))
	for i, f := range folders {
		results[i] = make(chan error, 1)
		go func() { results[i] <- remove(f) }()
	}
	timeout := time.After(removeWait)
	var errs []error
	for i, f := range folders {
		select {
		case err := <-results[i]:
			errs = append(errs, err)
		case <-timeout:
			return errors.Join(append(errs, fmt.Errorf("%s was not removed within %v; look for a hung file system", f.path, removeWait))...)
		}
	}
	return errors.Join(errs...)
}

func removePaths(paths []string) error {
	var errs []error
	for _, path := range paths {
		if _, err := os.Lstat(path); err == nil {
			errs = append(errs, os.RemoveAll(path))
		}
	}
	return errors.Join(errs...)
}
