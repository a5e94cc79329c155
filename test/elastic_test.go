//go:build linux

package test

import (
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"github.com/golaunch/golaunch/internal/testenv"
	"github.com/golaunch/golaunch/test/internal/cluster"
	"github.com/golaunch/golaunch/test/internal/proc"
	"github.com/golaunch/golaunch/test/internal/tools"
)

// sayPlace prints "ATTEMPT: RANK/SIZE on HOST", and waits for a file.
const sayPlace = `echo "$GOLAUNCH_RESTART: $RANK/$WORLD_SIZE on $(uname -n)"; exec probe await end`

func hostFile(g hostGroup) string { return strings.ReplaceAll(g.names(), ",", "\n") + "\n" }

// runsOn waits for an attempt to have one rank on each host, in order.
func (j *job) runsOn(attempt int, g ...*cluster.Host) *job {
	j.t.Helper()
	for rank, host := range g {
		j.await(1, fmt.Sprintf("%d: %d/%d on %s\n", attempt, rank, len(g), host.Name))
	}
	return j
}

func (j *job) restart() *job {
	j.t.Helper()
	golaunch(j.t, "--restart", strconv.Itoa(j.Process.Pid)).succeeds()
	return j
}

func TestJobShrinksWhileEnoughHostsRemain(t *testing.T) {
	t.Parallel()
	g := borrowGroup(t)[:3]
	j := g.golaunch(t, "-n 3 --min-hosts 2 --max-restarts 2 --fan-out 100", script(sayPlace)...).start().runsOn(0, g...)
	signalling(isDaemon, unix.SIGKILL)(t, g[0])
	j.runsOn(1, g[1], g[2]).warns("goes on without host " + g[0].Name)
	signalling(isDaemon, unix.SIGKILL)(t, g[1]) // too few would remain, so both are tried again
	j.runsOn(2, g[1], g[2], g[0])
	j.write("end", "").exits(0).omits(notRestarting)
}

func TestRestartFollowsTheHostFile(t *testing.T) {
	t.Parallel()
	g := borrowGroup(t)
	j := recorded(golaunch(t, with("--hostfile hosts", script(sayPlace))...)).write("hosts", hostFile(g[:1])).start().runsOn(0, g[0])
	j.write("hosts", hostFile(g[:3])).restart().runsOn(1, g[:3]...)
	j.write("hosts", hostFile(g[1:3])+"absent.invalid\n").restart().runsOn(2, g[1:3]...).warns("goes on without host absent.invalid")
	j.eventually("the host that has left to be idle", func() bool { return len(matching(g[0], isDaemonOrKeeper)) == 0 })
	j.write("hosts", "no such : line\n").restart().runsOn(3, g[1:3]...).warns("keeps its hosts", "line 1")
	j.write("hosts", "mistyped.invalid\n").restart().runsOn(4, g[1:3]...).warns("goes on without host mistyped.invalid")
	if attempts := j.write("end", "").exits(0).report().Attempts; len(attempts) != 4 {
		j.fatalf("the report has %d earlier attempts, want 4", len(attempts))
	}
	golaunch(t, "--restart", strconv.Itoa(j.Process.Pid)).exits(125).warns("no such job")
}

func TestRestartFollowsTheSlotsOfAllNamesOfAHost(t *testing.T) {
	t.Parallel()
	host := needHosts(t)[0]
	user := newUser(t, cluster.Account{Files: map[string]string{".ssh/config": otherNames}})
	j := golaunch(t, with("--hostfile hosts", script(sayPlace))...).as(user)
	j.write("hosts", "node1\none slots=2\n").start().runsOn(0, host, host, host)
	for attempt, c := range []struct {
		list  string
		ranks int
	}{{"node1 slots=2\none slots=2\n", 4}, {"node1\n", 1}} {
		j.write("hosts", c.list)
		golaunch(t, "--restart", j.number()).as(user).succeeds()
		j.runsOn(attempt+1, slices.Repeat([]*cluster.Host{host}, c.ranks)...)
	}
	j.write("end", "").exits(0)
}

func TestRelayThatASpareHasReplacedIsNeededNoMore(t *testing.T) {
	t.Parallel()
	g := borrowGroup(t)[:4]
	const dir = "/tmp/replaced-relay"
	for _, host := range g {
		check(t, os.Mkdir(host.Path(dir), 0o755))
		defer os.Remove(host.Path(dir))
	}
	j := g[:3].golaunch(t, "--max-restarts 1 --spare-hosts "+g[3].Name+" -wdir "+dir, script(`echo up; `+forever)...).start().await(3, "up")
	check(t, os.Remove(g[0].Path(dir)))
	j.restart().await(6, "up").warns(g[3].Name + " takes the place of " + g[0].Name)
	j.eventually("the unfit host to be idle", func() bool { return len(matching(g[0], isDaemonOrKeeper)) == 0 })
	j.signal(unix.SIGTERM).exits(143)
}

func TestRequestedRestartCostsNoneOfThoseAllowed(t *testing.T) {
	t.Parallel()
	j := golaunch(t, with("--max-restarts 1", script(`echo "in $GOLAUNCH_RESTART"; [ $GOLAUNCH_RESTART != 0 ] || exec sleep 3600; exit 3`))...)
	j.start().await(1, "in 0").restart().exits(3).prints("in 0", "in 1", "in 2").warns("restart 1 of 1")
}

func TestSuspendedJobIsNotRestartedAndTheUserLearnsWhy(t *testing.T) {
	t.Parallel()
	testenv.Long(t, "a head that does not answer")
	j := golaunch(t, script(`echo "in $GOLAUNCH_RESTART"; probe await end`)...).start().await(1, "in 0")
	j.restart().await(1, "in 1") // so it has its socket
	resume := j.suspend(proc.Process(j.Process.Pid))
	golaunch(t, "--restart", j.number()).exits(125).warns("suspended", "kill -CONT "+j.number())
	resume()
	golaunch(t, "--status", j.number()).exits(0) // gives it time to read the request that was given up
	j.write("end", "").exits(0).prints("in 0", "in 1")
}

func TestWaitBeforeARestartDoubles(t *testing.T) {
	testenv.Long(t, "the waits")
	t.Parallel()
	j := golaunch(t, with("--max-restarts 3 --restart-delay 0.2", script("date +%s%N; exit 1"))...).exits(1)
	times := j.stdout.lines()
	for i, least := range []time.Duration{200 * time.Millisecond, 400 * time.Millisecond, 800 * time.Millisecond} {
		before, _ := strconv.Atoi(times[i])
		if after, _ := strconv.Atoi(times[i+1]); time.Duration(after-before) < least {
			t.Errorf("restart %d came after %v, want at least %v", i+1, time.Duration(after-before), least)
		}
	}
	golaunch(t, strings.Fields("--max-restarts 1 --restart-delay 1h false")...).start().awaitReport("restart 1").signal(unix.SIGTERM).exits(143)
}

// training prepares testdata/torch_train.py as fit.py, in a folder that no host sees.
func training(t *testing.T, flags string, args ...string) *job {
	t.Helper()
	python := tools.Conda("torch") + "/bin/python"
	needFiles(t, python)
	source, err := os.ReadFile("testdata/torch_train.py")
	check(t, err)
	return golaunch(t, with(flags+" --ship . fit.py", args)...).unseen().setenv("PYTHON_EXEC="+python, "OMP_NUM_THREADS=1").write("fit.py", string(source))
}

func (j *job) trainsOn(how string, g ...*cluster.Host) *job {
	j.t.Helper()
	for rank, host := range g {
		j.await(1, fmt.Sprintf("rank %d of %d on %s %s, slope 3", rank, len(g), host.Name, how))
	}
	return j
}

func TestTorchTrainsOnBareHostsAndItsCheckpointComesBack(t *testing.T) {
	t.Parallel()
	g := commonGroup(t)[:3]
	j := training(t, "-H "+g.names()+" --nnodes 3 --nproc-per-node 1 --collect checkpoints", "checkpoints/last.pt")
	if j.exits(0).trainsOn("began", g...); !j.has("collected/node1/checkpoints/last.pt") || j.has("collected/node2") {
		j.fatalf("want a checkpoint from node1 alone")
	}
}

func TestTorchResumesOnFewerHostsAndThenOnMore(t *testing.T) {
	t.Parallel()
	g, shared := borrowGroup(t)[:4], golaunch(t)
	t.Cleanup(func() { // torch leaves these itself, and the hosts' next test would blame golaunch
		for _, host := range g {
			for _, pattern := range []string{"/dev/shm/__KMP_*", "/tmp/torchinductor_*"} {
				paths, _ := filepath.Glob(host.Path(pattern))
				for _, path := range paths {
					check(t, os.RemoveAll(path))
				}
			}
		}
	})
	j := startWithLimit(t, 5*time.Second, func(limit time.Duration) (*job, bool) {
		j := training(t, fmt.Sprint("--hostfile hosts --nnodes 2:4 --max-restarts 1 --grace 1 --host-timeout ", limit), shared.path("last.pt"), shared.path("end"))
		return j, j.write("hosts", hostFile(g[:3])).start().reaches(3, "slope 3")
	})
	check(t, g[1].Cut())
	defer func() { check(t, g[1].Restore()) }()
	j.trainsOn("resumed", g[0], g[2])
	j.write("hosts", hostFile(g)).restart().trainsOn("resumed", g[0], g[2], g[3])
	shared.write("end", "")
	j.exits(0)
}

func TestJobNeverHasFewerHostsThanNnodes(t *testing.T) {
	t.Parallel()
	g := borrowGroup(t)[:2]
	j := golaunch(t, with("--hostfile hosts --nnodes 2", script(sayPlace))...).write("hosts", hostFile(g)).start().runsOn(0, g...)
	j.write("hosts", hostFile(g[:1])+"absent.invalid\n").restart().runsOn(1, g...)
	j.write("end", "").exits(0)
	for _, flags := range []string{"-H " + g[0].Name + "," + g[0].Address, "--nolocal -H localhost," + g.names()} {
		golaunch(t, with("--nnodes 2 "+flags, script("echo started"))...).exits(125).prints().warns("is to have 2 hosts, and only 1")
	}
}

func TestTorchrunsCommandLineRuns(t *testing.T) {
	t.Parallel()
	const python = "#!/bin/sh\necho \"$RANK/$WORLD_SIZE $*\"; echo said >&2\n"
	run := func(line string) *job {
		j := golaunch(t, strings.Fields(line)...).write("py", python).write("fit.py", "print()\n").write("own.py", "#!/bin/sh\necho itself\n")
		check(t, os.Chmod(j.path("py"), 0o755))
		check(t, os.Chmod(j.path("own.py"), 0o755))
		return j.setenv("PYTHON_EXEC=" + j.path("py"))
	}
	run("--standalone --nproc_per_node=2 fit.py --lr 1").exits(0).prints("0/2 fit.py --lr 1", "1/2 fit.py --lr 1")
	run("--standalone -m pkg.fit a").exits(0).prints("0/1 -m pkg.fit a")
	run("fit.py").exits(0).prints("0/1 fit.py")
	run("./own.py").exits(0).prints("itself")
	installed := run("fit.py")
	check(t, os.Mkdir(installed.path("bin"), 0o755))
	check(t, os.Symlink("../own.py", installed.path("bin/fit.py")))
	installed.setenv("PATH=" + installed.path("bin")).exits(0).prints("itself")
	bare := run("fit.py")
	check(t, os.Chmod(bare.path("fit.py"), 0o755))
	bare.setenv("PATH=" + bare.Dir).exits(0).prints("0/1 fit.py")
	compiled := run("./echo.py compiled").write("echo.py", readText(t, "/bin/echo"))
	check(t, os.Chmod(compiled.path("echo.py"), 0o755))
	compiled.exits(0).prints("compiled")
	run("--nnodes 1 own.py").exits(0).prints("0/1 own.py")
	run("--nnodes 1 --no_python ./own.py").exits(0).prints("itself")
	run("--log-dir logs --tee 1 fit.py").exits(0).prints("[default0]:0/1 fit.py").holds("logs/0/stdout.log", "0/1 fit.py\n")
	run("--log_dir logs --redirects 3 fit.py").succeeds().prints().holds("logs/0/stderr.log", "said\n")
	again := run("--log-dir . --redirects 3 fit.py")
	check(t, os.Mkdir(again.path("0"), 0o777))
	check(t, os.Chmod(again.path("0"), 0o777))
	again.write("0/stderr.log", "crash\n").succeeds().holds("0/stderr.log", "said\n").holds("0/stderr.log.~1~", "crash\n")
	run("fit.py").setenv("PET_NPROC_PER_NODE=2", "PET_NODE_RANK=0", "PET_MAX_RESTARTS=3").exits(0).warns("use --max-restarts").warns("PET_NPROC_PER_NODE", "--nproc-per-node").warns("PET_NODE_RANK")
	run("--nproc-per-node 1 fit.py").setenv("PET_NPROC_PER_NODE=2", "PET_HOST=vet").exits(0).omits("PET_")
	run("--max-restarts 1 --min-hosts 1 fit.py").setenv("MASTER_ADDR=head").exits(0).warns("MASTER_ADDR", "will not follow")
	run("--nnodes 2 fit.py").exits(125).warns("asks for 2 hosts, and the job has 1", "-H")
	run("--nnodes 2 --node-rank 0 fit.py").exits(125).warns("--node-rank", "run golaunch once")

	var cpus unix.CPUSet
	check(t, unix.SchedGetaffinity(0, &cpus))
	for _, unit := range []string{"cpu", "auto"} {
		j := run("--nproc-per-node " + unit + " fit.py").setenv("CUDA_VISIBLE_DEVICES=").exits(0)
		if !slices.Contains(j.stdout.lines(), fmt.Sprintf("0/%d fit.py", cpus.Count())) {
			j.fatalf("want %d ranks", cpus.Count())
		}
	}
}
