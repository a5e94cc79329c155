//go:build linux

package test

import (
	"slices"
	"strings"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/golaunch/golaunch/internal/testenv"
	"github.com/golaunch/golaunch/test/internal/cluster"
	"github.com/golaunch/golaunch/test/internal/proc"
)

// wrapped prepares a job whose remote shell is a script. Sh reads that, so it
// need not be executable.
func wrapped(t *testing.T, wrapper string, args ...string) *job {
	t.Helper()
	return golaunch(t, append([]string{"--remote-shell", "sh wrapper"}, args...)...).write("wrapper", wrapper)
}

func TestSSHProgramUploadsAndStartsTheDaemon(t *testing.T) {
	t.Parallel()
	user := newUser(t, cluster.Account{Shell: "/bin/sh"})
	golaunch(t, with("--remote-shell ssh --hostfile pool", sayWhere)...).as(user).
		write("pool", "node1\n"+user.Name+"@node2 port=22\n").succeeds().prints("0 node1", "1 node2")
}

func TestKubeflowsVariablesChooseTheWrapperAndTheHosts(t *testing.T) {
	t.Parallel()
	needHosts(t)
	// As with kubectl exec, only the wrapper knows where a pod is.
	const wrapper = "#!/bin/sh\npod=$1; shift\nexec ssh \"node${pod#worker-}\" \"$*\"\n"
	golaunch(t, sayWhere...).write("text", wrapper).write("pool", "worker-3 slots=2\nworker-4 slots=1\n").
		setenv("OMPI_MCA_plm_rsh_agent=./kubexec.sh", "OMPI_MCA_orte_default_hostfile=pool").
		within(`install text kubexec.sh && exec "$@"`).succeeds().prints("0 node3", "1 node3", "2 node4")
}

func TestWrapperThatDropsStdinIsExplained(t *testing.T) {
	t.Parallel()
	needHosts(t)
	wrapped(t, `exec ssh -n "$@"`, "-H", "node1", "true").exits(125).
		reports("golaunch: host node1: ", "standard input does not reach the host", "-i")
	wrapped(t, `exec ssh -tt "$@"`, "-H", "node1", "true").exits(125).reports("golaunch: host node1: ", "terminal", "-t")
}

func TestSSHProgramDoesNotPrompt(t *testing.T) {
	t.Parallel()
	user := newUser(t, cluster.Account{Files: map[string]string{".ssh/known_hosts": ""}})
	j := golaunch(t, "--remote-shell", "ssh", "-H", "node1", "true").as(user).write("text", "#!/bin/sh\n: >asked; echo yes\n")
	j.setenv("DISPLAY=:0", "SSH_ASKPASS="+j.path("ask")).within(`install text ask && exec "$@"`).
		exits(125).reports("golaunch: host node1: ssh ended with exit status 255", "Host key verification failed")
	if j.has("asked") {
		j.fatalf("ssh asked a question")
	}
}

func TestInterruptOfTheHeadsGroupSparesTheRemoteShell(t *testing.T) {
	t.Parallel()
	needHosts(t)
	j := golaunch(t, "--remote-shell", "ssh", "-H", "node1", "probe", "signals", "SIGINT").start().await(1, "ready")
	check(t, unix.Kill(-j.Process.Pid, unix.SIGINT)) // as a terminal does
	j.exits(130).prints("rank 0 ready", "rank 0 got SIGINT")
}

func TestKilledHeadLeavesNoRemoteShell(t *testing.T) {
	testenv.Long(t, "a grace period")
	t.Parallel()
	// It never looks at its input, like an ssh that waits for a dead host.
	j := wrapped(t, `trap "" TERM; sleep 3600 & : >waiting; wait`, "-H", "elsewhere", "true").start()
	j.until("the wrapper and its guard to start", func() bool {
		return j.has("waiting") && slices.ContainsFunc(j.processes(), func(p proc.Process) bool {
			return slices.Contains(p.Args(), "golaunch-guard")
		})
	})
	j.signal(unix.SIGKILL).exits(137)
}

func TestDeathOfTheRemoteShellLosesTheHost(t *testing.T) {
	t.Parallel()
	needHosts(t)
	j := golaunch(t, with("--remote-shell ssh -H node1", script("echo ready; "+forever))...).start().await(1, "ready")
	for _, p := range j.processes() {
		if args := p.Args(); len(args) > 0 && args[0] == "ssh" {
			check(t, unix.Kill(int(p), unix.SIGKILL))
		}
	}
	j.exits(125).reports("node1", "ssh ended with signal: killed")
}

func TestHostThatComesUpLateIsWaitedFor(t *testing.T) {
	t.Parallel()
	for name, flags := range map[string]string{"built-in": "", "ssh": "--remote-shell ssh"} {
		t.Run(name, func(t *testing.T) {
			host := newHost(t)
			check(t, host.StopSSH())
			flags += " -H node1," + host.Name
			golaunch(t, with(flags, sayWhere)...).exits(125).reports("golaunch: host "+host.Name+": ", "onnection refused")

			j := golaunch(t, with(flags+" --wait-for-hosts 1h --verbose", sayWhere)...).start()
			j.until("a retry", func() bool { return strings.Contains(j.stderr.String(), "will try the host again") })
			check(t, host.StartSSH(raceVariable()))
			j.exits(0).prints("0 node1", "1 "+host.Name)
		})
	}
}

func TestMissingRemoteShellIsNotWaitedFor(t *testing.T) {
	t.Parallel()
	golaunch(t, "--remote-shell", "./absent", "--wait-for-hosts", "1h", "-H", "ash", "true").exits(125).reports("cannot run ./absent")
}
