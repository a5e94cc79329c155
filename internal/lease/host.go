package lease

import (
	"errors"
	"fmt"
	"maps"
	"slices"
	"time"

	"github.com/golaunch/golaunch/internal/control"
	"github.com/golaunch/golaunch/internal/maxprocs"
	"github.com/golaunch/golaunch/internal/placement"
	"github.com/golaunch/golaunch/internal/setting"
)

// The pauses between logins to a lost host, while jobs can do without it.
const (
	firstPause = time.Second
	lastPause  = time.Minute
)

// A host is one of a pool's. The pool's mutex is held in all of this file.
type host struct {
	control.Host
	index      int
	own        bool  // as in Share
	isHead     bool  // it has turned out to be, though it is not Local
	mergedInto *host // if its name has turned out to be another's

	state     hostState
	fresh     bool // no login to it has ended yet
	hasBeenUp bool
	err       error // why it was last lost
	failedAt  int   // the pool's clock when a login last failed; 0 once one succeeds
	pause     time.Duration
	paused    bool // that long has not passed since it went down

	login *login // while it is up or leaving
	relay *host  // through which that login is reached, if any

	slots, used int
	cpus        map[int]bool // that jobs hold
	gpus        map[string]bool
}

type hostState string

const (
	down    hostState = "down"
	dialing hostState = "dialing"
	up      hostState = "up"
	leaving hostState = "leaving" // its daemon ends when the jobs on it have
)

// A login is what lasts as long as one of a host's daemons.
type login struct {
	ready    *stream // opened ahead for the next job
	streams  int     // that jobs use
	surveys  map[string]*survey
	released bool
	broken   bool // its link is being reconnected

	over bool // and if it was lost:
	end  end
}

func newHost(h control.Host, index int, own bool) *host {
	return &host{
		Host: h, index: index, own: own, state: down, fresh: true,
		slots: h.Slots, cpus: make(map[int]bool), gpus: make(map[string]bool),
	}
}

// current returns the host that h's name reaches.
func (h *host) current() *host {
	for h.mergedInto != nil {
		h = h.mergedInto
	}
	return h
}

// isReconnecting reports whether a job that started on h now would stand still.
func (h *host) isReconnecting() bool { return h.state == up && h.login.broken }

func (p *Pool) allDown() bool {
	return !slices.ContainsFunc(p.hosts, func(h *host) bool { return h.state != down })
}

// dial logs in to those of some hosts that are down.
func (p *Pool) dial(hosts ...*host) {
	var numbers []int
	for _, h := range hosts {
		if h.state == down && p.state != closing {
			h.state, numbers = dialing, append(numbers, h.index)
		}
	}
	if len(numbers) > 0 {
		maxprocs.Busy() // with key exchanges
		p.connect(numbers)
	}
}

func (p *Pool) handle(e control.Event) {
	switch e := e.(type) {
	case control.HostUp:
		h := p.hosts[e.Host]
		h.state, h.fresh, h.hasBeenUp, h.failedAt = up, false, true, 0
		h.login = &login{surveys: make(map[string]*survey)}
		p.tend(h)
	case control.HostBehind:
		p.hosts[e.Host].relay = p.hosts[e.Relay]
	case control.HostLost:
		h := p.hosts[e.Host]
		p.lose(h, e.Err, end{Ended: e.Ended})
		var behind []*host
		for _, index := range e.Behind {
			behind = append(behind, p.hosts[index])
			err := fmt.Errorf("it was reached through %s, which is lost: %w", h.Name, e.Err)
			p.lose(p.hosts[index], err, end{Ended: e.Ended && p.info.Reconnect == 0, Behind: true})
		}
		if p.info.Reconnect > 0 { // their daemons wait for a parent that is gone, until new ones end them
			p.dial(behind...)
		}
	case control.HostEnded:
		p.lose(p.hosts[e.Host], errors.New("the pool has ended its daemon"), end{Ended: true})
	case control.HostLeaving:
		if h := p.hosts[e.Host]; h.state == up {
			h.state, h.err = leaving, e.Err
			p.tend(h)
		}
	case control.SameHost:
		p.merge(p.hosts[e.Host].current(), p.hosts[e.Other].current())
	case control.HostIsHead:
		p.hosts[e.Host].current().isHead = true
		for _, j := range p.queue {
			p.findHosts(j) // since it may have to keep off the head
		}
	case control.LinkChanged:
		if l := p.hosts[e.Host].login; l != nil {
			l.broken = e.Broken
		}
		for _, j := range p.jobs {
			j.linkChanged(p.hosts[e.Host], e.Broken, e.Err)
		}
	}
}

// lose takes a host out of use. Its jobs are told e, with the words of err.
func (p *Pool) lose(h *host, err error, e end) {
	err = errors.New(setting.OfPool(err.Error()))
	e.Err = err.Error()
	if h.state == dialing {
		h.failedAt, h.pause = p.clock, min(max(2*h.pause, firstPause), lastPause)
	} else {
		h.pause = firstPause
	}
	if h.state != leaving {
		h.err = err
	}
	if l := h.login; l != nil {
		l.over, l.end = true, e
		l.dropReady()
	}
	if p.state != closing && h.mergedInto == nil {
		p.log.Debug("the pool goes on without a host", "host", h.Name, "error", h.err)
	}
	h.state, h.fresh, h.login, h.relay, h.paused = down, false, nil, nil, true
	time.AfterFunc(h.pause, func() {
		p.mu.Lock()
		defer p.mu.Unlock()
		h.paused = false
		p.schedule()
	})
}

// tend keeps a daemon ready on a host that takes jobs, and ends the daemon of one
// that does not when its last job has left.
func (p *Pool) tend(h *host) {
	switch l := h.login; {
	case l == nil || l.released || p.state == closing:
	case h.state == up && h.mergedInto == nil:
		if l.ready == nil && !h.own {
			l.ready = p.openStream(h, nil)
		}
	default:
		l.dropReady()
		if l.streams == 0 {
			l.released = true
			p.session.Do(control.Release{Hosts: []int{h.index}, WhenIdle: true})
		}
	}
}

func (l *login) dropReady() {
	if l.ready != nil {
		l.ready.drop()
		l.ready = nil
	}
}

// merge makes one host of two, as if its name had been repeated.
func (p *Pool) merge(h, into *host) {
	if h == into {
		return
	} else if h.Local {
		h, into = into, h
	}
	p.log.Debug("two names reach one host", "host", into.Name, "also", h.Name)
	h.mergedInto, into.slots, into.used = into, into.slots+h.slots, into.used+h.used
	maps.Copy(into.cpus, h.cpus)
	maps.Copy(into.gpus, h.gpus)
	p.tend(h)
	move := placement.Move{From: h.index, To: into.index}
	p.moves = append(p.moves, move)
	for _, j := range p.queue {
		j.plan.Move([]placement.Move{move})
		p.findHosts(j)
	}
}
