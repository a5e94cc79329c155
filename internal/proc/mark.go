package proc

import (
	"crypto/sha256"
	"encoding/binary"
	"fmt"
	"os"
	"slices"
)

// A Mark is a number that a process and all its descendants carry, by which they
// can be found when their ancestors are dead. It names a series of daemons, and
// one generation within that.
//
// It is kept as the soft RLIMIT_LOCKS, which Linux has not enforced since 2.4.
// Unlike a variable, a descriptor or a session, that outlasts env -i, closefrom
// and setsid, and reading it cannot block on the process's memory.
type Mark uint64

const (
	generationBits = 20
	maxGeneration  = 1<<generationBits - 1
)

// NewMark returns the mark of one generation of a pool's daemons for a host.
func NewMark(pool string, host, generation int) Mark {
	sum := sha256.Sum256(fmt.Append(nil, host, " ", pool))
	// The top bits are 01, which neither "unlimited" nor any real limit has.
	hash := binary.BigEndian.Uint64(sum[:])>>2 | 1<<62
	return Mark(hash&^maxGeneration | uint64(min(max(generation, 0), maxGeneration)))
}

func (m Mark) precedes(other Mark) bool {
	return m>>generationBits == other>>generationBits && m < other
}

// KillEarlier kills the processes that carry an earlier generation of m, and
// their descendants, and waits until they have ended.
func (m Mark) KillEarlier() error { return m.KillEarlierAndSession(-1) }

// KillEarlierAndSession also kills the session of a daemon that has just died,
// in which a rank may have dropped its mark.
func (m Mark) KillEarlierAndSession(session int) error {
	killed := make(map[int]int) // when each began, by id
	return killUntilGone(func() (pids []int, gone bool, err error) {
		children, err := readChildren(procFS)
		var found []stat
		for _, siblings := range children {
			for _, s := range siblings {
				if began, ok := killed[s.pid]; ok && began == s.began || s.session == session || markOf(s.pid).precedes(m) {
					found = append(found, s)
				}
			}
		}
		for i := 0; i < len(found); i++ {
			s := found[i]
			if s.pid == os.Getpid() {
				continue
			}
			found = append(found, children[s.pid]...)
			delete(children, s.pid)
			if !s.ended() {
				s.kill()
				killed[s.pid] = s.began
				pids = append(pids, s.pid)
			}
		}
		slices.Sort(pids)
		return slices.Compact(pids), len(pids) == 0, err
	})
}
