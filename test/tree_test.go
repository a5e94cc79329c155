//go:build linux

package test

import (
	"crypto/sha256"
	"flag"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"github.com/golaunch/golaunch/internal/testenv"
	"github.com/golaunch/golaunch/internal/words"
	"github.com/golaunch/golaunch/test/internal/cluster"
	"github.com/golaunch/golaunch/test/internal/proc"
	"github.com/golaunch/golaunch/test/internal/tools"
)

var treeHosts = flag.Int("tree-hosts", 7, "how many hosts run the exchange that is compared flat and as a tree")

func commonGroup(t *testing.T) hostGroup { return needHosts(t)[:7] }

func (g hostGroup) names() string {
	var names []string
	for _, host := range g {
		names = append(names, host.Name)
	}
	return strings.Join(names, ",")
}

// golaunch prepares a job with a rank on each host, launched as a tree unless
// flags set another fan-out.
func (g hostGroup) golaunch(t *testing.T, flags string, command ...string) *job {
	t.Helper()
	return golaunch(t, with(flags+" -H "+g.names(), command)...).setenv("GOLAUNCH_FAN_OUT=2")
}

// each returns format for every rank of such a job.
func (g hostGroup) each(format string) []string {
	var lines []string
	for rank := range g {
		lines = append(lines, fmt.Sprintf(format, rank))
	}
	return lines
}

// isLeftBy checks that nothing of the job remains on the hosts.
func (g hostGroup) isLeftBy(j *job) {
	j.t.Helper()
	for _, host := range g {
		j.eventually("only the listening sshd to run on "+host.Name, func() bool { return len(host.Processes()) == 1 })
	}
	j.leavesNothing(g...)
}

// sayLogin makes a rank print its number and the address that logged in to its host.
const sayLogin = `echo "login $GOLAUNCH_RANK ${SSH_CONNECTION%% *}"; `

// parents returns for each rank the host that logged in to its own, or -1 for the head.
func (g hostGroup) parents(j *job) []int {
	parents := make([]int, len(g))
	for _, line := range j.stdout.lines() {
		var rank int
		var address string
		if _, err := fmt.Sscanf(line, "login %d %s", &rank, &address); err == nil {
			parents[rank] = slices.IndexFunc(g, func(h *cluster.Host) bool { return h.Address == address })
		}
	}
	return parents
}

func (g hostGroup) hasParents(j *job, want ...int) {
	j.t.Helper()
	if got := g.parents(j); !slices.Equal(got, want) {
		j.fatalf("the hosts' parents are %v, want %v", got, want)
	}
}

// filter adds firewall rules for what reaches host, until undo is called or the test ends.
func filter(t *testing.T, host *cluster.Host, rule string) (undo func()) {
	t.Helper()
	return filterAt(t, host, "input", rule)
}

// filterAt is like filter, for any hook.
func filterAt(t *testing.T, host *cluster.Host, hook, rule string) (undo func()) {
	t.Helper()
	nft := testenv.Program(t, "nft")
	check(t, tools.Run(host.Command(nft, `add table inet f;
		add chain inet f c { type filter hook `+hook+` priority 0; };
		add rule inet f c `+rule)))
	undo = sync.OnceFunc(func() { check(t, tools.Run(host.Command(nft, "delete table inet f"))) })
	t.Cleanup(undo)
	return undo
}

func TestTreeAndFlatLaunchGiveTheSameResults(t *testing.T) {
	t.Parallel()
	g, fanOut := commonGroup(t), 2
	if *treeHosts > len(g) {
		var err error
		g, err = site.AddHosts(*treeHosts, raceVariable())
		check(t, err)
		for (fanOut+1)*(fanOut+2) < len(g) { // the widest tree of three levels
			fanOut++
		}
	}
	work := script(sayLogin + `exec probe pmi init exchange 'ask=cmd=get key=PMI_process_mapping' "ask=cmd=get key=-k/$GOLAUNCH_RANK" finalize`)
	run := func(fanOut int) (results []string, depth int) {
		start := time.Now()
		j := g.golaunch(t, fmt.Sprint("--host-timeout 10m --fan-out ", fanOut), work...).succeeds()
		parents := g.parents(j)
		for host := range g {
			n := 0
			for ; host >= 0; host = parents[host] {
				n++
			}
			depth = max(depth, n)
		}
		t.Logf("%d hosts with a fan-out of %d: depth %d, %v", len(g), fanOut, depth, time.Since(start))
		results = slices.DeleteFunc(j.stdout.lines(), func(line string) bool { return strings.HasPrefix(line, "login ") })
		return slices.Sorted(slices.Values(results)), depth
	}
	flat, flatDepth := run(len(g))
	tree, treeDepth := run(fanOut)
	if flatDepth != 1 || treeDepth < 3 {
		t.Errorf("the depths are %d and %d, want 1 and at least 3", flatDepth, treeDepth)
	}
	if len(flat) != 2*len(g) || !slices.Equal(flat, tree) {
		t.Errorf("flat, the ranks printed\n%q\nand as a tree\n%q", flat, tree)
	}
}

func TestDaemonsLogInAndPassTheBinaryOnWithoutKeys(t *testing.T) {
	t.Parallel()
	g, user := commonGroup(t), newUser(t, cluster.Account{})
	// The key and the known hosts move to where only the head sees them. Each
	// host has a cache of its own, and so needs an upload.
	private := filepath.Join(headDir, user.Name)
	check(t, os.Mkdir(private, 0o755))
	for _, name := range []string{"id_ed25519", "known_hosts"} {
		text, err := os.ReadFile(user.Home + "/.ssh/" + name)
		check(t, err)
		check(t, os.WriteFile(private+"/"+name, text, 0o600))
		check(t, os.Chown(private+"/"+name, user.ID, user.ID))
		check(t, os.Remove(user.Home+"/.ssh/"+name))
	}
	check(t, user.WriteFile(".ssh/config", fmt.Sprintf("IdentityFile %s/id_ed25519\nUserKnownHostsFile %[1]s/known_hosts\n", private)))
	check(t, user.WriteFile(".bashrc", "export XDG_CACHE_HOME=~/cache-$HOSTNAME"))

	j := g.golaunch(t, "", script(sayLogin+`[ -z "$SSH_AUTH_SOCK" ]`)...).as(user).succeeds()
	g.hasParents(j, -1, 0, 1, 0, -1, 4, 4)
	if copies, _ := filepath.Glob(user.Home + "/cache-*/golaunch/golaunch-*"); len(copies) != len(g) {
		j.fatalf("want a daemon on each host, found %q", copies)
	}
}

func TestWrongHostKeyDeepInTheTreeIsRefused(t *testing.T) {
	t.Parallel()
	g, user := commonGroup(t), newUser(t, cluster.Account{})
	known, err := os.ReadFile(user.Home + "/.ssh/known_hosts")
	check(t, err)
	swap := strings.NewReplacer("node3,", "node8,", "node8,", "node3,")
	check(t, user.WriteFile(".ssh/known_hosts", swap.Replace(string(known))))
	g.golaunch(t, "", "echo", "started").as(user).exits(125).reports("node3", "key").prints()
	if strings.Contains(g[2].SSHLog(), "Accepted publickey for "+user.Name+" ") {
		t.Error("somebody logged in to the host with the wrong key")
	}
}

func TestHeadLogsInWhereHostsCannotReachEachOther(t *testing.T) {
	t.Parallel()
	g := borrowGroup(t)
	const others = "ip saddr != 10.200.0.254 tcp dport 22 "
	work := script(sayLogin + "exec probe pmi init exchange finalize")

	filter(t, g[1], others+"reject with tcp reset")
	g.hasParents(g.golaunch(t, "", work...).succeeds(), -1, -1, 1, 0, -1, 4, 4)

	for _, host := range g[2:6] {
		filter(t, host, others+"reject with tcp reset")
	}
	filter(t, g[6], others+"drop")
	j := g.golaunch(t, "", work...).succeeds()
	g.hasParents(j, -1, -1, -1, -1, -1, -1, -1)
	g.isLeftBy(j)
}

func TestUnreachableInnerHostIsTheOnlyOneBlamed(t *testing.T) {
	t.Parallel()
	g := borrowGroup(t)
	filter(t, g[1], "tcp dport 22 reject with tcp reset")
	j := recorded(g.golaunch(t, "", "echo", "started")).exits(125).prints()
	j.blames("host", -1, g[1].Name)
	if strings.Contains(j.stderr.String(), "behind it") {
		j.fatalf("no host was behind the one that was never reached")
	}
	g.isLeftBy(j)
}

func TestOutputCrossesTheTreeInWholeLines(t *testing.T) {
	t.Parallel()
	g := commonGroup(t)
	const lines = 20000
	j := g.golaunch(t, "", script(fmt.Sprintf(`seq -f "$GOLAUNCH_RANK %%.0f" %d | tee /dev/stderr`, lines))...).exits(0)
	j.counted(&j.stdout, len(g), lines)
	j.counted(&j.stderr, len(g), lines)
}

// counted checks that out holds "RANK 1" to "RANK last" in order for each rank, and nothing else.
func (j *job) counted(out *transcript, ranks, last int) {
	j.t.Helper()
	seen := make([]int, ranks)
	for _, line := range out.lines() {
		var rank int
		if _, err := fmt.Sscan(line, &rank); err != nil || rank < 0 || rank >= ranks || line != fmt.Sprint(rank, seen[rank]+1) {
			j.fatalf("got the line %q after %v lines of each rank", line, seen)
		}
		seen[rank]++
	}
	if !slices.Equal(seen, slices.Repeat([]int{last}, ranks)) {
		j.fatalf("got %v lines of each rank, want %d", seen, last)
	}
}

func TestStdinCrossesTheTree(t *testing.T) {
	t.Parallel()
	g := commonGroup(t)
	text := strings.Repeat("0123456789abcdef\n", 100000)
	digest := func(text string) string { return fmt.Sprintf("%d %x", len(text), sha256.Sum256([]byte(text))) }
	work := script(`echo $GOLAUNCH_RANK $(probe digest)`)

	g.golaunch(t, "--stdin all", work...).input(text).succeeds().prints(g.each("%d " + digest(text))...)

	want := g.each("%d " + digest(""))
	want[2] = "2 " + digest(text)
	g.golaunch(t, "--stdin 2", work...).input(text).succeeds().prints(want...)

	// The hosts on the way close theirs unread.
	g.golaunch(t, "--stdin all", except(2, "probe digest", "true")...).input(text).succeeds().prints(digest(text))
}

func TestSignalsCrossTheTree(t *testing.T) {
	t.Parallel()
	g := commonGroup(t)
	j := g.golaunch(t, "", "probe", "signals", "SIGTERM").start().await(len(g), "ready")
	j.signal(unix.SIGUSR1).await(len(g), "SIGUSR1").signal(unix.SIGTERM).exits(143)
	j.prints(slices.Concat(g.each("rank %d ready"), g.each("rank %d got SIGUSR1"), g.each("rank %d got SIGTERM"))...)
}

func TestCtrlZSuspendsTheWholeTree(t *testing.T) {
	t.Parallel()
	g := commonGroup(t)
	shell := g.golaunch(t, "", script("echo is up; exec probe await end")...).inShell()
	shell.press("\"$@\"\n").await(len(g), "is up")
	ranks := shell.ranks()
	if len(ranks) != len(g) {
		shell.fatalf("found the ranks %v, want %d", ranks, len(g))
	}
	shell.press(ctrlZ).await(1, "Stopped")
	shell.until("the ranks to stop", func() bool {
		return !slices.ContainsFunc(ranks, func(p proc.Process) bool { return !p.Stopped() })
	})
	shell.write("end", "")
	shell.press("fg; exit\n").exits(0)
}

func TestFailureDeepInTheTreeIsReported(t *testing.T) {
	t.Parallel()
	g := commonGroup(t)
	fail := `probe pmi init barrier; echo '{"type": "BadShard", "message": "it is empty"}' >$GOLAUNCH_ERROR_FILE; exit 3`
	j := recorded(g.golaunch(t, "", except(2, fail, "exec probe pmi init barrier hang")...))
	j.exits(3).says("BadShard: it is empty", "stopped by golaunch").blames("exit", 2, g[2].Name)

	j = recorded(g.golaunch(t, "", except(2, "true", "exec probe pmi init barrier")...))
	j.exits(1).blames("desertion", 2, g[2].Name)
}

func TestLostInnerDaemonNamesTheHostsBehindIt(t *testing.T) {
	t.Parallel()
	g := borrowGroup(t)
	// With --reconnect, those hosts would wait for a parent that never returns.
	for _, flags := range []string{"", "--reconnect 1h"} {
		for inner, behind := range []hostGroup{g[1:4], g[2:3]} {
			j := recorded(g.golaunch(t, flags, script("echo up; "+forever)...)).start().await(len(g), "up")
			signalling(isDaemon, unix.SIGKILL)(t, g[inner])
			j.exits(125).blames("host", -1, g[inner].Name)
			j.says(" and " + words.Hosts(strings.Split(behind.names(), ",")) + " behind it")
			g.isLeftBy(j)
		}
	}
}

func TestMPIJobRunsOnATree(t *testing.T) {
	each(t, oneOfEachFamily, func(t *testing.T, lib library) {
		commonGroup(t).golaunch(t, "", lib.program(t, "allreduce")).exits(0).prints(sums(1, 1, 1, 1, 1, 1, 1)...)
	})
}

func TestSpawnFromDeepInTheTree(t *testing.T) {
	t.Parallel()
	g := commonGroup(t)
	// One child goes to an inner host, and one to a host that is new to the run.
	request := func(n int, host string) string {
		return fmt.Sprintf("mcmd=spawn\nnprocs=1\nexecname=sh\ntotspawns=2\nspawnssofar=%d\nargcnt=1\narg1=child\n"+
			"info_num=1\ninfo_key_0=host\ninfo_val_0=%s\nendcmd", n, host)
	}
	parent := "exec probe pmi init 'ask=" + request(1, "node6") + "\n" + request(2, "node8") + "' barrier finalize"
	j := g.golaunch(t, "", except(2, parent, "exec probe pmi init barrier finalize")...)
	j.write("child", `exec probe pmi init exchange finalize "say=child $PMI_RANK on $(uname -n)"`)
	j.succeeds().prints("cmd=spawn_result rc=0", "child 0 on node6", "child 1 on node8")
}
