//go:build linux

package simulation

import (
	"bytes"
	"fmt"
	"math/rand/v2"
)

// A rank initialises, puts a value, passes a barrier, may get every rank's
// value, finalizes and prints a line.
type rank struct {
	site   *site
	number int
	gets   int

	asked int    // requests so far
	want  string // how the reply to the last must end
}

// step is a [simulated.Program].
func (r *rank) step(reply []byte) (text []byte, done bool) {
	if r.asked > 0 && !bytes.HasSuffix(reply, []byte(r.want+"\n")) {
		r.site.fail(fmt.Errorf("rank %d was answered %q, which does not end in %q", r.number, reply, r.want))
		return nil, true
	}
	const beforeGets = 3
	peer := r.asked - beforeGets
	r.asked++
	r.want = " rc=0"
	switch {
	case r.asked == 1:
		return []byte("cmd=init pmi_version=1 pmi_subversion=1\n"), false
	case r.asked == 2:
		return fmt.Appendf(nil, "cmd=put key=k%d value=%s\n", r.number, r.value(r.number)), false
	case r.asked == beforeGets:
		r.want = "cmd=barrier_out rc=0"
		return []byte("cmd=barrier_in\n"), false
	case peer < r.gets:
		r.want = " value=" + r.value(peer)
		return fmt.Appendf(nil, "cmd=get key=k%d\n", peer), false
	case peer == r.gets:
		return []byte("cmd=finalize\n"), false
	}
	if r.gets > 0 {
		r.site.record(func() { r.site.sampled++ })
	}
	return fmt.Appendln(nil, "rank", r.number, "is done"), true
}

// value is what a rank puts. It is random, so that compression gains little.
func (r *rank) value(rank int) string {
	const digits = "0123456789abcdefghijklmnopqrstuvwxyz"
	random, value := rand.NewPCG(uint64(rank), 0), make([]byte, r.site.ValueSize)
	for i := range value {
		value[i] = digits[random.Uint64()%uint64(len(digits))]
	}
	return string(value)
}
