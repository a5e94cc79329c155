package main

import (
	"bytes"
	"cmp"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"sync"
	"sync/atomic"

	"github.com/golaunch/golaunch/internal/cli"
	"github.com/golaunch/golaunch/launcher"
)

const (
	// maxOpenFiles leaves descriptors for the hosts' connections, however many
	// ranks there are. A file that had to be closed is opened again.
	maxOpenFiles = 64

	// maxHeld is the longest line that is kept whole, as in printed output.
	maxHeld = 1 << 20
)

// rankFiles writes the ranks' output to the files that the flags name.
type rankFiles struct {
	out   *cli.Output
	label func(launcher.Source) string

	attempts atomic.Int64 // that have started ranks

	mu      sync.Mutex
	open    map[string]*os.File
	created map[string]bool
	emptied outputFiles
	held    map[launcher.Source][]byte // unfinished lines
	begun   map[stream]begunLine
	err     error
}

// A stream is a rank's stdout or stderr, through all restarts and on any host.
type stream struct {
	job, rank int
	stderr    bool
}

// A begunLine is a stream's last line, if that is unfinished.
type begunLine struct {
	from    launcher.Source
	attempt int64 // that was the latest when its last bytes came, counting from 1
	cut     bool  // its process has ended
}

// newRankFiles makes the folders at once, so that a bad path costs no work.
// It returns nil if no files are asked for.
func newRankFiles(out *cli.Output) (*rankFiles, error) {
	if out.Files[0].Path == nil && out.Files[1].Path == nil {
		return nil, nil
	}
	for _, d := range out.Files {
		if err := os.MkdirAll(cmp.Or(d.Dir, "."), 0o777); err != nil {
			return nil, fileError(err)
		}
	}
	return &rankFiles{
		out:     out,
		label:   out.FileLabeller(),
		open:    make(map[string]*os.File),
		created: make(map[string]bool),
		emptied: make(outputFiles),
		held:    make(map[launcher.Source][]byte),
		begun:   make(map[stream]begunLine),
	}, nil
}

func fileError(err error) error {
	return fmt.Errorf("%w; choose a place for the ranks' output that can be written and has room", err)
}

// destination returns where a stream goes, and the source by which to name its file.
func (f *rankFiles) destination(s launcher.Source) (cli.Destination, launcher.Source) {
	s.Stderr = s.Stderr && !f.out.Merge
	if s.Stderr {
		return f.out.Files[1], s
	}
	return f.out.Files[0], s
}

// path returns the name of a stream's file, or "" if it has none.
func (f *rankFiles) path(s launcher.Source) string {
	if d, s := f.destination(s); d.Path != nil {
		return d.Path(s)
	}
	return ""
}

// started creates a rank's files, so that those of an earlier run cannot pass
// for the output of a rank that is silent.
func (f *rankFiles) started(e launcher.Event) error {
	f.mu.Lock()
	defer f.mu.Unlock()
	for _, stderr := range []bool{false, true} {
		f.append(launcher.Source{Job: e.Job, Rank: e.Rank, Host: e.Host, Stderr: stderr}, nil)
	}
	return f.err
}

// write is the job's Output.
func (f *rankFiles) write(s launcher.Source, data []byte) error {
	f.mu.Lock()
	defer f.mu.Unlock()
	key, attempt := stream{s.Job, s.Rank, s.Stderr}, f.attempts.Load()
	// The rank's other stream may have left a line in the same file. Within one
	// attempt the bytes of both go there unchanged.
	other := stream{s.Job, s.Rank, !s.Stderr}
	if line, ok := f.begun[other]; ok && !f.byLines(s) && f.path(line.from) == f.path(s) {
		if line.attempt < attempt || line.cut && attempt > 1 {
			f.endLine(line.from)
		}
		delete(f.begun, other)
	}
	line, midLine := f.begun[key]
	if line.cut { // this is the rank's next attempt
		f.endLine(line.from)
	}
	if bytes.HasSuffix(data, []byte("\n")) {
		delete(f.begun, key)
	} else {
		f.begun[key] = begunLine{from: s, attempt: attempt}
	}
	f.add(s, f.labelled(s, data, midLine && !line.cut))
	return f.err
}

// starting is the job's Starting hook.
func (f *rankFiles) starting() { f.attempts.Add(1) }

// ended is the job's OutputEnded hook.
func (f *rankFiles) ended(job, rank int, stderr bool) {
	f.mu.Lock()
	defer f.mu.Unlock()
	key := stream{job, rank, stderr}
	if line, ok := f.begun[key]; ok {
		line.cut = true
		f.begun[key] = line
	}
}

// byLines reports whether a stream's file gets only whole lines.
func (f *rankFiles) byLines(s launcher.Source) bool {
	d, _ := f.destination(s)
	other := s
	other.Stderr = !s.Stderr
	return d.Path != nil && (d.Shared || f.label != nil && f.path(other) == f.path(s))
}

func (f *rankFiles) endLine(s launcher.Source) { f.add(s, []byte("\n")) }

func (f *rankFiles) add(s launcher.Source, data []byte) {
	if f.byLines(s) {
		held := append(f.held[s], data...)
		end := 0
		if i := bytes.LastIndexByte(data, '\n'); i >= 0 {
			end = len(held) - len(data) + i + 1
		} else if len(held) > maxHeld {
			held = append(held, '\n')
			end = len(held)
			delete(f.begun, stream{s.Job, s.Rank, s.Stderr})
		}
		data, f.held[s] = held[:end], held[end:]
		if end == len(held) {
			delete(f.held, s)
		}
	}
	if len(data) > 0 {
		f.append(s, data)
	}
}

// labelled puts a label before each line that begins in text.
func (f *rankFiles) labelled(s launcher.Source, text []byte, midLine bool) (result []byte) {
	if f.label == nil {
		return text
	}
	for line := range bytes.Lines(text) {
		if !midLine {
			result = append(result, f.label(s)...)
		}
		result, midLine = append(result, line...), false
	}
	return result
}

func (f *rankFiles) append(s launcher.Source, data []byte) {
	path := f.path(s)
	if path == "" || f.err != nil {
		return
	}
	file, err := f.file(s, path)
	if err == nil && len(data) > 0 {
		_, err = file.Write(data)
	}
	if err != nil {
		f.err = fileError(err)
	}
}

// moveAside gives a file that is not empty the next name of the form PATH.~N~.
func moveAside(path string) error {
	if info, err := os.Lstat(path); err != nil || !info.Mode().IsRegular() || info.Size() == 0 {
		return nil //nolint:nilerr // opening it tells what is wrong
	}
	for n := 1; ; n++ {
		aside := fmt.Sprintf("%s.~%d~", path, n)
		if _, err := os.Lstat(aside); err != nil {
			return os.Rename(path, aside)
		}
	}
}

func (f *rankFiles) file(s launcher.Source, path string) (*os.File, error) {
	if file := f.open[path]; file != nil {
		return file, nil
	}
	for other, file := range f.open { // any will do, and ranks that take turns defeat LRU
		if len(f.open) < maxOpenFiles {
			break
		}
		if info, err := file.Stat(); err == nil && info.Mode().Type() == os.ModeNamedPipe {
			continue // its reader would see the end
		}
		delete(f.open, other)
		if err := file.Close(); err != nil {
			return nil, err
		}
	}
	if !f.created[path] {
		err := os.MkdirAll(filepath.Dir(path), 0o777)
		if d, _ := f.destination(s); err == nil && d.KeepsEarlier {
			err = moveAside(path)
		}
		if err != nil {
			return nil, err
		}
	}
	file, err := f.emptied.open(path, !f.created[path])
	if err == nil {
		f.open[path], f.created[path] = file, true
	}
	return file, err
}

// close writes what is still held, and returns the first error of all.
func (f *rankFiles) close() error {
	// A write to a dead file system must not keep a stopped job from ending.
	if !f.mu.TryLock() {
		return fileError(errors.New("a write to a rank's file has not returned"))
	}
	defer f.mu.Unlock()
	for _, line := range f.begun {
		if f.label != nil || f.byLines(line.from) {
			f.endLine(line.from)
		}
	}
	for _, file := range f.open {
		if err := file.Close(); err != nil && f.err == nil {
			f.err = fileError(err)
		}
	}
	return f.err
}
