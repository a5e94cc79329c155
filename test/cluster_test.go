//go:build linux

package test

import (
	"bufio"
	"net"
	"os"
	"os/exec"
	"slices"
	"strconv"
	"strings"
	"testing"

	"github.com/golaunch/golaunch/test/internal/cluster"
	"github.com/golaunch/golaunch/test/internal/proc"
	"github.com/golaunch/golaunch/test/internal/tools"
)

// The other tests prove little unless the cluster is as hard as they assume.

func TestClusterHostsAreApart(t *testing.T) {
	t.Parallel()
	user, host := newUser(t, cluster.Account{}), newHost(t)
	check(t, os.WriteFile(headDir+"/secret", nil, 0o644))
	check(t, tools.Run(host.Command("touch", "/tmp/mine", "/dev/shm/mine", sharedDir+"/ours")))

	const look = "hostname; for f in /tmp/mine /dev/shm/mine " + cluster.Shared + "/ours " + cluster.HeadOnly + "/*; do test ! -e $f || basename $f; done"
	for name, want := range map[string]string{host.Name: host.Name + " mine mine ours", "node1": "node1 ours"} {
		out, err := user.Command("ssh", name, look).CombinedOutput()
		if got := strings.Join(strings.Fields(string(out)), " "); err != nil || got != want {
			t.Errorf("%s sees %q (%v), want %q", name, got, err, want)
		}
	}
}

func TestClusterListsAHostsProcesses(t *testing.T) {
	t.Parallel()
	host, other := newHost(t), needHosts(t)[0]
	cmd := host.Command("sh", "-c", "echo; read line", t.Name())
	stdin, err := cmd.StdinPipe()
	check(t, err)
	stdout, err := cmd.StdoutPipe()
	check(t, err)
	check(t, cmd.Start())
	_, err = bufio.NewReader(stdout).ReadString('\n')
	check(t, err)

	ours := func(p proc.Process) bool { return slices.Contains(p.Args(), t.Name()) }
	if !slices.ContainsFunc(host.Processes(), ours) || slices.ContainsFunc(other.Processes(), ours) {
		t.Errorf("%s runs %v and %s runs %v", host.Name, host.Processes(), other.Name, other.Processes())
	}
	_, err = stdin.Write([]byte("\n"))
	check(t, err)
	check(t, cmd.Wait())
}

func TestClusterHomesHaveTheirMountOptions(t *testing.T) {
	t.Parallel()
	for _, test := range []struct {
		account cluster.Account
		want    string
	}{
		{cluster.Account{}, "written\nrun\n"},
		{cluster.Account{NoExec: true}, "written\n"},
		{cluster.Account{ReadOnly: true}, ""},
	} {
		const try = "cp /bin/true . && echo written && ./true && echo run; true"
		out, err := newUser(t, test.account).Command("ssh", "node1", try).Output()
		if err != nil || string(out) != test.want {
			t.Errorf("%+v: got %q (%v), want %q", test.account, out, err, test.want)
		}
	}
}

// It is not parallel, because the head's firewall is everyone's.
func TestClusterDropsPackets(t *testing.T) {
	host := newHost(t)
	listener, err := net.Listen("tcp", "head:0")
	check(t, err)
	defer listener.Close()
	connect := func(seconds string) *exec.Cmd {
		port := strconv.Itoa(listener.Addr().(*net.TCPAddr).Port)
		return host.Command("timeout", seconds, "bash", "--norc", "-c", ": </dev/tcp/head/"+port)
	}
	silent := func(when string) {
		t.Helper()
		cmd := connect("0.3")
		if err := cmd.Run(); cmd.ProcessState.ExitCode() != 124 {
			t.Errorf("%s, connecting to the head gave %v, want a timeout", when, err)
		}
	}

	silent("by default")
	check(t, site.AdmitInbound(true))
	defer func() { check(t, site.AdmitInbound(false)) }()
	check(t, tools.Run(connect("60")))
	check(t, host.Cut())
	silent("on a cut link")
	check(t, host.Restore())
	check(t, tools.Run(connect("60")))
}
