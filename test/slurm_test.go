//go:build linux

package test

import (
	"crypto/rand"
	"crypto/sha256"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"runtime"
	"slices"
	"strconv"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/golaunch/golaunch/internal/testenv"
	"github.com/golaunch/golaunch/test/internal/cluster"
	"github.com/golaunch/golaunch/test/internal/proc"
	"github.com/golaunch/golaunch/test/internal/tools"
)

// A slurm is a real Slurm on hosts that have no sshd.
type slurm struct {
	*cluster.Slurm
	nodes         []*cluster.Host
	first, second *cluster.Host
	login         *cluster.Host // where commands run
}

func newSlurmHosts(t *testing.T, n int) (hosts []*cluster.Host) {
	t.Helper()
	for _, name := range cluster.SlurmPrograms {
		testenv.Program(t, name)
	}
	for range n {
		h := newHost(t)
		check(t, h.StopSSH())
		hosts = append(hosts, h)
	}
	return hosts
}

func startSlurm(t *testing.T, nodes []*cluster.Host, settings ...string) slurm {
	t.Helper()
	running, err := cluster.StartSlurm(nodes, settings...)
	check(t, err)
	t.Cleanup(func() {
		if t.Failed() {
			t.Log(running.Logs())
		}
	})
	return slurm{running, nodes, nodes[0], nodes[1], nodes[0]}
}

// slurmPorts are too few for a step on each node.
const slurmPorts = "61001-61008"

// taskProlog acts only in jobs that ask for it. It runs for the batch script too.
const taskProlog = `#!/bin/sh
[ -n "$WITH_PROLOG" ] || exit 0
mkdir -p "$WITH_PROLOG/tmp-$SLURMD_NODENAME"
echo "export TMPDIR=$WITH_PROLOG/tmp-$SLURMD_NODENAME"
echo "export ANY_NAME=$SLURMD_NODENAME"
echo "export FORCED=$SLURMD_NODENAME"
echo "export THREADS=1"
echo "export SLURM_TMPDIR=/local/$SLURMD_NODENAME"
[ -z "$SLURM_STEP_NUM_NODES" ] || { echo "export OF_THE_STEP=yes"; echo "unset UNWANTED"; }
`

// The subtests take turns, since each job fills its nodes.
func TestSlurm(t *testing.T) {
	t.Parallel()
	nodes := newSlurmHosts(t, 5)
	prolog := filepath.Join(sharedDir, "prolog-"+nodes[0].Name)
	check(t, tools.Run(exec.Command("sh", "-c", `printf %s "$1" >"$0" && chmod 755 "$0"`, prolog, taskProlog)))
	s := startSlurm(t, nodes, "SrunPortRange="+slurmPorts, "TaskProlog="+prolog, "PropagateResourceLimits=NONE")

	t.Run("BatchJobIsOneStepWithNoFlagsAndNoSSH", s.batchJobIsOneStep)
	t.Run("ScancelLeavesNothing", s.scancelLeavesNothing)
	t.Run("OtherNamesOfNodesGoThroughSrun", s.otherNamesGoThroughSrun)
	t.Run("ScancelLetsRanksSaveTheirWork", s.scancelLetsRanksSave)
	t.Run("SignalsReachEachRankOnce", s.signalsReachEachRankOnce)
	t.Run("NoRestartOutlivesTheAllocation", s.noRestartOutlivesTheAllocation)
	t.Run("NoSpareOutlivesTheAllocation", s.noSpareOutlivesTheAllocation)
	t.Run("RanksThatExitWellAtSIGTERMHaveNotSucceeded", s.terminatedRanksHaveNotSucceeded)
	t.Run("SuspendedJobIsWaitedFor", s.suspendedJobIsWaitedFor)
	t.Run("HeterogeneousJobRunsOnItsFirstPart", s.heterogeneousJobRuns)
	t.Run("KilledHeadLeavesNothing", s.killedHeadLeavesNothing)
	t.Run("DetachedJobIsStopped", s.detachedJobIsStopped)
	t.Run("DetachedHeadOnANodeUsesTheAllocation", s.headOnANodeUsesTheAllocation)
	t.Run("DaemonHasAllOfTheJobsCPUsAndGPUs", s.daemonHasAllResources)
	t.Run("EachTaskOfAnArrayHasItsGPUs", s.arrayTasksHaveTheirGPUs)
	t.Run("NodesKeepTheirVariables", s.nodesKeepTheirVariables)
	t.Run("OwnNodeKeepsWhatWrapsTheHead", s.ownNodeKeepsWrappers)
	t.Run("JobOnOneNodeNeedsOnlySrunsPorts", s.oneNodeNeedsFewPorts)
	t.Run("BytesPassUnchanged", s.bytesPassUnchanged)
	t.Run("RefusalOfSrunIsReported", s.refusalIsReported)
	t.Run("LoginNodeWithAFirewallAndNoSharedCache", s.loginNodeWithFirewall)
	t.Run("CheckAndSpawnUseOneStep", s.checkAndSpawnUseOneStep)
	t.Run("TransportServesSeveralJobsAndItsCaller", s.transportIsReused)
	t.Run("RestartsDialAgainAndUseSpares", s.restartsDialAgain)
	t.Run("KilledStepPointsToSlurm", s.killedStepPointsToSlurm)
	t.Run("LinkIsReconnectedWithinTheStep", s.linkIsReconnected)
	t.Run("NodeThatCannotStartATaskIsLeftOut", s.badNodeIsLeftOut)
	t.Run("StepOutlivesALostNode", s.stepOutlivesALostNode) // last, since it leaves nodes down
}

// Under proctrack/cgroup, Slurm signals only a step's own task. Without the
// freezer of cgroup v1, proctrack/pgid stands in, which here does the same.
func TestSlurmThatSignalsOnlyItsTasks(t *testing.T) {
	t.Parallel()
	nodes, plugin := newSlurmHosts(t, 2), "cgroup"
	for _, h := range nodes {
		if err := giveFreezer(t, h); err != nil {
			t.Log("proctrack/pgid stands in:", err)
			plugin = "pgid"
		}
	}
	s := startSlurm(t, nodes, "ProctrackType=proctrack/"+plugin)
	t.Run("SignalsReachEachRankOnce", s.signalsReachEachRankOnce)
	t.Run("ScancelLetsRanksSaveTheirWork", s.scancelLetsRanksSave)
	t.Run("WarningOfTheTimeLimitReachesEachRank", s.warningReachesEachRank)
}

// giveFreezer makes a cgroup, which is all that a host then sees of the freezer.
func giveFreezer(t *testing.T, h *cluster.Host) error {
	const mount = `set -e; cd /sys/fs; mount -t tmpfs none cgroup; mkdir cgroup/all cgroup/freezer
		mount -t cgroup -o freezer none cgroup/all; mkdir "cgroup/all/$0"; mount --bind "cgroup/all/$0" cgroup/freezer`
	own, err := os.ReadFile("/proc/self/cgroup")
	_, parent, found := strings.Cut(string(own), ":freezer:")
	if !found {
		return errors.Join(errors.New("cgroup v1 has no freezer here"), err)
	}
	parent, _, _ = strings.Cut(parent, "\n")
	name := filepath.Join(parent, "golaunch-test-"+rand.Text())
	if err := tools.Run(h.Command("sh", "-c", mount, name)); err != nil {
		return err
	}
	t.Cleanup(func() {
		golaunch(t).eventually("the cgroup to be removed", func() bool {
			signalAll(syscall.SIGKILL, h.Processes()...)
			return h.Command("find", "/sys/fs/cgroup/all"+name, "-depth", "-type", "d", "-delete").Run() == nil
		})
	})
	return nil
}

// command prepares one of Slurm's commands, to run on the login host. The job's
// directory has golaunch, and is on its PATH.
func (s slurm) command(t *testing.T, args ...string) *job {
	t.Helper()
	j := golaunch(t)
	// A process copies it, so that no child forked meanwhile holds the file open.
	check(t, tools.Run(exec.Command("install", j.Path, j.path("golaunch"))))

	id := strconv.Itoa(int(j.SysProcAttr.Credential.Uid))
	become := []string{"--reuid", id, "--regid", id, "--clear-groups", "env", "--chdir", j.Dir}
	enter := s.login.Command("setpriv", append(become, args...)...)
	j.Path, j.Args, j.SysProcAttr.Credential = enter.Path, enter.Args, nil
	return j.setenv(s.Variable, "PATH="+j.Dir+":"+binDir()+":/usr/bin:/bin")
}

// salloc prepares a script to run in an allocation of two nodes, unless flags say otherwise.
func (s slurm) salloc(t *testing.T, flags, text string) *job {
	t.Helper()
	check(t, s.AwaitIdle())
	return s.command(t, with("salloc --quiet --nodes=2 "+flags, script(text))...)
}

// sbatch submits a script, and returns the id of its Slurm job. The script's
// output goes to the file "out", and its exit status to "status".
func (s slurm) sbatch(t *testing.T, flags string, prepare func(*job), text string) (*job, string) {
	t.Helper()
	check(t, s.AwaitIdle())
	j := s.command(t, with("sbatch --parsable --nodes=2 --ntasks-per-node=2 --output=out "+flags, []string{"job.sh"})...)
	j.write("job.sh", "#!/bin/sh\n"+text+"\necho $? >ending; mv ending status\n")
	prepare(j)
	j.start().until("the job's id", func() bool { return strings.HasSuffix(j.stdout.String(), "\n") })
	return j, strings.TrimSpace(j.stdout.String())
}

func slurmFile(j *job, name string) string {
	text, _ := os.ReadFile(j.path(name)) // absent until the job has started
	return string(text)
}

// awaitOut waits for text to have come n times in the output of a batch job.
func (j *job) awaitOut(n int, text string) {
	j.t.Helper()
	for deadline := time.Now().Add(*patience); strings.Count(slurmFile(j, "out"), text) < n; time.Sleep(20 * time.Millisecond) {
		if time.Now().After(deadline) {
			j.fatalf("waited for %d of %q in the output:\n%s", n, text, slurmFile(j, "out"))
		}
	}
}

// batchPrints waits for a batch job to succeed with these lines, in any order.
func (j *job) batchPrints(want ...string) {
	j.t.Helper()
	j.eventually("the batch job to end", func() bool { return j.has("status") })
	out := slurmFile(j, "out")
	got := slices.Sorted(strings.SplitSeq(strings.TrimSpace(out), "\n"))
	if slurmFile(j, "status") != "0\n" || !slices.Equal(got, slices.Sorted(slices.Values(want))) {
		j.fatalf("want %q; got status %q, and output:\n%s", want, slurmFile(j, "status"), out)
	}
	j.succeeds()
}

// startedSteps checks how many steps a job that runs with -v has started.
func (j *job) startedSteps(want int) *job {
	j.t.Helper()
	if got := strings.Count(j.stderr.String(), "starting a Slurm step"); got != want {
		j.fatalf("%d steps were started, want %d", got, want)
	}
	return j
}

func (s slurm) batchJobIsOneStep(t *testing.T) {
	// Each rank first says whether it descends from a task of step 0.
	const rank = `grep -qz ^SLURM_STEP_ID=0 /proc/$PPID/environ && echo in the step
		[ $GOLAUNCH_RANK != 0 ] || squeue --noheader --steps --jobs=$SLURM_JOB_ID --format=%j
		exec ./a.out`
	for _, lib := range oneOfEachFamily {
		t.Run(lib.name, func(t *testing.T) {
			needFiles(t, lib.Header, lib.File)
			spinning.Lock()
			defer spinning.Unlock()
			j, _ := s.sbatch(t, "--nodes=5 --ntasks-per-node=1", func(j *job) {
				check(t, os.Symlink(lib.program(t, "allreduce"), j.write("rank.sh", rank).path("a.out")))
			}, "golaunch sh rank.sh")
			want := []string{"batch", "golaunch"}
			for rank := range 5 {
				want = append(want, "in the step", fmt.Sprintf("rank %d of 5: sum 15, 1 on this host", rank))
			}
			j.batchPrints(want...)
		})
	}
}

func (s slurm) scancelLeavesNothing(t *testing.T) {
	j, id := s.sbatch(t, "", func(*job) {}, `golaunch sh -c '(setsid sleep 3600 &); echo ready; `+forever+`'`)
	j.awaitOut(4, "ready")
	s.command(t, "scancel", id).succeeds()
	s.isLeftBy(j.succeeds()) // the daemons under srun have the job's environment too
}

func isStepd(p proc.Process) bool { return strings.Contains(strings.Join(p.Args(), " "), "slurmstepd") }

// Under salloc nothing ends a head that outlives its allocation, and its own node needs no step.
func (s slurm) noRestartOutlivesTheAllocation(t *testing.T) {
	s.login = s.first
	j := s.salloc(t, "--nodes=1 --nodelist="+s.first.Name, `trap '' HUP TERM; echo $SLURM_JOB_ID >id
		golaunch -n 1 --max-restarts 9 --restart-delay 1s sh -c 'echo up; `+forever+`'; echo status $?`).start().await(1, "up")
	s.command(t, "scancel", strings.TrimSpace(readText(t, j.path("id")))).exits(0)
	j.await(1, "status").wait()
	j.prints("up", "status 125").reports("not restarting: the job's allocation has ended")
}

func (s slurm) noSpareOutlivesTheAllocation(t *testing.T) {
	s.login = s.first
	j := s.salloc(t, "--nodelist="+s.first.Name+","+s.second.Name, `trap '' HUP TERM; echo $SLURM_JOB_ID >id
		golaunch -n 1 -H `+s.second.Name+` --spare-hosts `+s.first.Name+` --max-restarts 9 --restart-delay 1s sh -c 'echo up; `+forever+`'; echo status $?`).start().await(1, "up")
	s.command(t, "scancel", strings.TrimSpace(readText(t, j.path("id")))).exits(0)
	j.await(1, "status").wait()
	j.prints("up", "status 125")
}

func (s slurm) terminatedRanksHaveNotSucceeded(t *testing.T) {
	j := s.salloc(t, "", `echo $SLURM_JOB_ID >id; golaunch sh -c 'trap "exit 0" TERM; echo up; sleep 3600 & wait'; echo status $?`).start().await(2, "up")
	s.command(t, "scancel", "--signal=TERM", strings.TrimSpace(readText(t, j.path("id")))).exits(0)
	j.await(1, "status").wait()
	j.prints("up", "up", "status 125").reports("as by scancel")
}

func (s slurm) isLeftBy(j *job) {
	j.t.Helper()
	for _, h := range s.nodes {
		j.eventually("Slurm's own processes to end", func() bool { return len(matching(h, isStepd)) == 0 })
	}
	j.leavesNothing(s.nodes...)
}

// The allocation outlasts the head, so it is not Slurm that cleans up. Only the
// socket of --status stays, for the next command to remove.
func (s slurm) killedHeadLeavesNothing(t *testing.T) {
	j := s.salloc(t, "", `GOLAUNCH_STATUS_DIR=$PWD/run golaunch --reconnect 1h sh -c '(setsid sleep 3600 &); echo ready; `+forever+`' &
		probe await go; kill -9 $!
		while squeue --noheader --steps --jobs=$SLURM_JOB_ID | grep -q .; do sleep 0.1; done`).start().await(2, "ready")
	s.isLeftBy(j.write("go", "").exits(0))
}

func (s slurm) signalsReachEachRankOnce(t *testing.T) {
	// The script's shell must outlive a signal that is sent to its process group.
	j, id := s.sbatch(t, "", func(*job) {}, `trap : USR2 ALRM; golaunch probe signals SIGTERM`)
	j.awaitOut(4, "ready")
	var want []string
	send := func(name string, flags ...string) {
		s.command(t, slices.Concat([]string{"scancel", "--signal=" + name}, flags, []string{id})...).succeeds()
		for rank := range 4 {
			want = append(want, fmt.Sprintf("rank %d got SIG%s", rank, name))
		}
		j.awaitOut(strings.Count(strings.Join(want, " "), name), "got SIG"+name)
	}
	send("USR1")
	send("USR2", "--full") // to the head as well
	send("ALRM", "--full")
	send("USR1")
	send("INT")
	send("TERM") // which takes longer than any copy of the others would
	j.eventually("the batch job to end", func() bool { return j.has("status") })
	got := regexp.MustCompile(`rank . got \w+`).FindAllString(slurmFile(j, "out"), -1)
	if !slices.Equal(slices.Sorted(slices.Values(got)), slices.Sorted(slices.Values(want))) {
		j.fatalf("want each signal once; output:\n%s", slurmFile(j, "out"))
	}
	j.succeeds()
}

// The controller looks at time limits only twice a minute.
func (s slurm) warningReachesEachRank(t *testing.T) {
	j, id := s.sbatch(t, "--time=10 --signal=USR1@120", func(*job) {}, "golaunch probe signals SIGUSR1")
	j.awaitOut(4, "ready")
	check(t, s.Control("update", "JobId="+id, "TimeLimit=2"))
	var want []string
	for rank := range 4 {
		want = append(want, fmt.Sprintf("rank %d ready", rank), fmt.Sprintf("rank %d got SIGUSR1", rank))
	}
	j.batchPrints(want...)
}

// Slurm sends SIGTERM to every process of the job, or else kills the head at once.
func (s slurm) scancelLetsRanksSave(t *testing.T) {
	const rank = `trap 'trap "" TERM; sleep 1; echo saving; : >saved$GOLAUNCH_RANK; exit' TERM; echo ready; while :; do sleep 0.1; done`
	j, id := s.sbatch(t, "", func(j *job) { j.write("rank.sh", rank) }, "golaunch sh rank.sh")
	j.awaitOut(4, "ready")
	s.command(t, "scancel", id).succeeds()
	j.succeeds()
	for rank := range 4 {
		if !j.has(fmt.Sprint("saved", rank)) {
			t.Errorf("rank %d had no time to save its work; output:\n%s", rank, slurmFile(j, "out"))
		}
	}
}

func (s slurm) daemonHasAllResources(t *testing.T) {
	// Left to itself, srun gives the daemon one task's share, or asks one node for the whole job's.
	for _, gpus := range []string{"--gpus-per-task=1", "--gpus=4", "--gres=gpu:2"} {
		want := fmt.Sprintf("%d CPUs, GPUs 0,1", min(2, runtime.NumCPU()))
		s.salloc(t, "--ntasks-per-node=2 --cpus-per-task=1 "+gpus,
			`SRUN_CPUS_PER_TASK=1 SLURM_LABELIO=1 golaunch sh -c 'echo $(nproc) CPUs, GPUs $CUDA_VISIBLE_DEVICES'`).
			succeeds().prints(want, want, want, want)
	}
	const count = `golaunch -ppn 1 sh -c 'echo GPUs $CUDA_VISIBLE_DEVICES'`
	s.salloc(t, "--ntasks=3 --gpus-per-task=1", count).succeeds().prints("GPUs 0,1", "GPUs 0")
}

// The last task has the array's own id, and runs while the first still does.
func (s slurm) arrayTasksHaveTheirGPUs(t *testing.T) {
	j, _ := s.sbatch(t, "--array=0-1 --ntasks-per-node=1 --gpus-per-task=1 --open-mode=append --nodelist="+s.first.Name+","+s.second.Name, func(*job) {},
		`: >began$SLURM_ARRAY_TASK_ID; probe await began0 began1
		[ $SLURM_ARRAY_TASK_ID = 1 ] || probe await ran1
		golaunch sh -c 'echo task $SLURM_ARRAY_TASK_ID has $SLURM_GPUS_ON_NODE'; : >ran$SLURM_ARRAY_TASK_ID
		[ $SLURM_ARRAY_TASK_ID = 0 ] || exit`)
	j.batchPrints("task 0 has 1", "task 0 has 1", "task 1 has 1", "task 1 has 1")
}

func (s slurm) nodesKeepTheirVariables(t *testing.T) {
	const rank = `echo ${TMPDIR##*/} $ANY_NAME $SLURM_TMPDIR $SLURMD_NODENAME, $OF_THE_STEP ${UNWANTED-unset}, $MINE $FORCED $THREADS, ` +
		`$SLURM_JOB_NAME $SLURM_TASKS_PER_NODE ${SLURM_PROCID-none}`
	j, _ := s.sbatch(t, "", func(j *job) { j.write("rank.sh", rank).setenv("WITH_PROLOG=" + j.Dir) },
		`export MINE=mine THREADS=8 UNWANTED=1; golaunch -ppn 1 -x FORCED=mine sh rank.sh`)
	const want = "tmp-%s %[1]s /local/%[1]s %[1]s, yes unset, mine mine 8, job.sh 2(x2) none"
	j.batchPrints(fmt.Sprintf(want, s.first.Name), fmt.Sprintf(want, s.second.Name))
}

func (s slurm) ownNodeKeepsWrappers(t *testing.T) {
	const rank = `echo $(nproc) CPUs, nice $(nice), files $(ulimit -Sn), personality $(cat /proc/self/personality)`
	j, _ := s.sbatch(t, "--nodes=1", func(j *job) { j.write("rank.sh", rank) },
		`ulimit -Sn 777; cpu=$(sed -n 's/^Cpus_allowed_list:.*[^0-9]//p' /proc/self/status)
		taskset -c $cpu nice -n 39 setarch -R golaunch -n 1 sh -c '. ./rank.sh; grep -qz ^SLURM_STEP_ID=0 /proc/$PPID/environ'
		mkdir box; unshare -rm sh -c 'mount -t tmpfs none box; echo inside >box/file; golaunch -n 1 cat box/file'`)
	j.batchPrints("1 CPUs, nice 19, files 777, personality 00040000", "inside")
}

// Two steps use up the range. A third job does without one.
func (s slurm) oneNodeNeedsFewPorts(t *testing.T) {
	j, _ := s.sbatch(t, "--nodes=1", func(*job) {}, `for n in 1 2; do
			golaunch -n 1 sh -c ": >ready$n; probe await go" & probe await ready$n
		done
		golaunch -n 1 echo third; : >go; wait`)
	j.batchPrints("third", "golaunch: the ranks on "+s.first.Name+" run outside a Slurm step, and miss its signals: "+
		"too few ports of SrunPortRange are free for srun; wait for other steps to end, or log in with --remote-shell ssh")
}

func (s slurm) bytesPassUnchanged(t *testing.T) {
	const size = "3000000"
	built(t)
	data, err := exec.Command(binDir()+"/probe", "random", size).Output()
	check(t, err)
	s.salloc(t, "", "probe random "+size+" | golaunch --stdin 1 cat | sha256sum").
		succeeds().prints(fmt.Sprintf("%x  -", sha256.Sum256(data)))
}

func (s slurm) refusalIsReported(t *testing.T) {
	s.salloc(t, "", "SLURM_JOB_ID=9999 golaunch true").exits(125).
		reports("golaunch: host "+s.second.Name+": ", "srun: error: ", "check that Slurm job 9999 still runs")
}

// Each node has its own /tmp for a cache. One has the daemon already, and so
// must pass over the upload for the others.
func (s slurm) loginNodeWithFirewall(t *testing.T) {
	s.login = newHost(t)
	filter(t, s.login, "tcp flags & (syn | ack) == syn tcp dport != "+slurmPorts+" drop")
	for _, h := range s.nodes {
		filter(t, h, "ip saddr "+s.login.Address+" tcp flags & (syn | ack) == syn tcp dport != 6817-6818 drop")
		t.Cleanup(func() { check(t, tools.Run(h.Command("sh", "-c", "rm -rf /tmp/golaunch-*"))) })
	}
	j := s.salloc(t, "--nodes=3", "export XDG_CACHE_HOME=/tmp/golaunch-cache; ./release -H "+s.second.Name+" true && ./release -v uname -n")
	check(t, tools.Run(exec.Command("install", built(t).release, j.path("release"))))
	j.exits(0).startedSteps(1).prints(s.first.Name, s.second.Name, s.nodes[2].Name)
	if uploads := strings.Count(j.stderr.String(), "uploading the daemon"); uploads != 2 {
		j.fatalf("%d nodes were sent the daemon, want 2", uploads)
	}
}

func (s slurm) checkAndSpawnUseOneStep(t *testing.T) {
	j := s.salloc(t, "--nodes=3", `golaunch -v --check >&2 && golaunch -v -n 1 probe pmi init "$SPAWN" finalize`)
	j.setenv("SPAWN=" + spawnOn(s.nodes[2].Name)).exits(0).startedSteps(2).spawned(true)
}

func (s slurm) transportIsReused(t *testing.T) {
	j := s.salloc(t, "", "./allocated")
	check(t, tools.Build(j.path("allocated"), "./internal/allocated"))
	a, b := s.first.Name, s.second.Name
	j.succeeds().prints(a+" SLURM_STEP_ID=0", b+" SLURM_STEP_ID=0", a+" SLURM_STEP_ID=1", b+" SLURM_STEP_ID=1", "direct "+b)
}

func isTask(p proc.Process) bool { return slices.Contains(p.Args(), "--golaunch-task") }

func (s slurm) restartsDialAgain(t *testing.T) {
	spare := s.nodes[2]
	j := s.salloc(t, "--nodes=3", fmt.Sprintf(
		`golaunch -v --max-restarts 2 -H %s,%s --spare-hosts %s sh -c 'echo $GOLAUNCH_RESTART $(uname -n); [ $GOLAUNCH_RESTART = 2 ] || %s'`,
		s.first.Name, s.second.Name, spare.Name, forever)).start().await(2, "0 node")
	j.killTogether(matching(s.second, isDaemon)...)
	j.await(2, "1 node").startedSteps(1)
	// A node whose task is gone needs a step of its own.
	j.killTogether(matching(spare, isTask)...)
	j.exits(0).startedSteps(2).await(2, "2 node").await(1, "1 "+spare.Name)
	s.isLeftBy(j)
}

func (s slurm) killedStepPointsToSlurm(t *testing.T) {
	j := s.salloc(t, "", `echo $SLURM_JOB_ID >id; golaunch sh -c 'echo ready; `+forever+`'`).start().await(2, "ready")
	// Slurm kills processes one by one, and a daemon could still report how its rank ends.
	j.suspend(slices.Concat(matching(s.first, isDaemon), matching(s.second, isDaemon))...)
	s.command(t, "scancel", "--signal=KILL", strings.TrimSpace(readText(t, j.path("id")))+".0").exits(0)
	j.exits(125).reports("sacct shows whether the step was cancelled")
}

func (s slurm) linkIsReconnected(t *testing.T) {
	j := s.salloc(t, "", `golaunch -v --reconnect 1h sh -c 'echo ready; probe await go; echo done'`).start().await(2, "ready")
	// This resets srun's connections to the node as well.
	check(t, tools.Run(s.second.Command("ss", "--kill", "--tcp", "state", "established", "dst", s.first.Address)))
	j.until("a new connection", func() bool { return j.logged("reconnected", s.second) > 0 })
	j.write("go", "").exits(0).startedSteps(1).prints("ready", "ready", "done", "done")
}

// Slurm kills the tasks on the other nodes too, though no rank needs this one.
func (s slurm) badNodeIsLeftOut(t *testing.T) {
	bad := s.nodes[2]
	j := s.salloc(t, "--nodes=3", `echo ready; probe await go; golaunch -v -n 2 uname -n`).start().await(1, "ready")
	// After a reset, srun would try for 10 s. The controller is root's, and would take a minute to trust the node again.
	undo := filterAt(t, s.first, "output", "ip daddr "+bad.Address+" tcp dport 6818 meta skuid != 0 reject with icmp type host-unreachable")
	j.write("go", "").await(1, s.second.Name)
	undo()
	j.exits(0).startedSteps(2).prints("ready", s.first.Name, s.second.Name)
}

func (s slurm) stepOutlivesALostNode(t *testing.T) {
	crashed, down := s.nodes[2], s.nodes[3]
	j := s.salloc(t, "--nodes=4 --no-kill", `golaunch -v --keep-going sh -c 'echo ready; probe await go; echo done'
		echo status $?; golaunch -n 2 echo again`).start().await(4, "ready")
	j.killTogether(matching(crashed, func(p proc.Process) bool { return isStepd(p) || slices.Contains(p.Environ(), j.tag) })...)
	j.until("the loss", func() bool { return j.logged("host lost", crashed) > 0 })
	// Slurm kills a node's processes one by one, and the daemon could still report how its rank ends.
	j.suspend(matching(down, isDaemon)...)
	for _, h := range []*cluster.Host{down, crashed} {
		check(t, s.Control("update", "NodeName="+h.Name, "State=DOWN", "Reason=test"))
	}
	j.until("the loss", func() bool { return j.logged("host lost", down) > 0 })
	// The variables of the allocation still name both nodes.
	j.write("go", "").exits(0).
		prints("ready", "ready", "ready", "ready", "done", "done", "status 125", "again", "again")
}

func (s slurm) suspendedJobIsWaitedFor(t *testing.T) {
	const timeout = 6 * time.Second
	j := s.salloc(t, "", fmt.Sprint(`echo $SLURM_JOB_ID >id; golaunch --host-timeout `, timeout, ` sh -c 'echo ready; probe await end'`)).start().await(2, "ready")
	scontrol := func(verb string) {
		cmd := s.login.Command("env", s.Variable, "scontrol", verb, strings.TrimSpace(readText(t, j.path("id"))))
		check(t, tools.Run(cmd))
	}
	scontrol("suspend")
	j.until("the daemon to stop", func() bool { return slices.ContainsFunc(matching(s.second, isDaemon), proc.Process.Stopped) })
	time.Sleep(timeout + time.Second)
	scontrol("resume")
	j.write("end", "").exits(0).reports("waiting for it to resume")
}

func (s slurm) heterogeneousJobRuns(t *testing.T) {
	j, _ := s.sbatch(t, ": --nodes=1", func(*job) {}, "golaunch uname -n")
	j.eventually("the script to end", func() bool { return j.has("status") })
	got := slices.Sorted(slices.Values(strings.Fields(slurmFile(j.succeeds(), "out"))))
	if want := slices.Sorted(slices.Values([]string{s.first.Name, s.first.Name, s.second.Name, s.second.Name})); !slices.Equal(got, want) {
		t.Errorf("got %q, want %q", got, want)
	}
}
