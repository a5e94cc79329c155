package proto

import "time"

// These messages ask what ranks are doing, and what a host has.

// Inspect asks a daemon to watch its ranks for a moment. It answers with
// Inspected, and then, if Stacks is set, with Traced.
type Inspect struct {
	ID     int
	Stacks bool
}

// Inspected describes the ranks that run on a host.
type Inspected struct {
	ID       int
	Ranks    []RankSample
	Barriers []Set // the members of each barrier in which one of them waits
}

// A RankSample is what one rank was doing. For a rank of several processes, it
// describes the one that tells most.
type RankSample struct {
	Proc
	Activity   string
	Pid        int
	Command    string
	KernelWait string // the kernel function in which it sleeps, if known
	CPU        int    // of all its processes, in percent of one CPU
	Waiting    bool   // in a barrier
}

// Values of [RankSample.Activity].
const (
	Running  = "running"
	Sleeping = "sleeping"
	Blocked  = "blocked"
	Stopped  = "stopped"
	Hidden   = "unknown" // by /proc
)

// StackTime is how long a daemon may spend on the stacks of all its ranks.
const StackTime = 20 * time.Second

// Traced holds the stacks of a host's ranks, each distinct one once.
type Traced struct {
	ID     int
	Stacks []Stack
}

// A Stack is where some ranks are, or why that is not known.
type Stack struct {
	Ranks  []Proc
	Frames string // one a line, innermost first
	Err    string
}

// Check asks a daemon to describe its host, and to look for programs.
type Check struct {
	Apps []App
	Env  []string
}

// Checked answers Check.
type Checked struct {
	Err PrepareError // the rest may then be incomplete

	User, Arch string
	CPUs       int
	GPUs       []string // their models
	Memory     int64

	OpenFiles, LockedMemory, StackSize int64 // -1 for no limit

	Programs []Program // for each app
}

// A Program is what a host has found for an app.
type Program struct {
	Path   string
	Digest string // SHA-256, in hex; empty if the file cannot be read
	Err    PrepareError
}

// Units are a kind of part of a host, within some of its CPUs. See [Binding].
type Units struct {
	Unit, CPUSet string
	ThreadSet    bool
}

// A Count asks how many of some units a host has.
type Count struct {
	Units
	Except []int // hosts that answer 0 without looking
}

// Survey asks for the counts that the head needs before it can place ranks.
type Survey struct {
	Counts []Count
	Env    []string // as in Prepare
	AppEnv []string
}

// Surveyed answers Survey.
type Surveyed struct {
	Units []int // for each count
	Err   PrepareError
}

// AskTime asks for a host's clock.
type AskTime struct{}

// Time answers AskTime.
type Time struct {
	UnixNano int64
}
