package proc

import (
	"slices"
	"syscall"
	"time"
)

// EndSession ends the processes of a session, and their descendants. They first
// get SIGHUP and some time, in which a debugger takes its breakpoints out and detaches.
func EndSession(id int, grace time.Duration) error {
	known, _ := readSession(id, nil) // the next reading reports it
	if len(known) == 0 {
		return nil
	}
	for _, s := range known {
		syscall.Kill(s.pid, syscall.SIGHUP)
		syscall.Kill(s.pid, syscall.SIGCONT)
	}
	awaitEnd(known, grace)
	return killUntilGone(func() (pids []int, gone bool, err error) {
		known, err = readSession(id, known)
		for _, s := range known {
			s.kill()
			pids = append(pids, s.pid)
		}
		return pids, len(pids) == 0, err
	})
}

// readSession returns those that still run of a session's processes, of some
// known ones, which may have been orphaned in another, and of their descendants.
func readSession(id int, known []stat) ([]stat, error) {
	children, err := readChildren(procFS)
	isMember := func(s stat) bool {
		return s.session == id || slices.ContainsFunc(known, func(k stat) bool { return k.pid == s.pid && k.began == s.began })
	}
	var found []stat
	for _, siblings := range children {
		for _, s := range siblings {
			if isMember(s) {
				found = append(found, s)
			}
		}
	}
	for i := 0; i < len(found); i++ {
		parent := found[i].pid
		found = append(found, slices.DeleteFunc(children[parent], isMember)...)
		delete(children, parent)
	}
	return slices.DeleteFunc(found, stat.ended), err
}
