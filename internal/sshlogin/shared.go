package sshlogin

import (
	"context"
	"errors"
	"math"
	"sync"
	"time"
)

var errClosed = errors.New("the SSH client is closed")

// tasks owns the goroutines that may outlive the login that needed them.
type tasks struct {
	ctx    context.Context // ends at close
	cancel context.CancelCauseFunc

	mu      sync.Mutex // orders start with close
	running sync.WaitGroup
}

func newTasks() *tasks {
	t := new(tasks)
	t.ctx, t.cancel = context.WithCancelCause(context.Background())
	return t
}

// start runs f in a goroutine, unless t is closed.
// Once t.ctx ends, f must return promptly.
func (t *tasks) start(f func()) error {
	t.mu.Lock()
	defer t.mu.Unlock()
	if t.ctx.Err() != nil {
		return errClosed
	}
	t.running.Go(f)
	return nil
}

func (t *tasks) close() {
	t.mu.Lock()
	t.cancel(errClosed)
	t.mu.Unlock()
	t.running.Wait()
}

// A memo shares each value among all the logins that ask for it. A failure
// goes to those who were waiting and is then forgotten, so a retry is real.
type memo[K comparable, V any] struct {
	mu      sync.Mutex
	results map[K]*result[V]
}

type result[V any] struct {
	done  chan struct{}
	ended time.Time // zero until then; guarded by the memo's mutex
	value V
	err   error

	renewed time.Time // when it began to replace old; zero for the first value
	old     V
}

// get returns the value for key. The computation runs as one of t's tasks and
// under its context, so that one caller giving up does not fail the others.
func (m *memo[K, V]) get(ctx context.Context, t *tasks, key K, compute func(context.Context) (V, error)) (V, error) {
	return m.renew(t, key, math.MaxInt64, func(ctx context.Context, _ V) (V, error) { return compute(ctx) }).wait(ctx)
}

// renew is like get, but does not wait, and computes a value again once it is
// older than maxAge. The computation gets the old value, or at first the zero one.
func (m *memo[K, V]) renew(t *tasks, key K, maxAge time.Duration, compute func(ctx context.Context, old V) (V, error)) *result[V] {
	m.mu.Lock()
	defer m.mu.Unlock()
	last := m.results[key]
	if last != nil && (last.ended.IsZero() || time.Since(last.ended) < maxAge) {
		return last
	}
	r := &result[V]{done: make(chan struct{})}
	if last != nil {
		r.renewed, r.old = time.Now(), last.value
	}
	err := t.start(func() {
		defer close(r.done)
		value, err := compute(t.ctx, r.old)
		m.mu.Lock()
		defer m.mu.Unlock()
		r.value, r.err, r.ended = value, err, time.Now()
		if err != nil {
			delete(m.results, key)
		}
	})
	if err != nil {
		r.err = err
		close(r.done)
		return r
	}
	if m.results == nil {
		m.results = make(map[K]*result[V])
	}
	m.results[key] = r
	return r
}

func (r *result[V]) wait(ctx context.Context) (V, error) {
	select {
	case <-r.done:
		return r.value, r.err
	case <-ctx.Done():
		var zero V
		return zero, context.Cause(ctx)
	}
}

// waitOrOld is like wait, but makes do with the old value if the new one is slow
// to come. A running job must not be lost to a file server or an agent that hangs.
func (r *result[V]) waitOrOld(ctx context.Context) (V, error) {
	if !r.renewed.IsZero() {
		select {
		case <-r.done:
		case <-ctx.Done():
		case <-time.After(time.Until(r.renewed.Add(patience))):
			return r.old, nil
		}
	}
	return r.wait(ctx)
}

// forget removes the value for key, if there is one and it is spent.
func (m *memo[K, V]) forget(key K, spent func(V) bool) {
	m.mu.Lock()
	defer m.mu.Unlock()
	if r := m.results[key]; r != nil && !r.ended.IsZero() && spent(r.value) {
		delete(m.results, key)
	}
}
