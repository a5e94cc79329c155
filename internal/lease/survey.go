package lease

import (
	"context"
	"encoding/json"
	"fmt"
	"io"

	"github.com/golaunch/golaunch/internal/binding"
	"github.com/golaunch/golaunch/internal/proto"
	"github.com/golaunch/golaunch/internal/topology"
)

// maxSurveys is how many answers are kept for a host. Jobs need different ones
// only if they mask GPUs, or the CPUs of their own host, in different ways.
const maxSurveys = 64

// A survey is a host's topology, as jobs with one request see it.
type survey struct {
	done     bool
	topology *topology.Host
	err      error
	askedAt  int // the pool's clock; a failure is the answer only for jobs that had come by then
	renewing bool
}

// surveyOf returns what the job asks of a host, and the key of the answer.
func (j *job) surveyOf(h *host) (request proto.TopologyRequest, key string) {
	if request = j.request.Topology; !h.own {
		request.CPUs = nil
	}
	return request, fmt.Sprintf("%#v", request)
}

// surveyed asks the job's hosts that are up for their topologies, and reports
// whether all have answered. The pool's mutex is held.
func (p *Pool) surveyed(j *job) bool {
	all := true
	for _, h := range j.hosts {
		if h.state != up || h.isReconnecting() && !j.plan.NeedsSurvey() {
			continue
		}
		request, key := j.surveyOf(h)
		s := h.login.surveys[key]
		if s == nil || s.err != nil && s.askedAt < j.number {
			if len(h.login.surveys) >= max(maxSurveys, 2*len(p.jobs)) {
				clear(h.login.surveys)
			}
			s = &survey{askedAt: p.clock}
			h.login.surveys[key] = s
			p.tasks.Go(func() { p.ask(h, request, s) })
		}
		all = all && s.done
	}
	return all
}

// renewSurvey asks a host again for the GPUs that a job has been judged by, since they fail and
// are repaired while it stays up. No job waits for the answer. The pool's mutex is held.
func (p *Pool) renewSurvey(j *job, h *host) {
	request, key := j.surveyOf(h)
	if !request.GPUs || h.state != up {
		return
	}
	if s := h.login.surveys[key]; s != nil && s.topology != nil && s.err == nil && !s.renewing {
		s.renewing = true
		p.tasks.Go(func() { p.ask(h, request, s) })
	}
}

func (p *Pool) ask(h *host, request proto.TopologyRequest, s *survey) {
	ctx, cancel := context.WithTimeout(p.open, 2*p.info.HostTimeout+p.info.Reconnect) // the daemon has a limit of its own
	defer cancel()
	answer := new(topology.Host)
	conn, err := p.daemons.OpenStream(ctx, h.index, proto.TopologyService)
	if err == nil {
		defer conn.Close()
		defer context.AfterFunc(ctx, func() { _ = conn.Close() })()
		_ = json.NewEncoder(conn).Encode(request) // reading the answer fails too
		err = json.NewDecoder(io.LimitReader(conn, 16<<20)).Decode(answer)
	}
	p.mu.Lock()
	defer p.mu.Unlock()
	if err == nil || !s.renewing {
		s.done, s.topology, s.err = true, answer, err
	}
	s.renewing = false
	p.schedule()
}

// topologyOf is for a host that is up and has answered.
func (j *job) topologyOf(h *host) (*topology.Host, error) {
	_, key := j.surveyOf(h)
	s := h.login.surveys[key]
	return s.topology, s.err
}

// count returns the units of each of the job's hosts, for its mapping.
func (p *Pool) count(j *job) (map[int][]int, *Refusal) {
	units, counts, why := make(map[int][]int), j.plan.Survey(), new(Refusal)
	for _, h := range j.hosts {
		host, err := j.topologyOf(h)
		if err == nil {
			units[h.index], err = binding.Count(host, h.index, counts)
		}
		if err != nil {
			p.renewSurvey(j, h)
			why.Hosts = append(why.Hosts, HostFailure{h.Name, err.Error()})
		}
	}
	if len(why.Hosts) > 0 {
		return nil, why
	}
	return units, nil
}
