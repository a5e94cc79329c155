package sshlogin

import (
	"context"
	"errors"
	"sync"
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

// A memo computes each value once, however many logins ask for it. A failure
// goes to those who were waiting and is then forgotten, so a retry is real.
type memo[K comparable, V any] struct {
	mu      sync.Mutex
	results map[K]*result[V]
}

type result[V any] struct {
	done  chan struct{}
	value V
	err   error
}

// get returns the value for key. The computation runs as one of t's tasks and
// under its context, so that one caller giving up does not fail the others.
func (m *memo[K, V]) get(ctx context.Context, t *tasks, key K, compute func(context.Context) (V, error)) (V, error) {
	m.mu.Lock()
	r, found := m.results[key]
	if !found {
		if m.results == nil {
			m.results = make(map[K]*result[V])
		}
		r = &result[V]{done: make(chan struct{})}
		m.results[key] = r
	}
	m.mu.Unlock()

	if !found {
		finish := func(value V, err error) {
			if err != nil {
				m.forget(key)
			}
			r.value, r.err = value, err
			close(r.done)
		}
		if err := t.start(func() { finish(compute(t.ctx)) }); err != nil {
			finish(r.value, err)
		}
	}
	select {
	case <-r.done:
		return r.value, r.err
	case <-ctx.Done():
		var zero V
		return zero, context.Cause(ctx)
	}
}

func (m *memo[K, V]) forget(key K) {
	m.mu.Lock()
	defer m.mu.Unlock()
	delete(m.results, key)
}
