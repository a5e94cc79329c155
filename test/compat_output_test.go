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
	golaunch(t, with("-errfile-pattern .", script(forever))...).exits(125).reports("is a directory").omits("stdout").omits("context")
}

func TestQualifiersOfTheOutputFolderAreObeyed(t *testing.T) {
	t.Parallel()
	golaunch(t, with("--output-filename a:NOJOBID,nocopy", talks)...).succeeds().prints().wrote("a/rank.0/stdout", "out 0\n")
	golaunch(t, with("--output dir=12:30:nocopy:raw", talks)...).succeeds().prints().wrote("12:30/1/rank.0/stdout", "out 0\n")
	golaunch(t, with("--no-python --log-dir /dev/null --redirects 3", talks)...).exits(0).prints("out 0")
	golaunch(t, with("--merge-stderr-to-stdout --errfile-pattern e", talks)...).exits(0).warns("the file for stderr has no effect")
}

func TestLabelledFileOfOneRankShowsItsUnfinishedLine(t *testing.T) {
	t.Parallel()
	j := golaunch(t, with("-l -outfile-pattern out.%r", script(`printf '50%%'; probe await end; printf ' done\nlast'`))...)
	j.start().until("the start of the line", func() bool {
		text, _ := os.ReadFile(j.path("out.0"))
		return string(text) == "[0] 50%"
	})
	j.write("end", "").succeeds().wrote("out.0", "[0] 50% done\n[0] last\n")
}

func TestEachOfManyRanksMayWriteToANamedPipe(t *testing.T) {
	t.Parallel()
	const readers = `for r in $(seq 0 69); do mkfifo f$r; cat f$r & done; "$@"; wait`
	j := golaunch(t, with("-n 70 -outfile-pattern f%r", script("echo a; probe await end; echo b"))...).within(readers)
	j.start().await(70, "a").write("end", "").succeeds().await(70, "b")
}

func TestJobOutlastsTheTerminalOfItsStderr(t *testing.T) {
	t.Parallel()
	j := golaunch(t, script("touch up; probe await gone; echo warning >&2; sleep 0.1; echo done")...).within(`trap '' HUP; exec "$@" >log`)
	term := j.onTerminal()
	j.start().until("the rank", func() bool { return j.has("up") })
	check(t, term.master.Close())
	j.write("gone", "").exits(0).wrote("log", "done\n")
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
