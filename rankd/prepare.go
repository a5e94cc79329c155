package rankd

import (
	"context"
	"errors"
	"fmt"
	"runtime"
	"slices"
	"syscall"
	"time"

	"golang.org/x/sys/unix"

	"github.com/golaunch/golaunch/internal/hwloc"
	"github.com/golaunch/golaunch/internal/proto"
	"github.com/golaunch/golaunch/internal/setting"
	"github.com/golaunch/golaunch/internal/topology"
)

// maxRanks is more than a head puts in one job, or a pool has hosts.
const maxRanks = 1 << 22

// A plan is what preparing a job has found out.
type plan struct {
	env                  []string
	programs, dirs       map[int]string   // by app
	roots                map[int]string   // of those dirs that are elsewhere on each host
	args                 map[int][]string // of a spawned job
	headers              map[int]hwloc.Program
	terminals            map[int]bool // stdout is one
	bindings             []topology.Binding
	allowed              []int // the daemon's CPUs, if ranks are bound
	tempDir, shmDir      string
	pmixPort, masterPort int
	soleGPUs             int // those of a rank that is alone on its host
}

// prepare makes a job known at once, since other hosts may name it, and checks in
// the background all that can be checked before any rank starts, on any host.
func (a *attempt) prepare(m *proto.Prepare) {
	d := a.d
	err := validate(m)
	if a.node.Knows(m.Job) {
		err = errors.New("its number is taken")
	}
	if err != nil {
		d.fail("its daemon cannot make sense of job %d: %v", m.Job, err)
		return
	}
	_, hosts, hostIndex := m.Layout.Dense(d.Host)
	j := &job{Prepare: m, attempt: a, hostIndex: hostIndex}
	j.starts, j.stopStarting = context.WithCancel(context.Background())
	for _, member := range a.node.AddJob(m) {
		j.ranks = append(j.ranks, &rank{Proc: member.Proc, self: member.Self(), member: member, job: j})
	}
	a.jobs[m.Job] = j
	if len(j.ranks) == 0 {
		j.state = jobPrepared
		return
	}
	load := len(a.running) + len(a.queued) + len(j.ranks)
	j.crowded = load > runtime.NumCPU()

	type result struct {
		plan  plan
		reply proto.Prepared
	}
	go func() {
		<-a.clean
		<-d.transfer.shipped // which has time limits of its own
		r, ok := resultWithin(d.Timeout, func() (r result) {
			r.reply.Err = d.machine.plan(j, &r.plan, &r.reply, hosts, load)
			return r
		})
		if !ok {
			what := "the program, its working directory and the temporary folder"
			if j.Binding.NeedsGPUs() || slices.ContainsFunc(j.AppBindings, proto.Binding.NeedsGPUs) {
				what = "the GPUs (try nvidia-smi there), " + what
			}
			r.reply.Err = hung(what+" could not be checked", d.Timeout)
		}
		d.locked(func() { j.prepared(r.plan, &r.reply) })
	}()
}

// validate refuses a job whose parts do not fit together.
func validate(m *proto.Prepare) error {
	placed := 0
	for _, s := range m.Layout {
		if s.First < 0 || s.Hosts < 1 || s.Each < 1 || max(s.First, s.Hosts, s.Each) > maxRanks {
			return errors.New("its layout is out of range")
		}
		placed += s.Hosts * s.Each
		if placed > maxRanks {
			return errors.New("it has too many ranks")
		}
	}
	ranks := 0
	for _, app := range m.Apps {
		if len(app.Args) == 0 || app.Ranks < 0 || app.Ranks > placed {
			return errors.New("a program has no name, or an impossible number of ranks")
		}
		ranks += app.Ranks
	}
	if placed == 0 || ranks != placed || len(m.CPUs) > 0 && len(m.CPUs) < placed || len(m.AppBindings) > 0 && len(m.AppBindings) != len(m.Apps) {
		return errors.New("its layout, programs and CPUs are not for the same ranks")
	}
	return nil
}

func (j *job) prepared(p plan, reply *proto.Prepared) {
	a := j.attempt
	if j.state != jobPreparing || a.state == attemptEnded {
		return
	}
	j.state = jobRefused
	if reply.Err.Code == 0 {
		j.state, j.plan = jobPrepared, p
		for app, dir := range p.dirs {
			if j.Apps[app].Dir != dir {
				j.Apps[app].Dir = dir
			}
		}
		for app, args := range p.args {
			j.Apps[app].Args = args
		}
		j.ranks[0].self.Job.TempDir = p.tempDir
		j.crowded = j.crowded || sharesCPUs(p.bindings)
		for i, b := range p.bindings {
			j.ranks[i].cpus, j.ranks[i].gpus = b.CPUs, gpuIDs(b)
		}
	}
	reply.Job, reply.Name, j.masterPort = j.Job, a.d.hostName, reply.FreePort
	a.send(reply)
	if j.earlyStart != nil {
		j.start(j.earlyStart)
	}
}

// makePlan runs without daemon.mu, and may outlast the job. The job has so many
// hosts, and this one will have load ranks in all.
func (j *job) makePlan(p *plan, reply *proto.Prepared, hosts, load int) proto.PrepareError {
	a, d := j.attempt, j.attempt.d
	if d.survivors != nil {
		return prepareError(proto.CodeLauncher, "%v", d.survivors)
	}
	go func() { _, _, _ = a.scratch.create() }() // meanwhile, since a disk is slow; the result is taken below
	var err error
	if p.env, err = d.localEnv(j.Env); err != nil {
		return prepareError(proto.CodeLauncher, "%v", err)
	}
	p.programs, p.dirs, p.roots = make(map[int]string), make(map[int]string), make(map[int]string)
	p.args, p.headers, p.terminals = make(map[int][]string), make(map[int]hwloc.Program), make(map[int]bool)
	for _, r := range j.ranks {
		if p.dirs[r.self.App] != "" {
			continue
		}
		app := *r.app()
		if j.Job > 0 {
			app = d.transfer.ownPaths(app)
			p.args[r.self.App] = app.Args
		}
		dir, path, problem := d.transfer.locateApp(app, p.env)
		if problem.Code != 0 {
			return problem
		}
		preload(path)
		p.headers[r.self.App] = hwloc.ReadProgram(path)
		p.terminals[r.self.App] = j.Terminal && (!j.OnlyOpenMPI || a.discovery.isOpenMPI(p.headers[r.self.App], slices.Concat(p.env, app.Env), dir))
		p.programs[r.self.App], p.dirs[r.self.App], p.roots[r.self.App] = path, dir, d.transfer.rootOf(r.app().Dir)
		d.log.Debug("found the program", "path", path)
	}
	if err := reserveDescriptors(len(j.ranks), load); err != nil {
		return prepareError(proto.CodeLauncher, "%v", err)
	}
	if err := j.assign(p, reply); err != nil {
		return prepareError(proto.CodeLauncher, "%v", err)
	}
	if slices.Contains(j.Families, "pmix") {
		if p.pmixPort, err = a.session.listenPMIx(); err != nil {
			return prepareError(proto.CodeLauncher, "cannot serve PMIx on the loopback interface: %v; leave pmix out of %s to do without", err, setting.RankEnv)
		}
	}
	if slices.Contains(j.Families, "torch") {
		if len(j.ranks) == 1 && j.Binding.GPUs == 0 {
			p.soleGPUs = len(listGPUs(slices.Concat(p.env, j.ranks[0].app().Env)))
		}
		if err := j.describeNetwork(p, reply, hosts > 1); err != nil {
			return prepareError(proto.CodeLauncher, "cannot choose MASTER_ADDR and MASTER_PORT: %v; leave torch out of %s to do without", err, setting.RankEnv)
		}
	}
	if p.tempDir, p.shmDir, err = a.scratch.create(); err != nil {
		return prepareError(proto.CodeLauncher, "cannot create a scratch folder: %v; set TMPDIR there to a writable folder", err)
	}
	if err := d.transfer.host.Starting(); err != nil {
		return prepareError(proto.CodeLauncher, "cannot write beside the working directory: %v", err)
	}
	if j.Stacks {
		a.crashes.open(p.tempDir, p.shmDir)
	}
	j.discoverEarly(p)
	return proto.PrepareError{}
}

// reserveDescriptors readies the process for more ranks, which make load in all.
func reserveDescriptors(ranks, load int) error {
	// Each rank costs us its stdout and stderr, two PMI sockets, and maybe its stdin.
	need := 5*load + 32
	var limit syscall.Rlimit
	if err := syscall.Getrlimit(syscall.RLIMIT_NOFILE, &limit); err == nil && limit.Cur < uint64(need) {
		return fmt.Errorf("%d ranks need %d open files, but the hard limit is %d; raise it (ulimit -Hn) or run fewer ranks there", ranks, need, limit.Max)
	}
	// Each time that a process with threads outgrows its table of descriptors,
	// the kernel pauses it for a whole RCU grace period. Once is enough.
	if load > 8 {
		if fd, err := unix.FcntlInt(0, unix.F_DUPFD_CLOEXEC, 4*load); err == nil {
			closeAll(fd)
		}
	}
	return nil
}

func prepareError(code int, format string, args ...any) proto.PrepareError {
	return proto.PrepareError{Code: code, Text: fmt.Sprintf(format, args...)}
}

// hung says that something could not be done within the host's timeout.
func hung(what string, timeout time.Duration) proto.PrepareError {
	return prepareError(proto.CodeLauncher, "%s within %v; look for a hung file system, or raise %s", what, timeout, setting.HostTimeout)
}
