// Package placement decides which host runs each rank. It does no I/O, and
// knows hosts only by their numbers and slots.
package placement

import (
	"cmp"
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

	IsLocal func(host int) bool `json:"-"` // whether it is the head's; nil if none is
}

// A Program is an app, whose Ranks may be zero to take the remaining slots.
// Its other fields, if set, replace those of the request. Programs that have
// one slice as their Hosts cost no more than one.
type Program struct {
	proto.App
	Hosts         []Host
	MapBy, BindTo string
}

// A Pin is the host of one rank, and maybe its CPUs.
type Pin struct {
	Host int
	CPUs string
}

// A Plan is a request that has been checked. It lasts through restarts.
type Plan struct {
	mapping                     // the job's
	Apps        []proto.App     // as requested
	AppBindings []proto.Binding // by app, if any differs from the job's
	CPUs        []string        // by rank, if any pin has some

	lists    []*hostList // the shared one first
	batches  []*batch    // in the order in which they are placed
	pinned   []int
	surveyed map[proto.Units]int // the place of each in a survey
	isLocal  func(host int) bool

	shrinks    bool // see [Plan.Shrinkable]
	firstSlots int
	firstLoad  map[int]int // by host, its ranks
}

type hostList struct{ hosts []Host }

// A batch is consecutive programs whose ranks are placed as one program's would be.
type batch struct {
	mapping
	list     *hostList
	programs []int

	// apart says that the batch chooses hosts in another way than the job, so
	// that a count for each host or unit is for its own ranks alone.
	apart bool
}

// New checks a request.
func New(r *Request) (*Plan, error) {
	job, err := parseMapping(r.MapBy, r.BindTo, r.GPUsPerRank)
	if err != nil {
		return nil, err
	}
	p := &Plan{mapping: job, lists: []*hostList{{slices.Clone(r.Hosts)}}, surveyed: make(map[proto.Units]int), isLocal: r.IsLocal}
	if p.isLocal == nil {
		p.isLocal = func(int) bool { return false }
	}
	for _, pin := range r.Pins {
		p.pinned, p.CPUs = append(p.pinned, pin.Host), append(p.CPUs, pin.CPUs)
	}
	if strings.Join(p.CPUs, "") == "" {
		p.CPUs = nil
	}
	if err := p.addPrograms(r); err != nil {
		return nil, err
	}
	if !slices.ContainsFunc(p.AppBindings, func(b proto.Binding) bool { return b != job.Binding }) {
		p.AppBindings = nil
	}
	return p, nil
}

func (p *Plan) addPrograms(r *Request) (err error) {
	type slice struct {
		first *Host
		n     int
	}
	lists := make(map[slice]*hostList)
	var own, sharing []*batch
	for i, program := range r.Programs {
		b := &batch{mapping: p.mapping, list: p.lists[0], programs: []int{i}}
		if program.MapBy != "" || program.BindTo != "" {
			b.mapping, err = parseMapping(cmp.Or(program.MapBy, r.MapBy), cmp.Or(program.BindTo, r.BindTo), r.GPUsPerRank)
			if err != nil {
				return fmt.Errorf("program %d, %s: %w", i+1, program.Args[0], err)
			}
		}
		if err := p.checkPinned(&b.mapping); err != nil {
			return err
		}
		b.apart = !b.choosesHostsLike(&p.mapping)
		if b.PerUnit > 0 {
			if _, known := p.surveyed[b.counted()]; !known {
				p.surveyed[b.counted()] = len(p.surveyed)
			}
			if b.apart {
				b.Group = i + 1
			}
		}
		p.Apps, p.AppBindings = append(p.Apps, program.App), append(p.AppBindings, b.Binding)

		switch last := len(sharing) - 1; {
		case len(program.Hosts) > 0 && p.pinned == nil:
			key := slice{&program.Hosts[0], len(program.Hosts)}
			if lists[key] == nil {
				lists[key] = &hostList{slices.Clone(program.Hosts)}
				p.lists = append(p.lists, lists[key])
			}
			b.list, own = lists[key], append(own, b)
		case last >= 0 && !b.apart && !sharing[last].apart && b.numbering == sharing[last].numbering:
			sharing[last].programs = append(sharing[last].programs, i)
		default:
			sharing = append(sharing, b)
		}
	}
	// Programs with hosts of their own go first, and leave the others what is free.
	p.batches = append(own, sharing...)
	return nil
}

// checkPinned refuses a mapping that would choose what a rank file has chosen.
func (p *Plan) checkPinned(m *mapping) error {
	switch {
	case p.pinned == nil:
	case m.cyclic || m.perHost > 0 || m.Unit != "" || m.numbering == byNode:
		return fmt.Errorf("a rank file already says where each rank runs; leave out %v", setting.Mapping)
	case p.CPUs != nil && m.CPUSet != "":
		return fmt.Errorf("the rank file already gives the ranks their CPUs; leave out its slots, or %v", setting.CPUSet)
	case p.CPUs != nil && (m.BindCount > 0 || m.BindTo == "user" || m.BindTo == "rr"):
		return fmt.Errorf("the rank file already gives the ranks their CPUs; leave out its slots, or %v", setting.BindTo)
	}
	return nil
}

// AvoidsHead reports whether the whole job keeps off the head's host.
func (p *Plan) AvoidsHead() bool { return p.noLocal }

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
