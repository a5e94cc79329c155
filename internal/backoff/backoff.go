// Package backoff paces the tries of something that may fail for a while.
package backoff

import (
	"context"
	"math/rand/v2"
	"time"
)

// A Backoff is a series of pauses, each about twice as long as the one before.
type Backoff struct{ next, limit time.Duration }

// New returns pauses that grow from first, which must be positive, to limit.
func New(first, limit time.Duration) *Backoff { return &Backoff{first, limit} }

// Wait pauses, and reports whether it did so to the end, before ctx was done.
func (b *Backoff) Wait(ctx context.Context) bool {
	select {
	case <-time.After(b.pause()):
		return ctx.Err() == nil
	case <-ctx.Done():
		return false
	}
}

// pause varies by half either way, so that those who failed together do not
// try again together.
func (b *Backoff) pause() time.Duration {
	mean := b.next
	b.next = min(2*mean, b.limit)
	return mean/2 + rand.N(mean)
}
