package rankd

import (
	"context"
	"net"
	"strconv"
	"testing"

	"github.com/golaunch/golaunch/internal/rankenv"
)

// By chance alone, 200 jobs would nearly always have a pair with one port.
func TestJobsAtOnceHaveCoordinatorPortsOfTheirOwn(t *testing.T) {
	ctx, end := context.WithCancel(t.Context())
	defer end()
	seen := make(map[int]bool)
	for range 200 {
		master, err := masterPort(ctx)
		if err != nil {
			t.Fatal(err)
		}
		port := rankenv.CoordinatorPort(master)
		if seen[port] {
			t.Fatalf("two jobs have port %d", port)
		}
		seen[port] = true
		l, err := net.Listen("tcp", "127.0.0.1:"+strconv.Itoa(port))
		if err != nil {
			t.Fatalf("the claim keeps a rank from listening: %v", err)
		}
		l.Close()
	}
}

func TestPortThatIsInUseCannotBeClaimed(t *testing.T) {
	l, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		t.Fatal(err)
	}
	defer l.Close()
	if claim, err := claimPort(l.Addr().(*net.TCPAddr).Port); err == nil {
		claim.Close()
		t.Error("it was claimed")
	}
}
