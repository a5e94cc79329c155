//go:build linux

package test

import (
	"os"
	"regexp"
	"strings"
	"testing"
)

var talks = script("echo out $RANK; echo err $RANK >&2")

// wrote checks files of the job's folder, given as pairs of a name and a text.
func (j *job) wrote(files ...string) *job {
	j.t.Helper()
	for i := 0; i < len(files); i += 2 {
		if got, err := os.ReadFile(j.path(files[i])); err != nil || string(got) != files[i+1] {
			j.fatalf("%s holds %q, %v; want %q", files[i], got, err, files[i+1])
		}
	}
	return j
}

func TestLinesAreLabelledAsEachLauncherDoes(t *testing.T) {
	t.Parallel()
	golaunch(t, with("-n 2 --tag-output", talks)...).exits(0).
		prints("[1,0]<stdout>:out 0", "[1,1]<stdout>:out 1").reports("[1,1]<stderr>:err 1\n")
	golaunch(t, with("-H localhost -prepend-pattern %h/%r%%: -merge-stderr-to-stdout", talks)...).succeeds().
		prints("localhost/0%:out 0", "localhost/0%:err 0")
	j := golaunch(t, "--timestamp-output", "-l", "echo", "out").succeeds()
	if !regexp.MustCompile(`^\d{4}-\d\d-\d\dT\d\d:\d\d:\d\d\.\d{3} \[0\] out\n$`).MatchString(j.stdout.String()) {
		j.fatalf("want the time, the rank and the text")
	}
}

func TestOutputGoesToFilesOnTheHead(t *testing.T) {
	everywhere(t, func(t *testing.T, p place) {
		p.golaunch(t, 2, with("--output-filename logs", talks)...).exits(0).prints("out 0", "out 1").reports("err 1").
			wrote("logs/1/rank.0/stdout", "out 0\n", "logs/1/rank.1/stderr", "err 1\n")
		p.golaunch(t, 2, with("-outfile-pattern out.%r -errfile-pattern err.%r", script("printf $RANK"))...).succeeds().prints().
			wrote("out.0", "0", "out.1", "1", "err.0", "")
	})
}

func TestFilesForManyRanksNeedFewDescriptors(t *testing.T) {
	t.Parallel()
	needHosts(t)
	golaunch(t, with("-n 80 -H node1 --output dir=logs:nocopy", talks)...).within(`ulimit -n 100; exec "$@"`).succeeds().prints().
		wrote("logs/1/rank.0/stdout", "out 0\n", "logs/1/rank.79/stderr", "err 79\n")
}

func TestOutputFileThatCannotBeWrittenIsOurFailure(t *testing.T) {
	t.Parallel()
	j := golaunch(t, "--output-filename", "taken/logs", "touch", "started").write("taken", "").exits(125).reports("taken")
	if j.has("started") {
		j.fatalf("the rank was started")
	}
	golaunch(t, with("-outfile-pattern /dev/full", script("echo out; "+forever))...).exits(125).reports("/dev/full", "no space").omits("redirected")
}

func TestDryRunPrintsThePlanAndStartsNothing(t *testing.T) {
	t.Parallel()
	j := golaunch(t, "--dry-run", "--output-filename", "logs", "-H", "localhost", "touch", "a b", ":", "-H", "elm:2", "./w").succeeds().prints(
		"RANK  HOST       CPUS  GPUS  COMMAND",
		"0     localhost  -     -     touch 'a b'",
		"1     elm        -     -     ./w",
		"2     elm        -     -     ./w",
	)
	if j.has("a b") || j.has("logs") {
		j.fatalf("a file was made")
	}
}

func TestReportedBindingIsTheRealOne(t *testing.T) {
	t.Parallel()
	for _, flags := range []string{"--bind-to hwthread", "--rankfile ranks"} {
		j := golaunch(t, with("--report-bindings "+flags, script("grep Cpus_allowed_list /proc/self/status | cut -f2"))...)
		j.write("ranks", "rank 0=localhost slot=0:0\n").exits(0).reports("rank 0 on ", "is bound to CPUs "+strings.TrimSpace(j.stdout.String())+"\n")
	}
}
