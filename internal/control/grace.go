package control

import (
	"fmt"
	"slices"
	"syscall"

	"github.com/golaunch/golaunch/internal/setting"
	"github.com/golaunch/golaunch/internal/words"
)

// This file times the grace period of ranks that are being stopped.

// A gracePeriod is the time from an attempt's signal to SIGKILL.
type gracePeriod struct {
	// hosts are those whose own period is not over, and whether it has begun.
	// It is empty if one period holds for all.
	hosts map[*host]bool

	outlasted []*Rank // ranks that had not ended with their period, and have yet to be named
	signal    syscall.Signal
}

// graceByHost has each host's period begin when the signal has got there. Behind a
// broken link, SIGKILL would otherwise catch up with it.
func (r *Run) graceByHost() {
	a := r.attempt
	a.grace.hosts = make(map[*host]bool)
	for _, h := range r.hosts.connected() {
		if a.liveOn(h) > 0 {
			a.grace.hosts[h] = false
		}
	}
	longest := r.Grace
	if len(a.grace.hosts) > 0 {
		longest += r.HostTimeout + r.Reconnect
	}
	r.afterInAttempt(longest, r.endGrace)
}

func (r *Run) beginHostsGrace(h *host) {
	hosts := r.attempt.grace.hosts
	if begun, awaited := hosts[h]; !awaited || begun {
		return
	}
	hosts[h] = true
	r.afterInAttempt(r.Grace, func() {
		if hosts[h] && len(hosts) > 1 && r.attempt.liveOn(h) > 0 {
			r.noteOutlasted(h)
			r.send(stopMessage(syscall.SIGKILL), h)
		}
		r.endHostsGrace(h)
	})
}

// endHostsGrace is also for a host that is gone.
func (r *Run) endHostsGrace(h *host) {
	hosts := r.attempt.grace.hosts
	if _, awaited := hosts[h]; awaited && len(hosts) == 1 {
		r.endGrace()
	}
	delete(hosts, h)
}

func (r *Run) endGrace() {
	r.noteOutlasted(r.hosts.all...)
	clear(r.attempt.grace.hosts)
	r.requestStop(syscall.SIGKILL)
}

func (r *Run) noteOutlasted(hosts ...*host) {
	a := r.attempt
	if a.stopWith == syscall.SIGKILL || r.Grace <= 0 {
		return
	}
	a.grace.signal = a.signalled
	for _, h := range hosts {
		if u := a.uses[h]; u != nil && !u.pastGrace {
			u.pastGrace, a.grace.outlasted = true, append(a.grace.outlasted, a.liveRanks(h)...)
		}
	}
}

// warnOfKilled names the ranks that outlasted the grace period, since they may have been
// saving their work. On a silent host, one may never have had the signal, or have ended before it.
func (r *Run) warnOfKilled() {
	g := &r.attempt.grace
	killed := slices.DeleteFunc(g.outlasted, func(k *Rank) bool { return k.State != RankExited || !k.Exit.Outlasted })
	if g.outlasted = nil; len(killed) > 0 {
		r.warnOfGrace(g.signal, killed...)
	}
}

func (r *Run) warnOfGrace(sig syscall.Signal, killed ...*Rank) {
	r.warn(fmt.Sprintf("killed %s, which still ran %v after %s; raise %v if there was work to save",
		rankNames(killed), r.Grace, words.Signal(sig), setting.Grace))
}
