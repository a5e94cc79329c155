//go:build linux

package test

import (
	"fmt"
	"os"
	"strings"
	"testing"

	"github.com/golaunch/golaunch/internal/testenv"
	"github.com/golaunch/golaunch/test/internal/cluster"
	"github.com/golaunch/golaunch/test/internal/tools"
)

// planned waits for a dry run, and returns the ranks' hosts in order.
func (j *job) planned() string {
	j.t.Helper()
	var hosts []string
	for _, line := range j.succeeds().stdout.lines()[1:] {
		hosts = append(hosts, strings.Fields(line)[1])
	}
	return strings.Join(hosts, " ")
}

func withPool(t *testing.T, pool, flags string) *job {
	t.Helper()
	return golaunch(t, strings.Fields("--hostfile pool "+flags)...).write("pool", pool)
}

func TestHostFilesOfEveryDialectPlaceRanks(t *testing.T) {
	t.Parallel()
	for _, test := range []struct{ pool, flags, want string }{
		{"ash", "", "ash"},
		{"ash", "-n 3", "ash ash ash"},
		{"ash\nelm", "-ppn 2", "ash ash elm elm"},
		{"a slots=2\nb slots = 2\nc cpu=2\nd count=2\ne:2\nf\tSLOTS=2", "", "a a b b c c d d e e f f"},
		{"ash slots=1 max_slots=2\nelm slots=1 max-slots=9", "-n 6", "ash ash elm elm elm elm"},
		{"ash max_slots=3", "", "ash ash ash"},
		{"ash slots=0\nelm", "-n 2", "elm elm"},
		{"ash\nelm\nash", "", "ash ash elm"},
		{"ash slots=2\nash slots=2", "", "ash ash ash ash"},
		{"fd00::7\n[fd00::8]:2", "", "fd00::7 fd00::8 fd00::8"},
		{"w.1.example\nw.2.example", "", "w.1.example w.2.example"},
		{"\ufeff# note\r\n\r\nash # note\r\n// note\r\n\ufeff/* oak */ elm", "", "ash elm"},
		{"w-0.fit.team.svc slots=2\nw-1.fit.team.svc:1", "", "w-0.fit.team.svc w-0.fit.team.svc w-1.fit.team.svc"},
		{"g[08-10,12]\nr[1-2]n[1-2]\ng[9-10]-ib:2", "", "g08 g09 g10 g12 r1n1 r1n2 r2n1 r2n2 g9-ib g9-ib g10-ib g10-ib"},
		{"ash\nelm", "--rankfile ranks", "ash elm ash"},
	} {
		j := withPool(t, test.pool, test.flags+" --dry-run true").write("ranks", "rank 2=ash\nrank 1=+n1\nrank 0=ash\n")
		if got := j.planned(); got != test.want {
			t.Errorf("%q with %q puts ranks on %s, want %s", test.pool, test.flags, got, test.want)
		}
	}
}

func TestBadHostFilesAreRefusedByFileAndLine(t *testing.T) {
	t.Parallel()
	for pool, want := range map[string]string{
		"":                        "it names no host",
		"elm\nash 12400":          `line 2: host "ash": "12400" is not a setting`,
		"ash:4 binding=user:0,1":  `line 1: host "ash": the setting binding= is not supported`,
		"ash slots=4 max_slots=2": `line 1: host "ash": max_slots=2 is below`,
		"g[1-1000001]":            `line 1: "g[1-1000001]": it names more than 1000000 hosts`,
		"-ash":                    `line 1: host name "-ash" starts with a dash`,
		"@ash":                    `line 1: host "ash": the user's name is empty`,
	} {
		withPool(t, pool, "--dry-run true").exits(125).reports("host file pool: " + want).prints()
	}
	withPool(t, "ash", "--rankfile ranks --dry-run true").write("ranks", "rank 0=ash slot=1:0-2\nrank 0=ash slot=4,6\n").
		exits(125).reports("rankfile ranks: line 2: rank 0 is placed on line 1 too")
}

func TestLoginsReachTheRemoteShellUnchanged(t *testing.T) {
	t.Parallel()
	const pool = "kim@ash\nelm username=kim\noak user=kim port=2200\nw.1.example\n[fd00::7]:4\n"
	j := golaunch(t, "--hostfile", "pool", "--remote-shell", "sh shell", "true").write("pool", pool)
	j.write("shell", `call=; while [ $# -gt 1 ]; do call="$call $1"; shift; done; echo "$call" >>calls; exit 1`).exits(125)
	calls, err := os.ReadFile(j.path("calls"))
	check(t, err)
	for _, want := range []string{" kim@ash\n", " kim@elm\n", " -p 2200 kim@oak\n", " w.1.example\n", " fd00::7\n"} {
		if !strings.Contains(string(calls), want) {
			t.Errorf("no call ends with %q:\n%s", want, calls)
		}
	}
}

func TestRanksMeetOnTheChosenInterfaceUnlessItIsDown(t *testing.T) {
	t.Parallel()
	hosts := hostGroup{newHost(t), newHost(t)}
	ip := func(h *cluster.Host, args string) {
		check(t, tools.Run(h.Command(testenv.Program(t, "ip"), strings.Fields(args)...)))
	}
	for i, h := range hosts {
		for _, args := range []string{"link add ib0 type veth peer name cable", fmt.Sprintf("address add 192.0.2.%d/24 dev ib0", i+1), "link set ib0 up", "link set cable up"} {
			ip(h, args)
		}
	}
	meetAt := func(want string) {
		golaunch(t, "-H", hosts.names(), "--iface", "ib0", "printenv", "MASTER_ADDR").succeeds().prints(want, want)
	}
	meetAt("192.0.2.1")
	ip(hosts[0], "link set ib0 down")
	meetAt(hosts[0].Address)
}

func TestNamesOfOneHostShareItsLocalRanks(t *testing.T) {
	t.Parallel()
	needHosts(t)
	// The head has no sshd, so a login to it would fail.
	j := typed(t, "printf '%s\n' localhost node1 head $(hostname -I) node1 >pool; mpirun -f pool probe describe")
	for rank, d := range j.describes(5) {
		got := strings.Join([]string{d.Host, d.getenv("LOCAL_RANK"), d.getenv("LOCAL_WORLD_SIZE")}, " ")
		if want := []string{"head 0 3", "head 1 3", "head 2 3", "node1 0 2", "node1 1 2"}[rank]; got != want {
			t.Errorf("rank %d has the host, local rank and local size %s, want %s", rank, got, want)
		}
		if addr := d.getenv("MASTER_ADDR"); addr == "localhost" || strings.HasPrefix(addr, "127.") {
			t.Errorf("rank %d has MASTER_ADDR=%s", rank, addr)
		}
	}
}
