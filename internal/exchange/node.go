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
	"maps"
	"slices"
	"strconv"
	"strings"

	"github.com/golaunch/golaunch/internal/jobmap"
	"github.com/golaunch/golaunch/internal/proto"
	"github.com/golaunch/golaunch/pmi"
)

// maxPut bounds what the ranks of one host have put in jobs that it still knows.
const maxPut = 256 << 20

// A Host is what a node needs from its daemon.
type Host struct {
	Run   string
	Index int
	Name  string

	Send func(proto.Message) // to the hub
}

// A Node holds one host's part of the exchange.
type Node struct {
	Host
	jobs     map[int]*job
	named    map[string]*job
	ended    map[int]endedJob
	restart  int
	fences   map[string][]*fence // by key, oldest first
	calls    map[int]call
	lastCall int
	taken    []bool // by HostRank, whether a rank that has not exited has it
	stored   int

	gathered     map[uint32]*gathering // by the number of its barrier
	gatherings   []*gathering          // the same, oldest first
	gatheredSize int
}

// An endedJob is all that stays of a forgotten job, which others may still name.
type endedJob struct{ size, hosts, apps int32 }

// A call is a request that awaits its reply.
type call struct {
	from *job
	done func(*proto.Reply, error)
}

type job struct {
	pmi.Job
	id     int
	data   map[string]string
	ranks  []*Rank // those on this host
	dead   proto.Set
	stored int // its share of Node.stored

	spec      *proto.Prepare
	hostNames proto.Names
	whole     *jobmap.Map // once a rank has asked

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
		calls:  make(map[int]call),
		ended:  make(map[int]endedJob),

		gathered: make(map[uint32]*gathering),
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
			Universe: p.Universe, Mapping: mapping(dense), HostName: n.Name, HostIndex: n.Index,
		},
		id:       p.Job,
		spec:     p,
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
	n.restart = p.Restart
	if p.Lost {
		return nil
	}
	app, end, hostRank := 0, p.Apps[0].Ranks, 0
	for i, rank := range p.Layout.RanksOn(n.Index) {
		for rank >= end {
			app++
			end += p.Apps[app].Ranks
		}
		hostRank = n.takeHostRank(hostRank)
		j.Local = append(j.Local, pmi.Rank{Job: &j.Job, Rank: rank, App: app, Local: i, HostRank: hostRank})
		j.ranks = append(j.ranks, &Rank{Proc: proto.Proc{Job: p.Job, Rank: rank}, node: n, job: j, local: i})
	}
	return j.ranks
}

// takeHostRank takes the lowest free number that is at least from. PMIx has only
// 16 bits for them.
func (n *Node) takeHostRank(from int) int {
	if i := slices.Index(n.taken[from:], false); i >= 0 {
		n.taken[from+i] = true
		return from + i
	}
	n.taken = append(n.taken, true)
	return len(n.taken) - 1
}

// Knows reports whether a job has been added, even if it has been forgotten since.
func (n *Node) Knows(job int) bool { return n.jobByID(job) != nil }

// Forget frees a job whose ranks have ended on every host, or will never start.
func (n *Node) Forget(id int) {
	j := n.jobs[id]
	if j == nil {
		return
	}
	for _, r := range j.ranks {
		r.Exit()
	}
	n.forgetFences(j)
	maps.DeleteFunc(n.calls, func(_ int, c call) bool { return c.from == j })
	for _, other := range n.jobs {
		for _, r := range other.ranks {
			r.fetchers = slices.DeleteFunc(r.fetchers, func(f fetcher) bool { return f.from == j })
		}
	}
	n.stored -= j.stored
	n.ended[id] = endedJob{int32(j.Size), int32(j.Hosts), int32(j.Apps)}
	delete(n.jobs, id)
	delete(n.named, j.Name)
}

// jobByID returns a job, or nil. One that is forgotten has no ranks and no data.
func (n *Node) jobByID(id int) *job {
	e, ok := n.ended[id]
	if !ok {
		return n.jobs[id]
	}
	return &job{id: id, Job: pmi.Job{
		Name: jobName(n.Run, n.restart, id), Size: int(e.size), Hosts: int(e.hosts), Apps: int(e.apps),
		HostName: n.Name, HostIndex: n.Index,
	}}
}

// jobByName is like jobByID.
func (n *Node) jobByName(name string) *job {
	if j := n.named[name]; j != nil {
		return j
	}
	number, _ := strconv.Atoi(name[strings.LastIndexByte(name, '@')+1:])
	if j := n.jobByID(number - 1); j != nil && j.Name == name {
		return j
	}
	return nil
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
func (r *Rank) call(done func(*proto.Reply, error)) proto.Call {
	r.Join()
	n := r.node
	n.lastCall++
	n.calls[n.lastCall] = call{r.job, done}
	return proto.Call{Host: n.Index, ID: n.lastCall}
}

// store replaces a value in one of a job's stores, within the host's limit.
func (n *Node) store(j *job, data map[string]string, key, value string) error {
	growth := proto.Entry{Key: key, Value: value}.Size()
	if old, ok := data[key]; ok {
		growth = len(value) - len(old)
	}
	if n.stored+growth > maxPut {
		return fmt.Errorf("the ranks of this host have put more than the limit of %d MiB", maxPut>>20)
	}
	n.stored += growth
	j.stored += growth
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
			if j := n.jobs[e.Job]; !n.gather(m.Key, e) && j != nil {
				j.data[e.Key] = e.Value
			}
		}
	case *proto.HostNames:
		if j := n.jobs[m.Job]; j != nil {
			j.hostNames, j.whole = m.Names, nil
		}
	case *proto.Died:
		n.died(m.Ranks)
	case *proto.Release:
		n.release(m)
	case *proto.Reply:
		if c, ok := n.calls[m.ID]; ok {
			delete(n.calls, m.ID)
			c.done(m, toError(m.Cause, m.Err))
		}
	case *proto.Fetch:
		n.serveFetch(m)
	default:
		return false
	}
	return true
}
