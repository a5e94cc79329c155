//go:build linux

package test

import (
	"encoding/json"
	"strings"
	"testing"

	"github.com/golaunch/golaunch/internal/testenv"
)

// spawningTwo prepares a rank that spawns two, and keeps what it is told in the file "told".
func spawningTwo(t *testing.T, flags string, children []string) *job {
	t.Helper()
	step := strings.Replace(spawnStep("env", "A=1", children...), "nprocs=1", "nprocs=2", 1)
	parent := append(script(`probe pmi init "$1" finalize; cp $GOLAUNCH_SPAWN_ERRORS told`), "sh", step)
	return recorded(golaunch(t, with("-n 1 "+flags, parent)...))
}

func (j *job) wasTold(kind string, rank int) {
	j.t.Helper()
	var told failure
	if err := json.Unmarshal([]byte(readText(j.t, j.path("told"))), &told); err != nil || told.Kind != kind || told.Rank == nil || *told.Rank != rank {
		j.fatalf("the parent was told %+v (%v), want %q of rank %d", told, err, kind, rank)
	}
}

func TestChildsCrashIsTheCauseThoughItsSiblingEndsBeforeGdb(t *testing.T) {
	type test struct{ flags, sibling string }
	eachCase(t, map[string]test{"succeeds": {"", "exit 0"}, "fails": {"--keep-going", "exit 3"}}, func(t *testing.T, c test) {
		j := spawningTwo(t, "-v --stacks "+c.flags, except(1, "exec "+crasher(t)+" first", "probe await go; "+c.sibling))
		j.withGdb(`probe await finish; exec /usr/bin/gdb "$@"`).start()
		j.awaitReport("rank crashed").write("go", "").awaitReport("rank exited").write("finish", "")
		j.exits(139).crashedAt(firstCrash)
		if c.flags != "" {
			j.spawned(false).wasTold("signal", 1)
		}
	})
}

func TestSpawnIsOnlyRefusedThoughAChildsHelperHasCrashed(t *testing.T) {
	t.Parallel()
	j := spawningTwo(t, "-v --stacks", except(1, crasher(t)+" first; touch crashed; exec probe pmi init barrier", "probe await crashed"))
	j.exits(0).spawned(false).reports("without calling MPI_Init")
}

func TestParentIsToldOfTheChildThatFailedAndNotOfOneThatLostIt(t *testing.T) {
	t.Parallel()
	j := spawningTwo(t, "--keep-going", except(1, "probe await lost; sleep 0.2; exit 7", "touch lost; kill -PIPE $$"))
	j.exits(7).spawned(false).wasTold("exit", 1)
}

func TestSpawnFailsIfAChildLosesAConnectionAndNoOtherFails(t *testing.T) {
	t.Parallel()
	testenv.Long(t, "the wait for a cause")
	j := spawningTwo(t, "--keep-going", except(1, "exec probe pmi init barrier", "kill -PIPE $$"))
	j.exits(141).spawned(false).wasTold("signal", 0)
}

func TestSpareTakesThePlaceOfAHostThatHadOnlySpawnedRanks(t *testing.T) {
	t.Parallel()
	g := borrowGroup(t)[:3]
	child := script("echo child on $(uname -n); [ $GOLAUNCH_RESTART = 1 ] || exec probe pmi init hang; exec probe pmi init finalize")
	parent := append(script(`probe pmi init "$1" finalize; [ $GOLAUNCH_RESTART = 1 ] || `+forever), "sh", spawnStep("env", "A=1", child...))
	j := g[:2].golaunch(t, "-n 1 --max-restarts 1 --spare-hosts "+g[2].Name, parent...).start().await(1, spawnSucceeded)
	killingDaemon(t, g[1])
	j.exits(0).await(1, "child on "+g[2].Name)
}
