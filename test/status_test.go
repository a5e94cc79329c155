//go:build linux

package test

import (
	"os"
	"strings"
	"testing"
)

func TestSuccessIsSilent(t *testing.T) {
	everywhere(t, func(t *testing.T, p place) {
		p.golaunch(t, 4, "true").succeeds().prints()
	})
}

func TestFirstFailureEndsTheJobAndSetsTheStatus(t *testing.T) {
	for _, test := range []struct {
		name, script string
		status       int
		cause        string
	}{
		{"exit", "exit 3", 3, "exit code 3"},
		{"exit 255", "exit 255", 255, "exit code 255"},
		{"crash", "ulimit -c 0; kill -SEGV $$", 139, "SIGSEGV"},
		{"killed", "kill -KILL $$", 137, "SIGKILL"},
		{"abort", "exec probe pmi init 'send=cmd=abort exitcode=42' hang", 42, "MPI_Abort"},
		{"abort then exit 0", "exec probe pmi init 'send=cmd=abort exitcode=42'", 42, "MPI_Abort"},
		{"abort with 0", "exec probe pmi init 'send=cmd=abort exitcode=0' hang", 1, "MPI_Abort"},
		{"abort with 256", "exec probe pmi init 'send=cmd=abort exitcode=256' hang", 1, "MPI_Abort"},
	} {
		t.Run(test.name, func(t *testing.T) {
			everywhere(t, func(t *testing.T, p place) {
				p.golaunch(t, 4, except(2, test.script, forever)...).
					exits(test.status).reports(p.blame(2, 4), test.cause).prints()
			})
		})
	}
}

func TestFailuresDuringTeardownDoNotReplaceTheCause(t *testing.T) {
	everywhere(t, func(t *testing.T, p place) {
		j := p.golaunch(t, 4, except(3,
			"probe await 0 1 2; exit 7",
			"trap 'exit 9' TERM; touch $GOLAUNCH_RANK; sleep 3600 & wait")...)
		j.exits(7).reports(p.blame(3, 4), "exit code 7")
	})
}

func TestRanksMayFinishAtDifferentTimes(t *testing.T) {
	everywhere(t, func(t *testing.T, p place) {
		j := p.golaunch(t, 4, except(3, "echo waiting; probe await go; echo last", "echo early")...).start()
		j.await(1, "waiting").await(3, "early")
		j.until("the early ranks to end", func() bool { return len(j.ranks()) == 1 })
		j.write("go", "").succeeds().prints("early", "early", "early", "waiting", "last")
	})
}

func TestDepartedReaderEndsTheJob(t *testing.T) {
	everywhere(t, func(t *testing.T, p place) {
		p.golaunch(t, 4, "yes").within(`"$@" | head -1; exit ${PIPESTATUS[0]}`).exits(141).prints("y")
	})
}

func TestUnwritableOutputIsOurFailure(t *testing.T) {
	everywhere(t, func(t *testing.T, p place) {
		p.golaunch(t, 2, "echo", "lost").within(`exec "$@" >/dev/full`).exits(125).reports("no space left")
	})
}

func TestProgramThatCannotRun(t *testing.T) {
	everywhere(t, func(t *testing.T, p place) {
		p.golaunch(t, 2, "no-such-program").exits(127).reports("no-such-program")
		p.golaunch(t, 2, "./no-such-file").exits(127).reports("no-such-file")
		p.golaunch(t, 2, "./notes").write("notes", "true\n").exits(126).reports("notes")
	})
}

func TestMissingWorkingDirectoryIsOurFailure(t *testing.T) {
	everywhere(t, func(t *testing.T, p place) {
		p.golaunch(t, 2, "-wdir", "/no/such/folder", "true").exits(125).reports("/no/such/folder")
	})
}

func TestBadUsageStartsNothing(t *testing.T) {
	t.Parallel()
	for _, test := range []struct{ flags, fact string }{
		{"--no-such-flag", "no-such-flag"},
		{"-np many", "many"},
		{"-np -1", "-1"},
		{"-H localhost:lots", "lots"},
		{"--hostfile absent", "absent"},
		{"--hostfile hosts", "hosts"},
		{"-np 2 --stdin 2", "stdin"},
		{"--stdin some", "some"},
		{"--grace soon", "soon"},
		{"--pty=perhaps", "perhaps"},
		{"--rank-env own,cobol", "cobol"},
	} {
		t.Run(test.flags, func(t *testing.T) {
			golaunch(t, with(test.flags, script("echo started"))...).write("hosts", "localhost slots=lots\n").
				exits(125).reports("golaunch: ", test.fact).prints()
		})
	}
	t.Run("no program", func(t *testing.T) {
		golaunch(t, "-np", "2").exits(125).reports("program").prints()
	})
}

func TestFlagsOfAJobAreNamedWhereNoneStarts(t *testing.T) {
	t.Parallel()
	watched(golaunch(t, "--status", "--report", "job.json")).exits(0).warns("--report has no effect with --status")
	watched(golaunch(t, "-np", "2", "--pool-stop", "absent")).exits(0).reports("-n has no effect with --pool-stop")
	watched(golaunch(t, "--status", "--json")).succeeds()
}

func TestHelpAndVersion(t *testing.T) {
	t.Parallel()
	help := golaunch(t, "--help", "all").succeeds()
	for flag := range strings.FieldsSeq("-np -H --hostfile -x -wdir --stdin --pty -l --grace --host-timeout --rank-env --allow-early-exit --daemon -v --version") {
		if !strings.Contains(help.stdout.String(), flag) {
			t.Errorf("the help leaves out %s", flag)
		}
	}
	if j := golaunch(t, "--version").succeeds(); !strings.HasPrefix(j.stdout.String(), "golaunch ") {
		j.fatalf("the version does not start with the program's name")
	}
}

func TestVerboseKeepsOffStdout(t *testing.T) {
	everywhere(t, func(t *testing.T, p place) {
		if j := p.golaunch(t, 2, "-v", "echo", "hello").exits(0).prints("hello", "hello"); j.stderr.String() == "" {
			j.fatalf("-v logged nothing")
		}
	})
}

func TestProgramIsFoundFromTheWorkingDirectory(t *testing.T) {
	everywhere(t, func(t *testing.T, p place) {
		j := p.golaunch(t, 2, "-wdir", "sub", "./where")
		check(t, os.Mkdir(j.path("sub"), 0o755))
		check(t, os.Symlink("/bin/pwd", j.path("sub/where")))
		j.succeeds().prints(j.path("sub"), j.path("sub"))
	})
}

func TestStatusFindsAJobThatHasOnlyJustStarted(t *testing.T) {
	t.Parallel()
	j := watched(golaunch(t, script("echo up; probe await end")...)).start().await(1, "up")
	j.status(j.number()).exits(0)
	j.write("end", "").exits(0)
}
