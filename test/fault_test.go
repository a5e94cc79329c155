//go:build linux

package test

import (
	"flag"
	"fmt"
	"math/rand/v2"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"github.com/golaunch/golaunch/test/internal/cluster"
	"github.com/golaunch/golaunch/test/internal/proc"
)

var (
	faultSeed    = flag.Uint64("fault-seed", 1, "seed of the first run with a random fault; each further run adds 1")
	faultRuns    = flag.Uint64("fault-runs", 24, "how many runs get a random fault")
	faultFlags   = flag.String("fault-flags", "", "more flags for golaunch in those runs")
	faultSilence = flag.String("fault-silence", "4s", "--host-timeout of the runs whose link is cut")
)

const (
	faultRunners = 4 // runs at a time
	faultHosts   = 3
	faultRanks   = 2 * faultHosts
	faultWork    = `setsid sleep 3600 >/dev/null 2>&1 &
		exec probe pmi init exchange sleep=50ms barrier finalize "say=rank $GOLAUNCH_RANK is done"`
)

// A fault is one way to break a job.
type fault struct {
	name string

	// target tells the processes of a host of which one is to be killed.
	// It is nil for the faults that are not of that sort.
	target func(proc.Process) bool
}

var faults = []fault{
	{"rank", isRank},
	{"daemon", isDaemon},
	{"keeper", isKeeper},
	{"sshd", isLogin},
	{name: "head"},
	{name: "link"},
}

func isKeeper(p proc.Process) bool { return slices.Contains(p.Args(), "--golaunch-keeper") }

// A rank has the daemon's arguments too, until it runs its program.
func isDaemon(p proc.Process) bool {
	return slices.Contains(p.Args(), "--golaunch-daemon") && !slices.Contains(p.Parent().Args(), "--golaunch-daemon")
}

func isRank(p proc.Process) bool {
	args := p.Args()
	group, _ := unix.Getpgid(int(p))
	return len(args) > 0 && (args[0] == "sh" || args[0] == "probe") && group == int(p) && isDaemon(p.Parent())
}

// isLogin tells the sshd processes of a connection from the one that listens.
func isLogin(p proc.Process) bool {
	isSSHD := func(p proc.Process) bool { return strings.HasPrefix(strings.Join(p.Args(), " "), "sshd") }
	return isSSHD(p) && isSSHD(p.Parent())
}

func rankOf(p proc.Process) (rank int, ok bool) {
	for _, variable := range p.Environ() {
		if value, ok := strings.CutPrefix(variable, "GOLAUNCH_RANK="); ok {
			rank, err := strconv.Atoi(value)
			return rank, err == nil
		}
	}
	return 0, false
}

// TestRandomFaults breaks jobs at any moment from login to finalize. A seed
// fixes the fault, its host, whether the job is a tree and how far into
// the job it comes, but not the schedule of the machine, so a rare failure may
// take several runs to recur.
func TestRandomFaults(t *testing.T) {
	t.Parallel()
	var taken atomic.Uint64
	for n := range min(faultRunners, *faultRuns) {
		t.Run(fmt.Sprint("runner", n), func(t *testing.T) {
			t.Parallel()
			r := newFaultRunner(t)
			for run := taken.Add(1); run <= *faultRuns; run = taken.Add(1) {
				seed := *faultSeed + run - 1
				if !t.Run(fmt.Sprint("seed", seed), func(t *testing.T) { r.try(t, seed) }) {
					t.Errorf("repeat it with -run RandomFaults -fault-seed %d -fault-runs 1", seed)
					r = newFaultRunner(t) // the old one may be cut off, or hold leftovers
				}
			}
		})
	}
}

// A faultRunner is a set of hosts that runs one job at a time.
type faultRunner struct {
	hosts    []*cluster.Host
	uploader *cluster.User          // has no daemon in its cache
	length   map[bool]time.Duration // of a job without a fault, by whether it uploads
}

func newFaultRunner(t *testing.T) *faultRunner {
	r := &faultRunner{uploader: newUser(t, cluster.Account{}), length: make(map[bool]time.Duration)}
	for range faultHosts {
		r.hosts = append(r.hosts, newHost(t))
	}
	// The first job fills the common user's cache.
	for _, upload := range []bool{false, false, true} {
		j, start := r.job(t, "1h", upload), time.Now()
		j.succeeds()
		r.length[upload] = time.Since(start)
		r.isClean(j)
	}
	return r
}

func (r *faultRunner) job(t *testing.T, silence string, upload bool) *job {
	var slots []string
	for _, host := range r.hosts {
		slots = append(slots, fmt.Sprintf("%s:%d", host.Name, faultRanks/faultHosts))
	}
	flags := fmt.Sprintf("--grace 1h --host-timeout %s -H %s %s", silence, strings.Join(slots, ","), *faultFlags)
	j := recorded(golaunch(t, with(flags, script(faultWork))...))
	if upload {
		check(t, os.RemoveAll(r.uploader.Home+"/.cache"))
		j.as(r.uploader)
	}
	return j
}

func (r *faultRunner) try(t *testing.T, seed uint64) {
	random := rand.New(rand.NewPCG(seed, 0))
	f := faults[seed%uint64(len(faults))]
	host, moment, upload := r.hosts[random.IntN(faultHosts)], random.Float64(), random.IntN(8) == 0

	// Only silence may be found by waiting.
	silence := "1h"
	if f.name == "link" {
		silence = *faultSilence
	}
	j := r.job(t, silence, upload)
	if seed/uint64(len(faults))%2 == 1 {
		j.setenv("GOLAUNCH_FAN_OUT=2") // the first host logs in to the second
	}
	start := time.Now()
	j.start()
	targets := func() []proc.Process {
		return slices.DeleteFunc(host.Processes(), func(p proc.Process) bool { return !f.target(p) })
	}
	if f.target != nil {
		j.eventually("the "+f.name+" to start", func() bool { return j.hasExited() || len(targets()) > 0 })
	}
	select {
	case <-j.exited:
	case <-time.After(time.Duration(moment * float64(max(r.length[upload]-time.Since(start), r.length[false]/4)))):
	}

	landed, rank := true, -1
	switch f.name {
	case "head":
		j.Process.Kill()
	case "link":
		check(t, host.Cut())
	default:
		found := targets()
		landed = len(found) > 0
		if !landed {
			break
		}
		p := found[random.IntN(len(found))]
		if f.name == "rank" {
			rank, landed = rankOf(p)
		}
		landed = landed && unix.Kill(int(p), unix.SIGKILL) == nil
	}
	when := time.Since(start).Round(time.Millisecond)

	status := j.wait() // while the link is still cut: that host's ranks must end by themselves
	if f.name == "link" {
		check(t, host.Restore())
	}
	t.Logf("%s of %s after %v (upload %v, landed %v): status %d", f.name, host.Name, when, upload, landed, status)
	switch {
	case status == 0: // the fault came late, or hit what the job can do without
		r.length[upload] = time.Since(start) // it follows the machine's load
		var all []string
		for rank := range faultRanks {
			all = append(all, fmt.Sprintf("rank %d is done", rank))
		}
		j.prints(all...).report()
	case !landed:
		j.fatalf("a job without a fault ended with status %d", status)
	case f.name == "head":
		j.exits(137)
	case f.name == "rank":
		j.exits(137).blames("signal", rank, host.Name)
	default:
		j.exits(125).blames("host", -1, host.Name)
	}
	r.isClean(j)
}

func (r *faultRunner) isClean(j *job) {
	j.t.Helper()
	for _, host := range r.hosts {
		var left []proc.Process
		j.t.Cleanup(func() {
			if len(left) > 1 {
				j.t.Logf("%s still runs %v", host.Name, left)
			}
		})
		j.eventually("only the listening sshd to run on "+host.Name, func() bool {
			left = host.Processes()
			return len(left) == 1
		})
	}
	j.leavesNothing(r.hosts...)
	if uploads, _ := filepath.Glob(r.uploader.Home + "/.cache/golaunch/upload.*"); len(uploads) > 0 {
		j.fatalf("unfinished uploads are left: %q", uploads)
	}
}
