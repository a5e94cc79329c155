package launcher

import (
	"cmp"
	"errors"
	"io"
	"reflect"
	"slices"
	"sync"
	"sync/atomic"
	"syscall"

	"github.com/golaunch/golaunch/internal/control"
	"github.com/golaunch/golaunch/internal/hook"
	"github.com/golaunch/golaunch/internal/output"
	"github.com/golaunch/golaunch/internal/pipes"
	"github.com/golaunch/golaunch/internal/proto"
	"github.com/golaunch/golaunch/wire"
)

// stdio connects the daemons' streams to the job's reader and writers.
type stdio struct {
	d        *driver
	mergers  [2]*output.Merger // for stdout and stderr; may be the same
	hosts    sync.Map          // by job, the name of each rank's host
	reading  atomic.Bool       // some host still wants input
	labelMu  sync.Mutex        // held during Job.Label
	outputMu sync.Mutex        // held during Job.Output

	noticeMu sync.Mutex
	topics   map[string]bool // of the notices so far
	notices  []output.Piece  // waiting for their turn
	size     int             // of both
	writing  bool            // the writer is running
	writer   sync.WaitGroup
}

func newStdio(d *driver) *stdio {
	s := &stdio{d: d, topics: make(map[string]bool)}
	stdout, stderr := d.job.Stdout, d.job.Stderr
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
	if f := s.d.job.Label; f != nil {
		label = func(dst []byte, from output.Origin) []byte {
			s.labelMu.Lock()
			defer s.labelMu.Unlock()
			return append(dst, f(s.source(from))...)
		}
	}
	format := output.Text(label)
	var t *tee
	if s.d.job.Output != nil {
		t, format = s.newTee(w, format)
		w = t
	} else if own, ok := w.(*pipes.Widening); ok && label == nil && pipes.IsPipe(own.File) {
		w = pipeWriter{own}
	}
	return output.NewMerger(w, format, func(err error) {
		s.d.postEvent(control.CannotWrite{Err: &OutputError{Stream: name, Err: err, ofFunc: t != nil && t.funcFailed}})
	})
}

// A pipeWriter takes floods from the head's own host without copying them. Only the
// command has one: a splice does not keep a program's other writers out of a line.
type pipeWriter struct{ *pipes.Widening }

func (w pipeWriter) Splice(batch []byte, lines output.Piped) (err error) {
	if len(batch) > 0 {
		_, err = w.Write(batch)
	}
	return cmp.Or(err, pipes.Splice(w.File, lines.Pipe, lines.Size))
}

func (s *stdio) source(from output.Origin) Source {
	source := Source{Job: from.Job, Rank: from.Rank, Stderr: from.FD != 1}
	if hosts, ok := s.hosts.Load(from.Job); ok && from.Rank >= 0 && from.Rank < len(hosts.([]string)) {
		source.Host = hosts.([]string)[from.Rank]
	}
	return source
}

// A tee calls Job.Output from a merger's Write, where a slow call counts as
// back-pressure. It keeps the pieces of each batch until then.
type tee struct {
	s      *stdio
	w      io.Writer
	ended  func(job, rank int, stderr bool) // may be nil
	pieces []teePiece

	funcFailed bool // the error of Write was that of Job.Output
}

// A teePiece has its source from the start, since a restart may move its rank while it waits.
type teePiece struct {
	from Source
	data []byte
	end  bool
}

func (s *stdio) newTee(w io.Writer, format output.Format) (*tee, output.Format) {
	t := &tee{s: s, w: w, ended: hook.From(s.d.job.ctx).OutputEnded}
	return t, func(batch []byte, p output.Piece) []byte {
		if (len(p.Data) > 0 || p.End) && t.w != nil {
			t.pieces = append(t.pieces, teePiece{s.source(p.From), slices.Clone(p.Data), p.End})
		}
		return format(batch, p)
	}
}

func (t *tee) Write(batch []byte) (n int, err error) {
	t.s.outputMu.Lock()
	for i := 0; i < len(t.pieces) && err == nil; i++ {
		p := t.pieces[i]
		if len(p.data) > 0 {
			err = t.s.d.job.Output(p.from, p.data)
		}
		if p.end && t.ended != nil {
			t.ended(p.from.Job, p.from.Rank, p.from.Stderr)
		}
	}
	t.s.outputMu.Unlock()
	t.pieces, t.funcFailed = nil, err != nil
	if err == nil {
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
	s.noticeMu.Lock()
	defer s.noticeMu.Unlock()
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
	if !s.writing {
		s.writing = true
		s.writer.Go(s.writeNotices)
	}
}

func (s *stdio) writeNotices() {
	s.noticeMu.Lock()
	defer s.noticeMu.Unlock()
	for len(s.notices) > 0 {
		batch := s.notices
		s.notices = nil
		s.noticeMu.Unlock()
		_ = s.mergers[1].NewFeed().Put(batch) // abandoned output has its own error
		s.noticeMu.Lock()
		for _, p := range batch {
			s.size -= len(p.Data)
		}
	}
	s.writing = false
}

// close writes the last output. Errors have gone to the mergers' callbacks.
func (s *stdio) close() {
	s.writer.Wait()
	_ = s.mergers[0].Close()
	if s.mergers[1] != s.mergers[0] {
		_ = s.mergers[1].Close()
	}
}

// startInput begins to copy Stdin to the streams that lead to its readers.
func (s *stdio) startInput(streams []*wire.Stream) {
	s.reading.Store(true)
	go s.copyInput(streams) // nothing waits for it, since a Read may never return
}

func (s *stdio) stopInput() { s.reading.Store(false) }

// copyInput ignores write errors: they mean that a link is gone, which the
// reader of that link reports.
func (s *stdio) copyInput(streams []*wire.Stream) {
	buf := make([]byte, 64<<10)
	for {
		if !s.reading.Load() {
			return // with no end, which would make cut input look complete
		}
		n, err := s.d.job.Stdin.Read(buf)
		for _, stream := range streams {
			if n > 0 {
				_, _ = stream.Write(buf[:n])
			}
		}
		if err != nil {
			// nohup leaves a stdin that is open only for writing.
			if !errors.Is(err, io.EOF) && !errors.Is(err, syscall.EBADF) {
				s.d.post(func() { s.d.log.Warn("cannot read stdin, so the ranks see its end", "error", err) })
			}
			break
		}
	}
	for _, stream := range streams {
		_ = stream.End()
	}
}
