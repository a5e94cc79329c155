package pmix

import (
	"cmp"

	"github.com/golaunch/golaunch/pmi"
)

// This file gives on demand what the job data of a large job leaves out.

// getReserved serves a get for a key that the server defines. As for any other,
// the reply has pairs, and the client looks for its key among them.
func (s *Session) getReserved(r *request, p pmi.Proc, key string, options infos) {
	var pairs message
	switch whole := s.mapOf(p.Job); {
	case whole == nil || !whole.Large():
	case options.text("pmix.hname") != "":
		if h := whole.Named(options.text("pmix.hname")); h != nil {
			pairs = pairs.host(h)
		}
	case p.Rank >= 0:
		pairs = s.leftOut(p)
	case key == "pmix.nlist" || key == "pmix.nmap.raw" || key == "pmix.pmap.raw":
		pairs = pairs.maps(whole)
	}
	if pairs == nil {
		r.answer(statusNotFound)
		return
	}
	r.send(statusOK.reply().committed(pmi.Proc{Job: p.Job, Rank: max(p.Rank, pmi.AllRanks)}, string(pairs)))
}

// leftOut returns the pairs about a rank that its job's data lacks.
func (s *Session) leftOut(p pmi.Proc) message {
	whole := s.mapOf(p.Job)
	if whole == nil || !whole.Large() || p.Rank >= whole.Size() {
		return nil
	}
	j := s.backend.Job(p.Job)
	if h, _ := whole.HostOf(p.Rank); h.Index == j.HostIndex && len(j.Local) > 0 {
		return nil
	}
	return message{}.remoteRank(j, whole, p.Rank)
}

// resolveHosts serves [string job]. The reply lists the job's hosts.
// After a refusal, as for "all jobs", a client answers from its job data.
func (s *Session) resolveHosts(r *request) {
	job := r.one().string()
	if r.err != nil {
		return
	}
	if whole := s.mapOf(job); whole != nil {
		r.send(statusOK.reply().one().string(hostNames(whole)))
	} else {
		r.answer(statusNotSupported)
	}
}

// resolveRanks serves [string host] [string job]. The reply is LIST(proc).
func (s *Session) resolveRanks(r *request) {
	host, job := cmp.Or(r.one().string(), s.self.Job.HostName), r.one().string()
	if r.err != nil {
		return
	}
	whole := s.mapOf(job)
	if whole == nil {
		r.answer(statusNotSupported)
		return
	}
	var ranks []pmi.Proc
	if h := whole.Named(host); h != nil {
		for _, rank := range h.Ranks {
			ranks = append(ranks, pmi.Proc{Job: job, Rank: rank})
		}
	}
	r.send(statusOK.reply().procs(ranks))
}
