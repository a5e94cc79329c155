package launcher

import (
	"cmp"
	"errors"
	"fmt"
	"path/filepath"
	"slices"
	"strings"

	"github.com/golaunch/golaunch/internal/proto"
)

// A Program is one part of a job that runs several. Their ranks are numbered
// in order, and share one MPI_COMM_WORLD.
type Program struct {
	Args []string

	// Ranks may be zero for one program, which then gets the remaining slots.
	Ranks int

	// Dir and Hosts, if set, replace the job's. ForceEnv adds to the job's.
	Dir      string
	Hosts    []Host
	ForceEnv []string
}

// A Pin says where one rank runs.
type Pin struct {
	Host Host

	// CPUs, if set, binds the rank as in Open MPI's rank files: "4,6" is two
	// cores, and "1:0-2" three cores of the second socket. Numbers count only
	// what the rank's daemon is allowed to use.
	CPUs string
}

// A pool is a list of hosts, and the programs that share it.
type pool struct {
	hosts    []*host
	slots    []Host
	programs []int
}

// A layout holds what is needed to place the ranks of a run's first job.
type layout struct {
	mapping
	apps   []proto.App // Ranks is zero where it is still to be found
	pools  []*pool
	pinned []int // the host of each rank, if the caller has chosen
	cpus   []string
	slots  int // of all pools, as last counted
}

// newLayout reads a job's programs, and adds the hosts that it names to the run.
func (r *run) newLayout() (*layout, error) {
	j, l := r.job, new(layout)
	var err error
	if l.mapping, err = parseMapping(j); err != nil {
		return nil, err
	}
	programs := j.Programs
	if len(programs) == 0 {
		programs = []Program{{Args: j.Args, Ranks: j.Ranks}}
	}
	known := make(map[Host]*host)
	shared := new(pool)
	if len(j.Hosts) > 0 || len(j.Pins) == 0 && slices.ContainsFunc(programs, func(p Program) bool { return len(p.Hosts) == 0 }) {
		if shared, err = r.newPool(j.Hosts, known); err != nil {
			return nil, err
		}
	}
	l.pools = []*pool{shared}
	for i, p := range programs {
		app := proto.App{Ranks: cmp.Or(p.Ranks, 1), Args: p.Args, Env: slices.Concat(j.ForceEnv, p.ForceEnv)}
		if err := checkApp(app, nil); err != nil {
			return nil, err
		}
		if app.Dir, err = filepath.Abs(cmp.Or(p.Dir, j.Dir)); err != nil {
			return nil, fmt.Errorf("cannot tell the working directory: %w; choose one with -wdir", err)
		}
		app.Ranks = p.Ranks
		l.apps = append(l.apps, app)
		own := shared
		if len(p.Hosts) > 0 && len(j.Pins) == 0 {
			if own, err = r.newPool(p.Hosts, known); err != nil {
				return nil, err
			}
			l.pools = append(l.pools, own)
		}
		own.programs = append(own.programs, i)
	}
	return l, l.pin(r, known)
}

func (r *run) newPool(list []Host, known map[Host]*host) (*pool, error) {
	slots, local, err := uniqueHosts(list)
	p := &pool{slots: slots}
	for i, h := range slots {
		key := Host{Name: strings.ToLower(h.Name), User: h.User, Port: h.Port}
		if i == local {
			key = Host{}
		}
		if known[key] == nil {
			known[key] = &host{Host: h, index: len(r.hosts), local: i == local}
			r.hosts = append(r.hosts, known[key])
		}
		p.hosts = append(p.hosts, known[key])
	}
	return p, err
}

func (l *layout) pin(r *run, known map[Host]*host) error {
	if len(r.job.Pins) > 0 && (l.cyclic || l.perHost > 0 || l.Unit != "") {
		return errors.New("a rank file already says where each rank runs; leave out --map-by, -N and -ppn")
	}
	index := make(map[Host]int)
	for _, pin := range r.job.Pins {
		if _, ok := index[pin.Host]; !ok {
			p, err := r.newPool([]Host{pin.Host}, known)
			if err != nil {
				return err
			}
			index[pin.Host] = p.hosts[0].index
		}
		l.pinned, l.cpus = append(l.pinned, index[pin.Host]), append(l.cpus, pin.CPUs)
	}
	return nil
}

// place returns the programs with their numbers of ranks, and each rank's host.
// The units are those that hosts have reported, if the mapping needs any.
func (l *layout) place(units map[*host]int) (apps []proto.App, hostOf []int, err error) {
	apps = slices.Clone(l.apps)
	if l.pinned != nil {
		n, err := fill(apps, l.pools[0].programs, len(l.pinned))
		if err == nil && n > len(l.pinned) {
			err = fmt.Errorf("%d ranks were asked for, but the rank file places only %d", n, len(l.pinned))
		}
		return apps, l.pinned[:min(n, len(l.pinned))], err
	}
	placed := make([][]int, len(apps))
	taken := make(map[*host]int)
	offered := make(map[*host]int) // pools may overlap, and a slot counts once
	// Programs with hosts of their own go first, and leave the others what is free.
	for _, p := range slices.Concat(l.pools[1:], l.pools[:1]) {
		slots, load := make([]Host, len(p.hosts)), make([]int, len(p.hosts))
		for i, h := range p.hosts {
			slots[i], load[i] = l.capacity(p.slots[i], units[h]), taken[h]
			offered[h] = max(offered[h], slots[i].Slots)
		}
		free := 0
		for i, h := range slots {
			free += max(0, h.Slots-load[i])
		}
		n, err := fill(apps, p.programs, free)
		if err != nil {
			return nil, nil, err
		}
		if limited := l.perHost > 0 || l.PerUnit > 0 || l.strict; limited && n > totalSlots(slots) {
			return nil, nil, fmt.Errorf("%d ranks were asked for, but the mapping leaves room for %d on %d host(s); add hosts, or allow more on each", n, totalSlots(slots), len(slots))
		}
		order, err := l.deal(slots, load, n)
		if err != nil {
			return nil, nil, err
		}
		for _, a := range p.programs {
			for _, i := range order[:apps[a].Ranks] {
				taken[p.hosts[i]]++
				placed[a] = append(placed[a], p.hosts[i].index)
			}
			order = order[apps[a].Ranks:]
		}
	}
	l.slots = 0
	for _, n := range offered {
		l.slots += n
	}
	return apps, slices.Concat(placed...), nil
}

// fill gives the spare slots to the one of some programs that has no number of
// ranks, and returns the ranks that they have together.
func fill(apps []proto.App, programs []int, slots int) (int, error) {
	total, open := 0, -1
	for _, a := range programs {
		if total += apps[a].Ranks; apps[a].Ranks > 0 {
			continue
		}
		if open >= 0 {
			return 0, fmt.Errorf("neither %s nor %s has a number of ranks; give one with -np", apps[open].Args[0], apps[a].Args[0])
		}
		open = a
	}
	if open >= 0 {
		apps[open].Ranks = max(1, slots-total)
		total += apps[open].Ranks
	}
	if total > maxRanks {
		return 0, fmt.Errorf("cannot run %d ranks; the limit is %d", total, maxRanks)
	}
	return total, nil
}
