package launcher

import (
	"encoding/json"
	"errors"
	"fmt"
	"math/rand/v2"
	"slices"
	"strings"
	"syscall"
	"testing"
	"time"
)

// exitOf returns the result of a rank that failed with an exit code.
func exitOf(rank, code int, e Exception) Result {
	kind, reason, exitSummary := KindExit, fmt.Sprint("exit code ", code), fmt.Sprint("exited with code ", code)
	return Result{Rank: rank, State: Failed, Err: &RankError{
		Rank: rank, Host: "elm", Kind: kind, ExitCode: code, Program: "./train", Pid: 40 + rank,
		Runtime: 3200 * time.Millisecond, Exception: e, reason: reason, exitSummary: exitSummary,
	}}
}

func victimOf(rank int) Result {
	res := exitOf(rank, 1, Exception{Type: "BrokenPipeError"})
	res.Err.Consequence = true
	return res
}

// causeOf returns the first failure that is no consequence, or else the first.
func causeOf(failures []error) error {
	if len(failures) == 0 {
		return nil
	}
	return failures[max(0, slices.IndexFunc(failures, func(err error) bool {
		e, isRank := errors.AsType[*RankError](err)
		return !isRank || !e.Consequence
	}))]
}

// reportOf returns the report of ranks that ended in this order.
func reportOf(ranks ...Result) *Report {
	r := &Report{Ranks: ranks}
	for _, res := range ranks {
		if res.Err != nil {
			r.Failures = append(r.Failures, res.Err)
		}
	}
	r.Err = causeOf(r.Failures)
	return r
}

func TestReportText(t *testing.T) {
	device := func(n int) Exception { return Exception{Type: "IOError", Message: fmt.Sprint("no device ", n)} }
	starved := exitOf(1, 137, device(1))
	starved.Err.Kind, starved.Err.reason = KindOOM, "out of memory"
	stop := &StopError{syscall.SIGINT}

	for _, test := range []struct {
		name   string
		report *Report
		want   string
	}{
		{"success", reportOf(Result{State: Succeeded}), ``},
		{"victims come last", reportOf(victimOf(0), victimOf(1), exitOf(2, 1, device(2)), Result{Rank: 3, State: Stopped}), `
rank 2 on elm failed: IOError: no device 2
  ./train (pid 42) exited with code 1 after 3.2s
  ranks 0-1 then lost their connection to it; rank 3 was stopped by golaunch
`},
		{"numbers do not make failures differ", reportOf(exitOf(0, 1, device(0)), exitOf(1, 1, device(1)), Result{Rank: 2, State: Stopped, printed: device(2)}, exitOf(3, 4, Exception{})), `
rank 0 on elm failed: IOError: no device 0
  ./train (pid 40) exited with code 1 after 3.2s
  ranks 1-2 failed the same way
  rank 3 also failed: exit code 4
`},
		{"lack of memory is not like an exception", reportOf(exitOf(0, 1, device(0)), starved), `
rank 0 on elm failed: IOError: no device 0
  ./train (pid 40) exited with code 1 after 3.2s
  rank 1 also failed: out of memory
`},
		{"a culprit too slow to wait for", reportOf(victimOf(0), Result{Rank: 1, State: Stopped, printed: device(1)}), `
rank 0 on elm failed: BrokenPipeError
  ./train (pid 40) exited with code 1 after 3.2s
  rank 1 had printed this when golaunch stopped it: IOError: no device 1
  that is a lost connection, but no other rank failed first; look at what it was connected to
`},
		{"a peer that left too soon", reportOf(victimOf(0), Result{Rank: 1, State: Succeeded}), `
rank 0 on elm failed: BrokenPipeError
  ./train (pid 40) exited with code 1 after 3.2s
  that is a lost connection, not a fault of its own: rank 1 had exited with code 0, perhaps too soon
`},
		{"an exception may explain a hang", &Report{Err: ErrTimeout, Ranks: []Result{{State: Stopped}, {Rank: 1, State: Stopped, printed: device(1)}}}, `
the job ran out of time
  rank 1 had printed this when golaunch stopped it: IOError: no device 1
  rank 0 was stopped by golaunch
`},
		{"the user knows who was stopped", &Report{Err: stop, Failures: []error{stop}, Ranks: []Result{{State: Stopped}}}, `
the job was ended by SIGINT
`},
	} {
		if got, want := test.report.String(), strings.TrimPrefix(test.want, "\n"); got != want {
			t.Errorf("%s: got\n%swant\n%s", test.name, got, want)
		}
	}
}

func TestReportShowsTheInnermostFrames(t *testing.T) {
	between := strings.Repeat("frame\n", 50)
	for _, stack := range []string{
		"Traceback (most recent call last):\noutermost\n" + between + "innermost",
		"goroutine 1 [running]:\ninnermost\n" + between + "outermost",
	} {
		text := reportOf(exitOf(0, 1, Exception{"E", "m", stack})).String()
		if !strings.Contains(text, "innermost") || strings.Contains(text, "outermost") {
			t.Errorf("the report shows the wrong end of the stack:\n%s", text)
		}
	}
}

func TestStackOfALanguageFollowsThatOfGdb(t *testing.T) {
	for stack, shown := range map[string]bool{"goroutine 1 [running]:\nmain.f()": true, "f at /a.jl:6": true, "#0 0x12 in f": false} {
		res := exitOf(0, 139, Exception{"E", "m", stack})
		res.Err.Stack = "??"
		text := reportOf(res).String()
		if first, _, _ := strings.Cut(stack, "\n"); strings.Contains(text, first) != shown {
			t.Errorf("with the stack %q:\n%s", stack, text)
		}
	}
}

// randomReport returns a report of up to 200 ranks, that ended in any way.
func randomReport(random *rand.Rand) *Report {
	text := func(maxLines int) string {
		lines := make([]string, random.IntN(maxLines+1))
		for i := range lines {
			lines[i] = strings.Repeat(string(rune('g'+random.IntN(20))), random.IntN(400))
		}
		return strings.Join(lines, "\n")
	}
	exception := func() Exception {
		if random.IntN(4) == 0 {
			return Exception{}
		}
		return Exception{text(1), text(9), text(20)}
	}
	ranks, jobs, fates := make([]Result, 1+random.IntN(200)), 1+random.IntN(2)*100, 1+random.IntN(4)
	for n := range ranks {
		res := Result{Rank: n, Job: random.IntN(jobs), State: Succeeded}
		switch fate := random.IntN(fates); fate {
		case 0, 1:
			res.State, res.Err = Failed, exitOf(n, 1+random.IntN(255), exception()).Err
			res.Err.Job, res.Err.Consequence, res.Err.Stderr, res.Err.Program = res.Job, fate == 1, text(20), text(3)
		case 2:
			res.State, res.printed = Stopped, exception()
		}
		ranks[n] = res
	}
	r := reportOf(ranks...)
	for n := range random.IntN(2) * random.IntN(30) {
		more := strings.Repeat("\n    and so on", random.IntN(14))
		r.Failures = append(r.Failures, &HostError{fmt.Sprint("node", n), errors.New("lost" + more)})
	}
	random.Shuffle(len(r.Failures), func(i, j int) { r.Failures[i], r.Failures[j] = r.Failures[j], r.Failures[i] })
	r.Err = causeOf(r.Failures)
	return r
}

func TestAnyMixOfFailuresFitsOnAScreen(t *testing.T) {
	for seed := range uint64(100) {
		r := randomReport(rand.New(rand.NewPCG(seed, 0)))
		if r.Err == nil {
			continue
		}
		text := r.String()
		if !strings.HasPrefix(text, r.Err.Error()+"\n") || strings.Count(text, "\n") >= 25 || strings.Count(text, " of job ") > 10*namedJobs {
			t.Fatalf("seed %d: want the cause first, in under 25 lines that name few jobs:\n%s", seed, text)
		}
		if lines := strings.Count(text, "\n"); strings.Count(text, "\n  ") != lines-1 {
			t.Fatalf("seed %d: want all but the first line indented:\n%s", seed, text)
		}
	}
}

func TestJSONHoldsEveryFailureAndRank(t *testing.T) {
	r := randomReport(rand.New(rand.NewPCG(1, 0)))
	data, err := json.Marshal(r)
	if err != nil {
		t.Fatal(err)
	}
	var got struct{ Failures, Ranks []any }
	if err := json.Unmarshal(data, &got); err != nil || len(got.Failures) != len(r.Failures) || len(got.Ranks) != len(r.Ranks) {
		t.Errorf("got %d failures and %d ranks (%v), want %d and %d", len(got.Failures), len(got.Ranks), err, len(r.Failures), len(r.Ranks))
	}
}

func TestKeepGoingLeavesNoFailureOut(t *testing.T) {
	ranks := []Result{{Rank: 0, State: Stopped}}
	for n := 1; n < 100; n++ {
		ranks = append(ranks, exitOf(n, n, Exception{}))
	}
	r := reportOf(ranks...)
	r.keptGoing = true
	if got := strings.Count(r.String(), "failed: exit code "); got != len(r.Failures) {
		t.Errorf("the report lists %d of %d failures:\n%s", got, len(r.Failures), r)
	}
}
