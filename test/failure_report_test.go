//go:build linux

package test

import (
	"os"
	"regexp"
	"strings"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/golaunch/golaunch/internal/testenv"
)

func TestReportOfSuccessReplacesAnOldOne(t *testing.T) {
	everywhere(t, func(t *testing.T, p place) {
		j := recorded(p.golaunch(t, 2, "true")).write("report.json", strings.Repeat("old ", 1000))
		check(t, os.Chmod(j.path("report.json"), 0o666))
		if r := j.succeeds().leaves("succeeded", "succeeded").report(); r.Failures == nil || len(r.Failures) > 0 {
			j.fatalf("want an empty list of failures, got %#v", r.Failures)
		}
	})
}

func TestReportNamesEachKindOfCause(t *testing.T) {
	t.Parallel()
	for _, test := range []struct {
		kind         string
		status, rank int
		command      []string
	}{
		{"exit", 3, 1, except(1, "exit 3", forever)},
		{"signal", 138, 1, except(1, "kill -USR1 $$", forever)},
		{"abort", 42, 1, except(1, "exec probe pmi init 'send=cmd=abort exitcode=42' hang", forever)},
		{"desertion", 1, 1, except(1, "true", "exec probe pmi init barrier")},
		{"protocol", 1, 1, except(1, "exec probe pmi endless", forever)},
		{"start", 126, 0, []string{"-np", "1", "./text"}},
		{"host", 127, -1, []string{"./absent"}},
		{"launcher", 125, -1, []string{"--stdin", "5", "true"}},
	} {
		t.Run(test.kind, func(t *testing.T) {
			j := recorded(place{}.golaunch(t, 2, test.command...)).write("text", "no program\n")
			check(t, os.Chmod(j.path("text"), 0o755))
			j.exits(test.status).says().blames(test.kind, test.rank, "")
		})
	}
	t.Run("stop", func(t *testing.T) {
		j := recorded(place{}.golaunch(t, 2, script("echo up; "+forever)...)).start().await(2, "up")
		if got := j.signal(unix.SIGTERM).exits(143).leaves("stopped", "stopped").blames("stop", -1, "").Signal; got != "SIGTERM" {
			j.fatalf("the signal is %q", got)
		}
	})
	t.Run("output", func(t *testing.T) {
		recorded(place{}.golaunch(t, 2, "echo")).within(`"$@" >/dev/full`).exits(125).blames("output", -1, "")
	})
}

func TestReportListsEveryBadHost(t *testing.T) {
	t.Parallel()
	needHosts(t)
	j := recorded(golaunch(t, "-H", "node1,node2", "./absent")).exits(127).leaves("pending", "pending")
	if f := j.report().Failures; len(f) != 2 || f[0].Host != "node1" || f[1].Host != "node2" {
		j.fatalf("the failures are %+v", f)
	}
}

func TestReportThatCannotBeWrittenIsOurFailure(t *testing.T) {
	t.Parallel()
	golaunch(t, "--report", "absent/report.json", "echo", "started").exits(125).reports("--report", "absent/report.json").prints()
	golaunch(t, "--report", "/dev/full", "true").exits(125).reports("cannot write the report")
	golaunch(t, with("--report /dev/full", script("exit 3"))...).exits(3).reports("cannot write the report")
}

func TestSignalGivesUpAReportThatNobodyReads(t *testing.T) {
	t.Parallel()
	testenv.Long(t, "the warning")
	j := golaunch(t, "-np", "64", "--report", "fifo", "true")
	check(t, unix.Mkfifo(j.path("fifo"), 0o666))
	check(t, os.Chmod(j.path("fifo"), 0o666))
	reader, err := os.OpenFile(j.path("fifo"), os.O_RDWR, 0)
	check(t, err)
	defer reader.Close()
	_, err = unix.FcntlInt(reader.Fd(), unix.F_SETPIPE_SZ, 1) // less than the report
	check(t, err)
	j.start().awaitReport("still being written").signal(unix.SIGTERM).exits(125).reports("cannot write the report")
}

// Users' programs read this format. A field may be added to the golden file,
// but to remove or change one takes a new version.
func TestReportKeepsTheFormatOfVersion1(t *testing.T) {
	t.Parallel()
	needHosts(t)
	fail := `echo '{"type": "BadShard", "message": "shard <7> is empty", "stack": "load.sh:12"}' >$GOLAUNCH_ERROR_FILE
		probe await up; echo giving up >&2; kill -USR1 $$`
	j := recorded(place{remote: true}.golaunch(t, 2, except(1, fail, "touch up; "+forever)...)).exits(138)
	got, err := os.ReadFile(j.path("report.json"))
	check(t, err)
	got = regexp.MustCompile(`"pid": [1-9]\d*`).ReplaceAll(got, []byte(`"pid": 4121`))
	got = regexp.MustCompile(`"seconds": [\d.e-]+`).ReplaceAll(got, []byte(`"seconds": 0.25`))
	want, err := os.ReadFile("testdata/fail/report-v1.json")
	check(t, err)
	if string(got) != string(want) {
		t.Errorf("the report is\n%s\nwant\n%s", got, want)
	}
}
