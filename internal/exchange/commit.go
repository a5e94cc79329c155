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
	if err := r.Put(key, remote); err != nil {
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
	if data, ok = j.hostData[key]; !ok {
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
		owner.awaitCommit(j.hostData, done)
	} else {
		// The reply is not kept, because no fence may come to refresh it.
		call := r.node.call(func(m *proto.Reply, err error) { done(m.Value, err) })
		r.node.Send(&proto.Fetch{Call: call, Owner: proto.Proc{Job: j.id, Rank: p.Rank}})
	}
}

// serveFetch answers another host's request for a local rank's data.
func (n *Node) serveFetch(m *proto.Fetch) {
	j := n.jobs[m.Owner.Job]
	j.find(m.Owner.Rank).awaitCommit(j.data, func(data string, err error) { n.Send(newReply(m.Call, data, err)) })
}

// awaitCommit calls done with r's data in store once it is there, or never can be.
func (r *Rank) awaitCommit(store map[string]string, done func(string, error)) {
	if data, ok := store[commitKey(r.Proc.Rank)]; ok {
		done(data, nil)
	} else if r.exited {
		done("", pmi.ErrNotFound)
	} else {
		r.awaitingCommit = append(r.awaitingCommit, func() { r.awaitCommit(store, done) })
	}
}

func (r *Rank) wakeFetchers() {
	waiting := r.awaitingCommit
	r.awaitingCommit = nil
	for _, retry := range waiting {
		retry()
	}
}
