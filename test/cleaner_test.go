//go:build linux

package test

import (
	"os"
	"path/filepath"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/golaunch/golaunch/internal/testenv"
	"github.com/golaunch/golaunch/test/internal/cluster"
	"github.com/golaunch/golaunch/test/internal/proc"
)

// These tests remove files, as the cleaners of /tmp and of caches do during a long job.

func (j *job) hasRecord() bool {
	records, _ := filepath.Glob(j.path("status/*.hosts"))
	return len(records) > 0
}

func TestJobLeavesAloneAFolderOfSocketsThatIsNotPrivate(t *testing.T) {
	t.Parallel()
	j := watched(golaunch(t, with("--reconnect 1m", script("sleep 0.2; ls status"))...)) // which listens at once
	check(t, os.Mkdir(j.path("status"), 0o755))
	if !j.succeeds().prints().has("status") {
		j.fatalf("the folder was removed")
	}
}

func TestJobMakesItsSocketAgain(t *testing.T) {
	t.Parallel()
	testenv.Long(t, "a wait for the socket")
	j := watched(golaunch(t, script("echo up; probe await end")...)).start().await(1, "up")
	j.status(j.number()).exits(0)
	j.until("the record", j.hasRecord)
	check(t, os.RemoveAll(j.path("status")))
	j.until("a new socket and record", j.hasRecord)
	j.status(j.number()).exits(0)
	if j.write("end", "").exits(0).has("status") {
		j.fatalf("the folder of sockets is left")
	}
}

func TestStopEndsAHeadThatHasNoSocket(t *testing.T) {
	t.Parallel()
	testenv.Long(t, "a wait for the socket")
	j := watched(golaunch(t, with("--max-restarts 3", script("echo up; "+forever))...)).start().await(1, "up")
	j.until("the socket and the record", j.hasRecord)
	j.signal(unix.SIGTSTP).until("the head to stop", proc.Process(j.Process.Pid).Stopped)
	check(t, os.Remove(j.path("status/"+j.number())))
	golaunch(t, "--stop", j.number()).setenv("GOLAUNCH_STATUS_DIR=" + j.path("status")).succeeds()
	j.exits(143).prints("up")
}

func TestPoolMakesItsSocketAgain(t *testing.T) {
	t.Parallel()
	p := newPool(t).open("-H localhost:2")
	before := p.status().Pid
	check(t, os.RemoveAll(p.sockets))
	p.await("a new socket", func(s poolStatus) bool { return s.Pid == before })
	p.job("", "echo", "ran").succeeds().prints("ran", "ran")
}

func TestJobThatFindsItsPoolGoneWarnsThatItRunsHere(t *testing.T) {
	t.Parallel()
	p := newPool(t).open("")
	p.first.reports("no pool p was running", "only this host")
	p.job("", "true").succeeds()
}

func TestRanksFolderIsLockedAgainstSystemdsCleaner(t *testing.T) {
	t.Parallel()
	testenv.Program(t, "flock")
	golaunch(t, script(`flock -n -E 7 "${GOLAUNCH_ERROR_FILE%/*}" true; echo $?`)...).succeeds().prints("7")
}

func TestResultsInARemovedWorkingDirectoryFailTheJob(t *testing.T) {
	t.Parallel()
	g, user := borrowGroup(t)[:1], newUser(t, cluster.Account{})
	g.golaunch(t, "--ship . --collect out", script(`echo text >out; rm -r "$PWD"`)...).as(user).unseen().
		exits(125).reports("was removed while the job ran").omits("stay")
}
