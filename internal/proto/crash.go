package proto

// Crashed says that a rank has ended, and that its Exited follows when a debugger
// has its stack. Its failure counts from now.
//
// It is also sent when a descendant of the rank has crashed and waits for a debugger.
// If the rank outlives that, a second one with Survived takes the first back.
type Crashed struct {
	Proc
	Survived bool
}

// A Crash is what a process that died of a signal has left. Any part may be empty.
type Crash struct {
	Stack   string // one frame a line, innermost first
	NoStack string // why there is none, though one was wanted
	Process string // in words, if it was a descendant of the rank's own

	CoreFile   string
	CoreAdvice string // how to get at the core, if its path does not say all
}
