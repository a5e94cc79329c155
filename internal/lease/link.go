package lease

import (
	"context"
	"encoding/binary"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net"
	"slices"
	"strings"
	"time"

	"github.com/golaunch/golaunch/internal/pipes"
	"github.com/golaunch/golaunch/internal/proto"
	"github.com/golaunch/golaunch/internal/setting"
)

// This file carries a job's link to one of its daemons. What comes from the daemon
// reaches the job in frames: four bytes of length, and that much data. A length with
// lastFrame added marks an [end], since a closed socket could not say why it was.
const lastFrame = 1 << 31

// lossWait is how long after a stream has broken its host may be found lost.
const lossWait = 2 * time.Second

// A link is a job's use of a stream.
type link struct {
	host   *host
	cancel context.CancelFunc // tells the daemon that the job has left
	ended  bool               // nothing of the job is left on the host, as far as can be known
}

var errClosed = errors.New("the pool has been stopped")

// serveLink joins a connection to a daemon, until that has cleaned up. In is
// what the job writes.
func (p *Pool) serveLink(conn net.Conn, in io.Reader, c call) {
	ctx, cancel := context.WithCancel(p.open)
	defer cancel()
	defer context.AfterFunc(ctx, func() { _ = conn.Close() })()
	out := &frameWriter{conn: conn}

	p.mu.Lock()
	defer p.mu.Unlock()
	j := p.jobs[c.Job]
	if j == nil || j.left || c.Share < 0 || c.Share >= len(j.links) {
		p.unlocked(func() { out.finish(end{Err: "the pool has no such share of a job"}) })
		return
	}
	l, earlier := &link{host: p.hosts[j.grant.Shares[c.Share].Host].current(), cancel: cancel}, j.links[c.Share]
	j.links[c.Share] = l
	if earlier != nil { // no two daemons of a job are on a host at once
		earlier.cancel()
		p.await(p.open, func() bool { return earlier.ended })
	}
	result := p.carry(ctx, j, l.host, in, out)
	l.ended = true
	p.announce()
	if j.left {
		p.leave(j)
	}
	p.unlocked(func() { out.finish(result) })
}

func (p *Pool) unlocked(f func()) {
	p.mu.Unlock()
	defer p.mu.Lock()
	f()
}

// carry is called with the pool's mutex held.
func (p *Pool) carry(ctx context.Context, j *job, h *host, in io.Reader, out io.Writer) end {
	if err := p.reach(ctx, h); err != nil {
		return end{Err: err.Error()}
	}
	login, s := h.login, p.takeStream(h, j.request.Limits)
	login.streams++
	var err error
	p.unlocked(func() {
		defer s.drop()
		err = s.carry(ctx, in, out)
	})
	login.streams--
	p.tend(h)

	if err == nil {
		return end{Ended: true}
	} else if _, output, ok := strings.Cut(err.Error(), proto.DaemonEnded); ok {
		return end{Output: output + "\n", Ended: true}
	} else if p.open.Err() != nil {
		return end{Err: errClosed.Error()}
	} else if !p.awaitFor(lossWait, func() bool { return login.over }) {
		return end{Err: err.Error()}
	}
	lost := login.end
	if !lost.Ended && p.awaitFor(lossWait, func() bool { return h.state != dialing }) {
		lost.Ended = h.state == up // a new daemon ends what the last one left
	}
	return lost
}

// reach waits until a host is up, and logs in once if need be.
func (p *Pool) reach(ctx context.Context, h *host) error {
	p.await(ctx, func() bool { return h.state != leaving || p.relaysForJobs(h) })
	if h.state == leaving && ctx.Err() == nil { // this may be one of the jobs behind it, and would wait for itself
		return fmt.Errorf("%w, and the pool cannot log in again while jobs run on the hosts behind it; name a spare with %v, or run the job again", h.err, setting.SpareHosts)
	}
	p.dial(h)
	p.await(ctx, func() bool { return h.state != dialing })
	switch {
	case ctx.Err() != nil || h.state != up && p.state == closing:
		return errClosed // or the job has left, and hears nothing
	case h.state != up:
		return h.err
	}
	return nil
}

// takeStream returns a stream to a daemon that has a job's limits.
func (p *Pool) takeStream(h *host, limits []string) *stream {
	if len(limits) > 0 && !h.own {
		ours, _ := p.limits() // it has run, and without it all are passed on
		if limits = slices.DeleteFunc(slices.Clone(limits), func(l string) bool { return slices.Contains(ours, l) }); len(limits) > 0 {
			return p.openStream(h, limits)
		}
	}
	if s := h.login.ready; s != nil && !s.failed() {
		h.login.ready = nil
		return s
	}
	h.login.dropReady()
	return p.openStream(h, nil)
}

// carry copies both ways until the stream has ended. If in or ctx ends first, the
// daemon sees the end of its link.
func (s *stream) carry(ctx context.Context, in io.Reader, out io.Writer) error {
	if <-s.opened; s.err != nil {
		return s.err
	}
	defer context.AfterFunc(ctx, func() { _ = s.conn.CloseWrite() })()
	go func() { // ends with the connection, which the caller closes
		_, _ = pipes.Copy(s.conn, in)
		_ = s.conn.CloseWrite() // the read tells of any failure
	}()
	_, _ = out.Write(s.unread)
	<-s.next
	_, _ = out.Write(s.nextData)
	err := s.nextErr
	if err == nil {
		_, err = pipes.Copy(out, s.conn)
	}
	if errors.Is(err, io.EOF) {
		return nil
	}
	return err
}

// A frameWriter never fails: when the job has left, the rest is discarded.
type frameWriter struct {
	conn   net.Conn
	header [4]byte
	failed bool
}

func (w *frameWriter) Write(p []byte) (int, error) {
	w.write(p, 0)
	return len(p), nil
}

func (w *frameWriter) finish(e end) {
	data, _ := json.Marshal(e) // strings cannot fail
	w.write(data, lastFrame)
}

func (w *frameWriter) write(data []byte, flag uint32) {
	if len(data) == 0 || w.failed {
		return
	}
	binary.BigEndian.PutUint32(w.header[:], uint32(len(data))|flag)
	_, err := (&net.Buffers{w.header[:], data}).WriteTo(w.conn)
	w.failed = err != nil
}
