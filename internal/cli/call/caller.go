package call

import (
	"context"
	"encoding/json"
	"fmt"
	"io"
	"strings"
	"syscall"
	"time"

	"github.com/golaunch/golaunch/wire"
)

// A Call is the caller's end.
type Call struct {
	link    *wire.Link
	timeout time.Duration // zero within a host, where a link cannot fall silent
	signer  signer
	upward  *Answer // if set, its caller takes the steps of logins in place of signer
}

// A Listener takes what comes before a call's result. Nil writers discard it.
type Listener struct {
	Stdout, Stderr io.Writer // for what ranks wrote
	Log            io.Writer // for golaunch's own lines

	// Progress, if set, gets a line that replaces the last one. It may be empty.
	Progress func(line string)
}

// A WriteError is the failure of one of a Listener's writers.
type WriteError struct{ error }

func (e WriteError) Unwrap() error { return e.error }

// Signal asks the other end to act as if it had got sig.
func (c *Call) Signal(sig syscall.Signal) { send(c.link, messageSignal, sig) }

// OpenStream opens a stream beside the request, which ends with the call.
func (c *Call) OpenStream() (*wire.Conn, error) { return c.link.OpenConn() }

// Abandon makes Do fail with err.
func (c *Call) Abandon(err error) { c.link.Fail(err) }

// Do sends the request, and returns the result. It ends the call.
func (c *Call) Do(req *Request, l Listener) (*Result, error) {
	ctx, cancel := context.WithCancel(context.Background())
	defer cancel()
	defer c.link.Close()
	if req.Timeout = c.timeout; c.timeout > 0 {
		// The other end sends no heartbeat until it has the request. This one
		// hears it take each part.
		c.link.Watch(c.timeout)
	}
	go c.receive(ctx) // ends with the link
	if err := writeJSON(c.link.Stdin, req); err != nil {
		return nil, err
	}
	result := new(Result)
	return result, readJSON(c.link.Stdout, result, func(kind byte, data []byte) error {
		if kind == chunkProgress && l.Progress != nil {
			l.Progress(strings.TrimSuffix(string(data), "\n"))
			return nil
		}
		writers := []io.Writer{chunkStdout: l.Stdout, chunkStderr: l.Stderr, chunkLog: l.Log, chunkProgress: nil}
		if int(kind) >= len(writers) {
			return fmt.Errorf("the other end sent a chunk of unknown kind %d", kind)
		}
		if w := writers[kind]; w != nil {
			if _, err := w.Write(data); err != nil && kind != chunkLog {
				return WriteError{err}
			}
		}
		return nil
	})
}

// maxSteps is how many steps of logins are taken at a time.
const maxSteps = 64

func (c *Call) receive(ctx context.Context) {
	steps, take := make(chan struct{}, maxSteps), c.signer.take
	if c.upward != nil {
		take = c.upward.forward
	}
	for {
		kind, payload, err := c.link.Receive()
		if err != nil {
			return
		}
		var step loginStep
		if kind != messageLoginStep || json.Unmarshal(payload, &step) != nil {
			c.link.Fail(fmt.Errorf("the other end sent a bad message of kind %d", kind))
			return
		}
		steps <- struct{}{}
		go func() { // an agent can be slow
			send(c.link, messageLoginReply, take(ctx, &step))
			<-steps
		}()
	}
}
