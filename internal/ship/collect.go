package ship

import (
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/golaunch/golaunch/internal/setting"
)

// hostResults is what has become of one host's results, through all its daemons.
type hostResults struct {
	name   string
	folder string // within CollectTo; empty until something has arrived
	dir    string // on the host
	found  map[int]bool
	err    error // why they are still there, or nil
}

var errHostGone = errors.New("its daemon was gone before it could send them")

// collect waits for the results, which come as the daemon ends.
func (s *stream) collect(dir string, started <-chan struct{}) {
	var m report
	err := receive(s.r, &m, maxReport)
	if err != nil || !m.Results {
		select {
		case <-started:
			s.record(func(r *hostResults) { r.dir, r.err = dir, errHostGone })
		default: // no rank has run there
		}
		return
	}
	err = s.receiveResults()
	s.record(func(r *hostResults) { r.dir, r.err = dir, err })
	if err == nil {
		_, _ = s.conn.Write([]byte{sayArrived}) // without it, the host only keeps them too
		_, _ = s.r.ReadByte()                   // until it has cleaned up
	}
}

func (s *stream) record(change func(*hostResults)) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.results[s.Index] == nil {
		s.results[s.Index] = &hostResults{name: s.Name, found: make(map[int]bool)}
	}
	change(s.results[s.Index])
}

// receiveResults gives the host's folder its name only once the archive is whole.
func (s *stream) receiveResults() error {
	// An archive with no entries has only zeros, and no folder is made for it.
	if first, err := s.r.Peek(1); err == nil && first[0] == 0 {
		var last report
		_, _ = s.r.Discard(2 * entryCost) // the next read fails too
		return s.takeLast(&last, receive(s.r, &last, maxReport))
	}
	if err := os.MkdirAll(s.CollectTo, 0o777); err != nil {
		return fmt.Errorf("%w; choose another folder with %v", err, setting.CollectTo)
	}
	partial, err := os.MkdirTemp(s.CollectTo, ".partial")
	if err != nil {
		return fmt.Errorf("%w; choose another folder with %v", err, setting.CollectTo)
	}
	defer func() { _ = removeTree(partial) }() // it is gone, if all went well

	files := filepath.Join(partial, filesName) // with the user's umask, unlike its parent
	var last report
	if err = os.Mkdir(files, 0o777); err == nil {
		err = unpack(files, readerFunc(func(p []byte) (int, error) {
			n, err := s.r.Read(p)
			s.moved.Add(int64(n))
			return n, err
		}))
	}
	if err == nil {
		err = receive(s.r, &last, maxReport)
	}
	if err == nil {
		err = s.place(files)
	}
	return s.takeLast(&last, err)
}

func (s *stream) takeLast(last *report, err error) error {
	if err != nil {
		return err
	}
	s.record(func(r *hostResults) {
		for i := range s.Collect {
			r.found[i] = r.found[i] || !slices.Contains(last.Missing, i)
		}
	})
	if last.Problem != "" {
		return fmt.Errorf("not all could be read: %s", last.Problem)
	}
	return nil
}

// place moves a host's results to its folder, and what is there out of the way.
func (s *stream) place(files string) error {
	var name string
	s.record(func(r *hostResults) {
		if r.folder == "" {
			r.folder = s.folderName()
		}
		name = r.folder
	})
	folder := filepath.Join(s.CollectTo, name)
	for n := 1; exists(folder); n++ {
		if aside := fmt.Sprintf("%s.~%d~", folder, n); !exists(aside) {
			if err := os.Rename(folder, aside); err != nil && !errors.Is(err, fs.ErrNotExist) {
				return err
			}
			s.Log.Warn(fmt.Sprintf("the earlier results in %s are now in %s", folder, aside))
		}
	}
	return os.Rename(files, folder)
}

// folderName returns one that no other host of the run has. The caller holds mu.
func (s *stream) folderName() string {
	name := strings.ReplaceAll(s.Name, "/", "_")
	if strings.HasPrefix(name, ".") {
		name = "_" + name
	}
	for _, other := range s.results {
		if other.folder == name { // another user or port
			return fmt.Sprint(name, "-", s.Index)
		}
	}
	return name
}

func exists(path string) bool {
	_, err := os.Lstat(path)
	return err == nil
}

// Uncollected returns why results are still on some hosts, by the hosts' names,
// and the paths that no host had. All calls of Serve have returned.
func (h *Head) Uncollected() (errs map[string]error, nowhere []string) {
	h.mu.Lock()
	defer h.mu.Unlock()
	errs = make(map[string]error)
	found := make(map[int]bool)
	for _, index := range slices.Sorted(maps.Keys(h.results)) {
		r := h.results[index]
		if r.err != nil {
			errs[r.name] = fmt.Errorf("its results were not collected: %w; they stay in %s there", r.err, r.dir)
		}
		for i, has := range r.found {
			found[i] = found[i] || has
		}
	}
	for i, p := range h.Collect {
		if !found[i] && len(errs) == 0 {
			nowhere = append(nowhere, p)
		}
	}
	return errs, nowhere
}
