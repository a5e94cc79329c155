//go:build linux

package test

import (
	"encoding/json"
	"fmt"
	"os"
	"runtime"
	"strconv"
	"strings"
	"syscall"
	"testing"

	"github.com/golaunch/golaunch/internal/released"
	"github.com/golaunch/golaunch/launcher"
)

// Some variables are given only to a rank that was spawned, or on a host with
// more ranks than CPUs, or with --iface. The child here is all three.
// The mask of --gpus-per-rank needs GPUs, and is left to the tests of binding.
func TestReleasedVariablesStillReachRanks(t *testing.T) {
	t.Parallel()
	const spawn = "mcmd=spawn\nnprocs=1\nexecname=sh\ntotspawns=1\nspawnssofar=1\nargcnt=1\narg1=child\nendcmd"
	j := golaunch(t, with(fmt.Sprint("--iface lo -np ", runtime.NumCPU()+1), except(0,
		"exec probe pmi init 'ask="+spawn+"' barrier finalize >/dev/null", "exec probe pmi init barrier finalize"))...)
	j.write("child", "env; exec probe pmi init finalize").succeeds()
	present := released.Surface{}
	for _, line := range j.stdout.lines() {
		name, _, _ := strings.Cut(line, "=")
		present.Add(name)
	}
	for _, pair := range append(j.Env, "_=", "SHLVL=", "OLDPWD=") { // inherited, or the shell's
		name, _, _ := strings.Cut(pair, "=")
		delete(present, name)
	}
	released.Check(t, "rank-variables", present)
}

func TestReleasedReportFieldsAreStillWritten(t *testing.T) {
	t.Parallel()
	present := released.Surface{}
	j := golaunch(t, "--report", "report.json", "--max-restarts", "1", "false").exits(1)
	written, err := os.ReadFile(j.path("report.json"))
	check(t, err)
	addFields(t, present, string(written))

	// No one job fills every field, but the library writes the same format.
	for _, err := range []error{
		&launcher.RankError{Kind: launcher.KindSignal, Signal: "SIGSEGV", Exception: launcher.Exception{Type: "E"}, GPUErrors: []string{"Xid 79"}},
		&launcher.HangError{Err: launcher.ErrTimeout, Snapshot: &launcher.Snapshot{Groups: [][]launcher.RankActivity{
			{{Pid: 1, Command: "a", KernelWait: "futex", Stack: "main"}, {Rank: 1, NoStack: "no debugger"}},
			{{Rank: 2, Host: "ash", Activity: launcher.ActivityUnknown}},
		}}},
	} {
		report := &launcher.Report{Err: err, Failures: []error{err}, Attempts: []error{err}, Ranks: []launcher.Result{{Job: 1, Signal: "SIGSEGV"}}}
		text, err := json.Marshal(report)
		check(t, err)
		addFields(t, present, string(text))
	}
	released.Check(t, "report-fields", present)
}

func TestReleasedStatusFieldsAreStillWritten(t *testing.T) {
	t.Parallel()
	j := golaunch(t, script("echo up; "+forever)...)
	where := "GOLAUNCH_STATUS_DIR=" + j.path("status")
	j.setenv(where).start().await(1, "up")
	pid := strconv.Itoa(j.Process.Pid)
	j.until("the status socket", func() bool { return j.has("status/" + pid) })
	present := released.Surface{}
	addFields(t, present, golaunch(t, "--status", "--json").setenv(where).succeeds().stdout.String())
	addFields(t, present, golaunch(t, "--status", pid, "--json").setenv(where).succeeds().stdout.String())
	j.signal(syscall.SIGTERM).exits(143)
	// The snapshot is that of a report's hang, whose list has the types. Here
	// it depends on the moment which of its fields are null.
	for name := range present {
		if strings.HasPrefix(name, ".snapshot.") {
			present[name] = nil
		}
	}
	released.Check(t, "status-fields", present)
}

// addFields notes the path of each value in a JSON text, with its type unless it is null.
func addFields(t *testing.T, s released.Surface, text string) {
	t.Helper()
	var add func(path string, value any)
	add = func(path string, value any) {
		if path != "" {
			s.Add(path)
		}
		switch v := value.(type) {
		case nil:
		case map[string]any:
			for name, field := range v {
				add(path+"."+name, field)
			}
		case []any:
			for _, item := range v {
				add(path+"[]", item)
			}
		default:
			s.Add(path, strings.Replace(fmt.Sprintf("%T", v), "float64", "number", 1))
		}
	}
	var value any
	check(t, json.Unmarshal([]byte(text), &value))
	add("", value)
}
