package remoteio

import (
	"encoding/json"
	"io"
	"sync"
)

// A Client is the user's end. Its methods may be called at the same time, each
// from one goroutine.
type Client struct {
	stream
	untaken chan struct{} // one for each frame of input
	broken  chan struct{} // closed when Wait has failed
	once    sync.Once
}

// NewClient sends the request. The caller closes conn, which ends the process.
func NewClient(conn io.ReadWriter, req *Request) (*Client, error) {
	c := &Client{stream: stream{conn: conn}, untaken: make(chan struct{}, window), broken: make(chan struct{})}
	return c, c.writeJSON(frameRequest, req)
}

// Write sends input. It blocks while the process is behind.
func (c *Client) Write(p []byte) (int, error) {
	return writeParts(p, func(part []byte) error {
		select {
		case c.untaken <- struct{}{}:
			return c.write(frameInput, part)
		case <-c.broken:
			return io.ErrClosedPipe
		}
	})
}

// CloseInput follows the last Write.
func (c *Client) CloseInput() error { return c.write(frameInputEnd, nil) }

// Resize changes the size of the process's terminal.
func (c *Client) Resize(size Size) error { return c.writeJSON(frameResize, size) }

// A WriteError is the failure of a writer that was given to [Client.Wait].
type WriteError struct{ error }

func (e WriteError) Unwrap() error { return e.error }

// Wait copies the output of the next process until that has ended. It calls
// started first, unless it could not be started.
func (c *Client) Wait(started func(), stdout, stderr io.Writer) (exit Exit, err error) {
	defer func() {
		if err != nil {
			c.once.Do(func() { close(c.broken) })
		}
	}()
	for {
		kind, payload, err := c.read()
		if err != nil {
			return exit, err
		}
		switch {
		case kind == frameStarted:
			started()
		case kind == frameStdout:
			_, err = stdout.Write(payload)
		case kind == frameStderr:
			_, err = stderr.Write(payload)
		case kind == frameTaken && len(c.untaken) > 0:
			<-c.untaken
		case kind == frameEnded && json.Unmarshal(payload, &exit) == nil:
			return exit, nil
		default:
			return exit, badFrame(kind)
		}
		if err != nil {
			return exit, WriteError{err}
		}
	}
}
