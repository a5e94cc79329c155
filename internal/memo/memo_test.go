package memo

import (
	"errors"
	"sync"
	"testing"
)

func TestWorkIsRepeatedOnlyAfterAnErrorOrForget(t *testing.T) {
	calls := 0
	v := Of(func() (int, error) {
		if calls++; calls == 1 {
			return 0, errors.New("not yet")
		}
		return calls, nil
	})
	if _, err := v.Get(); err == nil {
		t.Error("the first call gave no error")
	}
	for _, want := range []int{2, 3} {
		var callers sync.WaitGroup
		for range 4 {
			callers.Go(func() {
				if got, err := v.Get(); got != want || err != nil {
					t.Errorf("got %d, %v; want %d", got, err, want)
				}
			})
		}
		callers.Wait()
		v.Forget()
	}
}
