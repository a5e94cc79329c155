// Package exchange is the core beneath the PMI protocols: the key-value data
// and the barriers of a run.
//
// Each daemon has a [Node], which answers every get from its own copy of the
// data. What ranks put travels with their next barrier: each node sends one
// contribution to the head's [Hub], which sends the sum to all of them.
// A barrier whose members share a host never leaves it.
//
// Nothing here blocks or is safe for concurrent use.
package exchange

import (
	"fmt"
	"strings"

	"github.com/golaunch/golaunch/internal/proto"
	"github.com/golaunch/golaunch/pmi"
)

// maxPut bounds what the ranks of one host may put.
const maxPut = 256 << 20

// A Node holds one host's part of the exchange.
type Node struct {
	host   int
	send   func(proto.Message)
	jobs   map[int]*job
	fences map[string][]*fence // by key, oldest first
	stored int
}

type job struct {
	pmi.Job
	data  map[string]string
	ranks []*Rank // those on this host
}

// NewNode returns the node of a host. It reaches the hub through send.
func NewNode(host int, send func(proto.Message)) *Node {
	return &Node{host: host, send: send, jobs: make(map[int]*job), fences: make(map[string][]*fence)}
}

// JobName returns the name by which MPI libraries know a job.
func JobName(run string, id int) string { return fmt.Sprintf("gl-%s@%d", run, id+1) }

// AddJob makes a job known, and returns its ranks on this host.
func (n *Node) AddJob(run string, p *proto.Prepare) []*Rank {
	dense, _ := p.Layout.Dense()
	j := &job{
		Job:  pmi.Job{Name: JobName(run, p.Job), Size: p.Layout.Size(), Universe: p.Universe, Mapping: mapping(dense)},
		data: make(map[string]string),
	}
	n.jobs[p.Job] = j
	app, end := 0, p.Apps[0].Ranks
	for _, rank := range p.Layout.RanksOn(n.host) {
		for rank >= end {
			app++
			end += p.Apps[app].Ranks
		}
		j.ranks = append(j.ranks, &Rank{Proc: proto.Proc{Job: p.Job, Rank: rank}, App: app, node: n, job: j})
	}
	return j.ranks
}

// mapping formats a dense layout as PMI_process_mapping, or returns "" if the
// result would be longer than MPICH 4 can read. Ranks then find their
// neighbours by exchanging host names.
func mapping(l proto.Layout) string {
	// Clients repeat a list that is shorter than the job.
	period := 1
	for i := range l {
		if l[i] != l[i%period] {
			period = i + 1
		}
	}
	var b strings.Builder
	b.WriteString("(vector")
	for _, s := range l[:period] {
		fmt.Fprintf(&b, ",(%d,%d,%d)", s.First, s.Hosts, s.Each)
	}
	b.WriteString(")")
	if b.Len() > 800 {
		return ""
	}
	return b.String()
}

// Deliver takes a message from the hub, and reports whether it was one.
func (n *Node) Deliver(m proto.Message) bool {
	switch m := m.(type) {
	case *proto.Share:
		for _, e := range m.Entries {
			if j := n.jobs[e.Job]; j != nil {
				j.data[e.Key] = e.Value
			}
		}
	case *proto.Release:
		n.release(m)
	default:
		return false
	}
	return true
}
