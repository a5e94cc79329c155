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

	"github.com/golaunch/golaunch/internal/proto"
	"github.com/golaunch/golaunch/internal/rankconn"
	"github.com/golaunch/golaunch/wire"
)

// Dial connects to the Unix socket on which a rank listens, at the path in its
// GOLAUNCH_SOCKET. The bytes travel within the job's links, so no port is opened.
//
// It waits until the rank listens, also while that is being replaced or restarted.
// If the rank has ended for good, the error wraps the cause, such as its [*RankError].
// The context governs only the connecting. If it ends first, the error wraps
// its own, and says what was being waited for.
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

func (d *driver) dial(ctx context.Context, rank int) (net.Conn, error) {
	if d.job.RankEnv != nil && !slices.Contains(d.job.RankEnv, "own") {
		return nil, errors.New("ranks get no GOLAUNCH_SOCKET; add own to Job.RankEnv")
	}
	var last error // the cause for which a process has ended meanwhile
	for {
		p, err := d.awaitProcess(ctx, rank)
		if err != nil {
			return nil, withLast(ctx, err, last)
		}
		stream, err := d.openSocket(ctx, p)
		if err == nil {
			remote := rankconn.Addr(fmt.Sprintf("rank %d on %s", rank, p.place.HostName))
			return rankconn.New(stream, remote, p.ended, func(closed <-chan struct{}, err error) error { return d.explain(closed, p, err) }), nil
		}
		if ctx.Err() == nil && d.hasEnded(ctx.Done(), p, err) {
			last = p.err
			continue
		}
		if err = plain(err); ctx.Err() != nil && !errors.Is(err, ctx.Err()) {
			err = fmt.Errorf("%w: %w", err, ctx.Err())
		}
		return nil, withLast(ctx, fmt.Errorf("on %s: %w", p.place.HostName, err), last)
	}
}

// withLast adds the cause of an earlier process's end to the error of a Dial that has given up.
// It adds only the words, since a wrapped *RankError says that the rank has ended for good.
func withLast(ctx context.Context, err, last error) error {
	if last == nil || !errors.Is(err, ctx.Err()) {
		return err
	}
	return fmt.Errorf("%w; before that, %s", err, last.Error())
}

func (d *driver) awaitProcess(ctx context.Context, rank int) (*process, error) {
	answer := make(chan *process, 1)
	d.post(func() { answer <- d.process(rank) })
	var p *process
	var found <-chan struct{}
	failed, ended := make(chan error, 1), ctx.Done()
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
		case <-ended:
			ended = nil
			d.post(func() { failed <- d.givenUp(rank, ctx.Err()) })
		case err := <-failed:
			return nil, err
		}
	}
}

func (d *driver) openSocket(ctx context.Context, p *process) (*wire.Conn, error) {
	if err := ctx.Err(); err != nil {
		return nil, err
	}
	waited := len(p.turn) > 0
	select {
	case p.turn <- struct{}{}:
		defer func() { <-p.turn }()
	case <-p.listened:
	case <-p.ended:
		return nil, errors.New(proto.ProcessEnded)
	case <-ctx.Done():
		return nil, p.unanswered(ctx.Err())
	}
	select {
	case p.pending <- struct{}{}:
		defer func() { <-p.pending }()
	case <-p.ended:
		return nil, errors.New(proto.ProcessEnded)
	case <-ctx.Done():
		return nil, fmt.Errorf("%d earlier calls still wait for the rank to accept, or for its host to answer; allow more time, or keep connections open: %w", maxPending, ctx.Err())
	}
	stream, err := d.pool.OpenStream(ctx, p.place.Host, proto.SocketService)
	if err != nil && ctx.Err() != nil {
		if !waited { // the host has had all the time
			p.reached.Store(false)
		}
		return nil, p.unanswered(ctx.Err())
	} else if err != nil {
		return nil, cmp.Or(errors.Unwrap(err), err) // without the host's number
	}
	p.reached.Store(true)
	if err := awaitAccept(ctx, stream, p); err != nil {
		_ = stream.Close() // always nil
		return nil, err
	}
	p.listens()
	return stream, nil
}

// awaitAccept names p to its daemon, which answers once it has connected to the socket.
func awaitAccept(ctx context.Context, stream *wire.Conn, p *process) error {
	stop := context.AfterFunc(ctx, func() { _ = stream.Close() })
	_ = binary.Write(stream, binary.BigEndian, p.place.Process) // the read fails too
	_, err := io.ReadFull(stream, make([]byte, 1))
	if !stop() {
		return notListening(ctx.Err())
	}
	return err
}

func notListening(err error) error {
	return fmt.Errorf("it is not accepting connections at its GOLAUNCH_SOCKET; allow it more time, or check that it listens there: %w", err)
}

// unanswered is the error of a Dial whose context has ended with err before it had a stream.
func (p *process) unanswered(err error) error {
	select {
	case <-p.listened:
	default:
		if p.reached.Load() { // so the time went in waiting for a turn
			return notListening(err)
		}
	}
	return fmt.Errorf("the host has not answered; allow more time, or check the host and its network: %w", err)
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
