// Package placement decides which host runs each rank. It does no I/O, and
// knows hosts only by their numbers and slots.
package placement

import (
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/golaunch/golaunch/internal/proto"
	"github.com/golaunch/golaunch/internal/setting"
)

// MaxRanks bounds a run, so that a mistyped count is a quick error.
const MaxRanks = 1 << 22

// A Host is a place for ranks.
type Host struct {
	Index    int
	Slots    int
	MaxSlots int // 0 for no ceiling
}

// A Request is what a run's first job asks for.
type Request struct {
	Programs []Program
	Hosts    []Host // shared by the programs that have none of their own
	Pins     []Pin  // if set, one for each rank, in place of all hosts

	MapBy, BindTo string
	GPUsPerRank   int
}

// A Program is an app, whose Ranks may be zero to take the remaining slots.
type Program struct {
	proto.App
	Hosts []Host
}

// A Pin is the host of one rank, and maybe its CPUs.
type Pin struct {
	Host int
	CPUs string
}

// A Plan is a request that has been checked. It lasts through restarts.
type Plan struct {
	mapping
	Apps []proto.App // as requested
	CPUs []string    // by rank, if any pin has some

	groups []*group // the shared one first
	pinned []int
}

// A group is a list of hosts, and the programs that share it.
type group struct {
	hosts    []Host
	programs []int
}

// New checks a request.
func New(r *Request) (*Plan, error) {
	m, err := parseMapping(r)
	if err != nil {
		return nil, err
	}
	if len(r.Pins) > 0 && (m.cyclic || m.perHost > 0 || m.Unit != "") {
		return nil, fmt.Errorf("a rank file already says where each rank runs; leave out %v", setting.Mapping)
	}
	p := &Plan{mapping: m, groups: []*group{{hosts: slices.Clone(r.Hosts)}}}
	for i, program := range r.Programs {
		own := p.groups[0]
		if len(program.Hosts) > 0 && len(r.Pins) == 0 {
			own = &group{hosts: slices.Clone(program.Hosts)}
			p.groups = append(p.groups, own)
		}
		own.programs = append(own.programs, i)
		p.Apps = append(p.Apps, program.App)
	}
	for _, pin := range r.Pins {
		p.pinned, p.CPUs = append(p.pinned, pin.Host), append(p.CPUs, pin.CPUs)
	}
	if strings.Join(p.CPUs, "") == "" {
		p.CPUs = nil
	}
	return p, nil
}

// NeedsSurvey reports whether hosts get ranks by their sockets, GPUs or other
// units, which they must count first.
func (p *Plan) NeedsSurvey() bool { return p.PerUnit > 0 }

// Replace gives one host's slots and ranks to another.
func (p *Plan) Replace(old, next int) {
	for _, g := range p.groups {
		for i, h := range g.hosts {
			if h.Index == old {
				g.hosts[i].Index = next
			}
		}
	}
	for rank, host := range p.pinned {
		if host == old {
			p.pinned[rank] = next
		}
	}
}

// A Placement is where the ranks of a job run.
type Placement struct {
	Apps   []proto.App // with their numbers of ranks
	HostOf []int       // by rank
	Slots  int         // of all the hosts
}

// Place places the ranks. The units are the survey's result, by host.
func (p *Plan) Place(units map[int]int) (Placement, error) {
	apps := slices.Clone(p.Apps)
	if p.pinned != nil {
		n, err := fill(apps, p.groups[0].programs, len(p.pinned))
		if err == nil && n > len(p.pinned) {
			err = fmt.Errorf("%d ranks were asked for, but the rank file places only %d", n, len(p.pinned))
		}
		return Placement{Apps: apps, HostOf: slices.Clone(p.pinned[:min(n, len(p.pinned))])}, err
	}
	placed := make([][]int, len(apps))
	taken := make(map[int]int)
	offered := make(map[int]int) // groups may overlap, and a slot counts once
	// Programs with hosts of their own go first, and leave the others what is free.
	for _, g := range slices.Concat(p.groups[1:], p.groups[:1]) {
		hosts, load, free := make([]Host, len(g.hosts)), make([]int, len(g.hosts)), 0
		for i, h := range g.hosts {
			hosts[i], load[i] = p.capacity(h, units[h.Index]), taken[h.Index]
			offered[h.Index] = max(offered[h.Index], hosts[i].Slots)
			free += max(0, hosts[i].Slots-load[i])
		}
		n, err := fill(apps, g.programs, free)
		if err != nil {
			return Placement{}, err
		}
		if limited := p.perHost > 0 || p.PerUnit > 0 || p.strict; limited && n > totalSlots(hosts) {
			return Placement{}, fmt.Errorf("%d ranks were asked for, but the mapping leaves room for %d on %d host(s); add hosts, or allow more on each", n, totalSlots(hosts), len(hosts))
		}
		order, err := p.deal(hosts, load, n)
		if err != nil {
			return Placement{}, err
		}
		for _, a := range g.programs {
			for _, i := range order[:apps[a].Ranks] {
				taken[hosts[i].Index]++
				placed[a] = append(placed[a], hosts[i].Index)
			}
			order = order[apps[a].Ranks:]
		}
	}
	result := Placement{Apps: apps, HostOf: slices.Concat(placed...)}
	for _, n := range offered {
		result.Slots += n
	}
	return result, nil
}

// fill gives the spare slots to the one of some programs that has no number of
// ranks, and returns the ranks that they have together.
func fill(apps []proto.App, programs []int, slots int) (int, error) {
	total, open := 0, -1
	for _, a := range programs {
		total += apps[a].Ranks
		if apps[a].Ranks > 0 {
			continue
		}
		if open >= 0 {
			return 0, fmt.Errorf("neither %s nor %s has a number of ranks; give one with %v", apps[open].Args[0], apps[a].Args[0], setting.Ranks)
		}
		open = a
	}
	if open >= 0 {
		apps[open].Ranks = max(1, slots-total)
		total += apps[open].Ranks
	}
	if total > MaxRanks {
		return 0, fmt.Errorf("cannot run %d ranks; the limit is %d", total, MaxRanks)
	}
	return total, nil
}

// CheckApp refuses an app that no host could run in the environment env.
func CheckApp(app proto.App, env []string) error {
	switch {
	case len(app.Args) == 0 || app.Args[0] == "":
		return errors.New("the program's name is empty")
	case app.Ranks < 1 || app.Ranks > MaxRanks:
		return fmt.Errorf("cannot run %d ranks; the number must be from 1 to %d", app.Ranks, MaxRanks)
	case slices.ContainsFunc(slices.Concat(app.Args, app.Env, env), func(s string) bool { return strings.Contains(s, "\x00") }):
		return errors.New("an argument or a variable contains a NUL byte, which no program can receive")
	}
	return nil
}
