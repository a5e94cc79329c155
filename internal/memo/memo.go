// Package memo keeps the result of costly work.
package memo

import "sync"

// A Value is like [sync.OnceValues], but keeps no error. A pool lives for weeks,
// and must not be broken for good by a moment without descriptors.
// Its methods may be called concurrently.
type Value[T any] struct {
	compute func() (T, error)

	mu    sync.Mutex
	value *T
}

// Of returns a Value that has yet to call compute.
func Of[T any](compute func() (T, error)) *Value[T] { return &Value[T]{compute: compute} }

// Get computes the value, unless an earlier call has.
func (v *Value[T]) Get() (T, error) {
	v.mu.Lock()
	defer v.mu.Unlock()
	if v.value == nil {
		value, err := v.compute()
		if err != nil {
			return value, err
		}
		v.value = &value
	}
	return *v.value, nil
}

// Forget frees the value.
func (v *Value[T]) Forget() {
	v.mu.Lock()
	defer v.mu.Unlock()
	v.value = nil
}
