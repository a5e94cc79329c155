package lease

import (
	"errors"
	"fmt"
	"slices"

	"github.com/golaunch/golaunch/internal/placement"
	"github.com/golaunch/golaunch/internal/proto"
	"github.com/golaunch/golaunch/internal/words"
)

// This file decides when each job runs. The pool's mutex is held in all of it.
//
// Jobs are served in order. One that waits for slots claims every host that it
// could use, and no later job starts there. So none starves, and jobs that want
// different hosts do not wait for each other.

// A job is one connection's request, and then its grant.
type job struct {
	number  int // the pool's clock at its call
	head    int // the process of the job's command, or 0
	notices chan Notice
	refused bool

	request *Request
	plan    *placement.Plan
	spec    *proto.Prepare // its bindings
	hosts   []*host        // that it could use
	spares  []*host
	want    *placement.Placement // its ranks on an empty pool, once that is known
	units   map[int][]int
	told    bool // that it waits

	grant *Grant
	links []*link // by share, the last
	held  []bool  // by share
	left  bool    // its connection has ended
}

// enqueue checks a request, and gives the job its place.
func (p *Pool) enqueue(j *job, r *Request) {
	r.Placement.IsLocal = func(host int) bool { return p.hosts[host].Local || p.hosts[host].isHead }
	err := p.validate(r)
	if err == nil {
		j.plan, err = placement.New(&r.Placement)
	}
	if err != nil {
		p.refuse(j, &Refusal{Text: err.Error()})
		return
	}
	j.request, j.spec = r, &proto.Prepare{Binding: j.plan.Binding, AppBindings: j.plan.AppBindings, CPUs: j.plan.CPUs}
	j.plan.Move(p.moves)
	p.findHosts(j)
	if p.state == unused { // together, so that they can form a tree
		p.state = serving
		p.dial(p.hosts...)
	}
	p.queue = append(p.queue, j)
	p.schedule()
}

// validate keeps a request that no job of this build would make from ending the pool.
func (p *Pool) validate(r *Request) error {
	if p.state == closing {
		return errClosed
	}
	numbers := slices.Clone(r.Spares)
	add := func(list []placement.Host) {
		for _, h := range list {
			numbers = append(numbers, h.Index)
		}
	}
	add(r.Placement.Hosts)
	for _, pin := range r.Placement.Pins {
		numbers = append(numbers, pin.Host)
	}
	for _, program := range r.Placement.Programs {
		if add(program.Hosts); len(program.Args) == 0 || program.Ranks < 0 {
			return errors.New("the request has a program with no name, or no ranks")
		}
	}
	if len(r.Placement.Programs) == 0 || slices.ContainsFunc(numbers, func(n int) bool { return n < 0 || n >= len(p.hosts) }) {
		return errors.New("the request has no program, or names a host that the pool lacks")
	}
	return nil
}

func (p *Pool) findHosts(j *job) {
	j.hosts, j.spares, j.want = nil, nil, nil
	for _, index := range j.plan.Hosts() {
		j.hosts = append(j.hosts, p.hosts[index])
	}
	for _, index := range j.request.Spares {
		j.spares = append(j.spares, p.hosts[index].current())
	}
}

func (p *Pool) refuse(j *job, why *Refusal) {
	if !j.refused {
		j.refused = true
		j.notify(Notice{Refusal: why})
	}
}

// schedule starts the jobs that can start, and refuses those that never could.
func (p *Pool) schedule() {
	p.leaveWithRelays()
	claimed := make(map[*host]bool)
	p.queue = slices.DeleteFunc(p.queue, func(j *job) bool {
		if why := p.try(j, claimed); why != nil {
			p.refuse(j, why)
		}
		return j.refused || j.grant != nil
	})
}

func (p *Pool) try(j *job, claimed map[*host]bool) *Refusal {
	// A host's first login is waited for, so that a job's hosts do not depend on
	// which answers first. A later one is not, unless the job needs it.
	present := func(h *host) bool { return h.state == up || h.fresh }
	absent := slices.DeleteFunc(slices.Clone(j.hosts), present)
	untried := func(h *host) bool { return h.failedAt < j.number }

	known, why := p.place(j)
	if why != nil {
		return why
	}
	var replaced []*host
	if len(absent) > 0 && !p.couldFit(j, present) {
		failed := slices.DeleteFunc(slices.Clone(absent), untried)
		if !p.couldFit(j, untried) && (!j.request.HasSpares || j.want == nil) {
			if slices.ContainsFunc(j.hosts, func(h *host) bool { return h.fresh }) {
				return nil // so that all bad hosts are listed together
			}
			return hostRefusal(failed)
		} else if len(failed) < len(absent) {
			if p.claimBehind(absent, claimed) || slices.ContainsFunc(absent, func(h *host) bool { return h.state == leaving }) {
				j.tellWaiting()
			}
			p.dial(slices.DeleteFunc(absent, func(h *host) bool { return !untried(h) })...)
			return nil
		}
		// The job gets them all the same. Its run finds them lost, and takes spares.
		replaced, absent, present = failed, nil, func(*host) bool { return true }
	}
	if j.lacksUniverse(present) && p.dialForSpawns(absent) {
		return nil
	}
	isAwaited := func(s Share) bool { return p.hosts[s.Host].state != up && !slices.Contains(replaced, p.hosts[s.Host]) }
	if !known {
		return nil
	}
	choice, why := p.choose(j, func(h *host) int {
		if !present(h) || claimed[h] || h.isReconnecting() {
			return 0
		}
		return h.slots - h.used
	})
	spareInUse := slices.ContainsFunc(j.spares, func(h *host) bool { return h.used > 0 || claimed[h] })
	switch {
	case why != nil:
		return why
	case choice == nil || spareInUse:
		for _, h := range slices.Concat(j.hosts, j.spares) {
			claimed[h] = true
		}
		p.dial(slices.DeleteFunc(absent, func(h *host) bool { return h.paused })...)
		j.tellWaiting()
	case !slices.ContainsFunc(choice.Shares, isAwaited):
		p.give(j, choice, absent)
	}
	return nil
}

func (j *job) tellWaiting() {
	if !j.told {
		j.told = true
		j.notify(Notice{Waiting: true})
	}
}

// place works out where the job would run in an empty pool. It reports whether
// that is known, along with the topologies of the hosts that are up.
func (p *Pool) place(j *job) (known bool, why *Refusal) {
	known = !j.spec.NeedsTopology() || p.surveyed(j)
	if j.want != nil {
		return known, nil
	}
	if j.plan.NeedsSurvey() {
		if !known || slices.ContainsFunc(j.hosts, func(h *host) bool { return h.state != up }) {
			return false, nil
		}
		if j.units, why = p.count(j); why != nil {
			return false, why
		}
	}
	want, err := j.plan.Place(j.units)
	if err != nil {
		return false, &Refusal{Text: err.Error()}
	}
	j.want = &want
	return known, nil
}

// couldFit reports whether the job would fit some of its hosts, were they empty.
func (p *Pool) couldFit(j *job, usable func(*host) bool) bool {
	if j.want == nil { // every host must be surveyed
		return !slices.ContainsFunc(j.hosts, func(h *host) bool { return !usable(h) })
	}
	_, ok := j.plan.Fit(*j.want, j.units, func(index int) placement.Room {
		h := p.hosts[index]
		if !usable(h) {
			return placement.Room{Slots: h.slots}
		}
		return placement.Room{Slots: h.slots, Free: h.slots}
	})
	return ok
}

// lacksUniverse reports whether some of the job's hosts have too few slots for its spawns, were they empty.
func (j *job) lacksUniverse(usable func(*host) bool) bool {
	lacking := j.request.Universe
	for _, h := range j.hosts {
		if usable(h) {
			lacking -= h.slots
		}
	}
	return lacking > 0
}

// dialForSpawns logs in to hosts that a job could do without, and reports whether it is to wait.
// It does only for the first login after a loss, so that a dead host does not hold up every job.
func (p *Pool) dialForSpawns(absent []*host) (wait bool) {
	for _, h := range absent {
		if h.failedAt == 0 || !h.paused {
			p.dial(h)
		}
		wait = wait || h.state == dialing && h.failedAt == 0
	}
	return wait
}

func hostRefusal(hosts []*host) *Refusal {
	why := new(Refusal)
	for _, h := range hosts {
		why.Hosts = append(why.Hosts, HostFailure{h.Name, h.err.Error()})
	}
	return why
}

// give makes a choice the job's grant. Absent are the hosts that it had to do without.
func (p *Pool) give(j *job, g *Grant, absent []*host) {
	for _, h := range j.spares {
		g.Shares = append(g.Shares, Share{Host: h.index, Slots: h.slots})
	}
	g.Job, g.Spares = j.number, len(j.spares)
	for i := range g.Shares {
		s := &g.Shares[i]
		h := p.hosts[s.Host]
		s.Own, s.Allotment.Limited = h.own, s.Slots < h.slots
		h.hold(s)
		p.renewSurvey(j, h)
		j.held = append(j.held, true)
	}
	j.grant, j.links, j.plan, j.want, j.units, j.hosts = g, make([]*link, len(g.Shares)), nil, nil, nil, nil
	j.warnOfAbsent(absent)
	j.notify(Notice{Grant: g})
}

// warnOfAbsent tells a job of hosts whose logins have failed while it waited.
func (j *job) warnOfAbsent(absent []*host) {
	absent = slices.DeleteFunc(absent, func(h *host) bool { return h.failedAt < j.number })
	if len(absent) == 0 {
		return
	}
	var names []string
	for _, h := range absent {
		names = append(names, h.Name)
	}
	text := fmt.Sprintf("the pool goes on without %s, and will try again", words.Hosts(names))
	j.notify(Notice{Log: &Record{Level: warn, Text: text, Attrs: []string{"error", absent[0].err.Error()}}})
}

func (h *host) hold(s *Share) {
	h.used += s.Slots
	for _, cpu := range s.Allotment.CPUs {
		h.cpus[cpu] = true
	}
	for _, id := range s.Allotment.GPUs {
		h.gpus[id] = true
	}
}

func (h *host) release(s *Share) {
	h.used -= s.Slots
	for _, cpu := range s.Allotment.CPUs {
		delete(h.cpus, cpu)
	}
	for _, id := range s.Allotment.GPUs {
		delete(h.gpus, id)
	}
}

// leave is called when a job's connection has ended, and again with each of its
// links. A host that is slow to be clean, or cannot be reached, so holds up no other.
func (p *Pool) leave(j *job) {
	j.left = true
	p.queue = slices.DeleteFunc(p.queue, func(other *job) bool { return other == j })
	for i, l := range j.links {
		if l != nil && !l.ended {
			l.cancel()
		} else if s := &j.grant.Shares[i]; j.held[i] {
			j.held[i] = false
			p.hosts[s.Host].current().release(s)
		}
	}
	p.schedule()
	if slices.Contains(j.held, true) {
		return
	}
	delete(p.jobs, j.number)
	if len(p.jobs) == 0 && p.idle != nil && p.state != closing {
		p.idle.Reset(p.Idle)
	}
	p.announce()
	p.closeIfUseless()
}

func (j *job) linkChanged(h *host, broken bool, cause error) {
	for i, l := range j.links {
		if l != nil && l.host == h {
			j.notify(Notice{Link: &Link{i, broken, cause.Error()}})
		}
	}
}
