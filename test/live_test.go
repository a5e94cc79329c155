//go:build linux

package test

import (
	"os"
	"path/filepath"
	"strings"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/golaunch/golaunch/internal/testenv"
	"github.com/golaunch/golaunch/test/internal/cluster"
	"github.com/golaunch/golaunch/test/internal/proc"
)

// idle starts a watched job of two ranks, and waits until --status can see it.
func idle(t *testing.T) *job {
	t.Helper()
	j := watched(golaunch(t, "-np", "2", "sleep", "3600")).start()
	j.shows("both ranks", func(s snapshot) bool { return s.count("sleep") == 2 })
	return j
}

// mentions checks that stdout holds each of the facts, however it is spaced.
func (j *job) mentions(facts ...string) *job {
	j.t.Helper()
	for _, fact := range facts {
		if !strings.Contains(strings.Join(strings.Fields(j.stdout.String()), " "), fact) {
			j.fatalf("stdout lacks %q", fact)
		}
	}
	return j
}

func TestStatusListsAndShowsAJobAndLeavesNothing(t *testing.T) {
	t.Parallel()
	j := idle(t)
	j.status().succeeds().mentions(j.number()+" running", "1 2/2 0 sleep 3600")
	j.status("--json").succeeds().mentions(`"job": `+j.number(), `"command": "sleep 3600"`)
	j.status(j.number()).succeeds().mentions("RANK HOST PID ACTIVITY", "(sleep, ")
	if info, err := os.Stat(j.path("status")); err != nil || info.Mode().Perm() != 0o700 {
		t.Errorf("the folder is not private: %v, %v", info, err)
	}
	if j.signal(unix.SIGTERM).exits(143).has("status") {
		t.Error("the folder is left")
	}
	j.status("--json").succeeds().prints("[]")
	j.status(j.number()).exits(125).reports("no such job")
}

func TestStatusOutlastsAStoppedHeadAndClearsAKilledOne(t *testing.T) {
	testenv.Long(t, "a time limit")
	t.Parallel()
	j := idle(t).signal(unix.SIGSTOP)
	j.until("the head to stop", proc.Process(j.Process.Pid).Stopped)
	list, view := j.status().start(), j.status(j.number()).start()
	list.succeeds().mentions(j.number() + " silent")
	view.exits(125).reports("does not answer", "kill -CONT")
	j.signal(unix.SIGKILL).exits(137)
	j.status("--json").succeeds().prints("[]")
	if j.has("status") {
		t.Error("the stale socket is left")
	}
}

func TestStatusIsForItsUserAlone(t *testing.T) {
	t.Parallel()
	other := newUser(t, cluster.Account{})
	j := idle(t)
	j.status().as(other).exits(125).reports("only you can open").prints()
	j.signal(unix.SIGTERM).exits(143)
}

func TestJobRunsButOffersNoStatusInAnOpenFolder(t *testing.T) {
	t.Parallel()
	j := watched(golaunch(t, "-v", "probe", "await", "done"))
	check(t, os.Mkdir(j.path("status"), 0o777))
	check(t, os.Chmod(j.path("status"), 0o777))
	j.start().until("the refusal", func() bool { return strings.Contains(j.stderr.String(), "only you can open") })
	if j.has("status/" + j.number()) {
		t.Error("the socket was opened")
	}
	j.status().exits(125).reports("GOLAUNCH_STATUS_DIR")
	j.write("done", "").exits(0)
}

func TestStatusSaysThatItsFolderIsTooLongForASocket(t *testing.T) {
	t.Parallel()
	folder := filepath.Join(t.TempDir(), strings.Repeat("x", 110))
	golaunch(t, "--status").setenv("GOLAUNCH_STATUS_DIR="+folder).exits(125).reports("too long", "GOLAUNCH_STATUS_DIR")
}

func TestStatusRefusesWhatItCannotMean(t *testing.T) {
	t.Parallel()
	golaunch(t, "--status", "./a.out").exits(125).reports("job's number")
	golaunch(t, "--status", "1", "2").exits(125).reports("job's number")
	golaunch(t, "--status", "--stacks").exits(125).reports("needs one job")
	golaunch(t, "--json", "true").exits(125).reports("--status", "--report")
}

func TestShortJobRemovesTheSocketOfAKilledOne(t *testing.T) {
	t.Parallel()
	j := watched(golaunch(t, script(forever)...)).start()
	j.until("the status socket", func() bool { return j.has("status/" + j.number()) })
	j.signal(unix.SIGKILL).exits(137)
	golaunch(t, "true").setenv("GOLAUNCH_STATUS_DIR=" + j.path("status")).succeeds()
	if j.has("status") {
		j.fatalf("the folder of sockets is still there")
	}
}
