package proc

import (
	"os"
	"syscall"
)

// shmManager is torch_shm_manager, as far as the kernel keeps a name. It removes the shared
// memory that torch's processes have left, two seconds after the last of them has ended.
const shmManager = "torch_shm_manag"

// Leftovers are the caller's descendants at one moment.
type Leftovers struct{ cleaners, others []stat }

// FindLeftovers returns those that have not ended.
func FindLeftovers() (l Leftovers) {
	children, _ := readChildren(procFS) // the sweep that follows reports it
	all := children[os.Getpid()]
	for i := 0; i < len(all); i++ {
		all = append(all, children[all[i].pid]...)
		delete(children, all[i].pid) // ids that were reused meanwhile could form a cycle
		switch s := all[i]; {
		case s.ended():
		case s.name == shmManager:
			l.cleaners = append(l.cleaners, s)
		default:
			l.others = append(l.others, s)
		}
	}
	return l
}

// HasCleaners reports whether any is known to clean up after the others, and then to end.
func (l Leftovers) HasCleaners() bool { return len(l.cleaners) > 0 }

// HasOthers reports whether any is not.
func (l Leftovers) HasOthers() bool { return len(l.others) > 0 }

// KillOthers sends those SIGKILL.
func (l Leftovers) KillOthers() {
	for _, s := range l.others {
		s.kill()
	}
}

// GroupsThatCatch returns the process groups that have a member with a handler for sig.
func GroupsThatCatch(sig syscall.Signal) map[int]bool {
	children, _ := readChildren(procFS) // the daemon does not start without /proc
	groups := make(map[int]bool)
	for _, siblings := range children {
		for _, s := range siblings {
			if !s.ended() && s.caught>>(sig-1)&1 != 0 {
				groups[s.group] = true
			}
		}
	}
	return groups
}
