package relay

import (
	"context"
	"encoding/binary"
	"fmt"
	"io"
	"math"

	"github.com/golaunch/golaunch/internal/proto"
	"github.com/golaunch/golaunch/wire"
)

// A Service serves one stream, on a goroutine of its own. The stream is closed
// when it returns, and the head reads the words of its error in place of EOF.
// The context ends with the daemon's link.
type Service func(ctx context.Context, conn *wire.Conn) error

// accepted is the byte with which a host answers a request for a stream.
const accepted = 1

// OpenStream opens a stream to a service of a host, which is the daemon of link
// or behind it. The context governs only the opening.
func OpenStream(ctx context.Context, link *wire.Link, host int, service string) (*wire.Conn, error) {
	type result struct {
		conn *wire.Conn
		err  error
	}
	opened := make(chan result)
	go func() { // ends with the link, which can keep it waiting while it reconnects
		conn, err := open(ctx, link, request{host, service})
		select {
		case opened <- result{conn, err}:
		case <-ctx.Done():
			if err == nil {
				_ = conn.Close() // always nil
			}
		}
	}()
	var r result
	select {
	case r = <-opened:
	case <-ctx.Done():
	}
	if r.conn != nil {
		return r.conn, nil
	}
	if ctx.Err() != nil {
		r.err = context.Cause(ctx)
	}
	return nil, fmt.Errorf("cannot open a stream to %q on host %d: %w", service, host, r.err)
}

func open(ctx context.Context, link *wire.Link, req request) (*wire.Conn, error) {
	conn, err := req.send(link)
	if err != nil {
		return nil, err
	}
	stop := context.AfterFunc(ctx, func() { _ = conn.Close() })
	_, err = io.ReadFull(conn, make([]byte, 1))
	if !stop() {
		err = context.Cause(ctx)
	}
	if err != nil {
		_ = conn.Close() // always nil
		return nil, err
	}
	return conn, nil
}

// A request is what a stream begins with.
type request struct {
	host    int
	service string
}

// send opens a stream on link, and writes the request to it.
func (q request) send(link *wire.Link) (*wire.Conn, error) {
	if q.host < 0 || q.host > math.MaxInt32 {
		return nil, notInTree(q.host)
	}
	if len(q.service) > math.MaxUint8 {
		return nil, fmt.Errorf("the name of a service has at most %d bytes", math.MaxUint8)
	}
	conn, err := link.OpenConn()
	if err != nil {
		return nil, err
	}
	header := append(binary.BigEndian.AppendUint32(nil, uint32(q.host)), byte(len(q.service)))
	_, _ = conn.Write(append(header, q.service...)) // reading the answer fails too
	return conn, nil
}

func readRequest(r io.Reader) (request, error) {
	var header [5]byte
	if _, err := io.ReadFull(r, header[:]); err != nil {
		return request{}, err
	}
	service := make([]byte, header[4])
	_, err := io.ReadFull(r, service)
	return request{int(binary.BigEndian.Uint32(header[:])), string(service)}, err
}

func notInTree(host int) error {
	return fmt.Errorf("host %d is not connected to this part of the tree", host)
}

// acceptStreams serves the parent's streams until the link ends.
func (r *Relay) acceptStreams() {
	ctx, cancel := context.WithCancel(r.linked)
	defer cancel()
	for {
		conn, err := r.Parent.AcceptConn()
		if err != nil {
			return // Receive reports it
		}
		go func() { conn.Fail(r.serveStream(ctx, conn)) }() // the link bounds their number
	}
}

func (r *Relay) serveStream(ctx context.Context, conn *wire.Conn) error {
	req, err := readRequest(conn)
	if err != nil {
		return fmt.Errorf("host %d cannot read the request for a stream: %w", r.Host, err)
	}
	if req.host != r.Host {
		return r.splice(conn, req)
	}
	service := r.Services[req.service]
	if service == nil {
		return fmt.Errorf("its daemon has no service %q", req.service)
	}
	if _, err := conn.Write([]byte{accepted}); err != nil {
		return err
	}
	return service(ctx, conn)
}

// splice extends a stream to the next daemon on the way to its host.
func (r *Relay) splice(conn *wire.Conn, req request) error {
	r.mu.Lock()
	c := r.routes.to(req.host)
	if c != nil && req.service == proto.SocketService { // the head takes those at once, and may never read another
		r.sockets.Add(1)
		defer r.sockets.Done()
	}
	r.mu.Unlock()
	if c == nil {
		return notInTree(req.host)
	}
	next, err := req.send(c.link)
	if err != nil {
		return err
	}
	conn.Splice(next)
	return nil
}

// AwaitSockets follows [Relay.Wait], and returns when all that the children's
// ranks have written to their sockets has been passed on.
func (r *Relay) AwaitSockets() { r.sockets.Wait() }
