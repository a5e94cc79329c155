package launcher

import (
	"errors"
	"io"
	"reflect"
	"slices"
	"sync"
	"sync/atomic"
	"syscall"

	"github.com/golaunch/golaunch/internal/output"
	"github.com/golaunch/golaunch/internal/proto"
	"github.com/golaunch/golaunch/wire"
)

// stdio connects the daemons' streams to the job's reader and writers.
type stdio struct {
	r        *run
	mergers  [2]*output.Merger // for stdout and stderr; may be the same
	readers  atomic.Int64      // hosts that still want input
	outputMu sync.Mutex        // held during Job.Output

	topics  map[string]bool // of the notices so far
	notices []output.Piece  // waiting for their turn
	size    int             // of both
	writing bool            // a task is writing notices
}

func newStdio(r *run) *stdio {
	s := &stdio{r: r, topics: make(map[string]bool)}
	stdout, stderr := r.job.Stdout, r.job.Stderr
	s.mergers[0] = s.newMerger("stdout", stdout)
	if stdout != nil && reflect.ValueOf(stdout).Comparable() && stdout == stderr {
		s.mergers[1] = s.mergers[0] // so that lines stay whole across both
	} else {
		s.mergers[1] = s.newMerger("stderr", stderr)
	}
	return s
}

func (s *stdio) newMerger(name string, w io.Writer) *output.Merger {
	if w == nil {
		w = io.Discard
	}
	var label func([]byte, output.Origin) []byte
	if f := s.r.job.Label; f != nil {
		label = func(dst []byte, from output.Origin) []byte { return append(dst, f(s.source(from))...) }
	}
	format := output.Text(label)
	if s.r.job.Output != nil {
		w, format = s.newTee(w, format)
	}
	return output.NewMerger(w, format, func(err error) {
		s.r.post(func() { s.r.fail(&OutputError{name, err}) })
	})
}

func (s *stdio) source(from output.Origin) Source {
	source := Source{Job: from.Job, Rank: from.Rank, Stderr: from.FD != 1}
	if v, ok := s.r.sources.Load(from.Job); ok && from.Rank < len(v.(*world).ranks) {
		source.Host = v.(*world).ranks[from.Rank].host.Name
	}
	return source
}

// A tee calls Job.Output from a merger's Write, where a slow call counts as
// back-pressure. It keeps the pieces of each batch until then.
type tee struct {
	s      *stdio
	w      io.Writer
	pieces []output.Piece
}

func (s *stdio) newTee(w io.Writer, format output.Format) (io.Writer, output.Format) {
	t := &tee{s: s, w: w}
	return t, func(batch []byte, p output.Piece) []byte {
		if len(p.Data) > 0 && t.w != nil {
			t.pieces = append(t.pieces, output.Piece{From: p.From, Data: slices.Clone(p.Data)})
		}
		return format(batch, p)
	}
}

func (t *tee) Write(batch []byte) (n int, err error) {
	t.s.outputMu.Lock()
	for i := 0; i < len(t.pieces) && err == nil; i++ {
		err = t.s.r.job.Output(t.s.source(t.pieces[i].From), t.pieces[i].Data)
	}
	t.s.outputMu.Unlock()
	if t.pieces = nil; err == nil {
		n, err = t.w.Write(batch)
	}
	if err != nil {
		t.w = nil // no further Write will take the pieces
	}
	return n, err
}

// maxNotices bounds the memory for notices. More than that are dropped.
const maxNotices = 16 << 20

// notice shows a text from a rank's MPI library as if the rank had written it
// to stderr, unless another rank has said the same.
func (s *stdio) notice(m *proto.Notice) {
	if s.topics[m.Topic] || s.size+len(m.Topic)+len(m.Text) > maxNotices {
		return
	}
	s.size += len(m.Topic) + len(m.Text)
	if m.Topic != "" {
		s.topics[m.Topic] = true
	}
	// An origin of its own keeps it out of any line that the rank has begun.
	from := output.Origin{Job: m.Job, Rank: m.Rank, FD: -2}
	s.notices = append(s.notices, output.Piece{From: from, Data: []byte(m.Text), End: true})
	s.writeNotices()
}

func (s *stdio) writeNotices() {
	if s.writing || len(s.notices) == 0 {
		return
	}
	batch := s.notices
	s.notices, s.writing = nil, true
	s.r.background(func() {
		_ = s.mergers[1].NewFeed().Put(batch) // abandoned output has its own error
		s.r.post(func() {
			for _, p := range batch {
				s.size -= len(p.Data)
			}
			s.writing = false
			s.writeNotices()
		})
	})
}

// close writes the last output. Errors have gone to the mergers' callbacks.
func (s *stdio) close() {
	_ = s.mergers[0].Close()
	if s.mergers[1] != s.mergers[0] {
		_ = s.mergers[1].Close()
	}
}

// startInput begins to copy Stdin to the hosts of the ranks that get it.
func (s *stdio) startInput(w *world) {
	hosts := w.hosts
	if w.spec.Stdin == NoRank {
		return
	} else if w.spec.Stdin != AllRanks {
		hosts = []*host{w.ranks[w.spec.Stdin].host}
	}
	var streams []*wire.Stream
	for _, h := range hosts {
		if stream := h.top().link.Stdin; !slices.Contains(streams, stream) {
			streams = append(streams, stream)
		}
	}
	s.readers.Store(int64(len(hosts)))
	go s.copyInput(streams) // not a task of the run, since a Read may never return
}

func (s *stdio) inputClosed() { s.readers.Add(-1) }
func (s *stdio) stopInput()   { s.readers.Store(0) }

// copyInput ignores write errors: they mean that a link is gone, which the
// reader of that link reports.
func (s *stdio) copyInput(streams []*wire.Stream) {
	buf := make([]byte, 64<<10)
	for s.readers.Load() > 0 {
		n, err := s.r.job.Stdin.Read(buf)
		for _, stream := range streams {
			if n > 0 {
				_, _ = stream.Write(buf[:n])
			}
		}
		if err != nil {
			// nohup leaves a stdin that is open only for writing.
			if !errors.Is(err, io.EOF) && !errors.Is(err, syscall.EBADF) {
				s.r.post(func() { s.r.log.Warn("cannot read stdin, so the ranks see its end", "error", err) })
			}
			break
		}
	}
	for _, stream := range streams {
		_ = stream.End()
	}
}
