package proto

import "time"

// These messages pass between the two halves of package exchange.

// Fence says that every member of a barrier on some hosts has entered it or exited.
type Fence struct {
	Hosts   []int
	Key     string // the same on every host
	Members Set
	Entered int
}

// Release ends a barrier.
type Release struct {
	Key    string
	Unique int    // among the releases of the run
	Err    string // why it failed
}

// Subscribed says that a rank of a fault-tolerant job has asked to be told of deaths.
type Subscribed struct{ Proc }

// Died names ranks that the others are to go on without.
type Died struct{ Ranks Set }

// Share carries key-value data ahead of the Fence or Release of the same key.
type Share struct {
	Key     string
	Entries []Entry
}

// An Entry is one pair in a job's key-value store.
type Entry struct {
	Job        int
	Key, Value string
}

// Size estimates the memory that e takes.
func (e Entry) Size() int { return len(e.Key) + len(e.Value) + 64 }

// Shares splits entries into messages that are well within the size limit.
func Shares(key string, entries []Entry) []*Share {
	const target = 256 << 10
	var shares []*Share
	for len(entries) > 0 {
		n := 0
		for size := 0; n < len(entries) && size < target; n++ {
			size += entries[n].Size()
		}
		shares = append(shares, &Share{key, entries[:n]})
		entries = entries[n:]
	}
	return shares
}

// A Call identifies a request that gets one Reply.
type Call struct{ Host, ID int }

// Caller returns the host that is to get the answer.
func (c Call) Caller() int { return c.Host }

// Reply answers a Call.
type Reply struct {
	Call
	Value string
	Job   int    // that a Spawn made
	Err   string // why the call failed
	Cause Cause
}

// A Cause is a reason for failing that a caller can tell from others.
type Cause int

// The causes. Any other is 0.
const (
	CauseNotFound Cause = iota + 1
	CauseExists
	CauseTimeout
)

// Fetch asks for the data that a rank has committed for other hosts.
// The head passes it to that rank's host, and the Reply back.
type Fetch struct {
	Call
	Owner Proc
}

// Publish adds a name to the run's directory.
type Publish struct {
	Call
	Name, Value string
	Once        bool // the first lookup removes it
}

// Lookup asks for a name's value.
type Lookup struct {
	Call
	Name string
	Wait time.Duration
}

// Unpublish removes a name.
type Unpublish struct {
	Call
	Name string
}
