package proc

import (
	"fmt"
	"io/fs"
	"slices"
	"strconv"
	"strings"
	"syscall"
	"time"

	"github.com/golaunch/golaunch/internal/role"
	"github.com/golaunch/golaunch/internal/words"
)

// FrozenAfter is how long a daemon may outlive its link. By then it has killed
// its ranks, and its keeper can do the rest as well.
const FrozenAfter = 3 * time.Second

// DaemonFailure puts the status of a daemon that has failed into words.
func DaemonFailure(status syscall.WaitStatus) error {
	if status.Signaled() {
		return fmt.Errorf("the daemon died of %s", words.Signal(status.Signal()))
	}
	return fmt.Errorf("the daemon exited with code %d", status.ExitStatus())
}

// keeperWait is how long a keeper may take to clean up after its daemon.
const keeperWait = 2 * killWait

// StopDaemons ends all that a pool's daemons for one host have on this machine,
// when no head is left to do it. Ranks get SIGTERM, and the grace period.
//
// The signals go to the ranks themselves. A daemon passes SIGTERM on only once
// it has no connection, and one in a tree is still connected to its parent.
func StopDaemons(pool string, host int, grace time.Duration) error {
	last := NewMark(pool, host, maxGeneration)
	found, err := last.findEarlier()
	if err != nil {
		return fmt.Errorf("cannot list the processes that the job left: %w", err)
	}
	for _, rank := range found.ranks {
		SignalGroup(rank.pid, syscall.SIGTERM)
		SignalGroup(rank.pid, syscall.SIGCONT) // the job may have been suspended
	}
	awaitEnd(found.ranks, grace)

	// A keeper answers its daemon's death by killing the rest, and removing the files.
	for _, daemon := range found.daemons {
		daemon.kill()
	}
	for _, keeper := range found.keepers {
		syscall.Kill(keeper.pid, syscall.SIGCONT)
	}
	awaitEnd(found.keepers, keeperWait)
	return last.KillEarlier()
}

// A family is the processes of a series of daemons. Orphans count as ranks.
type family struct{ keepers, daemons, ranks []stat }

func (m Mark) findEarlier() (f family, err error) {
	children, err := readChildren(procFS)
	marked := make(map[int]stat)
	for _, siblings := range children {
		for _, s := range siblings {
			if !s.ended() && markOf(s.pid).precedes(m) {
				marked[s.pid] = s
			}
		}
	}
	for _, s := range marked {
		_, hasParent := marked[s.parent]
		switch r := roleOf(s); {
		case r == role.Keeper && !hasParent:
			f.keepers = append(f.keepers, s)
			f.ranks = append(f.ranks, slices.DeleteFunc(children[s.pid], func(c stat) bool { return roleOf(c) == role.Daemon })...)
		case r == role.Daemon:
			f.daemons = append(f.daemons, s)
			f.ranks = append(f.ranks, children[s.pid]...)
		case !hasParent:
			f.ranks = append(f.ranks, s)
		}
	}
	return f, err
}

// roleOf returns the first argument of one of golaunch's own processes. Those of
// other programs are not read, since that can block on their memory.
func roleOf(s stat) string {
	if s.name != processName {
		return ""
	}
	line, _ := fs.ReadFile(procFS, strconv.Itoa(s.pid)+"/cmdline") // it may have just ended
	_, args, _ := strings.Cut(string(line), "\x00")
	first, _, _ := strings.Cut(args, "\x00")
	return first
}

// awaitEnd waits for processes that need not be our children, up to a limit.
func awaitEnd(list []stat, limit time.Duration) {
	deadline := time.Now().Add(limit)
	for _, s := range list {
		for time.Now().Before(deadline) {
			if now, ok := readStat(procFS, strconv.Itoa(s.pid)); !ok || now.began != s.began || now.ended() {
				break
			}
			time.Sleep(10 * time.Millisecond)
		}
	}
}
