package lease

import (
	"bufio"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"net"
	"slices"
	"sync"
	"sync/atomic"
	"syscall"
	"time"

	"github.com/golaunch/golaunch/internal/peer"
)

const (
	// maxMessage is enough for the most ranks and hosts that a job can have.
	maxMessage = 256 << 20

	// maxNotices is how many may wait for a job that is not reading. Half are for the log.
	maxNotices = 256

	// callWait is how long a caller may take to say what it wants.
	callWait = time.Minute

	warn = slog.LevelWarn
)

// readMessage reads a line of JSON, and nothing behind it.
func readMessage(r *bufio.Reader, message any) error {
	var line []byte
	for len(line) <= maxMessage {
		part, err := r.ReadSlice('\n')
		if line = append(line, part...); err == nil {
			return json.Unmarshal(line, message)
		} else if !errors.Is(err, bufio.ErrBufferFull) {
			return err
		}
	}
	return errors.New("the message is too long")
}

func writeMessage(w io.Writer, message any) error { return json.NewEncoder(w).Encode(message) }

// Serve answers one connection, and closes it. It ignores that connection's
// errors, which only the caller could care about.
func (p *Pool) Serve(conn net.Conn) {
	defer conn.Close()
	r := bufio.NewReaderSize(direct(conn), 512)
	var c call
	_ = conn.SetReadDeadline(time.Now().Add(callWait))
	if readMessage(r, &c) != nil {
		return
	}
	_ = conn.SetReadDeadline(time.Time{})
	switch {
	case c.For == forStatus:
		_ = writeMessage(conn, p.status())
	case c.For == forStop:
		_ = writeMessage(conn, p.status())
		p.Close()
		select {} // the caller waits for the end of the process
	case c.Build != p.Build:
		_ = writeMessage(conn, Info{Build: p.Build})
	case c.For == forJob:
		p.serveJob(conn, r)
	case c.For == forDaemon:
		p.serveLink(conn, r, c)
	}
}

// Refuse answers a connection in place of a pool that could not be opened. It
// reports whether that was a job's, and calls closing before it tells one.
func Refuse(conn net.Conn, why error, closing func()) (told bool) {
	defer conn.Close()
	var c call
	if readMessage(bufio.NewReader(conn), &c) != nil || c.For != forJob {
		return false
	}
	closing()
	_ = writeMessage(conn, Info{Build: c.Build, Err: why.Error()})
	return true
}

func (p *Pool) serveJob(conn net.Conn, r *bufio.Reader) {
	j := p.admit()
	if j == nil {
		p.Closing() // so that the command finds no socket, and starts another pool
		return
	}
	defer p.dismiss(j)
	defer context.AfterFunc(p.open, func() { _ = conn.SetDeadline(time.Now().Add(time.Second)) })() // for the last notices
	if err := p.checkRoom(conn); err != nil {
		_ = writeMessage(conn, Info{Build: p.Build, Err: err.Error()})
		return
	}
	request := new(Request)
	if writeMessage(conn, p.info) != nil || readMessage(r, request) != nil {
		return
	}
	if p.info.Slurm {
		_, _ = p.limits() // now, without the mutex
	}
	defer p.listeners.add(j, request.Verbose)()
	if socket, ok := conn.(*net.UnixConn); ok {
		j.head, _ = peer.Verify(socket) // without it, a suspended job is only not woken
	}
	p.mu.Lock()
	p.enqueue(j, request)
	p.mu.Unlock()

	left := make(chan struct{})
	go func() {
		defer close(left)
		for _, err := r.ReadByte(); err == nil; _, err = r.ReadByte() {
			p.delay()
		}
	}()
	for {
		select {
		case n := <-j.notices:
			_ = writeMessage(conn, n) // the job may have left, but not yet its daemon on this host
		case <-left:
			return
		}
	}
}

// checkRoom keeps the jobs that wait from taking the descriptors that those with
// a grant need for their hosts. Neither could then go on.
func (p *Pool) checkRoom(conn net.Conn) error {
	var limit syscall.Rlimit
	if _, isSocket := conn.(syscall.Conn); !isSocket || syscall.Getrlimit(syscall.RLIMIT_NOFILE, &limit) != nil {
		return nil
	}
	p.mu.Lock()
	defer p.mu.Unlock()
	const margin, perLogin = 16, 4
	files, slots := int(min(limit.Cur, 1<<30)), 0
	for _, h := range p.hosts {
		slots += h.slots
	}
	files -= min(margin+perLogin*len(p.hosts), files/2) // in a tree, few of many hosts have a login here
	most := max(files-slots, files/3, 1)
	if len(p.queue) == 0 && len(p.jobs) <= slots { // it need not wait, and takes two at least
		most = max(most, files/2)
	}
	if len(p.jobs) > most {
		return fmt.Errorf("%d jobs are running or waiting, and the pool's limit of %d open files allows no more; start fewer at once, as with xargs -P, or raise ulimit -Hn for a new pool", len(p.jobs)-1, limit.Cur)
	}
	return nil
}

func (p *Pool) admit() *job {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.state == closing {
		return nil
	}
	p.clock++
	j := &job{number: p.clock, notices: make(chan Notice, maxNotices)}
	p.jobs[j.number] = j
	return j
}

func (p *Pool) dismiss(j *job) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.leave(j)
}

// notify never blocks. A job that reads nothing loses the notices that it can do without.
func (j *job) notify(n Notice) {
	if (n.Log != nil || n.Link != nil) && len(j.notices) >= maxNotices/2 {
		return
	}
	select {
	case j.notices <- n:
	default: // each of the others is sent once
	}
}

// listeners are the jobs that get the pool's log. They have a mutex of their own,
// since records are written under the pool's.
type listeners struct {
	mu      sync.Mutex
	jobs    map[*job]bool // whether each is verbose
	verbose atomic.Int32
}

func (l *listeners) add(j *job, verbose bool) (remove func()) {
	count := int32(0)
	if verbose {
		count = 1
	}
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.jobs == nil {
		l.jobs = make(map[*job]bool)
	}
	l.jobs[j] = verbose
	l.verbose.Add(count)
	return func() {
		l.mu.Lock()
		defer l.mu.Unlock()
		delete(l.jobs, j)
		l.verbose.Add(-count)
	}
}

// A broadcast is a log handler that tells the listeners.
type broadcast struct {
	to    *listeners
	attrs []string
}

func (b *broadcast) Enabled(_ context.Context, level slog.Level) bool {
	return level >= slog.LevelInfo || b.to.verbose.Load() > 0
}

func (b *broadcast) Handle(_ context.Context, r slog.Record) error {
	record := &Record{r.Level, r.Message, b.with(slices.Collect(r.Attrs)).attrs}
	b.to.mu.Lock()
	defer b.to.mu.Unlock()
	for j, verbose := range b.to.jobs {
		if verbose || r.Level >= slog.LevelInfo {
			j.notify(Notice{Log: record})
		}
	}
	return nil
}

func (b *broadcast) WithAttrs(attrs []slog.Attr) slog.Handler { return b.with(attrs) }
func (b *broadcast) WithGroup(string) slog.Handler            { return b }

func (b *broadcast) with(attrs []slog.Attr) *broadcast {
	next := &broadcast{b.to, slices.Clip(b.attrs)}
	for _, a := range attrs {
		next.attrs = append(next.attrs, a.Key, a.Value.Resolve().String())
	}
	return next
}
