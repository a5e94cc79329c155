package proc

import (
	"bytes"
	"fmt"
	"io/fs"
	"os"
	"slices"
	"strconv"
	"strings"
	"sync"
	"time"

	"github.com/golaunch/golaunch/internal/proto"
)

// watchTime is how long ranks are watched, to tell how much CPU they use.
const watchTime = 300 * time.Millisecond

// busy is the share of a CPU, in percent, from which a process counts as
// running although it was caught asleep.
const busy = 10

// A process is one reading of a process and its threads.
type process struct {
	stat
	threads map[string]stat // by id
}

// An Inspector looks at what ranks are doing. It is safe for concurrent use.
type Inspector struct {
	tracing sync.Mutex // a process can have only one debugger
	held    sync.Map   // the ids of the processes that ours are attached to
}

// Watch returns what each of some children does in the next moment, by its id.
func (in *Inspector) Watch(ranks []int) map[int]proto.RankSample {
	began := time.Now()
	before := readFamilies(procFS, os.Getpid(), ranks)
	time.Sleep(watchTime)
	window := time.Since(began)
	samples := make(map[int]proto.RankSample)
	for pid, family := range readFamilies(procFS, os.Getpid(), ranks) {
		for i, p := range family {
			if _, ours := in.held.Load(p.pid); ours && p.state == 't' {
				family[i].state = 'S' // another inspection is taking its stack
			}
		}
		if s, ok := sample(procFS, before[pid], family, window); ok {
			samples[pid] = s
		}
	}
	return samples
}

// readFamilies returns the processes of each rank, parents first: its
// descendants, and the orphans that the daemon has adopted from its group.
func readFamilies(proc fs.FS, daemon int, ranks []int) map[int][]process {
	children, _ := readAllChildren(proc) // the daemon does not start without /proc
	families := make(map[int][]process)
	for _, rank := range ranks {
		var family []process
		for _, p := range children[daemon] {
			if p.pid == rank {
				family = slices.Insert(family, 0, process{stat: p})
			} else if p.group == rank && !slices.Contains(ranks, p.pid) {
				family = append(family, process{stat: p})
			}
		}
		for i := 0; i < len(family); i++ {
			pid := family[i].pid
			family[i].threads = readThreads(proc, pid)
			for _, child := range children[pid] {
				family = append(family, process{stat: child})
			}
		}
		families[rank] = family
	}
	return families
}

func readThreads(proc fs.FS, pid int) map[string]stat {
	dir := strconv.Itoa(pid) + "/task"
	entries, _ := fs.ReadDir(proc, dir) // it may have just ended
	threads := make(map[string]stat)
	for _, e := range entries {
		if t, ok := readStat(proc, dir+"/"+e.Name()); ok {
			threads[e.Name()] = t
		}
	}
	return threads
}

// byInterest orders activities by how much they say about a rank that has
// processes of several kinds.
var byInterest = []string{proto.Stopped, proto.Blocked, proto.Running, proto.Hidden, proto.Sleeping}

// activity compares a process with an earlier reading of it, and also returns
// the thread that decided. Any thread passes through the states R and D, so
// those count only if both readings show them.
func (p process) activity(before process, window time.Duration) (activity, thread string) {
	lasting := func(state byte) bool {
		for id, s := range p.threads {
			if s.state == state && before.threads[id].state == state {
				thread = id
				return true
			}
		}
		return false
	}
	thread = strconv.Itoa(p.pid)
	switch {
	case p.hidden:
		activity = proto.Hidden
	case p.state == 'T' || p.state == 't', p.state == 'Z' && lasting('T'): // the first thread may have exited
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

// A part is what a process seems to be for its rank. The lowest says most about that.
type part int

const (
	program part = iota
	parent       // which waits for something other than its children
	reader       // which waits for the output of another of the rank's processes
	filter       // of the program's output, unless there is no other program
	wrapper      // a script, or the like of time(1)
	helper       // which only ever waits for what the program sends it
	tracker      // a helper that Python starts unasked, so its parent is no wrapper
	parts
)

// filters go by name, since they wait just as a program does that waits for input.
var filters = []string{"awk", "cat", "grep", "gzip", "sed"}

// runners go by name too. They wait for their child with several threads, as a program does that has workers.
// The starters and inits are Apptainer's and Singularity's.
var runners = []string{"appinit", "gdb", "perf", "pixi", "sinit", "starter", "starter-suid", "uv", "uvx"}

// A pipeSet holds the pipes from which a rank's processes read, and to which they write.
type pipeSet struct {
	stdin   map[int]string   // by process
	writers map[string][]int // by pipe: those with it as stdout or stderr
}

func readPipes(proc fs.FS, family []process) pipeSet {
	pipes := pipeSet{make(map[int]string), make(map[string][]int)}
	for _, p := range family {
		for fd := range 3 {
			switch pipe, _ := fs.ReadLink(proc, fmt.Sprintf("%d/fd/%d", p.pid, fd)); { // it may have just ended
			case !strings.HasPrefix(pipe, "pipe:"):
			case fd == 0:
				pipes.stdin[p.pid] = pipe
			default:
				pipes.writers[pipe] = append(pipes.writers[pipe], p.pid)
			}
		}
	}
	return pipes
}

// writersFor returns the processes whose output p reads.
func (pipes pipeSet) writersFor(p process) []int { return pipes.writers[pipes.stdin[p.pid]] }

// part guesses by the function of the kernel in which p waits, if that is known,
// by whether it has children that it may be waiting for, and by whether it reads another's output.
func (p process) part(proc fs.FS, s proto.RankSample, hasChildren, readsOutput bool) part {
	wait := s.KernelWait
	reads := strings.Contains(wait, "pipe_read") || wait == "pipe_wait" // as older kernels call it
	mayRead := reads || s.Activity == proto.Stopped || s.Activity == proto.Sleeping && wait == ""
	switch {
	case p.name == "tee":
		return helper
	case hasChildren && slices.Contains(runners, p.name):
		return wrapper
	case len(p.threads) > 1:
		return program
	case wait == "do_wait", hasChildren && (reads || strings.Contains(wait, "sigsuspend")):
		return wrapper
	case hasChildren:
		return parent
	case !mayRead:
		return program
	case slices.Contains(filters, p.name):
		return filter
	case readsOutput:
		return reader
	}
	// Reading arguments takes the lock on a process's memory, which one that is stopped or waits on a pipe does not hold.
	// One that sleeps in an unknown function seldom does.
	args, _ := fs.ReadFile(proc, strconv.Itoa(p.pid)+"/cmdline") // it may have just ended
	if bytes.Contains(args, []byte("multiprocessing.resource_tracker")) {
		return tracker
	}
	return program
}

// kernelWait returns the function in which a thread waits, or "".
func kernelWait(proc fs.FS, pid int, thread string) string {
	name, _ := fs.ReadFile(proc, strconv.Itoa(pid)+"/task/"+thread+"/wchan")
	function, _, _ := strings.Cut(string(name), ".") // less the compiler's suffixes
	if function == "0" {                             // the kernel will not tell
		return ""
	}
	return function
}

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
	hasChildren, pipes := make(map[int]bool), readPipes(proc, after)
	for _, p := range slices.Backward(after) { // children first
		cpu += p.cpu
		if p.ended() {
			continue
		}
		activity, thread := p.activity(earlier[p.pid], window)
		s := proto.RankSample{Activity: activity, Pid: p.pid, Command: p.name}
		if activity == proto.Blocked || activity == proto.Sleeping {
			s.KernelWait = kernelWait(proc, p.pid, thread)
		}
		writers := pipes.writersFor(p)
		part := p.part(proc, s, hasChildren[p.pid], len(writers) > 0)
		// In bash, "program > >(tee log)" gives the program a child that it knows nothing of.
		if part != tracker && !slices.Contains(writers, p.parent) {
			hasChildren[p.parent] = true
		}
		score := int(parts)*slices.Index(byInterest, activity) + int(part)
		if !ok || score <= bestScore {
			best, bestScore, ok = s, score, true
		}
	}
	best.CPU = percent(cpu, window)
	return best, ok
}
