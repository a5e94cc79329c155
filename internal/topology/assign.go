package topology

import (
	"cmp"
	"errors"
	"fmt"
	"slices"

	"github.com/golaunch/golaunch/internal/gpu"
	"github.com/golaunch/golaunch/internal/setting"
)

// A Request says how to place ranks within a host. The zero value binds nothing.
type Request struct {
	// Unit is what ranks are mapped by. If empty, the home of every rank is
	// the whole host.
	Unit string

	// PerUnit is the N of ppr:N:unit: so many ranks fill each unit before the
	// next. Zero deals the ranks over the units in turn.
	PerUnit int

	// Width is the n of PE=n: the cores for each rank, or hardware threads
	// where those are mapped by or bound to. It implies binding unless BindTo
	// is "none".
	Width int

	// BindTo is empty, "none" or a unit.
	BindTo string

	// GPUs is the number of GPUs for each rank. Ranks share them only when
	// Unit is "gpu" and PerUnit is above 1.
	GPUs int

	// Slots is nil, or holds a rankfile's slot list for each rank, such as
	// "1:0-2". It overrides all else about CPUs but a BindTo of "none". A rank
	// with an empty list is not bound.
	Slots []string

	// Overload lets more ranks be bound to a part than it has cores.
	Overload bool

	// Held has the CPUs of each rank that is bound already, as in another job.
	// They are shared only when no part without them is left.
	Held [][]int
}

// A Binding is what one rank gets.
type Binding struct {
	// CPUs are the kernel's numbers, ascending. Nil means unbound.
	CPUs []int

	// GPUs are the rank's own: those to mask it to when Request.GPUs is set,
	// and otherwise the one that it is mapped by or bound to, if any.
	GPUs []gpu.Device
}

// Assign returns a binding for each of so many ranks, in order of local rank.
func (h *Host) Assign(r Request, ranks int) ([]Binding, error) {
	if ranks == 0 {
		return nil, nil
	}
	if err := h.check(r, ranks); err != nil {
		return nil, err
	}
	p := newPlan(h, r, ranks)
	bindings := make([]Binding, ranks)
	for rank := range bindings {
		var err error
		bindings[rank], err = p.assignRank(rank)
		if err != nil {
			return nil, err
		}
	}
	return bindings, nil
}

// check refuses what counting alone shows to be impossible.
func (h *Host) check(r Request, ranks int) error {
	if min(ranks, r.PerUnit, r.Width, r.GPUs) < 0 {
		return errors.New("a count of ranks, cores or GPUs is negative")
	}
	if r.Slots != nil && len(r.Slots) != ranks {
		return fmt.Errorf("the rankfile has slots for %s on this host, which runs %d", amount(len(r.Slots), "rank"), ranks)
	}
	if r.Width > 0 && (r.BindTo == socket || r.BindTo == numa) {
		return fmt.Errorf("PE=%d binds to cores, which conflicts with %s; leave one of them out", r.Width, setting.BindTo.With(r.BindTo))
	}
	if r.BindTo != "" && r.BindTo != "none" {
		if _, err := h.Count(r.BindTo); err != nil {
			return err
		}
	}
	if r.Unit != "" {
		n, err := h.Count(r.Unit)
		if err != nil {
			return err
		}
		if r.PerUnit > 0 && (ranks-1)/r.PerUnit >= n {
			asked := fmt.Sprintf("place %s at %d per %s", amount(ranks, "rank"), r.PerUnit, noun(r.Unit))
			return h.refuse(asked, fmt.Sprintf("run at most %d there, or raise the N of ppr:N:%s", n*r.PerUnit, r.Unit))
		}
	}
	if r.GPUs > 0 && (ranks-1)/r.sharers() >= len(h.gpus)/r.GPUs {
		advice := fmt.Sprintf("run fewer ranks there, lower %v, or share GPUs with %s", setting.GPUsPerRank, setting.MapBy.With("ppr:N:gpu"))
		if len(h.gpus) == 0 {
			advice = findGPUs
		}
		return h.refuse(fmt.Sprintf("give %s %s each", amount(ranks, "rank"), amount(r.GPUs, device)), advice)
	}
	return nil
}

// sharers returns how many consecutive ranks get the same GPUs.
func (r Request) sharers() int {
	if r.Unit == device {
		return max(r.PerUnit, 1)
	}
	return 1
}

// A plan is an assignment under way.
type plan struct {
	Request
	host  *Host
	ranks int

	leaf   string  // what one rank occupies: a core or a hardware thread
	target string  // what ranks are bound to; empty if nothing
	homes  [][]int // the CPUs of each unit that ranks are mapped by

	turn    int            // the home that is dealt the next rank
	load    map[int]int    // ranks bound to each part of the target
	held    map[int]int    // and those of Request.Held
	gpuLoad []int          // ranks given each GPU
	crowd   map[string]int // ranks bound to each neighbourhood of GPUs
}

func newPlan(h *Host, r Request, ranks int) *plan {
	p := &plan{
		Request: r, host: h, ranks: ranks, leaf: core, target: r.BindTo, homes: h.parts[r.Unit],
		load: make(map[int]int), held: make(map[int]int), gpuLoad: make([]int, len(h.gpus)), crowd: make(map[string]int),
	}
	if r.BindTo == hwthread || r.Unit == hwthread && (r.Width == 0 || r.BindTo != core) {
		p.leaf = hwthread
	}
	switch {
	case r.BindTo == "none" || r.Slots != nil:
		p.target = ""
	case r.Width > 0:
		p.target = p.leaf
	}
	// Several cores fit in no single one, so core:PE=n means the next n cores.
	narrow := r.Width > 0 && r.PerUnit == 0 && (r.Unit == p.leaf || r.Unit == hwthread)
	if p.homes == nil || narrow {
		p.homes = [][]int{h.cpus}
	}
	for _, cpus := range r.Held {
		for _, part := range h.touching(p.target, cpus) {
			p.held[part]++
		}
	}
	return p
}

// A sharing says which parts of the target a rank may be bound to.
type sharing int

const (
	unusedParts   sharing = iota // those that no rank is bound to
	partsWithRoom                // those that the job has not filled
	allParts
)

// sharings returns those that are allowed, best first.
func (p *plan) sharings() (list []sharing) {
	if len(p.held) > 0 {
		list = append(list, unusedParts)
	}
	list = append(list, partsWithRoom)
	if p.Overload {
		list = append(list, allParts)
	}
	return list
}

// assignRank places the next rank.
func (p *plan) assignRank(rank int) (Binding, error) {
	first, tries := p.turn, len(p.homes)
	if p.PerUnit > 0 {
		first, tries = rank/p.PerUnit, 1
	}
	// Homes differ in size under a cpuset, so one that is full loses its turn.
	// Only when all are full may one be overloaded.
	for _, s := range p.sharings() {
		for i := range tries {
			n := (first + i) % len(p.homes)
			gpus := p.chooseGPUs(rank, p.homes[n])
			binding := Binding{}
			for _, g := range gpus {
				binding.GPUs = append(binding.GPUs, p.host.gpus[g])
			}
			var err error
			binding.CPUs, err = p.chooseCPUs(rank, p.homes[n], binding.GPUs, s)
			if err != nil {
				return Binding{}, err
			}
			if binding.CPUs == nil && p.target != "" {
				continue
			}
			for _, g := range gpus {
				p.gpuLoad[g]++
			}
			p.turn = n + 1
			return binding, nil
		}
	}
	return Binding{}, p.noRoom()
}

// chooseGPUs returns the indices of a rank's GPUs: the least used, and of
// those the ones near its home.
func (p *plan) chooseGPUs(rank int, home []int) []int {
	if p.GPUs == 0 && p.Unit != device && p.BindTo != device {
		return nil
	}
	n := max(p.GPUs, 1)
	order := make([]int, len(p.host.gpus))
	for g := range order {
		order[g] = g
	}
	if p.Unit == device {
		return order[rank/p.sharers()*n%len(order):][:n]
	}
	far := make([]int, len(order))
	for g, d := range p.host.gpus {
		if len(p.homes) > 1 && !slices.ContainsFunc(home, func(cpu int) bool { return slices.Contains(d.CPUs, cpu) }) {
			far[g] = 1
		}
	}
	slices.SortStableFunc(order, func(a, b int) int { return cmp.Or(p.gpuLoad[a]-p.gpuLoad[b], far[a]-far[b]) })
	return union(order[:n])
}

// chooseCPUs returns a rank's CPUs and counts them as used. It returns nil if
// the rank is not to be bound, or if home has no room.
func (p *plan) chooseCPUs(rank int, home []int, gpus []gpu.Device, s sharing) ([]int, error) {
	if p.Slots != nil && p.BindTo != "none" {
		return p.host.resolve(p.Slots[rank], p.leaf)
	}
	if p.target == "" {
		return nil, nil
	}
	if p.Unit == device || p.BindTo == device {
		var err error
		home, err = p.host.nearest(gpus)
		if err != nil {
			return nil, err
		}
	}
	if p.target == device {
		key := Format(home)
		if s != allParts && p.crowd[key] >= len(p.host.touching(p.leaf, home)) {
			return nil, nil
		}
		p.crowd[key]++
		return home, nil
	}

	parts := p.host.touching(p.target, home)
	switch s {
	case unusedParts:
		parts = slices.DeleteFunc(parts, func(part int) bool { return p.users(part) > 0 })
	case partsWithRoom:
		parts = slices.DeleteFunc(parts, p.full)
	case allParts:
	}
	n := max(p.Width, 1)
	if len(parts) < n {
		return nil, nil
	}
	slices.SortStableFunc(parts, func(a, b int) int { return p.users(a) - p.users(b) })
	for _, part := range parts[:n] {
		p.load[part]++
	}
	return p.host.cpusOf(p.target, parts[:n]), nil
}

func (p *plan) users(part int) int { return p.load[part] + p.held[part] }

// full reports whether a part of the target has a rank for each of its leaves.
func (p *plan) full(part int) bool {
	return p.load[part] > 0 && p.load[part] >= len(p.host.touching(p.leaf, p.host.parts[p.target][part]))
}

// nearest returns the allowed CPUs that are near any of gpus.
func (h *Host) nearest(gpus []gpu.Device) ([]int, error) {
	var near []int
	for _, d := range gpus {
		if d.CPUs == nil {
			return nil, h.refuse(fmt.Sprintf("bind near GPU %s, whose nearest CPUs are unknown", d.ID), "map and bind by another unit, or try "+unbound())
		}
		near = union(near, d.CPUs)
	}
	cpus := h.cpusOf(hwthread, h.touching(hwthread, near))
	if len(cpus) == 0 {
		asked := fmt.Sprintf("bind near GPU %s, whose nearest CPUs are %s", gpus[0].ID, Format(gpus[0].CPUs))
		return nil, h.refuse(asked, "allow the job some of those CPUs, or try "+unbound())
	}
	return cpus, nil
}

// noRoom returns the error for a rank that no home has CPUs for.
func (p *plan) noRoom() error {
	asked := fmt.Sprintf("bind %s to %s each", amount(p.ranks, "rank"), amount(max(p.Width, 1), p.target))
	if p.target != p.leaf {
		asked = fmt.Sprintf("bind %s to %ss with a %s for each", amount(p.ranks, "rank"), noun(p.target), noun(p.leaf))
	}
	switch {
	case p.Unit != "" && p.PerUnit > 0:
		asked += fmt.Sprintf(", at %d per %s", p.PerUnit, noun(p.Unit))
	case p.Unit == device || p.Width > 0 && p.BindTo == device:
		asked += ", near their GPUs"
	case p.Width > 1 && len(p.homes) > 1:
		asked += ", within one " + noun(p.Unit)
	}
	advice := fmt.Sprintf("run fewer ranks there, or try %s or %s", unbound(), setting.BindTo.With(cmp.Or(p.BindTo, p.target)+":overload-allowed"))
	if p.Width > 1 {
		advice = fmt.Sprintf("lower PE=%d, run fewer ranks there, or try %s", p.Width, unbound())
	}
	return p.host.refuse(asked, advice)
}
