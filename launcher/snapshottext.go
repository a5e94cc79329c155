package launcher

import (
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/golaunch/golaunch/internal/tail"
	"github.com/golaunch/golaunch/internal/words"
)

// Limits that keep a snapshot within one screen, whatever the size of the job.
const (
	shownGroups = 5
	shownStacks = 3
	frameLines  = 12 // of those stacks together
)

// String returns a line for each group, and then the stacks, if any.
func (s *Snapshot) String() string {
	var b strings.Builder
	for _, g := range s.Groups[:min(shownGroups, len(s.Groups))] {
		fmt.Fprintln(&b, describeGroup(g))
	}
	if len(s.Groups) > shownGroups {
		rest := s.Groups[shownGroups:]
		fmt.Fprintf(&b, "and %s, in %d more group(s), which the JSON lists\n", stateNames(slices.Concat(rest...)), len(rest))
	}
	stacks := s.stacks()
	shown := stacks[:min(shownStacks, len(stacks))]
	for _, g := range shown {
		if g[0].Stack == "" {
			fmt.Fprintf(&b, "no stack of %s on %s: %s\n", stateNames(g), someHosts(g), g[0].NoStack)
			continue
		}
		fmt.Fprintf(&b, "stack of %s:\n", stateNames(g))
		frames, room := strings.Split(g[0].Stack, "\n"), frameLines/len(shown)
		if more := len(frames) - room; more > 0 {
			if own := firstOwnFrame(frames, shown); own >= room {
				frames[room-1] = "... " + frames[own]
			}
			frames = frames[:room]
			frames[room-1] += fmt.Sprintf(" (and %d more)", more)
		}
		fmt.Fprintf(&b, "  %s\n", strings.Join(frames, "\n  "))
	}
	if more := len(stacks) - len(shown); more > 0 {
		fmt.Fprintf(&b, "and %d more stack(s), which the JSON lists\n", more)
	}
	return b.String()
}

// firstOwnFrame returns the depth at which a stack has parted from all others, and so must be shown.
func firstOwnFrame(frames []string, stacks [][]RankActivity) (depth int) {
	for _, g := range stacks {
		other := strings.Split(g[0].Stack, "\n")
		for i := range min(len(frames), len(other)) {
			if frames[i] != other[i] {
				depth = max(depth, i)
				break
			}
		}
	}
	return depth
}

// describeGroup returns a line such as
// "rank 5 on node2 has not reached MPI_Init, and is sleeping (python, pid 4121, 0% CPU)".
func describeGroup(g []RankActivity) string {
	first := g[0]
	has, is, waits := "has", "is", "waits"
	if len(g) > 1 {
		has, is, waits = "have", "are", "wait"
	}
	who := stateNames(g) + " on " + someHosts(g)
	switch first.Activity {
	case ActivityUnknown:
		if first.Command != "" {
			return who + " could not be seen: /proc hides a program that is set-user-ID or unreadable, if it is mounted with hidepid"
		}
		return fmt.Sprintf("%s could not be seen: no answer from %s; check the network and the load there", stateNames(g), words.Hosts(hostsOf(g)))
	case ActivityExited:
		return fmt.Sprintf("%s %s exited", who, has)
	case ActivityPending:
		return fmt.Sprintf("%s %s to be started", who, waits)
	}
	switch {
	case first.Late && !first.Initialized:
		who += " " + has + " not reached MPI_Init, and"
	case first.Late:
		who += " " + has + " not reached a barrier in which others wait, and"
	case first.Waiting:
		who += " " + waits + " in a barrier, and"
	case first.Finalized:
		who += " " + has + " finalized MPI, and"
	}
	doing := string(first.Activity)
	if first.Activity == ActivityBlocked {
		doing += " in the kernel"
	}
	return fmt.Sprintf("%s %s %s (%s)", who, is, doing, strings.Join(groupFacts(g), ", "))
}

func groupFacts(g []RankActivity) []string {
	facts := []string{g[0].Command}
	if len(g) == 1 && g[0].Pid != 0 {
		facts = append(facts, fmt.Sprint("pid ", g[0].Pid))
	}
	least, most, wait := g[0].CPU, g[0].CPU, g[0].KernelWait
	for _, k := range g {
		least, most = min(least, k.CPU), max(most, k.CPU)
		if k.KernelWait != wait {
			wait = ""
		}
	}
	if wait != "" {
		facts = append(facts, "in "+wait)
	}
	if least < most {
		return append(facts, fmt.Sprintf("%d-%d%% CPU", least, most))
	}
	return append(facts, fmt.Sprintf("%d%% CPU", most))
}

func stateNames(ranks []RankActivity) string {
	results := make([]Result, len(ranks))
	for i, k := range ranks {
		results[i] = Result{Job: k.Job, Rank: k.Rank}
	}
	return resultNames(results)
}

// someHosts names the hosts of ranks if they are few, and counts them otherwise.
func someHosts(ranks []RankActivity) string {
	names := hostsOf(ranks)
	if len(names) > 3 {
		return fmt.Sprintf("%d hosts", len(names))
	}
	return strings.Join(names, ", ")
}

func oneLine(text string) string { return strings.Join(strings.Fields(tail.Clean(text)), " ") }

// hang adds the snapshot of a timeout, which with KeepGoing need not be the cause.
func (t *reportText) hang() {
	e, ok := errors.AsType[*HangError](errors.Join(append([]error{t.Err}, t.Failures...)...))
	if ok && e.Snapshot != nil {
		for line := range strings.Lines(e.Snapshot.String()) {
			t.add("%s", strings.TrimSuffix(line, "\n"))
		}
	}
}
