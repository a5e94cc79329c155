package rankd

import (
	"fmt"
	"math"
	"os"
	"strings"
	"testing"

	"github.com/golaunch/golaunch/internal/proto"
	"github.com/golaunch/golaunch/internal/testenv"
)

const spawnRequest = `ask 'cmd=init pmi_version=1 pmi_subversion=1'
	ask 'mcmd=spawn\nnprocs=1\nexecname=x\ntotspawns=1\nspawnssofar=1\nargcnt=0\npreput_num=0\ninfo_num=0\nendcmd'; `

func TestEachRankStartsThenSpeaksThenExitsOnce(t *testing.T) {
	t.Parallel()
	const ranks = 40
	h := newHost(t)
	h.start(0, ranks, `ask 'cmd=init pmi_version=1 pmi_subversion=1'; echo cmd=abort exitcode=3 >&$PMI_FD; exit 3`)
	stories := make([]string, ranks)
	for range ranks {
		last, before := until[proto.Exited](h)
		for _, m := range before {
			switch m := m.(type) {
			case *proto.Progress:
				stories[m.Rank] += fmt.Sprint("stage ", m.Stage, ", pid ", m.Pid > 0, "; ")
			case *proto.RankFault:
				stories[m.Rank] += "abort; "
			}
		}
		stories[last.Rank] += fmt.Sprint("exit ", last.Code)
	}
	for rank, got := range stories {
		if want := "stage 1, pid true; stage 2, pid false; abort; exit 3"; got != want {
			t.Errorf("rank %d: got %q, want %q", rank, got, want)
		}
	}
	if rest := h.finish(); count[proto.OutputDone](rest) != len(rest) {
		t.Errorf("after the last exit came %+v", rest)
	}
	h.hasFolders(0)
}

func TestSessionsFollowOneAnother(t *testing.T) {
	t.Parallel()
	h := newHost(t)
	h.start(0, 1, `echo $$; exec sleep 1000`)
	first := h.process()
	until[proto.Progress](h)

	h.session = 2
	h.send(&proto.Open{Run: h.run()})
	contains(t, next[proto.DaemonError](h).Text, "while another is open")

	h.session = 1
	h.send(&proto.Close{})
	until[proto.OutputDone](h)
	until[proto.OutputDone](h)
	h.session = 3
	h.send(&proto.Open{Run: h.run()})
	h.start(0, 1, `echo $GOLAUNCH_JOB_ID`)
	contains(t, h.line(), h.run())
	if first.alive() {
		t.Error("the rank of the closed session runs on")
	}
	h.hasFolders(2)
	h.finish()
	h.hasFolders(0)
}

func TestClearKillsRunningRanksAndSilencesTheirAttempt(t *testing.T) {
	t.Parallel()
	h := newHost(t)
	h.send(&proto.Clear{})
	next[proto.Cleared](h)
	h.start(0, 1, `trap '' TERM; setsid sleep 1000 >/dev/null 2>&1 & echo $!; echo $$; exec sleep 1000`)
	child, rank := h.process(), h.process()
	h.prepare(h.job(1, 100, "sleep", "1000"))
	h.send(&proto.Start{Job: 1}, h.job(2, 1, "true"), &proto.Survey{Counts: []proto.Count{{Units: proto.Units{Unit: "core"}}}}, &proto.Clear{})
	if m, _ := until[proto.Cleared](h); m.Err != "" || rank.alive() || child.alive() {
		t.Errorf("after %+v, the rank is alive: %v, and its child: %v", m, rank.alive(), child.alive())
	}
	h.hasFolders(0)

	h.start(0, 1, "exit 7")
	if m := next[proto.Exited](h); m.Code != 7 {
		t.Errorf("the next attempt gave %+v", m)
	}
	if rest := h.finish(); len(rest)-count[proto.OutputDone](rest) != 1 {
		t.Errorf("got %+v, want only the start of the new rank", rest)
	}
}

func TestSurveyCountsUnits(t *testing.T) {
	t.Parallel()
	h := newHost(t)
	h.send(&proto.Survey{Counts: []proto.Count{{Units: proto.Units{Unit: "core"}}}})
	if m, _ := until[proto.Surveyed](h); len(m.Units) != 1 || m.Units[0] < 1 || m.Err.Code != 0 {
		t.Errorf("cores: got %+v", m)
	}
	h.send(&proto.Survey{Counts: []proto.Count{{Units: proto.Units{Unit: "shelf"}}}})
	contains(t, next[proto.Surveyed](h).Err.Text, "shelf")
}

func TestSuspendCanSpareTheRanks(t *testing.T) {
	t.Parallel()
	h := newHost(t)
	h.send(&proto.Suspend{KeepRanks: true})
	until[proto.Suspended](h)
	h.start(0, 1, "true")
	next[proto.Exited](h)

	h.send(&proto.Suspend{})
	until[proto.Suspended](h)
	h.start(1, 2, "true")
	h.send(&proto.Signal{Name: "SIGTERM", Stop: true})
	for range 2 {
		if m, before := until[proto.Exited](h); !m.Evidence.StopRequested || count[proto.Progress](before) > 0 {
			t.Errorf("a suspended session gave %+v after %+v", m, before)
		}
	}
}

func TestOutputDoneComesOnceInEachStream(t *testing.T) {
	t.Parallel()
	for name, run := range map[string]func(*host){
		"ranks that end": func(h *host) { h.start(4, 3, "seq 10000") },
		"ranks that run": func(h *host) { h.start(4, 3, "exec sleep 1000") },
		"ranks that were cancelled": func(h *host) {
			h.prepare(h.job(4, 3, "true"))
			h.send(&proto.Cancel{Job: 4}, &proto.Start{Job: 4})
		},
		"ranks that were yet to start": func(h *host) {
			h.send(&proto.Suspend{})
			h.start(4, 3, "true")
		},
	} {
		t.Run(name, func(t *testing.T) {
			h := newHost(t)
			run(h)
			h.prepare(h.job(5, 1, "true"))
			if rest := h.finish(); count[proto.OutputDone](rest) != 2 {
				t.Errorf("got %+v", rest)
			}
		})
	}
}

func TestLeftoverChildOfAForgottenJobMayStillWrite(t *testing.T) {
	t.Parallel()
	h := newHost(t)
	h.start(0, 1, `echo $GOLAUNCH_ERROR_FILE; : >$GOLAUNCH_ERROR_FILE; (until [ -e go ]; do sleep 0.05; done; echo late) &`)
	errorFile := h.line()
	for range 2 {
		if m := next[proto.OutputDone](h); m.Job != 0 {
			t.Errorf("got %+v", m)
		}
	}
	h.send(&proto.Forget{})
	h.eventually("the error file to go", func() bool { return !exists(errorFile) })
	h.write("go", "")
	contains(t, h.line(), "late")
	h.finish()
}

func TestForgottenJobsCostNoMemory(t *testing.T) {
	testenv.Long(t, "hundreds of jobs")
	t.Parallel()
	h := newHost(t)
	h.start(0, 1, "echo $PPID; exec sleep 1000")
	daemon := h.process()
	resident := func() (kib int) {
		status, err := os.ReadFile(fmt.Sprintf("/proc/%d/status", daemon.pid))
		must(t, err)
		_, rest, _ := strings.Cut(string(status), "RssAnon:")
		_, err = fmt.Sscan(rest, &kib)
		must(t, err)
		return kib
	}
	const jobs, size = 300, 512 << 10
	var before int
	for n := 1; n <= jobs; n++ {
		p := h.job(n, 1, "true")
		p.Data = []proto.Entry{{Key: "big", Value: strings.Repeat("x", size)}}
		switch n % 3 {
		case 0: // forgotten as it is being prepared
			h.send(p)
		case 1: // on another host
			p.Layout[0].First = 1
			h.send(p, &proto.Start{Job: n})
		case 2:
			h.send(p)
			for next[proto.Prepared](h).Job != n {
			}
			h.send(&proto.Start{Job: n})
			next[proto.Exited](h)
		}
		h.send(&proto.Forget{Job: n})
		if n == 50 {
			before = resident()
		}
	}
	if grown := resident() - before; grown<<10 > jobs*size/4 {
		t.Errorf("the daemon has grown by %d KiB", grown)
	}
}

func TestRanksReadWhyTheirSpawnFailed(t *testing.T) {
	t.Parallel()
	h := newHost(t)
	h.start(0, 1, spawnRequest+`head -1 $GOLAUNCH_SPAWN_ERRORS; tail -1 $GOLAUNCH_SPAWN_ERRORS; wc -c <$GOLAUNCH_SPAWN_ERRORS`)
	call := next[proto.Spawn](h).Call
	h.send(&proto.ChildFailed{Line: "first\n"})
	for range 20 {
		h.send(&proto.ChildFailed{Line: strings.Repeat("x", 1<<20-1) + "\n"})
	}
	h.send(&proto.ChildFailed{Line: "last\n"}, &proto.Reply{Call: call, Err: "no"})
	if got, want := fmt.Sprint(h.line(), " ", h.line(), " ", h.line()), fmt.Sprint("first last ", 15<<20+11); got != want {
		t.Errorf("got %.100q, want %q", got, want)
	}
}

func TestMessagesAboutUnknownJobsDoNoHarm(t *testing.T) {
	t.Parallel()
	h := newHost(t)
	h.prepare(h.job(1, 1, "true"))
	h.send(&proto.Forget{Job: 1})
	h.start(0, 1, spawnRequest+`echo "$reply"; exec sleep 1000`)
	h.send(&proto.Reply{Call: next[proto.Spawn](h).Call, Job: 99})
	contains(t, h.line(), "rc=-1")
	h.sync()
	for _, job := range []int{-1, 1, 2, math.MaxInt} {
		h.send(&proto.Start{Job: job}, &proto.Cancel{Job: job}, &proto.ChildFailed{Job: job}, &proto.Forget{Job: job},
			&proto.Reply{Call: proto.Call{ID: job}, Job: job}, &proto.Release{Key: "none"},
			&proto.Share{Entries: []proto.Entry{{Job: job}}}, &proto.Start{Job: 0})
		for _, owner := range []proto.Proc{{Job: job}, {Rank: job}} {
			h.send(&proto.Fetch{Owner: owner})
			if m, before := until[proto.Reply](h); m.Cause != proto.CauseNotFound || len(before) > 0 {
				t.Errorf("a fetch from %v gave %+v after %+v", owner, m, before)
			}
		}
	}
	h.finish()
}

func TestSenselessMessagesAreReported(t *testing.T) {
	t.Parallel()
	h := newHost(t)
	h.prepare(h.job(0, 1, "true"))
	job := func(spoil func(*proto.Prepare)) *proto.Prepare {
		p := h.job(1, 2, "true")
		spoil(p)
		return p
	}
	for _, m := range []proto.Message{
		&proto.Prepare{Job: 1},
		job(func(p *proto.Prepare) { p.Job = 0 }),
		job(func(p *proto.Prepare) { p.Apps = nil }),
		job(func(p *proto.Prepare) { p.Apps[0].Args = nil }),
		job(func(p *proto.Prepare) { p.Apps[0].Ranks = 1 }),
		job(func(p *proto.Prepare) { p.CPUs = []string{"0"} }),
		job(func(p *proto.Prepare) { p.Layout[0].Each = -2 }),
		job(func(p *proto.Prepare) { p.Layout[0].Each, p.Apps[0].Ranks = math.MaxInt, math.MaxInt }),
		&proto.Signal{Name: "SIGNONE", Stop: true},
		&proto.Open{Run: "../up"},
		&proto.Exited{},
	} {
		h.send(m)
		if said := h.sync(); len(said) != 1 || count[proto.DaemonError](said) != 1 {
			t.Errorf("%T%+[1]v gave %+v", m, said)
		}
	}
	h.send(&proto.Check{})
	contains(t, next[proto.Checked](h).Err.Text, "no program")
	h.finish()
}
