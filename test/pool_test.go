//go:build linux

package test

import (
	"encoding/json"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"github.com/golaunch/golaunch/internal/testenv"
	"github.com/golaunch/golaunch/test/internal/cluster"
	"github.com/golaunch/golaunch/test/internal/proc"
)

// A pool is one called p, in a folder of sockets that no other test uses.
type pool struct {
	t       *testing.T
	sockets string
	adjust  func(*job) // each command
	first   *job       // whose environment, and so whose tag, the pool's process has
}

func newPool(t *testing.T) *pool {
	t.Helper()
	testenv.Long(t, "many jobs")
	return &pool{t: t, sockets: golaunch(t).path("status"), adjust: func(*job) {}}
}

// in returns the pool for the use of a subtest.
func (p *pool) in(t *testing.T) *pool {
	q := *p
	q.t = t
	return &q
}

// command prepares golaunch where it would find the pool.
func (p *pool) command(args ...string) *job {
	p.t.Helper()
	j := golaunch(p.t, args...).setenv("GOLAUNCH_STATUS_DIR=" + p.sockets)
	p.adjust(j)
	return j
}

func (p *pool) job(flags string, command ...string) *job {
	p.t.Helper()
	return p.command(with("--pool p "+flags, command)...)
}

// open starts the pool with a job that does nothing, and waits until its slots are
// free. That may be a moment after its command has returned.
func (p *pool) open(flags string) *pool {
	p.t.Helper()
	p.openWith(p.job(flags, "true"))
	p.await("the first job to leave", func(s poolStatus) bool { return s.InUse == 0 })
	return p
}

// openWith starts the pool with j. It is stopped with the test, and must leave no process.
func (p *pool) openWith(j *job) *pool {
	p.t.Helper()
	p.first = j.returns(0)
	p.t.Cleanup(func() {
		if !p.t.Failed() {
			p.command("--pool-stop", "p").exits(0)
			j.wait()
		}
	})
	return p
}

// returns is like exits, for a job that may leave a pool behind.
func (j *job) returns(want int) *job {
	j.t.Helper()
	if j.Process == nil {
		j.start()
	}
	j.eventually("golaunch to return", j.hasExited)
	if j.ProcessState.ExitCode() != want {
		j.fatalf("golaunch ended with %v, want status %d", j.ProcessState, want)
	}
	return j
}

func isPool(p proc.Process) bool { return slices.Contains(p.Args(), "--golaunch-pool") }

// processes returns those of the pools in p's folder.
func (p *pool) processes() []proc.Process {
	return proc.Find(func(q proc.Process) bool {
		return isPool(q) && !isPool(q.Parent()) && slices.Contains(q.Environ(), "GOLAUNCH_STATUS_DIR="+p.sockets)
	})
}

// holding is the script of ranks that stay until their job is released.
const holding = `echo held; probe await go`

// hold starts a job of so many ranks, and returns when all run.
func (p *pool) hold(ranks int, flags string) *job {
	p.t.Helper()
	return p.job(fmt.Sprint("-n ", ranks, " ", flags), script(holding)...).start().await(ranks, "held")
}

func (j *job) release() *job {
	j.t.Helper()
	return j.write("go", "").exits(0)
}

// queue starts a job, and returns when the pool has told it to wait.
func (p *pool) queue(flags string, command ...string) *job {
	p.t.Helper()
	return p.job("-v "+flags, command...).start().awaitReport("waiting for free slots")
}

// A poolStatus is a pool's entry in --status --json.
type poolStatus struct {
	Pool    string
	Pid     int
	Slots   int
	InUse   int `json:"slots_in_use"`
	Running int `json:"jobs_running"`
	Waiting int `json:"jobs_waiting"`
	Hosts   []struct {
		Name, State, Error string
		Slots              int
		InUse              int `json:"slots_in_use"`
	} `json:"pool_hosts"`
}

func (p *pool) status() poolStatus {
	p.t.Helper()
	j := p.command("--status", "--json").returns(0)
	var entries []json.RawMessage
	check(p.t, json.Unmarshal([]byte(j.stdout.String()), &entries))
	for _, entry := range entries {
		if s := (poolStatus{}); json.Unmarshal(entry, &s) == nil && s.Pool == "p" {
			return s
		}
	}
	return poolStatus{}
}

func (p *pool) await(what string, done func(poolStatus) bool) {
	p.t.Helper()
	p.command().eventually(what, func() bool { return done(p.status()) })
}

func (p *pool) awaitHost(host *cluster.Host, state string) {
	p.t.Helper()
	p.await(host.Name+" to be "+state, func(s poolStatus) bool {
		for _, h := range s.Hosts {
			if h.Name == host.Name {
				return h.State == state
			}
		}
		return false
	})
}

// slots returns the group as a list of hosts with n slots each.
func (g hostGroup) slots(n int) string {
	suffix := fmt.Sprint(":", n)
	return strings.ReplaceAll(g.names(), ",", suffix+",") + suffix
}

func (g hostGroup) logins() (n int) {
	for _, h := range g {
		n += strings.Count(h.SSHLog(), "Accepted ")
	}
	return n
}

// on returns what sayWhere prints with ranks on these of the group's hosts.
func (g hostGroup) on(hosts ...int) (lines []string) {
	for rank, i := range hosts {
		lines = append(lines, fmt.Sprint(rank, " ", g[i].Name))
	}
	return lines
}

// sayOwn prints what a rank inherits from its command.
const sayOwn = `echo "$ONE/$TWO/$GOLAUNCH_POOL $(pwd) $(umask) $(ulimit -Sn) $(ulimit -Ss) $(nice) $(cat)"`

func TestSecondJobInAPoolMakesNoLoginAndHasItsOwnSettings(t *testing.T) {
	t.Parallel()
	g := borrowGroup(t)[:2]
	flags := "--stdin all -H localhost," + g.names()
	p := newPool(t)
	p.openWith(p.job(flags, "true").setenv("ONE=first").within(`umask 077; ulimit -Sn 500; ulimit -Ss 3000; exec "$@"`))

	for _, setup := range []string{"umask 027; ulimit -Sn 700; ulimit -Ss 4000; exec nice", "umask 002; exec"} {
		prepare := func(j *job) *job { return j.setenv("TWO=second").input("in").within(setup + ` "$@"`) }
		alone := prepare(golaunch(t, with(flags, script(sayOwn))...)).succeeds()
		before := g.logins()
		j := prepare(p.command(with("--stdin all", script(sayOwn))...).setenv("GOLAUNCH_POOL=p")).succeeds()
		j.prints(strings.Split(strings.TrimSpace(strings.ReplaceAll(alone.stdout.String(), alone.Dir, j.Dir)), "\n")...)
		if g.logins() != before || strings.Count(j.stdout.String(), "/second/ "+j.Dir) != 3 {
			j.fatalf("want three ranks with the job's variables and directory, and no login; there were %d", g.logins()-before)
		}
	}
	before := g.logins()
	if j := p.job("-n 3", "true").setenv("HYDRA_BINDING=core").succeeds(); g.logins() != before {
		j.fatalf("a binding from a variable cost a login")
	}
	p.command("--pool-stop", "p").succeeds().prints()
	g.isLeftBy(p.first)
}

func TestSimultaneousFirstJobsStartOnePool(t *testing.T) {
	t.Parallel()
	g, p := borrowGroup(t)[:2], newPool(t)
	g.golaunch(t, "", "true").succeeds() // an upload may take a login of its own
	before := g.logins()
	var jobs []*job
	for range 8 {
		jobs = append(jobs, p.job("-n 1 -H "+g.names(), "echo", "ran").start())
	}
	for _, j := range jobs {
		j.returns(0).prints("ran")
	}
	if pools := p.processes(); len(pools) != 1 || g.logins() != before+len(g) {
		t.Errorf("there are the pools %v, after %d logins", pools, g.logins()-before)
	}
	p.command("--pool-stop", "p").succeeds()
	for _, j := range jobs {
		j.succeeds()
	}
	g.isLeftBy(jobs[0])
}

// ctest ends a test that has timed out by killing its descendants.
func TestPoolIsNoDescendantOfItsFirstJob(t *testing.T) {
	t.Parallel()
	p := newPool(t)
	j := p.hold(1, "-H localhost")
	if pools := p.processes(); len(pools) != 1 || slices.Contains(pools[0].Parent().Args(), "--pool") {
		j.fatalf("the pools are %v, and the first one's parent is %v", pools, pools[0].Parent())
	}
	p.openWith(j.write("go", ""))
}

func TestPoolEndsWhenIdleButNotUnderAJob(t *testing.T) {
	t.Parallel()
	g, p := borrowGroup(t)[:1], newPool(t)
	j := p.job("--pool-idle 500ms -H "+g.names(), script("sleep 1; echo done")...)
	j.succeeds().prints("done") // which waits for the pool's process too
	g.isLeftBy(j)
	if _, err := os.Stat(p.sockets); err == nil {
		t.Error("the folder of sockets is left")
	}
	p.command("--pool-stop", "p").exits(0).reports("no pool p")
}

func TestPoolStopEndsJobsAsSIGTERMWould(t *testing.T) {
	t.Parallel()
	g := borrowGroup(t)[:1]
	p := newPool(t).open("-H localhost," + g.names())
	running := p.job("", "probe", "signals", "SIGTERM").start().await(2, "ready")
	waiting := p.queue("", "echo", "ran")
	p.command("--pool-stop", "p").succeeds().prints()
	if left := slices.Concat(running.ranks(), matching(g[0], isDaemon)); len(left) > 0 {
		t.Errorf("--pool-stop has returned, and left %v", left)
	}
	running.exits(143).await(2, "got SIGTERM").reports("pool was stopped")
	waiting.exits(125).prints().reports("pool has been stopped")
	g.isLeftBy(p.first)
}

func TestPoolStopWakesASuspendedJob(t *testing.T) {
	t.Parallel()
	p := newPool(t).open("-H " + borrowGroup(t)[:1].names())
	j := p.job("", "probe", "signals", "SIGTERM").start().await(1, "ready").signal(unix.SIGTSTP)
	j.eventually("the head to stop", proc.Process(j.Process.Pid).Stopped)
	p.command("--pool-stop", "p").succeeds()
	j.exits(143).await(1, "got SIGTERM").reports("pool was stopped")
	p.first.wait()
}

func TestFirstJobWithAMistakeLeavesNoPoolInTheWayOfTheNext(t *testing.T) {
	t.Parallel()
	needHosts(t)
	p := newPool(t)
	for flags, want := range map[string]string{
		"-H nod1,nod2": "nod2", "-H localhost,nod1": "nod1", "-H node2 --host-timeout 1ms": "too short", "-H node2 --spare-hosts node3": "restart",
	} {
		mistaken := p.job(flags, "true").returns(125).reports(want)
		if want == "nod2" {
			mistaken.reports("nod1")
		}
		if want != "too short" { // that pool was never open, and says so to one job alone
			mistaken.wait()
		}
		p.job("--pool-idle 100ms -H node1", sayWhere...).succeeds().prints("0 node1")
	}
}

func TestPoolFlagsAreChecked(t *testing.T) {
	t.Parallel()
	for flags, want := range map[string]string{
		"--pool ../x true":              "cannot name a pool",
		"--pool-idle 1m true":           "goes with --pool",
		"--pool p --pool-idle 1ms true": "100ms",
		"--pool-stop p true":            "a command of its own",
	} {
		watched(golaunch(t, strings.Fields(flags)...)).exits(125).reports(want)
	}
}

func TestPoolRefusesAnotherBuildWhichMayStillListAndStopIt(t *testing.T) {
	t.Parallel()
	p := newPool(t).open("")
	other := p.in(t)
	path := buildReporting(t)
	other.adjust = func(j *job) { j.instead(path) }
	other.job("", "echo", "ran").exits(125).prints().reports("another build", "--pool-stop p")
	if other.status().Pool != "p" {
		t.Error("the other build does not list the pool")
	}
	other.command("--pool-stop", "p").succeeds()
	p.first.wait()
}

func TestPoolServesOnlyItsOwnUser(t *testing.T) {
	t.Parallel()
	stranger, p := newUser(t, cluster.Account{}), newPool(t).open("")
	p.job("", "echo", "ran").as(stranger).exits(125).prints().reports("only you can open")
	p.command("--pool-stop", "p").as(stranger).exits(125).reports("only you can open")

	// No mode keeps root out, so here it is the kernel's word on the caller that counts.
	ask := func(user *cluster.User) string {
		const client = `import socket, sys
s = socket.socket(socket.AF_UNIX); s.connect(sys.argv[1])
try: s.sendall(b'{"For":"status"}\n'); print(s.recv(4096).decode(), end="")
except ConnectionError: pass`
		command := exec.Command
		if user != nil {
			command = user.Command
		}
		out, err := command("/usr/bin/python3", "-c", client, filepath.Join(p.sockets, "pool.p")).Output()
		check(t, err)
		return string(out)
	}
	needFiles(t, "/usr/bin/python3")
	owner, err := commonUser()
	check(t, err)
	if own, roots := ask(owner), ask(nil); !strings.Contains(own, `"pool":"p"`) || roots != "" {
		t.Errorf("the pool answers its user %q, and root %q", own, roots)
	}
}

func TestPoolAsATree(t *testing.T) {
	t.Parallel()
	g := borrowGroup(t)
	p := newPool(t).open("--fan-out 2 -H " + g.names())
	g.hasParents(p.job("", script(sayLogin+"probe pmi init exchange finalize")...).succeeds(), -1, 0, 1, 0, -1, 4, 4)

	behind, apart := p.hold(1, "-H "+g[2].Name), p.hold(1, "-H "+g[3].Name)
	killingHostDaemon(t, g[1])
	behind.exits(125).reports(g[2].Name, "reached through "+g[1].Name)
	apart.release()
	p.job("", sayWhere...).exits(0).prints(g.on(0, 1, 2, 3, 4, 5, 6)...)
	p.command("--pool-stop", "p").succeeds()
	g.isLeftBy(p.first)
}

func TestPoolEndsRanksThatWaitForALostRelay(t *testing.T) {
	t.Parallel()
	g := borrowGroup(t)[:4]
	p := newPool(t).open("--reconnect 1h --fan-out 2 -H " + g.names())
	behind := p.hold(1, "-H "+g[1].Name)
	killingHostDaemon(t, g[0])
	behind.exits(125).reports("reached through " + g[0].Name) // which waits for its rank's end too
	p.command("--pool-stop", "p").succeeds()
	g.isLeftBy(p.first)
}

func TestPoolLogsInAgainForAJobsUniverse(t *testing.T) {
	t.Parallel()
	g := borrowGroup(t)[:2]
	p := newPool(t).open("-H " + g.names())
	killingHostDaemon(t, g[1])
	p.awaitHost(g[1], "down")
	p.job("-n 1 --usize 2", "probe", "pmi", "init", spawnOn(g[1].Name), "finalize").exits(0).spawned(true)
}

func TestLeavingHostHoldsUpOnlyJobsThatNeedItAndTakesNoneOfTheirTime(t *testing.T) {
	t.Parallel()
	g := borrowGroup(t)[:2]
	p := newPool(t).open("-H " + g.names())
	held := p.job("-n 1 --grace 1h -H "+g[1].Name, script("trap '' TERM; echo up; until [ -e go ]; do sleep 0.1; done")...).start().await(1, "up")
	signalling(isHostDaemon, unix.SIGTERM)(t, g[1])
	p.awaitHost(g[1], "leaving")
	p.job("-n 1 --usize 2", "true").exits(0)
	wide := p.queue("-n 2 --timeout 4s", "true")
	time.Sleep(5 * time.Second)
	held.write("go", "").exits(125)
	wide.exits(0)
}

func TestSpawnStaysOffOtherJobsSlotsThoughThePoolNamesAUser(t *testing.T) {
	t.Parallel()
	needHosts(t)
	user, p := newUser(t, cluster.Account{}), newPool(t)
	p.adjust = func(j *job) { j.as(user) }
	p.open("-H " + user.Name + "@node1," + user.Name + "@node2")
	p.job("-n 1", "probe", "pmi", "init", spawnOn("node2"), "finalize").exits(0).spawned(false).reports("--usize")
}

func TestPoolStopWarnsOfRanksOnASilentHost(t *testing.T) {
	t.Parallel()
	g := borrowGroup(t)[:1]
	p := newPool(t).open("--host-timeout 1h -H " + g.names())
	j := p.hold(1, "--grace 0")
	check(t, g[0].Cut())
	defer func() { check(t, g[0].Restore()) }()
	p.command("--pool-stop", "p").returns(0)
	j.awaitReport("ranks may still be running on host " + g[0].Name)
}

func TestPoolKeepsTheFirstJobsRemoteShell(t *testing.T) {
	t.Parallel()
	needHosts(t)
	p := newPool(t)
	wrapper := golaunch(t).write("the wrapper", `pod=$1; shift; exec ssh "node${pod#pod}" "$*"`).path("the wrapper")
	p.openWith(p.command("--pool", "p", "--remote-shell", "sh '"+wrapper+"'", "-H", "pod1,pod2", "true"))
	p.job("", sayWhere...).succeeds().prints("0 node1", "1 node2")
	p.job("--reconnect 1m -H pod2", sayWhere...).exits(0).prints("0 node2").warns("keeps the settings", "--reconnect")
	if j := p.job("--check", "true").succeeds(); !strings.Contains(j.stdout.String(), "pod2") {
		j.fatalf("the check does not list the pool's hosts")
	}
}

func TestPoolTakesTwoNamesOfOneHostForOne(t *testing.T) {
	t.Parallel()
	user, p := newUser(t, cluster.Account{Files: map[string]string{".ssh/config": otherNames}}), newPool(t)
	p.adjust = func(j *job) { j.as(user) }
	p.openWith(p.job("-H node1,one,node2", sayLocal...)).first.prints(placedAs("node1 node1 node2")...)
	p.job("", sayLocal...).succeeds().prints(placedAs("node1 node1 node2")...)
	if s := p.status(); len(s.Hosts) != 2 || s.Slots != 3 {
		t.Errorf("want two hosts with three slots in all, got %+v", s)
	}
	both := p.hold(2, "-H one:2")
	j := p.queue("-H node1", sayWhere...)
	both.release()
	j.exits(0).prints("0 node1")
}

func TestFirstJobOfAPoolIsPlacedByWhatItsNamesReach(t *testing.T) {
	t.Parallel()
	user := newUser(t, cluster.Account{Files: map[string]string{".ssh/config": otherNames}})
	for flags, want := range map[string]string{
		"-H node1,one,two,node2,node3 -ppn 1 -n 3": "node1 node2 node3",
		"-H node1,node2,one":                       "node1 node1 node2",
		"-H home,node1 --nolocal":                  "node1",
	} {
		newPool(t).job("--pool-idle 100ms "+flags, sayLocal...).as(user).succeeds().prints(placedAs(want)...)
	}
}

func TestPoolInGo(t *testing.T) {
	t.Parallel()
	g := borrowGroup(t)[:2]
	g.golaunch(t, "", "true").instead(built(t).release).succeeds()
	before := g.logins()
	j := embedder(t, "-pool", "-jobs", "40", "-hosts", g.slots(2), "-daemon", built(t).release)
	j.succeeds().prints("40 jobs left nothing")
	if n := g.logins() - before; n != len(g) {
		t.Errorf("there were %d logins", n)
	}
	g.isLeftBy(j)
}

func TestPoolInASlurmStep(t *testing.T) {
	t.Parallel()
	s := startSlurm(t, newSlurmHosts(t, 2))
	const own = `echo $SLURM_STEP_ID $(umask) $(ulimit -Sn) $(ulimit -Ss) $WORD`
	j, id := s.sbatch(t, "--ntasks-per-node=1", func(j *job) { j.write("own", own) }, `export GOLAUNCH_STATUS_DIR=$PWD/run
		settings() { umask $1; ulimit -Sn $2; ulimit -Ss $3; export WORD=$4; shift 4; "$@"; }
		(settings 077 500 3000 first golaunch --pool p sh own >first)
		(settings 027 700 4000 second golaunch --pool p sh own >second)
		(settings 077 500 3000 third golaunch --pool p sh own >third)
		golaunch --pool p -n 1 sh -c 'kill -KILL $PPID; exec sleep 3600' 2>lost || echo $? >>lost
		seq 6 | xargs -P6 -n1 golaunch --pool p -n 1 sh -c 'exec 9>slot.$(uname -n); flock -n 9 && probe pmi init finalize && echo $0' >sweep
		squeue --noheader --steps --jobs=$SLURM_JOB_ID --format=%j >steps
		golaunch --pool p probe signals SIGUSR2`)
	j.awaitOut(2, "ready")
	for name, want := range map[string]string{"first": "0077 500 3000", "second": "0027 700 4000", "third": "0077 500 3000"} {
		if got := slurmFile(j, name); strings.Count(got, want+" "+name+"\n") != 2 {
			t.Errorf("the %s job's ranks have %q, want %s", name, got, want)
		}
	}
	if lost, sweep := slurmFile(j, "lost"), slurmFile(j, "sweep"); !strings.Contains(lost, "SIGKILL") || len(strings.Fields(sweep)) != 6 {
		t.Errorf("a job that killed its daemon says %q, and six after it %q", lost, sweep)
	}
	if steps := slurmFile(j, "steps"); strings.Count(steps, "golaunch") != 1 {
		t.Errorf("want one step, got %q", steps)
	}
	s.command(t, "scancel", "--signal=USR1", id).succeeds()
	j.awaitOut(2, "got SIGUSR1")
	s.command(t, "scancel", "--signal=USR2", id).succeeds()
	// This also waits for the pool's process, which nothing has stopped.
	j.batchPrints("rank 0 ready", "rank 1 ready", "rank 0 got SIGUSR1", "rank 1 got SIGUSR1", "rank 0 got SIGUSR2", "rank 1 got SIGUSR2")
	s.isLeftBy(j)

	// Slurm signals the job's head, the pool and both levels of daemons, and none may cut the grace period short.
	const saves = `trap 'trap "" TERM; sleep 1; : >saved$GOLAUNCH_RANK; exit' TERM; echo ready; while :; do sleep 0.1; done`
	j, id = s.sbatch(t, "--ntasks-per-node=1", func(j *job) { j.write("saves", saves) }, "GOLAUNCH_STATUS_DIR=$PWD/run golaunch --pool p sh saves")
	j.awaitOut(2, "ready")
	s.command(t, "scancel", id).succeeds()
	s.isLeftBy(j.succeeds())
	if !j.has("saved0") || !j.has("saved1") {
		t.Errorf("a rank had no time to save its work; output:\n%s", slurmFile(j, "out"))
	}

	// Here Slurm does not know the pool's process, and does not signal it.
	j = s.salloc(t, "", `GOLAUNCH_STATUS_DIR=$PWD/run golaunch --pool p echo ran`).exits(0).prints("ran", "ran")
	if j.has("run") {
		t.Error("the pool has left its socket")
	}
	s.isLeftBy(j)
}

func TestPoolEndsWithTheFileOfItsAllocation(t *testing.T) {
	t.Parallel()
	needHosts(t)
	p := newPool(t)
	nodes := golaunch(t).write("nodes", "node1\nnode2\n").path("nodes")
	j := p.job("", sayWhere...).setenv("PBS_JOBID=7", "PBS_NODEFILE="+nodes).returns(0).prints("0 node1", "1 node2")
	p.command("--status").succeeds().await(1, "p (job 7)")
	check(t, os.Remove(nodes))
	j.succeeds()
}

// The daemon that the pool has logged in to is the parent of the keepers that it lends.
func isLent(p proc.Process) bool { return isDaemon(p) && isDaemon(p.Parent().Parent()) }

func isHostDaemon(p proc.Process) bool { return isDaemon(p) && !isLent(p) }

var killingHostDaemon = signalling(isHostDaemon, unix.SIGKILL)
