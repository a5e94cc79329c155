package launcher

import (
	"context"
	"log/slog"
	"sync"
	"time"
)

// maxBacklog is how many log records may wait. More are dropped. Events never
// are: there are two for each process, and one for each change of a host.
const maxBacklog = 1 << 16

// A callbackQueue calls the caller's code in order, from a goroutine of its own, so
// that a blocked logger or listener cannot keep the run from stopping its ranks.
type callbackQueue struct {
	limit int // of waiting calls; 0 for none

	mu        sync.Mutex
	calls     []func()
	delivered int
	idle      chan struct{} // nil when no goroutine runs; closed when it ends
	abandoned bool
}

func (c *callbackQueue) send(call func()) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.abandoned || c.limit > 0 && len(c.calls) >= c.limit {
		return
	}
	c.calls = append(c.calls, call)
	if c.idle == nil {
		c.idle = make(chan struct{})
		go c.deliver()
	}
}

func (c *callbackQueue) deliver() {
	c.mu.Lock()
	defer c.mu.Unlock()
	for len(c.calls) > 0 {
		call := c.calls[0]
		c.calls = c.calls[1:]
		c.mu.Unlock()
		call()
		c.mu.Lock()
		c.delivered++
	}
	if !c.abandoned {
		close(c.idle)
	}
	c.idle = nil
}

// wait returns when all calls so far have been made or abandoned.
func (c *callbackQueue) wait() {
	c.mu.Lock()
	idle := c.idle
	c.mu.Unlock()
	if idle != nil {
		<-idle
	}
}

// waitUnlessBlocked is like wait, but abandons the calls if one takes longer than limit.
func (c *callbackQueue) waitUnlessBlocked(limit time.Duration) {
	done := make(chan struct{})
	go func() {
		c.wait()
		close(done)
	}()
	delivered := func() int64 {
		n, _ := c.Progress()
		return n
	}
	if !awaitQuiet(done, delivered, limit) {
		c.Abandon()
	}
}

// Progress and Abandon are like those of a merger.

func (c *callbackQueue) Progress() (delivered int64, busy bool) {
	c.mu.Lock()
	defer c.mu.Unlock()
	return int64(c.delivered), c.idle != nil
}

func (c *callbackQueue) Abandon() {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.idle != nil && !c.abandoned {
		c.abandoned, c.calls = true, nil
		close(c.idle)
	}
}

// queuedLogger returns a logger that never blocks, and the queue by which its
// records reach l, which may be nil.
func queuedLogger(l *slog.Logger) (*slog.Logger, *callbackQueue) {
	queue := &callbackQueue{limit: maxBacklog}
	if l == nil {
		return slog.New(slog.DiscardHandler), queue
	}
	return slog.New(queuedHandler{l.Handler(), queue}), queue
}

// A queuedHandler hands records to its Handler through a queue.
type queuedHandler struct {
	slog.Handler
	queue *callbackQueue
}

func (h queuedHandler) Handle(ctx context.Context, r slog.Record) error {
	r = r.Clone()
	h.queue.send(func() { _ = h.Handler.Handle(ctx, r) }) // as slog.Logger does
	return nil
}

func (h queuedHandler) WithAttrs(attrs []slog.Attr) slog.Handler {
	return queuedHandler{h.Handler.WithAttrs(attrs), h.queue}
}

func (h queuedHandler) WithGroup(name string) slog.Handler {
	return queuedHandler{h.Handler.WithGroup(name), h.queue}
}
