package launcher

import (
	"cmp"
	"context"
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"net"
	"slices"
	"strings"
	"time"

	"github.com/golaunch/golaunch/internal/control"
	"github.com/golaunch/golaunch/internal/proto"
	"github.com/golaunch/golaunch/internal/rankconn"
	"github.com/golaunch/golaunch/wire"
)

// Dial connects to the Unix socket on which a rank listens, at the path in its
// GOLAUNCH_SOCKET. The bytes travel within the job's links, so no port is opened.
//
// It waits until the rank listens, also while that is being replaced or restarted.
// If the rank has ended for good, the error wraps the cause, such as its [*RankError].
// The context governs only the connecting.
//
// A connection is to one process. If that fails, is stopped or is lost, Read and Write
// return an error that wraps the cause likewise, after all that it had written.
// The connection has deadlines, and a method CloseWrite.
func (j *Job) Dial(ctx context.Context, rank int) (net.Conn, error) {
	d := j.driver.Load()
	if d == nil {
		return nil, errNotStarted
	}
	conn, err := d.dial(ctx, rank)
	if err != nil {
		return nil, fmt.Errorf("cannot connect to rank %d: %w", rank, err)
	}
	return conn, nil
}

// A process is one that a rank has, or is about to get.
type process struct {
	found chan struct{} // closed when place is set, and err if it is not running
	place control.Place

	ended chan struct{}
	err   error // the cause of its end; nil if it has succeeded

	next *process // if Dial has asked while this one was being stopped
}

func (d *driver) dial(ctx context.Context, rank int) (net.Conn, error) {
	if d.job.RankEnv != nil && !slices.Contains(d.job.RankEnv, "own") {
		return nil, errors.New("ranks get no GOLAUNCH_SOCKET; add own to Job.RankEnv")
	}
	for {
		p, err := d.awaitProcess(ctx, rank)
		if err != nil {
			return nil, err
		}
		stream, err := d.openSocket(ctx, p)
		if err == nil {
			remote := rankconn.Addr(fmt.Sprintf("rank %d on %s", rank, p.place.HostName))
			return rankconn.New(stream, remote, p.ended, func(closed <-chan struct{}, err error) error { return d.explain(closed, p, err) }), nil
		}
		if !d.hasEnded(ctx.Done(), p, err) {
			return nil, cmp.Or(ctx.Err(), fmt.Errorf("on %s: %w", p.place.HostName, plain(err)))
		}
	}
}

func (d *driver) awaitProcess(ctx context.Context, rank int) (*process, error) {
	answer := make(chan *process, 1)
	d.post(func() { answer <- d.process(rank) })
	var p *process
	var found <-chan struct{}
	for {
		select {
		case p = <-answer:
			found = p.found
		case <-found:
			if !p.place.Running {
				return nil, p.err
			}
			return p, nil
		case <-d.done:
			return nil, d.errors.clone().absence(d.run.FindProcess(rank))
		case <-ctx.Done():
			return nil, ctx.Err()
		}
	}
}

func (c *errorCache) absence(place control.Place) error {
	if place.Cause == nil {
		return place.Err
	}
	return fmt.Errorf("%w: %w", place.Err, c.convert(place.Cause))
}

func (d *driver) openSocket(ctx context.Context, p *process) (*wire.Conn, error) {
	stream, err := d.pool.OpenStream(ctx, p.place.Host, proto.SocketService)
	if err != nil {
		return nil, cmp.Or(errors.Unwrap(err), err) // without the host's number
	}
	stop := context.AfterFunc(ctx, func() { _ = stream.Close() })
	_ = binary.Write(stream, binary.BigEndian, p.place.Process) // the read fails too
	_, err = io.ReadFull(stream, make([]byte, 1))
	if !stop() {
		err = ctx.Err()
	}
	if err != nil {
		_ = stream.Close() // always nil
		return nil, err
	}
	return stream, nil
}

// hasEnded reports whether a stream's error is due to the end of p. The news of
// that, with its cause, comes by another way and may be later.
func (d *driver) hasEnded(abandon <-chan struct{}, p *process, err error) bool {
	if strings.HasPrefix(err.Error(), proto.RankLives) || strings.Contains(err.Error(), proto.TooManyStreams) {
		return false
	}
	select {
	case <-p.ended:
		return true
	case <-abandon:
	case <-time.After(d.run.HostTimeout + d.run.Reconnect + proto.StackTime):
	}
	return false
}

func plain(err error) error {
	if text, ok := strings.CutPrefix(err.Error(), proto.RankLives); ok {
		return errors.New(text)
	}
	return err
}

// explain returns the cause of a connection's failure, or nil if its process has succeeded.
func (d *driver) explain(abandon <-chan struct{}, p *process, err error) error {
	switch {
	case !d.hasEnded(abandon, p, err):
		return plain(err)
	case p.err == nil && err.Error() != proto.ProcessEnded:
		return fmt.Errorf("the rank has exited, and its last bytes may be lost: %w", err)
	}
	return p.err
}

// process returns the rank's present one, or else the next. Like the methods
// that follow, it runs in the loop.
func (d *driver) process(rank int) *process {
	if d.processes == nil {
		d.processes, d.run.Notify = make(map[int]*process), true
	}
	p := d.processes[rank]
	if p != nil && p.place.Running && !d.run.FindProcess(rank).Running { // it is being stopped
		if p.next == nil {
			p.next = newProcess()
		}
		return p.next
	}
	if p == nil {
		p = newProcess()
		d.processes[rank] = p
		d.locate(rank)
	}
	return p
}

func newProcess() *process { return &process{found: make(chan struct{}), ended: make(chan struct{})} }

// locate answers those who wait for a rank's process, if it can.
func (d *driver) locate(rank int) {
	p := d.processes[rank]
	if p == nil || p.place.Running {
		return
	}
	switch place := d.run.FindProcess(rank); {
	case place.Running:
		p.place = place
		close(p.found)
	case place.Err != nil:
		p.err = d.errors.absence(place)
		close(p.found)
		delete(d.processes, rank)
	}
}

func (d *driver) endProcess(rank int, cause *control.Failure) {
	p := d.processes[rank]
	if p == nil || !p.place.Running {
		return
	}
	if p.err = d.errors.convert(cause); cause != nil && (cause.Kind != control.RankFailed || cause.Rank.Rank.Proc != proto.Proc{Rank: rank}) {
		p.err = fmt.Errorf("it has ended: %w", p.err)
	}
	close(p.ended)
	delete(d.processes, rank)
	if p.next != nil {
		d.processes[rank] = p.next
	}
}

// followProcesses takes the actions of a step, in which the run's state may have changed.
func (d *driver) followProcesses(actions []control.Action, changed bool) {
	for _, a := range actions {
		switch a := a.(type) {
		case control.RankStarted:
			d.locate(a.Rank.Rank)
		case control.RankRetired:
			d.locate(a.Rank)
		case control.RankEnded:
			if a.Rank.Job == 0 {
				d.endProcess(a.Rank.Rank, a.Cause)
				d.locate(a.Rank.Rank)
			}
		}
	}
	if !changed {
		return
	}
	for rank := range d.processes {
		if place := d.run.FindProcess(rank); place.Err != nil { // its process may be stuck
			d.endProcess(rank, place.Cause)
		}
		d.locate(rank)
	}
}
