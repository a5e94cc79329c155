package pmix

import "github.com/golaunch/golaunch/pmi"

// A Backend adds what only PMIx needs, under the rules of [pmi.Backend].
type Backend interface {
	pmi.Backend

	// Job returns a job of the run, or nil if none has that name.
	Job(name string) *pmi.Job

	// Commit replaces the data that the rank offers to ranks on its own host,
	// and to those on others. The latter travels with every fence.
	Commit(local, remote string) error

	// Committed returns what p offers to this rank, if this host has it.
	Committed(p pmi.Proc) (data string, ok bool)

	// Fetch is like Committed, but asks p's host and waits for p to commit.
	// It fails if p does not exist, or ends without having committed.
	Fetch(p pmi.Proc, done func(data string, err error))

	// Log shows text on the job's stderr. Of all texts in a run that have the
	// same non-empty topic, only the first is shown.
	Log(topic, text string)

	// RemoveLater has a file, or a folder with all in it, removed when the job has ended.
	RemoveLater(path string)
}
