//go:build linux

package test

import (
	"encoding/json"
	"fmt"
	"slices"
	"strings"
	"testing"

	"github.com/golaunch/golaunch/test/internal/proc"
)

// spawnStep returns the step of probe pmi that spawns one rank, with one info key.
func spawnStep(key, value string, command ...string) string {
	request := fmt.Sprintf("ask=mcmd=spawn\nnprocs=1\nexecname=%s\ntotspawns=1\nspawnssofar=1\nargcnt=%d\n", command[0], len(command)-1)
	for i, arg := range command[1:] {
		request += fmt.Sprintf("arg%d=%s\n", i+1, arg)
	}
	return request + fmt.Sprintf("info_num=1\ninfo_key_0=%s\ninfo_val_0=%s\nendcmd", key, value)
}

// spawnOn returns the step that spawns a rank which succeeds at once.
func spawnOn(host string) string { return spawnStep("host", host, "probe", "pmi", "init", "finalize") }

const (
	spawnReply     = "cmd=spawn_result rc="
	spawnSucceeded = spawnReply + "0"
)

// spawned checks for each of the job's spawns whether it succeeded.
func (j *job) spawned(want ...bool) *job {
	j.t.Helper()
	var got []bool
	for _, line := range j.stdout.lines() {
		if strings.HasPrefix(line, spawnReply) {
			got = append(got, strings.HasPrefix(line, spawnSucceeded))
		}
	}
	if !slices.Equal(got, want) {
		j.fatalf("the spawns' successes are %v, want %v", got, want)
	}
	return j
}

func TestSpawnTriesAFailedLoginAgain(t *testing.T) {
	t.Parallel()
	g := borrowGroup(t)[:2]
	undo := refuseLogins(t, g[1])
	spawn := spawnOn(g[1].Name)
	j := g[:1].golaunch(t, "", "probe", "pmi", "init", spawn, spawn, "await=back", spawn, "finalize").start().await(2, spawnReply)
	undo()
	j.write("back", "").exits(0).spawned(false, false, true).reports(g[1].Name, "refused")
	g.isLeftBy(j)
}

func TestHostLostAfterASpawnIsToldToTheParentAndTriedAgain(t *testing.T) {
	type test struct {
		inject injector
		state  string // of the child
	}
	eachCase(t, map[string]test{"killed": {killingDaemon, "failed"}, "terminated": {terminatingDaemon, "stopped"}}, func(t *testing.T, c test) {
		g := borrowGroup(t)[:2]
		parent := script(`probe pmi init "$1"
			until [ -s $GOLAUNCH_SPAWN_ERRORS ]; do sleep 0.05; done; cp $GOLAUNCH_SPAWN_ERRORS told
			exec probe pmi await=again "$2" finalize`)
		parent = append(parent, "sh", spawnStep("host", g[1].Name, "probe", "pmi", "init", "hang"), spawnOn(g[1].Name))
		j := recorded(g[:1].golaunch(t, "-v --keep-going", parent...)).start().await(1, spawnSucceeded)
		c.inject(t, g[1])
		j.awaitReport("host lost").write("again", "").exits(125).spawned(true, true).leaves("succeeded", c.state, "succeeded")
		var told failure
		if err := json.Unmarshal([]byte(readText(t, j.path("told"))), &told); err != nil || told.Kind != "host" || told.Host != g[1].Name {
			j.fatalf("the parent was told %+v (%v)", told, err)
		}
		g.isLeftBy(j)
	})
}

func TestOutputThatGoesWithAHostsSecondLossIsMissedToo(t *testing.T) {
	t.Parallel()
	g := borrowGroup(t)[:2]
	// The parent reports on stderr, since nobody reads stdout.
	parent := append(script(`exec probe pmi init "$1" await=again "$2" await=end finalize >&2`), "sh",
		spawnStep("host", g[1].Name, "probe", "pmi", "init", "hang"), spawnStep("host", g[1].Name, "sh", "./fill"))
	j := watched(g[:1].golaunch(t, "-v --keep-going --host-timeout 1h", parent...)).write("fill", "probe pmi init finalize; "+fillsPipe)
	out := j.pipe()
	j.start().awaitReport(spawnSucceeded)
	killingDaemon(t, g[1])
	j.awaitReport("host lost").write("again", "").until("the child to block", func() bool { return j.has("stalled.0") })
	j.shows("the child's end", func(s snapshot) bool { return s.count("exited") > 0 && s.count("sleeping")+s.count("running") == 1 })
	j.losesUnread(g[1], out)
	j.write("end", "").exits(125).says("lost before all its output was delivered")
	g.isLeftBy(j)
}

func TestSpawnMayNameAnyHostUnlessOnlyListedOnesAreAllowed(t *testing.T) {
	t.Parallel()
	g := borrowGroup(t)[:3]
	listed, unlisted := g[1], g[2]
	others := []string{unlisted.Name, unlisted.Address, "head", "localhost"}
	command := []string{"probe", "pmi", "init", spawnOn(listed.Name)}
	for _, host := range others {
		command = append(command, spawnOn(host))
	}
	command = append(command, "finalize")

	before := unlisted.SSHLog()
	j := g[:2].golaunch(t, "-np 1 --listed-hosts-only", command...).exits(0).spawned(true, false, false, false, false)
	for _, host := range others {
		j.warns(host, "--listed-hosts-only")
	}
	if added := strings.TrimPrefix(unlisted.SSHLog(), before); strings.Contains(added, "Accepted") {
		j.fatalf("somebody logged in to %s: %s", unlisted.Name, added)
	}

	g.isLeftBy(g[:2].golaunch(t, "-np 1", command...).succeeds().spawned(true, true, true, true, true))
}

func TestEndedSpawnsAreFreed(t *testing.T) {
	const (
		spawns = 300
		limit  = 64 << 20 // the spawns' environments come to twice that
	)
	type test struct {
		step     string
		succeeds bool
	}
	eachCase(t, map[string]test{
		"ended":   {spawnOn("node2"), true},
		"refused": {spawnStep("host", "node2", "./absent"), false},
	}, func(t *testing.T, c test) {
		needHosts(t)
		// Rank 0 spawns. The daemon of node3 has no part in that.
		work := append(except(0, `exec probe pmi init "$@" say=done await=measured finalize`, "exec probe await measured"), "sh")
		work = append(work, slices.Repeat([]string{c.step}, spawns)...)
		j := golaunch(t, with("--host-timeout 1h -H node1,node2,node3", work)...).instead(built(t).release)
		for i := range 4 {
			j.setenv(fmt.Sprintf("LARGE%d=%s", i, strings.Repeat("x", 110_000)))
		}
		j.start()
		for n := range spawns { // each has its own time limit
			j.await(n+1, spawnReply)
		}
		ours := append(j.await(1, "done").daemonsAndKeepers(), proc.Process(j.Process.Pid))
		if len(ours) < 7 {
			j.fatalf("found only %v, want the head, and three keepers and daemons", ours)
		}
		for _, p := range ours {
			if peak := p.PeakMemory(); peak == 0 || peak > limit {
				t.Errorf("%v peaked at %d MiB, want at most %d", p, peak>>20, limit>>20)
			}
		}
		j.write("measured", "").exits(0).spawned(slices.Repeat([]bool{c.succeeds}, spawns)...)
	})
}

func TestSpawnGoesToAHostThatLostRanksOfARunningJob(t *testing.T) {
	t.Parallel()
	g := borrowGroup(t)[:2]
	work := append(except(0, `exec probe pmi init say=up await=again "$1" finalize`, "echo up; "+forever), "sh", spawnOn(g[1].Name))
	j := recorded(g.golaunch(t, "-v --keep-going", work...)).start().await(2, "up")
	killingDaemon(t, g[1])
	j.awaitReport("host lost").write("again", "").exits(125).spawned(true).leaves("succeeded", "failed", "succeeded")
	g.isLeftBy(j)
}
