package ship

import (
	"cmp"
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/golaunch/golaunch/internal/setting"
	"github.com/golaunch/golaunch/internal/words"
)

// hostResults is what has become of one host's results, through all its daemons.
type hostResults struct {
	name   string
	usual  string // as in usualFolder
	folder string // within CollectTo; empty until something has arrived
	dir    string // on the host
	kept   bool   // they have arrived, but the host keeps its directory
	err    error  // why they are still there, or nil

	removed bool // the directory was, with results in it
}

var errHostGone = errors.New("its daemon was gone before it could send them, or its file system hangs")

// collect waits for the results, which come as the daemon ends.
func (s *stream) collect(dir string, started <-chan struct{}, reported func()) {
	s.announce(func() { s.awaited[s] = started })
	defer s.announce(func() { delete(s.awaited, s) })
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
	unwritten := slices.Concat(m.Missing, m.Untouched)
	s.announce(func() {
		for i := range s.Collect {
			s.found[i] = s.found[i] || !slices.Contains(m.Missing, i)
			s.written[i] = s.written[i] || !slices.Contains(unwritten, i)
		}
	})
	reported()
	err = s.receiveResults()
	keep := err == nil && m.Changed && (m.Linked || !s.awaitWritten(unwritten)) // a path may have been mistyped
	keep = keep || s.keeps()
	s.record(func(r *hostResults) { r.dir, r.kept, r.err, r.removed = dir, keep, err, m.Removed })
	if err == nil && !keep {
		s.letGo()
	}
}

// wasCutOff reports whether the host's last daemon has gone without delivering its results.
func (s *stream) wasCutOff() bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	r := s.results[s.Index]
	return r != nil && r.err != nil
}

// letGo has the host remove its directory.
func (s *stream) letGo() {
	_, _ = s.conn.Write([]byte{sayArrived}) // without it, the host only keeps it
	_, _ = s.r.ReadByte()                   // until it has cleaned up
}

// Keep says that the daemons of some hosts are to end within a restart, and others to follow them.
func (h *Head) Keep(hosts []int) {
	h.mu.Lock()
	defer h.mu.Unlock()
	for _, index := range hosts {
		h.keeping[index] = true
	}
}

// keeps reports whether the host is to leave its directory to its next daemon.
func (s *stream) keeps() bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.keeping[s.Index] && s.restarting && !s.dismissed[s.Index]
}

// awaitWritten reports whether other hosts have results in the paths where one has none. It waits
// for those that are still running, unless a restart or a spawn may be waiting for this one to end.
func (s *stream) awaitWritten(paths []int) bool {
	h := s.Head
	h.mu.Lock()
	defer h.mu.Unlock()
	for slices.ContainsFunc(paths, func(i int) bool { return !h.written[i] }) {
		if h.unreported == 0 || h.restarting || h.dismissed[s.Index] {
			return false
		}
		h.news.Wait()
	}
	return true
}

// SetRestarting says whether the run is between attempts.
func (h *Head) SetRestarting(restarting bool) {
	h.mu.Lock()
	defer h.mu.Unlock()
	if h.restarting = restarting; restarting {
		h.news.Broadcast()
	}
}

// Dismiss says that the daemons of some hosts are to end while the run goes on.
func (h *Head) Dismiss(hosts []int) {
	h.announce(func() {
		for _, index := range hosts {
			h.dismissed[index] = true
		}
	})
}

// announce makes a change for which awaitWritten may be waiting.
func (h *Head) announce(change func()) {
	h.mu.Lock()
	defer h.mu.Unlock()
	change()
	h.news.Broadcast()
}

func (s *stream) record(change func(*hostResults)) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.results[s.Index] == nil {
		s.results[s.Index] = &hostResults{name: s.Name, usual: s.usualFolder()}
	}
	change(s.results[s.Index])
}

// receiveResults gives the host's folder its name only once the archive is whole.
func (s *stream) receiveResults() error {
	s.tidy.Do(s.removeLeftovers)
	// An archive with no entries has only zeros, and no folder is made for it.
	if first, err := s.r.Peek(1); err == nil && first[0] == 0 {
		var last report
		_, _ = s.r.Discard(2 * entryCost) // the next read fails too
		err := receive(s.r, &last, maxReport)
		return cmp.Or(err, last.err())
	}
	partial, err := newPartial(s.CollectTo)
	if err != nil {
		return fmt.Errorf("%w; choose another folder with %v", err, setting.CollectTo)
	}
	defer func() { _ = partial.remove() }() // or else the next job does

	files := partial.files() // with the user's umask, unlike its parent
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
	return cmp.Or(err, last.err())
}

func (last *report) err() error {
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
	for n := 1; ; n++ { // other jobs may be doing the same
		if !exists(folder) {
			if err := os.Rename(files, folder); !errors.Is(err, fs.ErrExist) {
				return err
			}
		}
		aside := fmt.Sprintf("%s.~%d~", folder, n)
		if exists(aside) {
			continue
		}
		switch err := os.Rename(folder, aside); {
		case err == nil:
			s.Log.Warn(fmt.Sprintf("the earlier results in %s are now in %s", folder, aside))
		case !errors.Is(err, fs.ErrExist) && !errors.Is(err, fs.ErrNotExist):
			return err
		}
	}
}

// usualFolder returns the name that a host's results have in every run.
func (t Target) usualFolder() string {
	name := strings.ReplaceAll(t.Name, "/", "_")
	if strings.HasPrefix(name, ".") {
		name = "_" + name
	}
	if t.Repeated {
		name = fmt.Sprint(name, "-", t.Index)
	}
	return name
}

// folderName returns one that no other host of the run has. The caller holds mu.
func (s *stream) folderName() string {
	name := s.usualFolder()
	for _, other := range s.results {
		if other.folder == name { // as when a host is called node-1
			return fmt.Sprint(name, "-", s.Index)
		}
	}
	return name
}

func exists(path string) bool {
	_, err := os.Lstat(path)
	return err == nil
}

// Try says that the run logs in to a host, which may never come up.
func (h *Head) Try(t Target) {
	h.mu.Lock()
	defer h.mu.Unlock()
	if len(h.Collect) > 0 {
		h.tried[t.usualFolder()] = true
	}
}

// warnOfOlder names the folders that could pass for this run's, of hosts that had no results.
func (h *Head) warnOfOlder() {
	older := maps.Clone(h.tried)
	for _, r := range h.results {
		older[r.usual] = r.folder == "" && r.err == nil
	}
	for _, r := range h.results {
		delete(older, r.folder)
	}
	hosts := slices.DeleteFunc(slices.Sorted(maps.Keys(older)), func(name string) bool { return !older[name] || !exists(filepath.Join(h.CollectTo, name)) })
	if len(hosts) > 0 {
		h.Log.Warn(fmt.Sprintf("what %s holds for %s is from another job, since this one left no results there", h.CollectTo, words.Hosts(hosts)))
	}
}

// Left is what a run has not brought back.
type Left struct {
	Errs    map[string]error  // why results are still on some hosts, by their names
	Nowhere []string          // the paths that no host had
	Kept    map[string]string // directories with other files, which may be what those meant; by host
}

// Finish returns what is left, and leaves only that in the note. All calls of Serve have returned.
func (h *Head) Finish() Left {
	left := Left{Errs: make(map[string]error), Kept: make(map[string]string)}
	h.marker.remove()
	h.warnOfOlder()
	var lines strings.Builder
	for _, index := range slices.Sorted(maps.Keys(h.results)) {
		switch r := h.results[index]; {
		case r.removed:
			left.Errs[r.name] = fmt.Errorf("its results were not collected: %s was removed while the job ran; keep cleaners away from it", r.dir)
		case r.err != nil:
			left.Errs[r.name] = fmt.Errorf("its results were not collected: %w; they stay in %s there", r.err, r.dir)
			lines.WriteString(noteLine(r.name, r.dir))
		case r.kept:
			left.Kept[r.name] = r.dir
			lines.WriteString(noteLine(r.name, r.dir))
		}
	}
	for i, p := range h.Collect {
		if !h.found[i] && len(left.Errs) == 0 {
			left.Nowhere = append(left.Nowhere, p)
		}
	}
	if err := h.note.end(lines.String()); err != nil {
		h.Log.Warn("the note of where results are is out of date", "error", err)
	}
	return left
}
