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

// keepAnsweringHosts takes back the failure of those that have been reached since the head was cut off.
func (a *attempt) keepAnsweringHosts() {
	if a.headWasCutOff() {
		for _, h := range a.check.hosts {
			if h.state == hostUp {
				delete(a.failed, h)
				delete(a.cutOff, h)
			}
		}
	}
}
