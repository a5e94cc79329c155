package rankd

import (
	"cmp"
	"io/fs"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/golaunch/golaunch/internal/proto"
)

// tick is the unit of CPU time in /proc, on every architecture that Go runs on.
const tick = 10 * time.Millisecond

// busy is the share of a CPU, in percent, from which a process counts as
// running although it was caught asleep.
const busy = 10

// A process is one reading of /proc/PID/stat.
type process struct {
	pid, parent, group int
	name               string
	state              byte
	cpu                time.Duration // with that of the children that it has reaped

	threads     map[string]byte // their states, by id
	hasChildren bool
}

func readProcess(proc fs.FS, dir string) (p process, ok bool) {
	data, _ := fs.ReadFile(proc, dir+"/stat") // it may have just ended
	// The name, in parentheses, can hold anything.
	pid, rest, _ := strings.Cut(string(data), " (")
	end := strings.LastIndexByte(rest, ')')
	fields := strings.Fields(rest[end+1:])
	if end < 0 || len(fields) < 15 {
		return p, false
	}
	number := func(s string) int {
		n, _ := strconv.Atoi(s)
		return n
	}
	p = process{pid: number(pid), name: rest[:end], state: fields[0][0], parent: number(fields[1]), group: number(fields[2])}
	for _, ticks := range fields[11:15] {
		p.cpu += time.Duration(number(ticks)) * tick
	}
	return p, true
}

// readFamilies returns the processes of each rank, parents first: its
// descendants, and the orphans that the daemon has adopted from its group.
func readFamilies(proc fs.FS, daemon int, ranks []int) map[int][]process {
	entries, _ := fs.ReadDir(proc, ".") // the daemon does not start without /proc
	children := make(map[int][]process)
	for _, e := range entries {
		if c := e.Name()[0]; c < '0' || c > '9' {
			continue
		}
		if p, ok := readProcess(proc, e.Name()); ok {
			children[p.parent] = append(children[p.parent], p)
		}
	}
	families := make(map[int][]process)
	for _, rank := range ranks {
		var family []process
		for _, p := range children[daemon] {
			if p.pid == rank {
				family = slices.Insert(family, 0, p)
			} else if p.group == rank && !slices.Contains(ranks, p.pid) {
				family = append(family, p)
			}
		}
		for i := 0; i < len(family); i++ {
			pid := family[i].pid
			family[i].threads, family[i].hasChildren = readThreads(proc, pid), len(children[pid]) > 0
			family = append(family, children[pid]...)
		}
		families[rank] = family
	}
	return families
}

func readThreads(proc fs.FS, pid int) map[string]byte {
	dir := strconv.Itoa(pid) + "/task"
	entries, _ := fs.ReadDir(proc, dir) // it may have just ended
	states := make(map[string]byte)
	for _, e := range entries {
		if t, ok := readProcess(proc, dir+"/"+e.Name()); ok {
			states[e.Name()] = t.state
		}
	}
	return states
}

// byInterest orders activities by how much they say about a rank that has
// processes of several kinds.
var byInterest = []string{proto.Stopped, proto.Blocked, proto.Running, proto.Sleeping}

// activity compares a process with an earlier reading of it, and also returns
// the thread that decided. Any thread passes through the states R and D, so
// those count only if both readings show them.
func (p process) activity(before process, window time.Duration) (activity, thread string) {
	lasting := func(state byte) bool {
		for id, s := range p.threads {
			if s == state && before.threads[id] == state {
				thread = id
				return true
			}
		}
		return false
	}
	thread = strconv.Itoa(p.pid)
	switch {
	case p.state == 'T' || p.state == 't':
		activity = proto.Stopped
	case lasting('D'):
		activity = proto.Blocked
	case lasting('R') || percent(p.cpu-before.cpu, window) >= busy:
		activity = proto.Running
	default:
		activity = proto.Sleeping
	}
	return activity, thread
}

// wraps guesses whether p is a script, or the like of time(1), around the real program.
func (p process) wraps() bool { return p.hasChildren && len(p.threads) == 1 }

func percent(cpu, window time.Duration) int { return int(max(0, 100*cpu/window)) }

// sample sums up two readings of a rank's processes, taken a window apart.
// It reports false if none of them is left.
func sample(proc fs.FS, before, after []process, window time.Duration) (best proto.RankSample, ok bool) {
	var cpu time.Duration
	earlier := make(map[int]process)
	for _, p := range before {
		earlier[p.pid] = p
		cpu -= p.cpu
	}
	var bestScore int
	var bestThread string
	for _, p := range after {
		if cpu += p.cpu; p.state == 'Z' && len(p.threads) <= 1 {
			continue
		}
		activity, thread := p.activity(earlier[p.pid], window)
		score := 2 * slices.Index(byInterest, activity)
		if p.wraps() {
			score++
		}
		if !ok || score < bestScore {
			best, bestScore, bestThread, ok = proto.RankSample{Activity: activity, Pid: p.pid, Command: p.name}, score, thread, true
		}
	}
	best.CPU = percent(cpu, window)
	if best.Activity == proto.Blocked || best.Activity == proto.Sleeping {
		// The kernel writes 0 where it will not tell.
		name, _ := fs.ReadFile(proc, strconv.Itoa(best.Pid)+"/task/"+bestThread+"/wchan")
		if function := cmp.Or(string(name), "0"); function != "0" {
			best.KernelWait, _, _ = strings.Cut(function, ".") // less the compiler's suffixes
		}
	}
	return best, ok
}
