//go:build linux

package test

import (
	"fmt"
	"os/exec"
	"slices"
	"strings"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/golaunch/golaunch/internal/hostname"
	"github.com/golaunch/golaunch/test/internal/cluster"
	"github.com/golaunch/golaunch/test/internal/tools"
)

var sayLocal = script(`echo "$RANK: $LOCAL_RANK of $LOCAL_WORLD_SIZE on $(uname -n)"`)

// placedAs returns what sayLocal prints with ranks on these hosts, in order.
func placedAs(hosts string) (lines []string) {
	all, seen := strings.Fields(hosts), make(map[string]int)
	for rank, host := range all {
		lines = append(lines, fmt.Sprintf("%d: %d of %d on %s", rank, seen[host], strings.Count(" "+strings.Join(all, "  ")+" ", " "+host+" "), host))
		seen[host]++
	}
	return lines
}

const otherNames = `Host one
 HostName node1
Host two
 HostName node2
Host behind
 HostName node1
 ProxyJump node3
Host node1.cluster.test
 HostKeyAlias node1
Host node2.cluster.test
 HostKeyAlias node2
Host home
 HostName head
Host home-by-ssh
 HostName head
 RevokedHostKeys /dev/null
`

func TestHostIsTheSameWhileContainersComeAndGo(t *testing.T) {
	needHosts(t) // so that the address is added in the suite's own namespace
	before := hostname.Identify()
	check(t, tools.Run(exec.Command("ip", "address", "add", "169.254.7.7/32", "dev", "lo")))
	after := hostname.Identify()
	check(t, tools.Run(exec.Command("ip", "address", "del", "169.254.7.7/32", "dev", "lo")))
	if before != after || before == "" {
		t.Errorf("a link-local address has changed the identity from %q to %q", before, after)
	}
}

func TestNamesThatReachOneHostAreOneHost(t *testing.T) {
	t.Parallel()
	address := needHosts(t)[0].Address
	user := newUser(t, cluster.Account{Files: map[string]string{".ssh/config": otherNames}})
	run := func(t *testing.T, flags string, command ...string) *job {
		return golaunch(t, with(flags, command)...).as(user)
	}
	for flags, hosts := range map[string]string{
		"-H node1,node2,one:2,node1.cluster.test,behind," + address: "node1 node1 node1 node1 node1 node1 node2",
		"-H " + user.Name + "@node1,node2,node1 --map-by node":      "node1 node2 node1",
		"-H node1,one --remote-shell ssh":                           "node1 node1",
		"-H node1,one,two,node2,node3 -ppn 1 -n 3":                  "node1 node2 node3",
		"-H node1,one,node2 --map-by ppr:1:socket -n 1":             "node1",
		"--rankfile ranks":                        "node1 node2 node1",
		"--hostfile pool -H node2," + address:     "node2 node2 node1",
		"-H head.cluster.test,node1,gateway,home": "head head head node1",
		"-H home-by-ssh,node1":                    "head node1",
		"-H home,node1 --nolocal":                 "node1",
	} {
		t.Run(flags, func(t *testing.T) {
			run(t, flags, sayLocal...).write("ranks", "rank 0=one\nrank 1=node2\nrank 2=node1\n").
				write("pool", "node1\nnode2.cluster.test:2\n").succeeds().prints(placedAs(hosts)...)
		})
	}
	t.Run("HeadBehindARemoteShell", func(t *testing.T) {
		for flag, hosts := range map[string]string{"--nolocal": "node1", "--oversubscribe": "head head node1"} {
			golaunch(t, append([]string{flag, "--remote-shell", "sh shell", "-H", "here,node1,localhost"}, sayLocal...)...).as(user).
				write("shell", `[ $1 = here ] || exec ssh "$@"; exec sh -c "$2"`).succeeds().prints(placedAs(hosts)...)
		}
	})
	t.Run("Programs", func(t *testing.T) {
		run(t, "-H node1", slices.Concat(sayLocal, with(": -H one", sayLocal))...).succeeds().prints(placedAs("node1 node1")...)
	})
	t.Run("SecondDaemonsRelay", func(t *testing.T) {
		// The tree is node1, two and node3, and then one, node2 and node4.
		j := run(t, "--fan-out 2 --stdin all -H node1,two,node3,one,node2,node4", script("cat; exec probe pmi init exchange finalize")...)
		j.input("in\n").succeeds().prints(slices.Repeat([]string{"in"}, 6)...)
	})
	t.Run("SecondDaemonEnds", func(t *testing.T) {
		j := run(t, "-v -H node1,one", script("echo up; probe await go; exec probe pmi init exchange finalize")...).start().await(2, "up")
		j.until("one daemon and its keeper to be left", func() bool { return len(j.daemonsAndKeepers()) == 2 })
		j.write("go", "").exits(0).warns("two names reach one host", "node1", "one")
	})
	t.Run("Map", func(t *testing.T) {
		if j := run(t, "--display-map -H node1,node2,one true").exits(0); !strings.Contains(j.stderr.String(), "1     node1") || len(j.stderr.lines()) != 4 {
			j.fatalf("the map is not that of the merged hosts")
		}
		// To bind, a dry run logs in.
		if j := run(t, "--dry-run --bind-to core:overload-allowed -H node1,node2,one true"); j.planned() != "node1 node1 node2" {
			j.fatalf("the plan is not that of the merged hosts")
		}
	})
	t.Run("Check", func(t *testing.T) {
		if j := run(t, "--check -H node1,one,node2 true").succeeds().row("node1", "yes").row("node2", "yes"); strings.Contains(j.stdout.String(), "one") {
			j.fatalf("a host has two rows")
		}
		run(t, "--check -H node1 --max-restarts 1 --spare-hosts one true").exits(125).row("one", "NO").reports("another name of node1")
	})
	t.Run("TooFewHosts", func(t *testing.T) {
		for _, flags := range []string{"", "--check"} {
			run(t, flags+" --map-by ppr:1:node -n 2 -H node1,one echo started").exits(125).reports("names of one host count once", "room for 1").prints()
		}
	})
	t.Run("Spawn", func(t *testing.T) {
		child := script(`uname -n >host; ls -d /proc/$PPID >child; exec probe pmi init finalize`)
		parent := append(script(`ls -d /proc/$PPID >parent; exec probe pmi init "$1" "$2" finalize`), "sh", spawnStep("host", "one", child...), spawnOn("home"))
		j := run(t, "-H node1", parent...).succeeds().spawned(true, true)
		if readText(t, j.path("host")) != "node1\n" || readText(t, j.path("parent")) != readText(t, j.path("child")) {
			j.fatalf("the child is not a rank of its parent's daemon")
		}
	})
}

func TestSpareThatIsAnotherNameOfAHostIsPassedOver(t *testing.T) {
	t.Parallel()
	g := borrowGroup(t)[:2]
	flags := fmt.Sprintf("--grace 0 --max-restarts 1 --spare-hosts %s,%s,node1", g[0].Address, g[1].Address)
	j := recorded(g.golaunch(t, flags, attempts(forever)...)).start().await(2, "0: ")
	signalling(isDaemon, unix.SIGKILL)(t, g[1])
	j.restartedOnce().endedOn(g[0], needHosts(t)[0])
	for _, host := range g {
		j.warns("the spare "+host.Address+" is passed over", "another name of "+host.Name)
	}
	g.isLeftBy(j)
}

func TestHostsThatOnlyLookAlikeStayApart(t *testing.T) {
	t.Parallel()
	twin := newHost(t)
	check(t, twin.Command("hostname", "node1").Run())
	config := fmt.Sprintf("Host twin\n HostName node1\n HostKeyAlias %s\n ProxyCommand ssh -W %[1]s:22 node2\n", twin.Name) +
		"Host gateway\n HostName node2\nHost head.cluster.test\n Port 2222\nHost home\n HostName head\n Port 2222\n"
	user := newUser(t, cluster.Account{Files: map[string]string{".ssh/config": config}})
	apart := []string{"0: 0 of 1 on node1", "1: 0 of 1 on node1"}
	golaunch(t, with("-H node1,twin", sayLocal)...).as(user).succeeds().prints(apart...)

	// The ssh config has the last word on the head's other names.
	golaunch(t, "-H", "gateway", "uname", "-n").as(user).succeeds().prints("node2")
	for _, name := range []string{"head.cluster.test", "home"} {
		golaunch(t, "-H", name, "true").as(user).exits(125).reports("2222")
	}

	// Several slurmd can divide one machine.
	golaunch(t, append([]string{"--remote-shell", "sh shell", "-H", "a,b"}, sayLocal...)...).as(user).
		write("shell", `exec ssh node1 "export SLURMD_NODENAME=$1; $2"`).succeeds().prints(apart...)
}

// Its nodes have no sshd, so only srun can reach them.
func (s slurm) otherNamesGoThroughSrun(t *testing.T) {
	node := s.second
	j := s.salloc(t, "--ntasks-per-node=2", `golaunch --hostfile pool sh where &&
		golaunch -H `+node.Name+` -n 1 probe pmi init "$SPAWN" finalize >spawned`)
	j.write("pool", fmt.Sprintf("%s.cluster.test\nlocalhost\n%s\n", node.Name, node.Address)).write("where", sayLocal[2])
	j.setenv("SPAWN=" + spawnOn(node.Address)).succeeds().prints(placedAs(node.Name + " " + node.Name + " " + s.first.Name)...)
	if reply := readText(t, j.path("spawned")); !strings.Contains(reply, spawnSucceeded) {
		j.fatalf("the spawn's reply is %q", reply)
	}
}
