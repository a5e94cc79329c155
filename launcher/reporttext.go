package launcher

import (
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/golaunch/golaunch/internal/exception"
	"github.com/golaunch/golaunch/internal/setting"
	"github.com/golaunch/golaunch/internal/tail"
	"github.com/golaunch/golaunch/internal/words"
)

// Limits that keep a report within one screen, whatever the size of the job.
const (
	messageLines = 4
	stackLines   = 8
	stderrLines  = 5
	gpuLines     = 2
	otherLines   = 4
	namedJobs    = 4
	lineWidth    = 240
)

// String returns the report for people: the cause first, with its details
// indented, and the consequences folded into a line. It is empty on success.
func (r *Report) String() string {
	if r.Err == nil {
		return ""
	}
	t := &reportText{Report: r}
	for line := range strings.Lines(r.Err.Error()) {
		t.lines = append(t.lines, strings.TrimSuffix(line, "\n"))
	}
	t.cause, _ = errors.AsType[*RankError](r.Err)
	if t.cause != nil {
		t.details()
	}
	t.hang()
	t.others()
	return words.Printable(strings.Join(t.lines, "\n")) + "\n"
}

type reportText struct {
	*Report
	cause *RankError // nil if no rank is the cause
	lines []string
}

func (t *reportText) add(format string, args ...any) {
	t.lines = append(t.lines, "  "+fmt.Sprintf(format, args...))
}

func (t *reportText) quote(lines []string) {
	for _, line := range lines {
		t.add("  %s", words.Shorten(line, lineWidth))
	}
}

func (t *reportText) details() {
	e := t.cause
	_, more, _ := strings.Cut(exception.Unquoted(exception.Exception(e.Exception)), "\n")
	quoted := firstLines(more, messageLines)
	t.quote(quoted)
	if e.exitSummary != "" {
		t.add("%s", e.describeProcess())
	}
	if e.Signal == "SIGBUS" && e.Exception.Type != "" { // a library's own words leave out the usual reason
		t.add("%s", words.Meaning(e.Signal))
	}
	if i := slices.IndexFunc(t.Ranks, func(res Result) bool { return res.Err == e }); i >= 0 && e.Job != 0 {
		t.add("job %d was spawned by job %d", e.Job, t.Ranks[i].Parent)
	}
	for _, line := range e.GPUErrors[:min(len(e.GPUErrors), gpuLines)] {
		t.add("%s", line)
	}
	traced := t.crash()
	stack, reason := e.Exception.Stack, exception.Reason(exception.Exception(e.Exception), e.Stderr)
	language := languageOf(stack)
	if traced && language != "" {
		t.add("%s's stack:", language)
	}
	switch {
	case strings.Contains(stack, "most recent call last"):
		// A traceback ends with the message, which would crowd out the frames.
		lines := slices.DeleteFunc(tail.Lines(stack, len(stack)), func(line string) bool { return slices.Contains(quoted, line) })
		t.quote(lines[max(0, len(lines)-stackLines):])
	case e.Exception == Exception{} && reason != "":
		t.add("its last lines on stderr:")
		t.quote(tail.Lines(reason, stderrLines))
	case traced && language == "": // it has the frames that gdb has shown
	case stack != "":
		t.quote(firstLines(stack, stackLines))
	}
	if e.Exception != (Exception{}) && reason != "" {
		t.add("its last lines on stderr before that:")
		t.quote(tail.Lines(reason, stderrLines))
	}
}

// languageOf names the language of a stack whose frames gdb does not see, if it is one.
func languageOf(stack string) string {
	switch {
	case strings.Contains(stack, "most recent call "):
		return "Python"
	case strings.HasPrefix(stack, "goroutine "):
		return "Go"
	case strings.Contains(stack, ".jl:"):
		return "Julia"
	}
	return ""
}

// describeProcess leaves out what a host that was lost never got to report.
func (e *RankError) describeProcess() string {
	line := oneLine(e.Program)
	if e.Pid != 0 {
		line += fmt.Sprintf(" (pid %d)", e.Pid)
	}
	line += " " + e.exitSummary
	if e.Runtime != 0 {
		line += " after " + roundTime(e.Runtime)
	}
	return line
}

func firstLines(text string, n int) []string {
	lines := tail.Lines(text, len(text))
	return lines[:min(n, len(lines))]
}

func roundTime(d time.Duration) string {
	if d >= time.Minute {
		return d.Round(time.Second).String()
	}
	if d >= time.Second {
		return fmt.Sprintf("%.1fs", d.Seconds())
	}
	return max(d.Round(time.Millisecond), time.Millisecond).String()
}

// A group is some ranks that ended alike.
type group struct {
	what  string
	ranks []Result
}

// likeness is equal for failures that differ only in numbers within their text.
func likeness(e *RankError) string {
	if e.Exception.headline() != "" && e.Kind != KindOOM {
		return e.Exception.likeness()
	}
	return e.reason + exception.Key(e.lastLine())
}

// lastLine returns all that tells one bare exit code from another, as the end of a sentence, or "".
func (e *RankError) lastLine() string {
	if e.Kind != KindExit || e.Exception != (Exception{}) {
		return ""
	}
	if last := tail.Lines(exception.Reason(exception.Exception{}, e.Stderr), 1); len(last) > 0 {
		return ", after: " + strings.TrimSpace(last[0])
	}
	return ""
}

func (e Exception) likeness() string { return e.Type + " " + exception.Key(e.Message) }

// others sums up every rank and failure but the cause.
func (t *reportText) others() {
	var same, victims, stopped, finished, absent []Result
	var groups []*group
	byKey := make(map[string]*group)
	join := func(key, what string, res Result) {
		if byKey[key] == nil {
			byKey[key] = &group{what: what}
			groups = append(groups, byKey[key])
		}
		byKey[key].ranks = append(byKey[key].ranks, res)
	}
	causeKey, unexplained := "\x00", t.cause != nil && t.cause.Consequence
	if t.cause != nil {
		causeKey = likeness(t.cause)
	}
	// A rank may hang after its exception, as in an exit handler that calls MPI_Finalize.
	hung := errors.Is(t.Err, ErrTimeout)
	waited := t.cause != nil && t.cause.Exception.timedOut()
	for _, res := range t.Ranks {
		if waited && res.Job == t.cause.Job && !res.waited() {
			absent = append(absent, res)
		}
		switch e := res.Err; {
		case e != nil && e == t.cause:
		case e != nil && likeness(e) == causeKey && e.Consequence == t.cause.Consequence && !e.crashedElsewhere(t.cause), res.printed != Exception{} && res.printed.likeness() == causeKey:
			same = append(same, res)
		case e != nil && e.Consequence && e.faulted():
			join(e.Signal+e.Stack, "also died of "+e.Signal+e.crashPlace()+", after it had lost a connection", res)
		case e != nil && e.Consequence:
			victims = append(victims, res)
		case e != nil:
			join(likeness(e)+e.Stack, "also failed: "+e.headline()+e.lastLine()+e.crashPlace(), res)
		case res.printed != Exception{} && (unexplained || hung || waited):
			join(res.printed.likeness(), "had printed this when golaunch stopped it: "+res.printed.headline(), res)
		case res.State == Stopped:
			stopped = append(stopped, res)
		case res.State == Succeeded:
			finished = append(finished, res)
		}
	}

	if len(same) > 0 {
		t.add("%s failed the same way", resultNames(same))
	}
	var lines []string
	for _, g := range groups {
		lines = append(lines, resultNames(g.ranks)+" "+words.Shorten(g.what, lineWidth))
	}
	for _, err := range t.Failures {
		if _, isRank := errors.AsType[*RankError](err); !isRank && err.Error() != t.Err.Error() {
			first, _, _ := strings.Cut(err.Error(), "\n")
			lines = append(lines, "also: "+strings.TrimSuffix(first, "; its last output was:"))
		}
	}
	limit := otherLines
	if t.keptGoing {
		limit = len(lines)
	}
	for _, line := range lines[:min(limit, len(lines))] {
		t.add("%s", line)
	}
	if len(lines) > limit {
		t.add("and %d more kinds of failure, which %v lists", len(lines)-limit, setting.Report)
	}
	if unexplained && t.cause.faulted() {
		t.add("that is a lost connection, which it may have handled; look first at the %s", t.cause.Signal)
	} else if unexplained && len(finished) > 0 {
		t.add("that is a lost connection, not a fault of its own: %s had exited with code 0, perhaps too soon", resultNames(finished))
	} else if unexplained && strings.Contains(t.cause.Exception.Message, "remote=[127.0.1.1]") {
		t.add("that address is what Debian's /etc/hosts gives a host's own name; if the peer is on another host, name the interface in GLOO_SOCKET_IFNAME")
	} else if unexplained {
		t.add("that is a lost connection, but no other rank failed first; look at what it was connected to")
	}
	if len(absent) > 0 {
		t.add("that is a wait for other ranks; look first at %s, which had not timed out", resultNames(absent))
	} else if waited {
		t.add("that is a wait, and no rank was late; look at the network, or for calls that differ between the ranks")
	}
	t.consequences(victims, stopped)
}

// waited reports whether the rank was in a call to NCCL, as far as its end shows.
func (res Result) waited() bool {
	if e := res.Err; e != nil {
		return e.Exception.timedOut() || e.Consequence && exception.IsOfPeer(exception.Exception(e.Exception))
	}
	return res.printed.timedOut()
}

func (e Exception) timedOut() bool { return exception.IsCollectiveTimeout(exception.Exception(e)) }

// faulted reports whether the rank died of a signal that its own instructions raise. An
// exception on its stderr may be one that it had handled, or may have led to that.
func (e *RankError) faulted() bool { return isFault(e.Signal) }

func isFault(signal string) bool {
	return slices.Contains([]string{"SIGSEGV", "SIGBUS", "SIGILL", "SIGFPE"}, signal)
}

func (t *reportText) consequences(victims, stopped []Result) {
	var parts []string
	if len(victims) > 0 {
		whom := " to it"
		if t.cause == nil || t.cause.Consequence {
			whom = ""
		}
		parts = append(parts, fmt.Sprintf("%s then lost %s connection%s", resultNames(victims), plural(victims, "its", "their"), whom))
	}
	// Whoever ended the job knows who was stopped.
	if _, byUser := errors.AsType[*StopError](t.Err); len(stopped) > 0 && !byUser {
		parts = append(parts, fmt.Sprintf("%s %s stopped by golaunch", resultNames(stopped), plural(stopped, "was", "were")))
	}
	if len(parts) > 0 {
		t.add("%s", strings.Join(parts, "; "))
	}
}

func plural(ranks []Result, one, many string) string {
	if len(ranks) == 1 {
		return one
	}
	return many
}

func resultNames(results []Result) string {
	byJob := make(map[int][]int)
	for _, res := range results {
		byJob[res.Job] = append(byJob[res.Job], res.Rank)
	}
	jobs, more := slices.Sorted(maps.Keys(byJob)), 0
	for _, job := range jobs[min(namedJobs, len(jobs)):] {
		more += len(byJob[job])
		delete(byJob, job)
	}
	if more > 0 {
		return fmt.Sprintf("%s and %d more", words.RanksByJob(byJob), more)
	}
	return words.RanksByJob(byJob)
}
