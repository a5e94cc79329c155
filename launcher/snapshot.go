package launcher

import (
	"cmp"
	"slices"

	"github.com/golaunch/golaunch/internal/control"
	"github.com/golaunch/golaunch/internal/proto"
)

// An Activity is what a rank is doing.
type Activity string

// The activities.
const (
	ActivityRunning  Activity = proto.Running   // using a CPU, or waiting for one
	ActivitySleeping Activity = proto.Sleeping  // waiting for an event
	ActivityBlocked  Activity = proto.Blocked   // in the kernel, beyond the reach of signals
	ActivityStopped  Activity = proto.Stopped   // by a signal or a debugger
	ActivityPending  Activity = control.Pending // yet to be started, or started again
	ActivityExited   Activity = control.Exited
	ActivityUnknown  Activity = control.Unknown // its host did not answer, was lost, or hides the process
)

// A Snapshot tells what the ranks of a job were doing at one moment. Its String
// method sums that up within a screen, and it marshals to the JSON of
// golaunch --status.
type Snapshot struct {
	// Groups holds every rank, with those that look alike together.
	// The group most likely to hold up the others comes first.
	Groups [][]RankActivity
}

// A RankActivity is one rank's part of a [Snapshot].
type RankActivity struct {
	Job, Rank int
	Host      string
	Activity  Activity

	// Pid and Command name the process that Activity describes. If the rank is
	// a script, that is usually the program inside it.
	Pid     int
	Command string

	// CPU is what all the rank's processes used just now, in percent of one CPU.
	CPU int

	// KernelWait is the kernel function in which it sleeps or is blocked, if known.
	KernelWait string

	// Initialized and Finalized say whether it has reached MPI_Init, and has
	// come through MPI_Finalize.
	Initialized, Finalized bool

	// Waiting says that it is in one of the launcher's barriers, such as those
	// within MPI_Init and MPI_Finalize. MPI_Barrier is not one of them.
	Waiting bool

	// Late says that others have reached MPI_Init or such a barrier, and it has not.
	Late bool

	// Stack holds the frames of its main thread, one a line, innermost first.
	// If that was asked for and could not be had, NoStack says why.
	Stack, NoStack string
}

// likeness returns the part of s that the ranks of a group share.
func (s RankActivity) likeness() RankActivity {
	key := RankActivity{
		Activity: s.Activity, Command: s.Command,
		Initialized: s.Initialized, Finalized: s.Finalized, Waiting: s.Waiting, Late: s.Late,
	}
	switch s.Activity {
	case ActivityBlocked:
		key.KernelWait = s.KernelWait
	case ActivityUnknown:
		return RankActivity{Activity: s.Activity, Command: s.Command}
	case ActivityExited:
		return RankActivity{Activity: s.Activity}
	}
	return key
}

// suspicion is lowest for a rank that cannot go on, then for one that others
// are known to wait for, and highest for one that is known to wait for others.
func (s RankActivity) suspicion() int {
	switch {
	case s.Activity == ActivityStopped:
		return 0
	case s.Activity == ActivityUnknown:
		return 1
	case s.Late && !s.Initialized:
		return 2
	case s.Late:
		return 3
	case !s.Waiting:
		return 4
	}
	return 5
}

// newSnapshot groups ranks, which are in order. Among groups that are equally
// suspect, the smallest is the odd one.
func newSnapshot(ranks []RankActivity) *Snapshot {
	groups := groupBy(ranks, RankActivity.likeness)
	ties := []Activity{ActivityBlocked, ActivityPending, ActivitySleeping, ActivityRunning, ActivityExited}
	slices.SortStableFunc(groups, func(a, b []RankActivity) int {
		return cmp.Or(a[0].suspicion()-b[0].suspicion(), len(a)-len(b), slices.Index(ties, a[0].Activity)-slices.Index(ties, b[0].Activity))
	})
	return &Snapshot{groups}
}

// groupBy parts ranks by their keys, in order of first appearance.
func groupBy[K comparable](ranks []RankActivity, key func(RankActivity) K) [][]RankActivity {
	var groups [][]RankActivity
	index := make(map[K]int)
	for _, s := range ranks {
		i, ok := index[key(s)]
		if !ok {
			i, index[key(s)], groups = len(groups), len(groups), append(groups, nil)
		}
		groups[i] = append(groups[i], s)
	}
	return groups
}

// stacks returns the ranks that share each stack, or each reason to have none.
// That of the first rank leads if it is more suspect than others, and the rarest follow.
func (s *Snapshot) stacks() [][]RankActivity {
	ranks := slices.DeleteFunc(slices.Concat(s.Groups...), func(k RankActivity) bool { return k.Stack+k.NoStack == "" })
	groups := groupBy(ranks, func(k RankActivity) [2]string { return [2]string{k.Stack, k.NoStack} })
	if len(groups) > 0 && s.Groups[0][0].suspicion() < s.Groups[len(s.Groups)-1][0].suspicion() {
		slices.SortStableFunc(groups[1:], bySize)
	} else {
		slices.SortStableFunc(groups, bySize) // only its stack can tell the odd one
	}
	return groups
}

func bySize(a, b []RankActivity) int { return len(a) - len(b) }

func hostsOf(ranks []RankActivity) []string {
	var names []string
	for _, same := range groupBy(ranks, func(k RankActivity) string { return k.Host }) {
		names = append(names, same[0].Host)
	}
	return names
}
