package launcher

import (
	"errors"
	"fmt"
	"syscall"
	"testing"
)

func TestBlame(t *testing.T) {
	var (
		culprit = &RankError{Rank: 1}
		another = &RankError{Rank: 2}
		victim  = &RankError{Rank: 3, Consequence: true}
		victim2 = &RankError{Rank: 4, Consequence: true}
		host    = &HostError{"elm", errors.New("lost")}
		stop    = &StopError{syscall.SIGINT}
		timeout = fmt.Errorf("%w after 1s", ErrTimeout)
	)
	for _, test := range []struct {
		name     string
		failures []error
		want     error
	}{
		{"success has no cause", nil, nil},
		{"the first of two culprits", []error{culprit, another}, culprit},
		{"a culprit before a lost host", []error{culprit, host}, culprit},
		{"a culprit after its victims", []error{victim, victim2, culprit, another}, culprit},
		{"a lost host after its victim", []error{victim, host, culprit}, host},
		{"the first victim for want of a culprit", []error{victim, victim2}, victim},
		{"the user before a failure", []error{stop, culprit}, stop},
		{"the time limit before a failure", []error{timeout, host}, timeout},
		{"not a link that the user's stop dropped", []error{victim, stop, host}, victim},
	} {
		if got := blame(test.failures); got != test.want { //nolint:errorlint // it must be that very error
			t.Errorf("%s: blamed %v, want %v", test.name, got, test.want)
		}
	}
}
