//go:build linux

package test

import (
	"crypto/rand"
	"os"
	"os/exec"
	"path"
	"slices"
	"strings"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/golaunch/golaunch/internal/testenv"
	"github.com/golaunch/golaunch/test/internal/cluster"
	"github.com/golaunch/golaunch/test/internal/proc"
	"github.com/golaunch/golaunch/test/internal/tools"
)

// An injector is something that a test does to a host while a job runs there.
type injector func(*testing.T, *cluster.Host)

// signalling sends sig to each of the host's processes that match.
func signalling(match func(proc.Process) bool, sig unix.Signal) injector {
	return func(t *testing.T, host *cluster.Host) {
		t.Helper()
		found := slices.DeleteFunc(host.Processes(), func(p proc.Process) bool { return !match(p) })
		if len(found) == 0 {
			t.Fatalf("found nothing to signal among %v", host.Processes())
		}
		for _, p := range found {
			unix.Kill(int(p), sig) // one may have taken the next with it
		}
	}
}

// resetting has the host answer the packets of every SSH connection with a reset.
func resetting(t *testing.T, host *cluster.Host) {
	check(t, tools.Run(host.Command(testenv.Program(t, "nft"), `add table inet t;
		add chain inet t input { type filter hook input priority 0; };
		add rule inet t input tcp dport 22 reject with tcp reset`)))
}

func cutting(t *testing.T, host *cluster.Host) { check(t, host.Cut()) }

// onGoodAndBadHost starts rank 0 on node1, and ranks 1 and 2 on a new host.
// All of them have printed "up" when it returns.
func onGoodAndBadHost(t *testing.T, flags, work string) (*job, *cluster.Host) {
	t.Helper()
	host := newHost(t)
	j := recorded(golaunch(t, with(flags+" -H node1,"+host.Name+":2", script(work))...))
	return j.start().await(3, "up"), host
}

func TestLostHostIsReportedWithWhatIsKnown(t *testing.T) {
	t.Parallel()
	const lost = "lost with ranks 1-2: "
	for name, test := range map[string]struct {
		inject  injector
		silence string
		facts   []string
	}{
		"daemon killed":     {signalling(isDaemon, unix.SIGKILL), "1h", []string{lost, "the daemon died of SIGKILL"}},
		"daemon crashed":    {signalling(isDaemon, unix.SIGABRT), "1h", []string{lost, "SIGABRT", "goroutine "}},
		"daemon told to go": {signalling(isDaemon, unix.SIGQUIT), "1h", []string{"its daemon was sent SIGQUIT"}},
		"keeper told to go": {signalling(isKeeper, unix.SIGTERM), "1h", []string{"its daemon was sent SIGTERM"}},
		"keeper killed":     {signalling(isKeeper, unix.SIGKILL), "1h", []string{lost, "died of SIGKILL"}},
		"sshd killed":       {signalling(isLogin, unix.SIGKILL), "1h", []string{lost, "closed"}},
		"link reset":        {resetting, "5s", []string{lost, "reset"}},
		"link silent":       {cutting, "5s", []string{lost, "silent for 5s", "--host-timeout"}},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			j, host := onGoodAndBadHost(t, "--host-timeout "+test.silence, escape+forever)
			test.inject(t, host)
			j.exits(125).says(append(test.facts, "stopped by golaunch")...).blames("host", -1, host.Name)
			j.leavesNothing(host)
		})
	}
}

func TestKeepGoingOutlivesALostHost(t *testing.T) {
	t.Parallel()
	j, host := onGoodAndBadHost(t, "--keep-going", "echo up; [ $RANK = 0 ] || "+forever+"; probe pmi init barrier || echo refused")
	signalling(isDaemon, unix.SIGKILL)(t, host)
	j.exits(125).prints("up", "up", "up", "refused").leaves("succeeded", "failed", "failed").blames("host", -1, host.Name)
}

// besideCgroups returns a command line for bash that shows the machine's
// cgroups, which the cluster's own /sys covers, to the command after it.
const besideCgroups = `unshare --mount sh -c 'umount --lazy /sys && exec "$@"' sh `

// newMemoryGroup makes a cgroup of 128 MiB, and returns its folder.
func newMemoryGroup(t *testing.T) string {
	t.Helper()
	needHosts(t)
	own, err := os.ReadFile("/proc/self/cgroup")
	check(t, err)
	var parent, limits string
	for line := range strings.Lines(string(own)) {
		line = strings.TrimSpace(line)
		if _, group, ok := strings.Cut(line, ":memory:"); ok {
			parent, limits = "memory"+group, "echo 0 >memory.swappiness; echo 128M >memory.limit_in_bytes"
			break
		}
		if group, ok := strings.CutPrefix(line, "0::"); ok {
			// In version 2, a group with processes cannot limit groups below it.
			parent, limits = path.Dir(group), "echo 0 >memory.swap.max; echo 128M >memory.max"
		}
	}
	dir := path.Join("/sys/fs/cgroup", parent, "golaunch-test-"+rand.Text())
	run := func(script string) error {
		return tools.Run(exec.Command("bash", "-c", besideCgroups+`sh -c "$0" "$1"`, script, dir))
	}
	if err := run(`mkdir "$0"`); err != nil {
		testenv.Missing(t, "the right to make a cgroup: "+err.Error())
	}
	t.Cleanup(func() { check(t, run(`rmdir "$0"`)) })
	if err := run(`cd "$0" || exit; ` + limits); err != nil {
		testenv.Missing(t, "the memory controller of cgroups: "+err.Error())
	}
	return dir
}

func TestOutOfMemoryKillerIsNamed(t *testing.T) {
	t.Parallel()
	group := newMemoryGroup(t)
	confined := func(victim string) *job {
		j := recorded(golaunch(t, with("-np 2", except(1, victim, forever))...))
		j.Args[0], j.SysProcAttr.Credential = built(t).release, nil
		return j.within(besideCgroups + `sh -c 'echo $$ >"$0"/cgroup.procs && exec "$@"' ` + group + ` "$@"`)
	}
	// One endless line makes tail grow. The ulimit is in case the cgroup does not hold.
	confined("ulimit -v 1000000; exec tail /dev/zero").exits(137).says("the out-of-memory killer ended it").blames("oom", 1, "")
	// The group's count is above zero now, and that is no news.
	confined("kill -KILL $$").exits(137).blames("signal", 1, "")
}
