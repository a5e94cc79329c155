package ship

import (
	"bufio"
	"cmp"
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"path/filepath"
	"sync"
	"sync/atomic"

	"github.com/golaunch/golaunch/internal/setting"
	"github.com/golaunch/golaunch/internal/words"
)

// A Config says what a run ships and collects.
type Config struct {
	Run   string
	Files *List // nil if it ships nothing
	Lasts bool  // it may restart

	Dir       string // what Collect is relative to on a host
	Collect   []string
	CollectTo string

	Log *slog.Logger

	// Failed is called if the files cannot be read.
	Failed func(error)
}

// A Head is the head's end of all of a run's streams.
type Head struct {
	Config
	key        []byte
	snapshot   func() (*snapshot, error)
	moved      atomic.Int64 // of results
	note       note
	marker     marker
	tidy       sync.Once // CollectTo
	unwritable sync.Once // the warning that it is

	mu      sync.Mutex
	size    int64                // of the snapshot, once known
	have    map[*stream]int64    // of it, by the streams of the launch under way
	peers   []peer               // of those, as a binary tree
	started chan struct{}        // closed at the end of that launch
	results map[int]*hostResults // by host

	awaited map[*stream]<-chan struct{} // those that are to bring results, each with the end of its launch

	found map[int]bool // places in Collect that some host has

	written    map[int]bool // those of them in which it has more than was shipped
	unreported int          // streams that may yet add to that
	restarting bool
	dismissed  map[int]bool // hosts whose daemons the run has told to end before its own end
	news       sync.Cond    // of those four

	tried   map[string]bool // the usual folders of all hosts that the run has logged in to, or failed to
	keeping map[int]bool    // hosts whose next daemons will want their directories
}

// NewHead begins to take the snapshot, which ends early with ctx. It must be closed.
func NewHead(ctx context.Context, c Config) *Head {
	h := &Head{Config: c, key: make([]byte, 32), have: make(map[*stream]int64), started: make(chan struct{}), results: make(map[int]*hostResults)}
	h.found, h.dismissed, h.news.L = make(map[int]bool), make(map[int]bool), &h.mu
	h.written, h.awaited = make(map[int]bool), make(map[*stream]<-chan struct{})
	h.keeping, h.tried = make(map[int]bool), make(map[string]bool)
	h.note.path = filepath.Join(c.CollectTo, "uncollected-"+c.Run+".txt")
	rand.Read(h.key)
	h.snapshot = sync.OnceValues(func() (*snapshot, error) {
		if c.Files == nil {
			return new(snapshot), nil
		}
		s, err := newSnapshot(ctx, c.Files, c.Log)
		if err != nil && ctx.Err() == nil {
			c.Failed(fmt.Errorf("cannot ship the job's files: %w", err))
		}
		return s, err
	})
	go func() { _, _ = h.snapshot() }() // during the logins
	return h
}

// Close frees the snapshot, without waiting for a file system that hangs.
func (h *Head) Close() {
	go func() {
		if s, err := h.snapshot(); err == nil && s.file != nil {
			s.file.Close()
		}
	}()
}

// Started says that the hosts so far have their files. They stop listening for each other.
func (h *Head) Started() {
	h.mu.Lock()
	defer h.mu.Unlock()
	close(h.started)
	h.started, h.peers = make(chan struct{}), nil
	clear(h.have)
}

// Progress returns how many bytes the hosts of the launch under way have, and need, together.
func (h *Head) Progress() (have, need int64) {
	h.mu.Lock()
	defer h.mu.Unlock()
	for _, n := range h.have {
		have += n
	}
	return have, h.size * int64(len(h.have))
}

// Collected returns how many bytes of results have come so far.
func (h *Head) Collected() int64 { return h.moved.Load() }

// Owed reports whether a host on which ranks may have run has yet to deliver its results and clean up.
func (h *Head) Owed() bool {
	h.mu.Lock()
	defer h.mu.Unlock()
	for _, started := range h.awaited {
		if started != h.started {
			return true
		}
	}
	return false
}

// A Target is a host, as the head knows it.
type Target struct {
	Index    int
	Name     string
	Repeated bool // an earlier host has that name, with another user or port
	Peers    bool // it may exchange chunks with other hosts
}

// A stream is the head's end of one host's.
type stream struct {
	*Head
	Target
	conn io.ReadWriteCloser
	r    *bufio.Reader
}

// Serve speaks to one daemon until it ends, and closes conn. The daemon itself says
// why it could not get the files, and [Head.Finish] what has not come back.
func (h *Head) Serve(conn io.ReadWriteCloser, t Target) {
	s := &stream{Head: h, Target: t, conn: conn, r: bufio.NewReader(conn)}
	var writers sync.WaitGroup
	defer writers.Wait()
	ended := make(chan struct{})
	defer close(ended)
	defer conn.Close()
	h.announce(func() { h.unreported, h.dismissed[t.Index], h.keeping[t.Index] = h.unreported+1, false, false })
	reported := sync.OnceFunc(func() { h.announce(func() { h.unreported-- }) })
	defer reported()

	dir, started, err := s.ship(&writers)
	if err != nil {
		h.Log.Debug("shipping has ended", "host", t.Name, "error", err)
		h.mu.Lock()
		defer h.mu.Unlock()
		delete(h.have, s)
		return
	}
	writers.Go(func() {
		select {
		case <-started:
			_, _ = conn.Write([]byte{sayStarted}) // the next read fails too
		case <-ended:
		}
	})
	if len(h.Collect) == 0 {
		if _, err := s.r.ReadByte(); err == nil && !s.keeps() { // until the daemon ends
			s.letGo()
		}
		return
	}
	s.collect(dir, started, reported)
}

// ship returns when the host is ready: its working directory, and the end of its launch.
func (s *stream) ship(writers *sync.WaitGroup) (dir string, started <-chan struct{}, err error) {
	snap, err := s.snapshot()
	if err != nil {
		return "", nil, err
	}
	o := order{Name: fmt.Sprint(s.Run, "-", s.Index), Sums: snap.sums, HasPrograms: snap.hasPrograms, Dir: s.Dir, Lasts: s.Lasts}
	for _, p := range s.Collect {
		o.Collect = append(o.Collect, []byte(p))
	}
	o.Marker, o.CollectTo = []byte(s.marker.path(&s.Config)), []byte(s.CollectTo)
	if s.Peers {
		o.Key = s.key
	}
	var hello report
	if err := send(s.conn, o); err != nil {
		return "", nil, err
	} else if err := receive(s.r, &hello, maxReport); err != nil {
		return "", nil, err
	}
	for _, dir := range hello.Abandoned[:min(len(hello.Abandoned), maxAbandoned)] {
		s.Log.Warn(words.Printable(fmt.Sprintf("host %s: results of an earlier job were not collected, and stay in %s there; if that job has ended, copy what you need, and remove that folder", s.Name, dir)))
	}
	if hello.Fresh && s.wasCutOff() {
		s.Log.Warn(fmt.Sprintf("host %s came back without its working directory; if ranks had written results there, those are lost", s.Name))
	}
	if s.Files != nil && len(s.Collect) > 0 {
		writers.Go(func() { // since the head's file system may hang
			if err := s.note.add(noteLine(s.Name, string(hello.Dir))); err != nil {
				s.unwritable.Do(func() {
					s.Log.Warn(fmt.Sprintf("the results may have to stay on the hosts, since their folder cannot be written; mend that, or choose another with %v", setting.CollectTo), "error", err)
				})
			}
		})
	}
	from, started := s.join(hello.Peer, snap.size())
	if err := send(s.conn, from); err != nil {
		return "", nil, err
	}

	wanted := make(chan []int, 2)
	defer close(wanted)
	writers.Go(func() { s.sendChunks(snap, wanted) }) // beside this, which takes reports of progress
	for {
		var m report
		if err := receive(s.r, &m, maxReport); err != nil {
			return "", nil, err
		}
		if m.Ready {
			s.setHave(snap.size())
			return string(hello.Dir), started, nil
		} else if m.Have > 0 {
			s.setHave(min(m.Have, snap.size()))
		} else {
			wanted <- m.Want
		}
	}
}

// join adds a host to the launch under way, and returns the peer that is to pass the chunks on to it.
func (s *stream) join(own *peer, size int64) (from peer, started <-chan struct{}) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.size, s.have[s] = size, 0
	if n := len(s.peers); s.Peers && n > 0 {
		from = s.peers[(n-1)/2]
	}
	if s.Peers && own != nil {
		s.peers = append(s.peers, *own)
	}
	return from, s.started
}

func (s *stream) setHave(n int64) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if _, ok := s.have[s]; ok {
		s.have[s] = n
	}
}

// chunkBuffers keeps the memory for thousands of hosts to that of those that the head is sending to.
var chunkBuffers = sync.Pool{New: func() any { return new([maxChunk]byte) }}

func (s *stream) sendChunks(snap *snapshot, wanted <-chan []int) {
	var err error
	for batch := range wanted {
		buf := chunkBuffers.Get().(*[maxChunk]byte)
		for i := 0; i < len(batch) && err == nil; i++ {
			var chunk []byte
			if chunk, err = snap.read(batch[i], buf[:]); err != nil && !errors.Is(err, errNoChunk) {
				s.Failed(fmt.Errorf("cannot read the copy of the job's files: %w", err))
			}
			err = cmp.Or(err, writeFrame(s.conn, chunk))
		}
		chunkBuffers.Put(buf)
		if err != nil {
			s.conn.Close()
		}
	}
}
