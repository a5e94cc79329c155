// Package exchange is the core beneath PMI-1, PMI-2 and PMIx: the key-value
// data, barriers, names and spawn requests of a run.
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
	"slices"
	"strings"

	"github.com/golaunch/golaunch/internal/proto"
	"github.com/golaunch/golaunch/pmi"
)

// maxPut bounds what the ranks of one host may put.
const maxPut = 256 << 20

// A Host is what a node needs from its daemon.
type Host struct {
	Run     string
	Index   int
	Name    string
	TempDir string

	Send func(proto.Message) // to the hub
}

// A Node holds one host's part of the exchange.
type Node struct {
	Host
	jobs     map[int]*job
	named    map[string]*job
	fences   map[string][]*fence // by key, oldest first
	calls    map[int]func(*proto.Reply)
	lastCall int
	ranks    int // ever added
	stored   int
}

type job struct {
	pmi.Job
	id    int
	data  map[string]string
	ranks []*Rank // those on this host

	hostData map[string]string
	awaited  map[string][]func(value string, ok bool)
}

// NewNode returns the node of a host.
func NewNode(h Host) *Node {
	return &Node{
		Host:   h,
		jobs:   make(map[int]*job),
		named:  make(map[string]*job),
		fences: make(map[string][]*fence),
		calls:  make(map[int]func(*proto.Reply)),
	}
}

// jobName returns the name by which MPI libraries know a job. Open MPI needs
// the jobs of a run to differ only in a number after the @, counted from 1.
func jobName(run string, restart, id int) string {
	if restart > 0 {
		run += fmt.Sprintf("-%d", restart)
	}
	return fmt.Sprintf("gl-%s@%d", run, id+1)
}

// AddJob makes a job known, and returns its ranks on this host.
func (n *Node) AddJob(p *proto.Prepare) []*Rank {
	dense, hosts, _ := p.Layout.Dense(n.Index)
	j := &job{
		Job: pmi.Job{
			Name: jobName(n.Run, p.Restart, p.Job), Size: p.Layout.Size(), Hosts: hosts, Apps: len(p.Apps),
			Universe: p.Universe, Mapping: mapping(dense), HostName: n.Name, HostIndex: n.Index, TempDir: n.TempDir,
		},
		id:       p.Job,
		data:     make(map[string]string),
		hostData: make(map[string]string),
		awaited:  make(map[string][]func(string, bool)),
	}
	if p.Job != 0 {
		j.Parent = jobName(n.Run, p.Restart, p.Parent)
	}
	for _, e := range p.Data {
		j.data[e.Key] = e.Value
	}
	n.jobs[p.Job], n.named[j.Name] = j, j
	app, end := 0, p.Apps[0].Ranks
	for i, rank := range p.Layout.RanksOn(n.Index) {
		for rank >= end {
			app++
			end += p.Apps[app].Ranks
		}
		j.Local = append(j.Local, pmi.Rank{Job: &j.Job, Rank: rank, App: app, Local: i, HostRank: n.ranks})
		j.ranks = append(j.ranks, &Rank{Proc: proto.Proc{Job: p.Job, Rank: rank}, node: n, job: j, local: i})
		n.ranks++
	}
	return j.ranks
}

// Find returns a rank of this host, or nil.
func (n *Node) Find(job string, rank int) *Rank { return n.named[job].find(rank) }

func (j *job) find(rank int) *Rank {
	if j == nil {
		return nil
	}
	if i, ok := slices.BinarySearchFunc(j.ranks, rank, func(r *Rank, rank int) int { return r.Proc.Rank - rank }); ok {
		return j.ranks[i]
	}
	return nil
}

// call registers what to do with the reply to a request.
func (n *Node) call(done func(*proto.Reply, error)) proto.Call {
	n.lastCall++
	n.calls[n.lastCall] = func(m *proto.Reply) { done(m, toError(m.Cause, m.Err)) }
	return proto.Call{Host: n.Index, ID: n.lastCall}
}

// store replaces a value in data, within the host's limit.
func (n *Node) store(data map[string]string, key, value string) error {
	growth := proto.Entry{Key: key, Value: value}.Size()
	if old, ok := data[key]; ok {
		growth = len(value) - len(old)
	}
	if n.stored+growth > maxPut {
		return fmt.Errorf("the ranks of this host have put more than the limit of %d MiB", maxPut>>20)
	}
	n.stored += growth
	data[key] = value
	return nil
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
	case *proto.Reply:
		if done := n.calls[m.ID]; done != nil {
			delete(n.calls, m.ID)
			done(m)
		}
	case *proto.Fetch:
		n.serveFetch(m)
	default:
		return false
	}
	return true
}
