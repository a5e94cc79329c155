package rankd

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/golaunch/golaunch/internal/hwloc"
	"github.com/golaunch/golaunch/internal/proc"
	"github.com/golaunch/golaunch/internal/rankenv"
	"github.com/golaunch/golaunch/internal/topology"
	"github.com/golaunch/golaunch/pmi"
)

const (
	// discoveryWait is how long a rank is kept waiting for the topology. lstopo
	// takes a fraction of a second, or more where it has GPUs to wake.
	discoveryWait = 2 * time.Second

	// toolLimit is when lstopo is killed. Until then, later ranks may profit from it.
	toolLimit = 10 * time.Second

	// earlyWait is how long the start of an MPI program is put off for it.
	earlyWait = time.Second
)

var errSlowDiscovery = fmt.Errorf("no topology came within %v; try lstopo on the host", discoveryWait)

// A discovery is what an attempt finds out about its host for MPI libraries.
// For other programs it does nothing.
type discovery struct {
	d      *daemon
	ctx    context.Context // ends with the attempt
	cancel context.CancelFunc

	mu         sync.Mutex // never held for I/O
	topologies map[hwloc.Tool]func() (hwloc.Topology, error)
	logged     map[string]bool

	readLayout sync.Once

	// Under daemon.mu.
	layout     *hwloc.Layout // once a bound rank has asked
	located    *pmi.Job
	localities []hwloc.Locality // of that job's ranks
}

func newDiscovery(d *daemon) *discovery {
	v := &discovery{d: d, topologies: make(map[hwloc.Tool]func() (hwloc.Topology, error)), logged: make(map[string]bool)}
	v.ctx, v.cancel = context.WithCancel(context.Background())
	return v
}

// An answer is what a rank is told of its host. Any part may be empty.
type answer struct {
	hwloc.Topology
	unboundCPUs string
}

// TopologyFile serves PMI_hwloc_xmlfile.
func (b backend) TopologyFile(done func(path string)) {
	b.Join()
	b.r.awaitAnswer(nil, func(a answer) { done(a.File) })
}

// Topology serves a PMIx client, and makes Locality ready.
func (b backend) Topology(done func(xml, unboundCPUs string)) {
	b.r.awaitAnswer(b.r.job.allowed, func(a answer) { done(a.XML, a.unboundCPUs) })
}

// Locality returns where a rank of this host is bound.
func (b backend) Locality(r pmi.Rank) hwloc.Locality {
	a := b.r.job.attempt
	v := a.discovery
	if v.located != r.Job {
		member := a.node.Find(r.Job.Name, r.Rank)
		if v.layout == nil || member == nil || a.rank(member.Proc) == nil {
			return hwloc.Locality{}
		}
		var bindings [][]int
		for _, r := range a.rank(member.Proc).job.ranks {
			bindings = append(bindings, r.cpus)
		}
		v.located, v.localities = r.Job, v.layout.Locate(bindings)
	}
	return v.localities[r.Local]
}

// awaitAnswer calls done with daemon.mu, unless the attempt ends first.
// Before that it reads the layout of the given CPUs, if any.
func (r *rank) awaitAnswer(cpus []int, done func(answer)) {
	a, v := r.job.attempt, r.job.attempt.discovery
	go func() {
		reply, ok := resultWithin(discoveryWait, r.answer)
		if !ok {
			v.explain(errSlowDiscovery)
		}
		v.loadLayout(cpus)
		a.d.locked(func() {
			if a.state != attemptEnded {
				done(reply)
			}
		})
	}()
}

// loadLayout runs without daemon.mu. It cannot hang, since sysfs has all that in memory.
func (v *discovery) loadLayout(cpus []int) {
	if len(cpus) > 0 {
		v.readLayout.Do(func() {
			layout := hwloc.ReadLayout(os.DirFS("/"), cpus)
			v.d.locked(func() { v.layout = layout })
		})
	}
}

// answer runs without daemon.mu. Each rank is looked at, since each may have a
// library, variables or a container of its own.
func (r *rank) answer() (reply answer) {
	j, v := r.job, r.job.attempt.discovery
	user, err := proc.FindUser(r.awaitPid(), "libhwloc")
	if err != nil {
		v.explain(err)
		return reply
	}
	r.usesOpenSHMEM.Store(user.Library("liboshmem") != "") // when it aborts, it is gone too soon to tell
	if r.cpus == nil && user.Library("libopen-rte") != "" {
		// Without these, Open MPI 4 warns on OFI. Open MPI 5 would take them for a binding.
		allowed, _ := topology.Allowed()
		reply.unboundCPUs = topology.Format(allowed)
	}
	if user.Apart {
		v.explain(errors.New("they run in a container or cgroup of their own"))
		return reply
	}
	env, err := hwloc.Environment(slices.Concat(j.env, r.app().Env), user.Env)
	if err == nil {
		reply.Topology, err = v.topology(user.Library("libhwloc"), env, &j.plan)
	}
	if err != nil {
		v.explain(err)
	}
	return reply
}

// awaitPid is for a rank that has spoken, which can be before its start has returned.
func (r *rank) awaitPid() (pid int) {
	a := r.job.attempt
	for ; ; time.Sleep(time.Millisecond) {
		var starting bool
		a.d.locked(func() {
			if r.state == rankStarting {
				a.takeResults()
			}
			starting, pid = r.state == rankStarting && a.state != attemptEnded, r.pid
		})
		if !starting {
			return pid
		}
	}
}

// discoverEarly makes the topology while a job is prepared, if its programs are
// sure to ask for it, so that MPI_Init does not have to wait. Ranks that ask late
// start meanwhile. It runs without daemon.mu. Failures are left for the ranks' own requests to explain.
func (j *job) discoverEarly(p *plan) {
	v, known := j.attempt.discovery, *p
	if !slices.Contains(j.Families, "pmi") && !slices.Contains(j.Families, "pmix") {
		return
	}
	v.mu.Lock()
	done := len(v.topologies) > 0 // most likely for the same library
	v.mu.Unlock()
	if done {
		return
	}
	discover := func() {
		for app, program := range known.headers {
			own := slices.Concat(known.env, j.Apps[app].Env)
			env, err := hwloc.Environment(own, own)
			if err != nil {
				continue
			}
			if library, ok := program.WillAsk(v.run, env); ok {
				_, _ = v.topology(library, env, &known)
				v.loadLayout(known.allowed)
				return
			}
		}
	}
	if known.headers[j.ranks[0].self.App].AsksLate() {
		go discover() // ends with the attempt
	} else {
		within(min(earlyWait, v.d.Timeout/4), discover)
	}
}

// isOpenMPI waits only briefly for the loader, whose libraries may be on a slow file system.
func (v *discovery) isOpenMPI(program hwloc.Program, env []string, dir string) bool {
	if path, ok := rankenv.Lookup(env, "LD_LIBRARY_PATH"); ok { // the loader does not run in dir
		folders := filepath.SplitList(path)
		for i, folder := range folders {
			if !filepath.IsAbs(folder) && !strings.HasPrefix(folder, "$") {
				folders[i] = filepath.Join(dir, folder)
			}
		}
		env = append(env, "LD_LIBRARY_PATH="+strings.Join(folders, ":"))
	}
	env = slices.DeleteFunc(env, func(v string) bool { return strings.HasPrefix(v, "LD_DEBUG") })
	is, _ := resultWithin(min(discoveryWait, v.d.Timeout/4), func() bool { return program.IsOpenMPI(v.run, env) })
	return is
}

// topology returns what suits ranks with the given libhwloc. Each tool runs once.
func (v *discovery) topology(library string, env []string, p *plan) (hwloc.Topology, error) {
	search, _ := rankenv.Lookup(env, "PATH")
	tool, err := hwloc.FindTool(library, search)
	if err != nil {
		return hwloc.Topology{}, err
	}
	v.mu.Lock()
	if v.topologies[tool] == nil {
		file := filepath.Join(cmp.Or(p.shmDir, p.tempDir), fmt.Sprintf("topology-%d.xml", len(v.topologies)))
		v.topologies[tool] = sync.OnceValues(func() (hwloc.Topology, error) {
			top, err := tool.Discover(v.run, env, file)
			if err == nil {
				v.d.log.Debug("discovered the host's topology for its ranks", "with", tool.Path)
			}
			return top, err
		})
	}
	discover := v.topologies[tool]
	v.mu.Unlock()
	return discover()
}

func (v *discovery) run(env []string, args ...string) (string, error) {
	ctx, cancel := context.WithTimeoutCause(v.ctx, toolLimit, errSlowDiscovery)
	defer cancel()
	return proc.RunTool(ctx, env, args...)
}

// explain says why a rank gets no topology, once for all that have the same reason.
func (v *discovery) explain(why error) {
	level := slog.LevelDebug
	if errors.Is(why, errSlowDiscovery) { // the only reason that costs time
		why, level = errSlowDiscovery, slog.LevelWarn
	}
	v.mu.Lock()
	repeated := v.logged[why.Error()]
	v.logged[why.Error()] = true
	v.mu.Unlock()
	if !repeated && v.ctx.Err() == nil {
		v.d.log.Log(context.Background(), level, "ranks discover the host's topology themselves", "because", why)
	}
}
