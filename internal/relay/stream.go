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
	conn, err := request{host, service}.open(ctx, link)
	if err != nil {
		return nil, fmt.Errorf("cannot open a stream to %q on host %d: %w", service, host, err)
	}
	return conn, nil
}

// A request is what a stream begins with.
type request struct {
	host    int
	service string
}

// open returns a stream that the host has accepted.
func (q request) open(ctx context.Context, link *wire.Link) (*wire.Conn, error) {
	type result struct {
		conn *wire.Conn
		err  error
	}
	opened := make(chan result)
	go func() { // ends with the link, which can keep it waiting while it reconnects
		conn, err := q.ask(ctx, link)
		select {
		case opened <- result{conn, err}:
		case <-ctx.Done():
			if err == nil {
				_ = conn.Close() // always nil
			}
		}
	}()
	select {
	case r := <-opened:
		return r.conn, r.err
	case <-ctx.Done():
		return nil, context.Cause(ctx)
	}
}

// ask sends the request, and waits for the answer.
func (q request) ask(ctx context.Context, link *wire.Link) (*wire.Conn, error) {
	conn, err := q.send(link)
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
		return r.splice(ctx, conn, req)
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
func (r *Relay) splice(ctx context.Context, conn *wire.Conn, req request) error {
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
	// A stream that the parent gives up must not wait for a silent child: enough
	// of those would fill the parent's link, and so cut off this host too.
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	go func() {
		select {
		case <-conn.PeerClosed():
			cancel()
		case <-ctx.Done():
		}
	}()
	next, err := req.open(ctx, c.link)
	if err != nil {
		return err
	}
	_, _ = conn.Write([]byte{accepted}) // Splice deals with a parent that has left
	conn.Splice(next)
	return nil
}

// AwaitSockets follows [Relay.Wait], and returns when all that the children's
// ranks have written to their sockets has been passed on.
func (r *Relay) AwaitSockets() { r.sockets.Wait() }
