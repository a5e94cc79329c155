package proto

// Spawn asks for a new job.
type Spawn struct {
	Call
	Parent  Proc
	Apps    []App      // Dir and Env are relative to the parent's
	Hosts   []string   // for each app, a host list or nothing
	Info    []string   // other keys, as KEY=VALUE, for the whole job
	AppInfo [][]string // the same, for each app
	Files   []HostFile // those that the keys name
	Data    []Entry
	Fatal   bool // a failure must end the run
}

// A HostFile is a file that the host of a spawn's caller has read.
type HostFile struct {
	Name string // as in the key
	Path string // as it was opened
	Text string
	Err  string // why it could not be read
}
