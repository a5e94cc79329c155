//go:build linux

package simulation

import (
	"bytes"
	"cmp"
	"fmt"
	"math/rand/v2"
	"strings"

	"github.com/golaunch/golaunch/internal/exchange"
	"github.com/golaunch/golaunch/pmi"
)

// A rank speaks PMI-1 to a real session.
type rank struct {
	*exchange.Rank
	session   *pmi.Session
	replies   bytes.Buffer
	valueSize int
}

func newRank(member *exchange.Rank, valueSize int) *rank {
	r := &rank{Rank: member, valueSize: valueSize}
	r.session = pmi.NewSession(r, &r.replies)
	return r
}

// Abort completes [pmi.Backend]. No simulated rank asks for it.
func (r *rank) Abort(int, string) {}

// value is what a rank puts. It is random, so that compression gains little.
func (r *rank) value(rank int) string {
	const digits = "0123456789abcdefghijklmnopqrstuvwxyz"
	random, value := rand.NewPCG(uint64(rank), 0), make([]byte, r.valueSize)
	for i := range value {
		value[i] = digits[random.Uint64()%uint64(len(digits))]
	}
	return string(value)
}

func (r *rank) enter() error {
	return cmp.Or(
		r.ask("cmd=init pmi_version=1 pmi_subversion=1", " rc=0"),
		r.ask(fmt.Sprintf("cmd=put key=k%d value=%s", r.Proc.Rank, r.value(r.Proc.Rank)), " rc=0"),
		r.session.Feed([]byte("cmd=barrier_in\n")),
	)
}

func (r *rank) leave(getAll bool) error {
	err := r.expect("cmd=barrier_out rc=0")
	for peer := 0; getAll && err == nil && peer < r.Self().Job.Size; peer++ {
		err = r.ask(fmt.Sprintf("cmd=get key=k%d", peer), " value="+r.value(peer))
	}
	return cmp.Or(err, r.ask("cmd=finalize", " rc=0"))
}

func (r *rank) ask(request, suffix string) error {
	return cmp.Or(r.session.Feed([]byte(request+"\n")), r.expect(suffix))
}

func (r *rank) expect(suffix string) error {
	if reply, _ := r.replies.ReadString('\n'); !strings.HasSuffix(reply, suffix+"\n") {
		return fmt.Errorf("rank %d was answered %q, which does not end in %q", r.Proc.Rank, reply, suffix)
	}
	return nil
}
