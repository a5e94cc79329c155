//go:build linux

package test

import (
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/golaunch/golaunch/test/internal/proc"
)

// samples holds jobs as the release of each version of the format wrote them. Never edit those.
const samples = "../internal/cli/store/testdata/"

// withSample returns golaunch for a store that holds a copy of one version's jobs, and that store.
func withSample(t *testing.T, version string) (command func(args ...string) *job, store string) {
	t.Helper()
	d := detaching(golaunch(t))
	store = d.path("state/golaunch/jobs")
	check(t, os.CopyFS(store, os.DirFS(samples+version)))
	check(t, os.Chmod(store, 0o700))
	if id := d.SysProcAttr.Credential; id != nil {
		check(t, filepath.WalkDir(store, func(path string, _ fs.DirEntry, _ error) error { return os.Chown(path, int(id.Uid), int(id.Gid)) }))
	}
	return d.command, store
}

// sampleJob returns the name of the sample's job that ran a program.
func sampleJob(t *testing.T, store, program string) string {
	t.Helper()
	found, _ := filepath.Glob(filepath.Join(store, program+"-*"))
	if len(found) != 1 {
		t.Fatalf("the jobs of %s are %q", program, found)
	}
	return filepath.Base(found[0])
}

func TestJobsOfFormatVersion1AreStillOpened(t *testing.T) {
	t.Parallel()
	command, store := withSample(t, "v1")
	failed, full, killed := sampleJob(t, store, "failing"), sampleJob(t, store, "flooding"), sampleJob(t, store, "killed")

	j := command("--attach", failed, "--report", "report.json").exits(7).prints("[0] out", "[1] out")
	j.reports("[0] err\n", "[1] err\n", "golaunch: rank 1 on node2 failed: exit code 7\n").blames("exit", 1, "node2")
	j = command("--attach", full).exits(125).reports("9797 bytes of the job's stdout were lost, after its first 4096 bytes")
	if len(j.stdout.String()) != 4096 {
		j.fatalf("want the 4096 bytes that were kept")
	}
	command("--stop", failed).succeeds()
	command("--status").succeeds().mentions(failed+" failed 7", full+" failed 125", killed+" elsewhere", "its head is on login1")
	command("--status", full, "--json").succeeds().mentions(`"output_lost": [ "9797 bytes`)

	remote, unreached := sampleJob(t, store, "remote"), sampleJob(t, store, "unreached")
	command("--status").succeeds().mentions(remote+"@ada@node1 elsewhere", unreached+" stopped 143")
	command("--attach", unreached).exits(143).prints("up").reports("may still be running on host node2", "ended by SIGTERM")

	// On the host of its head, a job without an outcome is one that was killed.
	host, err := os.Hostname()
	check(t, err)
	info := filepath.Join(store, killed, "job.json")
	check(t, os.WriteFile(info, []byte(strings.Replace(readFile(t, info), `"login1"`, `"`+host+`"`, 1)), 0o600))
	command("--attach", killed).exits(125).prints("up").reports("it was killed", "--stop "+killed)

	// Its ranks are found by a mark that hosts.json decides, and that no release may compute otherwise.
	rank := golaunch(t).within("ulimit -Sx 5887295658952491008; echo marked; "+forever).start().await(1, "marked")
	command("--stop", killed).succeeds()
	if proc.Process(rank.Process.Pid).Alive() {
		rank.fatalf("--stop has missed a process with the sample's mark")
	}
	command("--status").succeeds().mentions(killed + " killed 125")
}

func TestNewerOrDamagedJobIsRefusedInWordsAndHidesNoOther(t *testing.T) {
	t.Parallel()
	command, store := withSample(t, "v1")
	newer, damaged := sampleJob(t, store, "killed"), sampleJob(t, store, "flooding")
	check(t, os.WriteFile(filepath.Join(store, newer, "job.json"), []byte(`{"version": 2, "pid": "of another type"}`), 0o600))
	check(t, os.Truncate(filepath.Join(store, damaged, "outcome.json"), 20))
	for _, flag := range []string{"--attach", "--stop", "--status"} {
		command(flag, newer).exits(125).prints().reports("newer golaunch", "version 2")
		command(flag, damaged).exits(125).prints().reports("outcome.json is damaged")
	}
	command("--status").exits(0).mentions(sampleJob(t, store, "failing")+" failed").reports("newer golaunch", "damaged")
}

func TestEndedJobsAreKeptForTwoWeeks(t *testing.T) {
	t.Parallel()
	command, store := withSample(t, "v1")
	age := func(name string, days int) string {
		then := time.Now().AddDate(0, 0, -days)
		check(t, os.MkdirAll(filepath.Join(store, name), 0o777))
		check(t, os.Chtimes(filepath.Join(store, name), then, then))
		return name
	}
	running := (&detached{job: command("--detach", "sleep", "3600"), command: command}).launch()
	kept := map[string]bool{
		age(sampleJob(t, store, "failing"), 15):  false,
		age(sampleJob(t, store, "flooding"), 13): true,
		age(sampleJob(t, store, "killed"), 99):   true, // on another host, where it may be running
		age(running.name, 99):                    true,
		age("halfmade-aaaaaa", 15):               false,
		age("notes", 99):                         true,
	}
	command("--status").succeeds()
	for name, want := range kept {
		if _, err := os.Stat(filepath.Join(store, name)); (err == nil) != want {
			t.Errorf("%s: want it kept: %v, but got %v", name, want, err)
		}
	}
	running.stop()
}
