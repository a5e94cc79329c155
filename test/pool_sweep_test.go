//go:build linux

package test

import (
	"crypto/sha256"
	"encoding/json"
	"flag"
	"fmt"
	"io"
	"math/rand/v2"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"sync"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"github.com/golaunch/golaunch/test/internal/cluster"
	"github.com/golaunch/golaunch/test/internal/proc"
	"github.com/golaunch/golaunch/test/internal/tools"
)

var (
	sweepJobs = flag.Int("sweep-jobs", 24, "how many MPI jobs go through one pool")
	poolJobs  = flag.Int("pool-jobs", 80, "how many jobs, some of them broken, go through one pool")
)

// exclusiveRank fails unless it can lock one of its host's two slots, and its CPU,
// for as long as it runs. None ends before every host has had a rank.
const exclusiveRank = `host=$(uname -n); cpu=$(sed -n 's/^Cpus_allowed_list:\s*//p' /proc/self/status)
exec 7>slot.$host.0 8>slot.$host.1 9>cpu.$host.$cpu
flock -n 7 || flock -n 8 || { echo "a third rank is on $host" >&2; exit 1; }
flock -n 9 || { echo "CPU $cpu of $host has two ranks" >&2; exit 1; }
echo $host $cpu >>ranks
probe await $(for name in $HOSTS; do echo slot.$name.0; done)
exec "$@"`

func TestSweepOfMPIJobsSharesNoSlotOrCPU(t *testing.T) {
	each(t, []library{mpich5}, func(t *testing.T, lib library) {
		a, b := twoCPUs(t)
		var g hostGroup
		for range 4 {
			g = append(g, confinedHost(t, a, b))
		}
		// The first sixteen fill the hosts. Then every other job shares two with others.
		var lines strings.Builder
		for i := range *sweepJobs {
			fmt.Fprintln(&lines, "--map-by", []string{"slot", "node"}[min(i/16, i%2)], "sh rank", lib.program(t, "allreduce"))
		}
		p := newPool(t)
		j := p.job("-n 2 --bind-to hwthread -H "+g.slots(2)).write("rank", exclusiveRank).input(lines.String()).
			setenv(quietUCX, "HOSTS="+strings.ReplaceAll(g.names(), ",", " ")).within(`xargs -P16 -L1 "$@"`).start()
		began := time.Now()
		for n := range *sweepJobs {
			j.await(2*(n+1), " of 2: sum 3,")
		}
		p.openWith(j)
		ranks := make(map[string]int)
		for line := range strings.Lines(readText(t, j.path("ranks"))) {
			ranks[strings.TrimSpace(line)]++
		}
		for _, h := range g {
			if ranks[fmt.Sprint(h.Name, " ", a)] == 0 || ranks[fmt.Sprint(h.Name, " ", b)] == 0 || len(ranks) != 8 {
				j.fatalf("want ranks bound to each CPU of each host, got %v", ranks)
			}
		}
		t.Logf("%d jobs in %v; ranks by host and CPU: %v", *sweepJobs, time.Since(began).Round(time.Second), ranks)
	})
}

func TestOpenMPIJobsSpawnOnDaemonsThatHaveServedOthers(t *testing.T) {
	each(t, []library{openmpi5}, func(t *testing.T, lib library) {
		g := borrowGroup(t)[:2]
		p := newPool(t).open("-H " + g.names())
		for range 3 {
			p.job("-n 1 --usize 2", lib.program(t, "names")).exits(0).
				prints("before publishing: not found", "server on "+g[0].Name+" heard from "+g[1].Name, "after unpublishing: not found")
		}
		p.command("--pool-stop", "p").succeeds()
		g.isLeftBy(p.first)
	})
}

// reporter is added to a build of golaunch, whose every process then answers
// SIGPWR with a file of what it holds.
const reporter = `package main

import ("fmt"; "os"; "os/signal"; "runtime"; "runtime/pprof"; "syscall")

func init() {
	asked := make(chan os.Signal, 1)
	signal.Notify(asked, syscall.SIGPWR)
	go func() {
		for range asked {
			runtime.GC()
			runtime.GC() // the first only sets aside what is in a sync.Pool
			var m runtime.MemStats
			runtime.ReadMemStats(&m)
			fds, _ := os.ReadDir("/proc/self/fd")
			f, _ := os.Create(%[1]q + ".draft")
			fmt.Fprintln(f, runtime.NumGoroutine(), len(fds), m.HeapAlloc>>10)
			pprof.Lookup("goroutine").WriteTo(f, 1)
			f.Close()
			os.Rename(f.Name(), %[1]q)
		}
	}()
}`

func reportFile() string { return filepath.Join(sharedDir, "resources", "report") }

var reportingBuild = sync.OnceValues(func() (string, error) {
	path := filepath.Join(headDir, "reporting")
	added, err := filepath.Abs("../cmd/golaunch/reporter.go")
	if err != nil {
		return "", err
	}
	overlay, _ := json.Marshal(map[string]any{"Replace": map[string]string{added: path + ".go"}})
	cmd := exec.Command("sh", "-ec", `mkdir -m 777 "$3"; printf %s "$1" >"$0.go"; printf %s "$2" >"$0.json"
		CGO_ENABLED=0 go build -buildvcs=false -ldflags='-s -w' -overlay "$0.json" -o "$0" `+tools.Golaunch,
		path, fmt.Sprintf(reporter, reportFile()), string(overlay), filepath.Dir(reportFile()))
	return path, tools.Run(cmd)
})

func buildReporting(t *testing.T) string {
	t.Helper()
	path, err := reportingBuild()
	check(t, err)
	return path
}

// resources are what a process of that build holds.
type resources struct{ goroutines, descriptors, heapKiB int }

func (p *pool) resourcesOf(process proc.Process) (r resources, stacks string) {
	p.t.Helper()
	check(p.t, unix.Kill(int(process), unix.SIGPWR))
	p.first.eventually(fmt.Sprint("the report of ", process), func() bool { return unix.Access(reportFile(), unix.F_OK) == nil })
	stacks = readText(p.t, reportFile())
	check(p.t, os.Remove(reportFile()))
	_, err := fmt.Sscan(stacks, &r.goroutines, &r.descriptors, &r.heapKiB)
	check(p.t, err)
	return r, stacks
}

// settle waits until each host has just the one daemon that is ready for the next job.
// It returns the pool's process and the hosts' daemons, and then those lent ones.
func (p *pool) settle(g hostGroup) []proc.Process {
	p.t.Helper()
	own, lent := p.processes(), []proc.Process(nil)
	for _, h := range g {
		p.first.eventually("idle daemons to end on "+h.Name, func() bool { return len(matching(h, isDaemonOrKeeper)) == 4 })
		own, lent = append(own, matching(h, isHostDaemon)...), append(lent, matching(h, isLent)...)
	}
	return append(own, lent...)
}

// A mishap is what befalls a job. It returns the exit statuses that may come of it.
type mishap func(j *job, out io.Reader, r *rand.Rand) (statuses []int)

// soon is spread over several orders of magnitude, to hit every phase on any machine.
func soon(r *rand.Rand) time.Duration {
	return time.Duration(r.Int64N(int64(4 * time.Millisecond << r.IntN(10))))
}

func interrupting(sig unix.Signal, reads bool) mishap {
	return func(j *job, out io.Reader, r *rand.Rand) []int {
		if reads {
			go func() { _, _ = io.Copy(io.Discard, out) }() // ends with the job
		}
		time.Sleep(soon(r))
		_ = j.Process.Signal(sig) // it may have lost its host
		return []int{128 + int(sig), -1}
	}
}

var mishaps = []struct {
	name, script string
	befall       mishap
}{
	{"killed", "(setsid sleep 3600 &); " + forever, interrupting(unix.SIGKILL, true)},
	{"cancelled", forever, interrupting(unix.SIGTERM, true)},
	{"flooding", "exec yes", interrupting(unix.SIGTERM, true)},
	{"stalled", "exec yes", interrupting(unix.SIGKILL, false)},
	{"failing", "[ $GOLAUNCH_RANK != 0 ] || exit 3; " + forever, func(*job, io.Reader, *rand.Rand) []int { return []int{3} }},
}

// runAtRandom runs the job with the given number, and returns what kind it was.
// Only a job that names the doomed host may fail for no fault of its own.
func (p *pool) runAtRandom(number int, doomed *cluster.Host) (kind string) {
	r := rand.New(rand.NewPCG(uint64(number), 0))
	ranks := 1 + r.IntN(4)
	flags := fmt.Sprint("-n ", ranks, []string{"", " -ppn 2", " -ppn 3"}[r.IntN(3)]) // two hosts are enough
	lostItsHost := func(j *job) bool {
		j.eventually("golaunch to return", j.hasExited)
		return j.ProcessState.ExitCode() == 125 && j.line("golaunch: ", doomed.Name) != ""
	}
	if i := r.IntN(3 * len(mishaps)); i < len(mishaps) {
		j := p.job(flags, script(mishaps[i].script)...)
		out := j.pipe()
		statuses := mishaps[i].befall(j.start(), out, r)
		if lostItsHost(j) {
			return "lost its host"
		} else if !slices.Contains(statuses, j.ProcessState.ExitCode()) {
			j.fatalf("job %d was %s, and ended with %v", number, mishaps[i].name, j.ProcessState)
		}
		return mishaps[i].name
	}
	text := strings.Repeat(strconv.Itoa(number), r.IntN(20000))
	j := p.job(flags+" --stdin all", script(`probe pmi init exchange finalize && echo $GOLAUNCH_RANK $NUMBER $(sha256sum)`)...)
	if lostItsHost(j.setenv(fmt.Sprint("NUMBER=", number)).input(text).start()) {
		return "lost its host"
	}
	var want []string
	for rank := range ranks {
		want = append(want, fmt.Sprintf("%d %d %x -", rank, number, sha256.Sum256([]byte(text))))
	}
	j.returns(0).prints(want...)
	return "exact"
}

// It is not parallel, since its floods would starve the tests that have time limits.
func TestPoolOutlastsBrokenJobsAndALostHost(t *testing.T) {
	g, p := borrowGroup(t)[:3], newPool(t)
	user, path, doomed := newUser(t, cluster.Account{}), buildReporting(t), g[1]
	p.adjust = func(j *job) { j.as(user).instead(path) }
	p.open("-H " + g.slots(4))
	p.job("", "probe", "pmi", "init", "exchange", "finalize").succeeds()
	var before []resources
	for _, process := range p.settle(g) {
		r, _ := p.resourcesOf(process)
		before = append(before, r)
	}

	var mu sync.Mutex
	kinds := make(map[string]int)
	run := func(from, to int, loseHost func()) { // which is called halfway, if set
		var workers sync.WaitGroup
		halfway := (from + to) / 2
		for range 8 {
			workers.Go(func() {
				t.Run("jobs", func(t *testing.T) {
					for kind := ""; ; {
						mu.Lock()
						kinds[kind]++
						number := from
						from++
						mu.Unlock()
						if number >= to {
							return
						} else if number == halfway && loseHost != nil {
							loseHost()
						}
						if kind = p.in(t).runAtRandom(number, doomed); kind == "lost its host" && loseHost == nil {
							t.Errorf("job %d has lost a host that was sound", number)
						}
					}
				})
			})
		}
		workers.Wait()
	}
	n, began := *poolJobs, time.Now()
	run(0, n*3/10, nil)

	// The loss comes among running jobs, and one of them is surely on the host.
	witness, undo := p.hold(1, "-H "+doomed.Name), refuseLogins(t, doomed)
	logins := matching(doomed, isLogin)
	run(n*3/10, n*4/10, func() { signalAll(unix.SIGKILL, logins...) })
	witness.exits(125).reports(doomed.Name)
	p.awaitHost(doomed, "down")
	run(n*4/10, n*6/10, nil)
	undo()
	p.job("-H "+doomed.Name, "true").succeeds()
	run(n*6/10, n, nil)
	delete(kinds, "")
	t.Logf("%d jobs in %v: %v", n, time.Since(began).Round(time.Second), kinds)

	// A fault ends a lent daemon, so only a row of sound jobs shows what those keep.
	for range n / 8 {
		p.job("--stdin all", "probe", "pmi", "init", "exchange", "finalize").input("text").returns(0)
	}
	p.await("all slots to be free", func(s poolStatus) bool { return s.Slots == 12 && s.InUse+s.Running+s.Waiting == 0 })
	for i, process := range p.settle(g) {
		// Buffers that a link keeps once it has been busy are a fixed amount.
		isBack := func(r resources) bool {
			return r.goroutines <= before[i].goroutines && r.descriptors <= before[i].descriptors && r.heapKiB <= before[i].heapKiB+1024
		}
		after, stacks := p.resourcesOf(process)
		for end := time.Now().Add(*patience / 4); !isBack(after) && time.Now().Before(end); after, stacks = p.resourcesOf(process) {
			time.Sleep(100 * time.Millisecond)
		}
		if t.Logf("%v: from %+v to %+v", process.Args()[1:], before[i], after); !isBack(after) {
			t.Errorf("that is more than at first; the goroutines are:\n%s", stacks)
		}
	}
	p.command("--pool-stop", "p").succeeds()
	g.isLeftBy(p.first)
}
