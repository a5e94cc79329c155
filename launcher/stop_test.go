package launcher

import (
	"errors"
	"syscall"
	"testing"
)

func TestInterruptWhileBadHostsAreListedBeginsNoRestart(t *testing.T) {
	j := Command(t.Context(), "true")
	j.Hosts, j.SpareHosts, j.MaxRestarts = []Host{{Name: "down"}, {Name: "slow"}}, []Host{{Name: "spare"}}, 1
	r, err := newRun(j)
	if err != nil {
		t.Fatal(err)
	}
	r.stdio, r.dialer = newStdio(r), newDialer(r)
	defer r.stdio.close()
	defer r.dialer.close()
	defer r.clock.stop()

	r.refuse(r.worlds[0], r.hosts[0], errors.New("unreachable"))
	r.interrupt(&StopError{syscall.SIGINT}, syscall.SIGINT)
	if n := len(r.restart.causes); n != 0 || !r.finishing {
		t.Errorf("%d restarts, and finishing is %v; want 0 and true", n, r.finishing)
	}
}
