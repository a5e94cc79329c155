package exchange

import (
	"fmt"
	"strconv"

	"github.com/golaunch/golaunch/internal/proto"
	"github.com/golaunch/golaunch/pmi"
)

// What a PMIx rank commits is two ordinary pairs with one key: one for its
// host, and one for the job, which travels with fences like any other.

// maxCommit keeps a rank's data well within one message.
const maxCommit = 8 << 20

func commitKey(rank int) string { return "\x00commit " + strconv.Itoa(rank) }

func (r *Rank) Commit(local, remote string) error {
	if len(remote) > maxCommit {
		return fmt.Errorf("%d bytes of data exceed the limit of %d MiB", len(remote), maxCommit>>20)
	}
	key := commitKey(r.Proc.Rank)
	if err := r.putNow(key, remote); err != nil {
		return err
	}
	defer r.wakeFetchers()
	return r.PutHost(key, local)
}

func (r *Rank) Committed(p pmi.Proc) (data string, ok bool) {
	j := r.node.named[p.Job]
	if j == nil {
		return "", false
	}
	key := commitKey(p.Rank)
	data, ok = j.hostData[key]
	if !ok {
		data, ok = j.data[key]
	}
	return data, ok
}

func (r *Rank) Fetch(p pmi.Proc, done func(string, error)) {
	j := r.node.named[p.Job]
	if data, ok := r.Committed(p); ok {
		done(data, nil)
	} else if j == nil || p.Rank < 0 || p.Rank >= j.Size {
		done("", pmi.ErrNotFound)
	} else if owner := j.find(p.Rank); owner != nil {
		owner.awaitCommit(fetcher{r.job, j.hostData, done})
	} else {
		// The reply is not kept, because no fence may come to refresh it.
		call := r.call(func(m *proto.Reply, err error) { done(m.Value, err) })
		r.node.Send(&proto.Fetch{Call: call, Owner: proto.Proc{Job: j.id, Rank: p.Rank}})
	}
}

// serveFetch answers another host's request for a local rank's data.
func (n *Node) serveFetch(m *proto.Fetch) {
	reply := func(data string, err error) { n.Send(newReply(m.Call, data, err)) }
	if owner := n.jobs[m.Owner.Job].find(m.Owner.Rank); owner != nil {
		owner.awaitCommit(fetcher{store: owner.job.data, done: reply})
	} else {
		reply("", pmi.ErrNotFound)
	}
}

// A fetcher waits for a rank's data to appear in a store.
type fetcher struct {
	from  *job // nil for a rank on another host
	store map[string]string
	done  func(string, error)
}

// awaitCommit answers f once r's data is there, or never can be.
func (r *Rank) awaitCommit(f fetcher) {
	if data, ok := f.store[commitKey(r.Proc.Rank)]; ok {
		f.done(data, nil)
	} else if r.exited {
		f.done("", pmi.ErrNotFound)
	} else {
		r.fetchers = append(r.fetchers, f)
	}
}

func (r *Rank) wakeFetchers() {
	waiting := r.fetchers
	r.fetchers = nil
	for _, f := range waiting {
		r.awaitCommit(f)
	}
}
