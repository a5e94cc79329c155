package proto

// These messages build and use the tree of daemons. Package relay explains it.

// Forward says that the next message on the link is for these hosts, of which
// the receiver may be one. A message without it is for the receiver alone.
type Forward struct{ Hosts []int }

// Dial asks a daemon to start another and be its parent.
type Dial struct{ Setup Setup }

// Connected says that a Dial has succeeded.
type Connected struct{ Host int }

// Gone says that a Dial has failed, or that its daemon has ended.
type Gone struct {
	Host int
	Err  string // empty after an orderly end

	// Ended says that the daemon is known to have seen the end of its link, or
	// to be dead. Otherwise its ranks may run until it notices.
	Ended bool
}

// Reconnecting says that the connection to a child has broken, or is restored.
type Reconnecting struct {
	Host     int
	Restored bool
	Cause    string // of the break
}

// Drop tells a daemon to close its link to a child, or to stop dialing it.
// Gone follows as usual, unless it has been sent already.
type Drop struct{ Host int }

// AskLogin asks the head how to log in to a host. The answer is a Login.
type AskLogin struct {
	Call
	Target int
}

// Login holds all that a login needs but the secrets and the trust.
type Login struct {
	Call
	Address, User string
	Algorithms    []string // for the host key, best first
	Keys          []string // public, in SSH's wire form
	Err           string

	// What else the ssh config allows, best first.
	KeyExchanges, Ciphers, MACs, KeyAlgorithms []string
	RekeyBytes                                 int64
}

// CheckKey asks the head whether a host key is the target's.
// The answer is a Login with nothing but Err.
type CheckKey struct {
	Call
	Target int
	Key    string

	Address string // the IP address and port that showed it
}

// Sign asks the head to sign a request to log in to the target.
// The answer is a Login with the signature as its one key.
type Sign struct {
	Call
	Target int
	Data   string
}
