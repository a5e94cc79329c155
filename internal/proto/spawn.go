package proto

// Spawn asks for a new job.
type Spawn struct {
	Call
	Parent Proc
	Apps   []App    // Dir and Env are relative to the parent's
	Hosts  []string // for each app, a host list or nothing
	Data   []Entry
	Fatal  bool // a failure must end the run
}
