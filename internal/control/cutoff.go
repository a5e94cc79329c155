package control

import "slices"

// This file tells a break in the head's own network from the failure of hosts.
// Such a break is no reason to give any of them up.

// headWasCutOff reports whether the attempt has several hosts beside the head, and has lost touch with them all.
func (a *attempt) headWasCutOff() bool {
	others := filter(a.check.hosts, func(h *host) bool { return !h.Local })
	return len(others) > 1 && !slices.ContainsFunc(others, func(h *host) bool { return !a.cutOff[h] })
}

// hasNoHostLeft reports whether nothing tells which of the attempt's hosts a restart
// should do without, and the job has no idle ones to try in their place.
func (r *Run) hasNoHostLeft() bool {
	a := r.attempt
	isIdle := func(h *host) bool {
		return h.listed && !a.check.has(h) && (!h.isHead || !r.Plan.AvoidsHead())
	}
	return a.headWasCutOff() && !slices.ContainsFunc(a.check.hosts, func(h *host) bool { return h.Local }) &&
		!slices.ContainsFunc(r.hosts.all, isIdle) && len(r.reserve())+r.countWaiting() == 0
}

// forgiveBreak takes back the failure of all hosts that were out of reach while the head was cut
// off, once any answers. The others' logins may have come too early, so they get one more.
func (r *Run) forgiveBreak(a *attempt) {
	s := &r.restart
	s.headCutOff = s.headCutOff || a.headWasCutOff()
	answers := func(h *host) bool { return !h.Local && h.state == hostUp && (a.cutOff[h] || a.check.has(h)) }
	if !s.headCutOff || !slices.ContainsFunc(r.hosts.all, answers) {
		return
	}
	for h := range a.cutOff {
		delete(a.failed, h)
	}
	clear(a.cutOff)
	s.headCutOff = false
}

// endBreak is called as an attempt starts. A host whose place went to a spare during the break becomes a spare.
func (s *restarts) endBreak() {
	for _, h := range s.displaced {
		if !h.listed && !slices.Contains(s.spares, h) && !slices.Contains(s.dropped, h) {
			s.spares = append(s.spares, h)
		}
	}
	s.headCutOff, s.displaced = false, nil
}
