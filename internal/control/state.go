package control

import (
	"fmt"
	"slices"
)

// A State is how far a run has come.
type State string

// The states of a run.
const (
	Preparing State = "preparing" // hosts are dialed and check themselves; no rank has started
	Running   State = "running"
	Stopping  State = "stopping"  // the ranks have been told to end
	Clearing  State = "clearing"  // hosts remove one attempt, to make way for the next
	Finishing State = "finishing" // daemons end, and the last output is delivered
	Done      State = "done"
)

var runTransitions = map[State][]State{
	Preparing: {Running, Clearing, Finishing},
	Running:   {Stopping, Clearing, Finishing},
	Stopping:  {Clearing, Finishing},
	Clearing:  {Preparing, Finishing},
	Finishing: {Done},
}

type attemptState string

const (
	attemptSurveying attemptState = "surveying" // hosts count their sockets or GPUs
	attemptChecking  attemptState = "checking"  // its ranks are placed, and their hosts check themselves
	attemptEarly     attemptState = "early"     // its one host has been told to start them before it has answered
	attemptStarted   attemptState = "started"
	attemptReplaced  attemptState = "replaced" // another is to follow, and nothing about this one matters
)

var attemptTransitions = map[attemptState][]attemptState{
	attemptSurveying: {attemptChecking, attemptReplaced},
	attemptChecking:  {attemptEarly, attemptStarted, attemptReplaced},
	attemptEarly:     {attemptStarted, attemptChecking}, // back, if the host refuses
	attemptStarted:   {attemptReplaced},
}

type previewState int

const (
	previewDue previewState = iota
	previewShowing
	previewDone
)

type worldState string

const (
	worldChecking  worldState = "checking"
	worldJoining   worldState = "joining" // started, and the rank that spawned it awaits its reply
	worldRunning   worldState = "running"
	worldCancelled worldState = "cancelled" // being killed, and no further rank's fate matters
	worldEnded     worldState = "ended"     // freed, but for the record of its ranks
	worldDiscarded worldState = "discarded" // likewise, after it was cancelled or refused
)

var worldTransitions = map[worldState][]worldState{
	worldChecking:  {worldJoining, worldRunning, worldDiscarded},
	worldJoining:   {worldRunning, worldCancelled, worldEnded},
	worldRunning:   {worldCancelled, worldEnded},
	worldCancelled: {worldDiscarded},
}

// A hostState is what a run has asked of a host, and heard back.
type hostState string

const (
	hostDown     hostState = "down"
	hostDialing  hostState = "dialing"
	hostUp       hostState = "up"
	hostLeaving  hostState = "leaving" // its ranks are being stopped, and it gets no more
	hostReleased hostState = "released"
	hostDropped  hostState = "dropped" // its loss is on the way, and its messages are ignored
)

var hostTransitions = map[hostState][]hostState{
	hostDown:     {hostDialing},
	hostDialing:  {hostUp, hostReleased, hostDown},
	hostUp:       {hostLeaving, hostReleased, hostDropped, hostDown},
	hostLeaving:  {hostReleased, hostDropped, hostDown},
	hostReleased: {hostDropped, hostDown},
	hostDropped:  {hostDown},
}

// move changes a state. A change that the table lacks is a bug in this package,
// which no event can cause.
func move[S ~string](state *S, next S, table map[S][]S) {
	if !slices.Contains(table[*state], next) {
		panic(fmt.Sprintf("control: a %T cannot go from %s to %s", next, *state, next))
	}
	*state = next
}
