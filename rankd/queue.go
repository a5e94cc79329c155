package rankd

import (
	"sync"
	"time"
)

// A queue runs tasks one after another, on a goroutine that lasts while it has any.
type queue struct {
	mu    sync.Mutex
	tasks []func() // the first is running
}

// add never blocks.
func (q *queue) add(task func()) {
	q.mu.Lock()
	defer q.mu.Unlock()
	q.tasks = append(q.tasks, task)
	if len(q.tasks) == 1 {
		go q.run()
	}
}

func (q *queue) run() {
	q.mu.Lock()
	defer q.mu.Unlock()
	for len(q.tasks) > 0 {
		task := q.tasks[0]
		q.mu.Unlock()
		task()
		q.mu.Lock()
		q.tasks[0] = nil
		q.tasks = q.tasks[1:]
	}
}

// within waits at most limit for f, and reports whether it has returned. One
// that is stuck in a file system ends with the process.
func within(limit time.Duration, f func()) bool {
	_, ok := resultWithin(limit, func() bool { f(); return true })
	return ok
}

// resultWithin is like within, for a function that has a result.
func resultWithin[T any](limit time.Duration, f func() T) (result T, ok bool) {
	done := make(chan T, 1)
	go func() { done <- f() }()
	select {
	case result = <-done:
		return result, true
	case <-time.After(limit):
		return result, false
	}
}
