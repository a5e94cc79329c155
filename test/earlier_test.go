//go:build linux

package test

import (
	"fmt"
	"io"
	"strings"
	"testing"

	"github.com/golaunch/golaunch/test/internal/cluster"
)

// These tests are about what an attempt leaves to the next.

// fillsPipe ends with its pipe full, if nobody reads the job's output.
const fillsPipe = "probe flood 1000000000 & probe await stalled.$RANK; kill $!"

// losesOutputOfRank1 starts a watched job, and reads nothing until that rank has run fillsPipe and its host is lost.
func (j *job) losesOutputOfRank1(host *cluster.Host) {
	j.t.Helper()
	out := j.pipe()
	j.start().until("the rank to block", func() bool { return j.has("stalled.1") })
	j.shows("the rank's end", func(s snapshot) bool { return s.count("exited") == 1 })
	j.losesUnread(host, out)
}

// losesUnread kills a host's daemon, and only then reads the job's output.
func (j *job) losesUnread(host *cluster.Host, out io.Reader) {
	j.t.Helper()
	j.losesHost(host, killingDaemon)
	go func() { _, _ = io.Copy(io.Discard, out) }() // ends with the job
}

func TestOutputThatIsLostBeforeARestartIsWarnedOf(t *testing.T) {
	t.Parallel()
	g := borrowGroup(t)[:2]
	const again = "[ $GOLAUNCH_RESTART = 1 ] && exit; "
	j := watched(g.golaunch(t, "--host-timeout 1h --max-restarts 1", except(1, again+fillsPipe, again+"probe await fail; exit 3")...))
	j.losesOutputOfRank1(g[1])
	j.write("fail", "").exits(0).warns("output from before a restart may be missing", g[1].Name)
	g.isLeftBy(j)
}

func TestOutputKeepsItsHostThoughItIsReadAfterARestart(t *testing.T) {
	t.Parallel()
	g := borrowGroup(t)[:2]
	rank := "[ $GOLAUNCH_RESTART = 1 ] && exec echo again; " + fillsPipe + "; " + forever
	j := golaunch(t, with("--hostfile hosts --prepend-pattern %h:", script(rank))...).write("hosts", hostFile(g))
	out := j.pipe()
	j.start().until("the ranks to block", func() bool { return j.has("stalled.0") && j.has("stalled.1") })
	j.write("hosts", hostFile(g[1:])).restart().awaitReport("the restart waits until")
	text, err := io.ReadAll(out)
	check(t, err)
	j.exits(0).omits("missing")
	lines := strings.Split(strings.TrimSuffix(string(text), "\n"), "\n")
	if last := lines[len(lines)-1]; last != g[1].Name+":again" {
		t.Errorf("the last line is %.40q", last)
	}
	for _, line := range lines {
		for rank, h := range g {
			if host, text, _ := strings.Cut(line, ":"); strings.HasPrefix(text, fmt.Sprint(rank, " ")) && host != h.Name {
				t.Fatalf("a line of %s is %.40q", h.Name, line)
			}
		}
	}
}

func TestOutputOfASpawnedJobKeepsItsHostThoughItIsReadAfterARestart(t *testing.T) {
	each(t, spawners[:1], func(t *testing.T, lib library) {
		g := borrowGroup(t)[:2]
		const parent = `[ $GOLAUNCH_RESTART = 1 ] && exec echo again; exec "$0" sh -c "$1"`
		j := golaunch(t, "--prepend-pattern", "%h:", "-np", "1", "-H", g[0].Name+","+g[1].Name, "sh", "-c", parent, lib.program(t, "spawn"), fillsPipe+"; "+forever)
		out := j.pipe()
		j.start().until("the child to block", func() bool { return j.has("stalled.0") })
		j.restart().awaitReport("the restart waits until")
		text, err := io.ReadAll(out)
		check(t, err)
		j.exits(0).omits("missing")
		if !strings.HasPrefix(string(text), g[1].Name+":") || !strings.HasSuffix(string(text), "\n"+g[0].Name+":again\n") {
			t.Errorf("the output is %.40q, and ends with %q", text, text[max(0, len(text)-40):])
		}
	})
}

func TestRestartWaitsForNoReaderUnlessOutputNamesHosts(t *testing.T) {
	t.Parallel()
	g := borrowGroup(t)[:2]
	j := golaunch(t, with("--hostfile hosts -l", script("[ $GOLAUNCH_RESTART = 1 ] && exec touch again; "+fillsPipe+"; "+forever))...).write("hosts", hostFile(g[:1]))
	out := j.pipe()
	j.start().until("the rank to block", func() bool { return j.has("stalled.0") })
	j.write("hosts", hostFile(g[1:])).restart().until("the restart", func() bool { return j.has("again") })
	go func() { _, _ = io.Copy(io.Discard, out) }() // ends with the job
	j.exits(0).omits("missing")
}

func TestEveryLostHostIsNamedAtARestart(t *testing.T) {
	t.Parallel()
	g := borrowGroup(t)
	const rank = `[ $GOLAUNCH_RESTART = 1 ] && exit; case $RANK in 0) exit 3;; 1) exit;; esac; ` + forever
	j := watched(g.golaunch(t, "-v --keep-going --fan-out 9", script(rank)...)).start()
	j.shows("two ranks' ends", func(s snapshot) bool { return s.count("exited") == 2 })
	killingDaemon(t, g[1])
	killingDaemon(t, g[2])
	j.awaitReport("no running ranks is down").awaitReport("host lost")
	golaunch(t, "--restart", j.number()).setenv("GOLAUNCH_STATUS_DIR=" + j.path("status")).succeeds()
	j.exits(0).reports("also before the restart: host "+g[1].Name+": lost after its ranks had ended", "also before the restart: host "+g[2].Name+": lost with rank 2")
}

func TestJobShrinksBelowTheRankThatHadStdin(t *testing.T) {
	t.Parallel()
	g := borrowGroup(t)[:2]
	j := golaunch(t, with("--hostfile hosts --stdin 1", script(sayPlace))...).write("hosts", hostFile(g)).input("text\n").start().runsOn(0, g...)
	j.write("hosts", hostFile(g[:1])).restart().runsOn(1, g[0])
	j.write("end", "").exits(0)
}

func TestEarlierResultsOfAHostThatIsDownAreNotTakenForThisJobs(t *testing.T) {
	t.Parallel()
	needHosts(t)
	const flags = "-H absent.invalid --spare-hosts node1 --max-restarts 1 --collect out"
	j := golaunch(t, with(flags, script("echo new >out"))...).within(`mkdir -p collected/absent.invalid; exec "$@"`)
	j.exits(0).warns("holds for host absent.invalid is from another job")
}
