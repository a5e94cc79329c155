package call

import (
	"encoding/json"
	"errors"
	"io"
	"os"
	"sync"
	"syscall"
	"time"

	"github.com/golaunch/golaunch/wire"
)

// requestWait applies until the caller has said what the timeout is.
const requestWait = 5 * time.Minute

// An Answer is the end of a call that does the work.
type Answer struct {
	Request

	// Signals has those that the caller passes on. Gone is closed when the call
	// has ended, in order or not.
	Signals <-chan syscall.Signal
	Gone    <-chan struct{}

	link *wire.Link

	writing  sync.Mutex
	finished bool

	mu       sync.Mutex
	lastStep int
	replies  map[int]chan *loginReply
}

// Accept reads the request of a call, from a socket that this process has inherited.
func Accept(fd int) (*Answer, error) {
	syscall.CloseOnExec(fd)
	_ = syscall.SetNonblock(fd, true) // so that closing it ends a read
	link, err := wire.Accept(os.NewFile(uintptr(fd), "call"))
	if err != nil {
		return nil, err
	}
	signals := make(chan syscall.Signal, 16)
	a := &Answer{Signals: signals, Gone: link.Done(), link: link, replies: make(map[int]chan *loginReply)}
	link.Watch(requestWait)
	if err := readJSON(link.Stdin, &a.Request, func(byte, []byte) error { return errors.ErrUnsupported }); err != nil {
		return nil, err
	}
	if a.Timeout > 0 {
		link.Watch(a.Timeout)
		link.Stdout.Compress = true
	} else {
		link.SetPatient(true)
	}
	go a.receive(signals) // ends with the link
	return a, nil
}

func (a *Answer) receive(signals chan<- syscall.Signal) {
	defer a.link.Close()
	for {
		kind, payload, err := a.link.Receive()
		var sig syscall.Signal
		var reply loginReply
		switch {
		case err != nil:
			return
		case kind == messageSignal && json.Unmarshal(payload, &sig) == nil:
			select {
			case signals <- sig:
			default:
			}
		case kind == messageLoginReply && json.Unmarshal(payload, &reply) == nil:
			a.deliver(&reply)
		}
	}
}

// AcceptStream returns the stream of the caller's [Call.OpenStream].
func (a *Answer) AcceptStream() (*wire.Conn, error) { return a.link.AcceptConn() }

// Listener returns writers that lead to those of the caller's Listener.
// They fail once the call has ended.
func (a *Answer) Listener() Listener {
	progress := func(line string) { _, _ = io.WriteString(chunkWriter{a, chunkProgress}, line+"\n") } // of no use by then
	return Listener{chunkWriter{a, chunkStdout}, chunkWriter{a, chunkStderr}, chunkWriter{a, chunkLog}, progress}
}

type chunkWriter struct {
	*Answer
	kind byte
}

func (w chunkWriter) Write(p []byte) (int, error) {
	w.writing.Lock()
	defer w.writing.Unlock()
	if w.finished {
		return 0, io.ErrClosedPipe
	}
	if err := writeChunks(w.link.Stdout, w.kind, p); err != nil {
		return 0, err
	}
	return len(p), nil
}

// Finish sends the result, and waits for the caller to hang up, since leaving
// sooner could cut it off. Only the first call counts.
func (a *Answer) Finish(result *Result) {
	a.writing.Lock()
	if !a.finished {
		a.finished = true
		_ = writeJSON(a.link.Stdout, result) // nobody is left to tell
	}
	a.writing.Unlock()
	<-a.Gone
}
