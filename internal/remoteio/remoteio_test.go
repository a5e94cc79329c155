package remoteio

import (
	"bytes"
	"io"
	"math/rand/v2"
	"net"
	"testing"
)

// A process gives its input to a pipe.
type process struct {
	*io.PipeWriter
	sizes chan Size
}

func (p process) CloseInput()      { p.Close() }
func (p process) Resize(size Size) { p.sizes <- size }

func connect(t *testing.T) (c *Client, h *Host, clientEnd net.Conn) {
	t.Helper()
	clientEnd, hostEnd := net.Pipe()
	t.Cleanup(func() { _, _ = clientEnd.Close(), hostEnd.Close() })
	accepted := make(chan *Host)
	go func() {
		h, _ := Accept(hostEnd)
		accepted <- h
	}()
	c, err := NewClient(clientEnd, &Request{Rank: 3, Args: [][]byte{{0xff}}})
	if h = <-accepted; err != nil || h.Rank != 3 || !bytes.Equal(h.Args[0], []byte{0xff}) {
		t.Fatalf("the request arrived as %+v (%v)", h.Request, err)
	}
	return c, h, clientEnd
}

func TestBytesArriveUnchangedHoweverTheyAreCut(t *testing.T) {
	for seed := range byte(5) {
		source := rand.NewChaCha8([32]byte{seed})
		random, sent := rand.New(source), make([]byte, 3*window*maxData)
		_, _ = source.Read(sent)
		c, h, _ := connect(t)
		r, w := io.Pipe()
		go func() { _ = h.Serve(process{PipeWriter: w}) }()
		go func() {
			for rest := sent; len(rest) > 0; {
				n, _ := c.Write(rest[:min(len(rest), 1+random.IntN(1<<random.IntN(18)))])
				rest = rest[n:]
			}
			_ = c.CloseInput()
		}()
		go func() {
			all, _ := io.ReadAll(r)
			h.Stdout(all)
			h.Ended(Exit{Code: 7})
		}()
		var got bytes.Buffer
		if exit, err := c.Wait(nil, &got, nil); err != nil || exit.Code != 7 || !bytes.Equal(got.Bytes(), sent) {
			t.Errorf("seed %d: got %d of %d bytes, and %+v (%v)", seed, got.Len(), len(sent), exit, err)
		}
	}
}

func TestUnreadInputHidesNeitherASizeNorTheClientsEnd(t *testing.T) {
	c, h, conn := connect(t)
	_, w := io.Pipe()
	defer w.Close()
	p, served := process{w, make(chan Size, 1)}, make(chan error)
	go func() { served <- h.Serve(p) }()
	_, _ = c.Write(make([]byte, window*maxData))
	_ = c.Resize(Size{1, 2})
	conn.Close()
	if size, err := <-p.sizes, <-served; size != (Size{1, 2}) || err == nil {
		t.Errorf("got %v, and then %v", size, err)
	}
}

type nobody struct{}

func (nobody) Write(p []byte) (int, error) { return len(p), nil }
func (nobody) CloseInput()                 {}
func (nobody) Resize(Size)                 {}

func FuzzEitherEndStopsAtTheEndOfAnyStream(f *testing.F) {
	f.Add([]byte("\x01\x00\x00\x00\x02{}\x02\x00\x00\x00\x01x\x03\x00\x00\x00\x00\x04\x00\x00\x00\x02{}"))
	f.Add([]byte("\x05\x00\x00\x00\x00\x06\x00\x00\x00\x01x\x08\x00\x00\x00\x00\x09\xff\xff\xff\xff"))
	f.Fuzz(func(t *testing.T, data []byte) {
		type conn struct {
			io.Reader
			io.Writer
		}
		if h, err := Accept(conn{bytes.NewReader(data), nobody{}}); err == nil && h.Serve(nobody{}) == nil {
			t.Error("Serve gave no reason for its end")
		}
		var out bytes.Buffer
		c, err := NewClient(conn{bytes.NewReader(data), nobody{}}, new(Request))
		for err == nil {
			_, err = c.Wait(func() {}, &out, &out)
		}
		if out.Len() > len(data) {
			t.Errorf("%d bytes gave %d of output", len(data), out.Len())
		}
	})
}
