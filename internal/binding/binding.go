// Package binding applies a job's settings to a host's topology. A daemon binds
// ranks by it, and a pool finds out by it whether a job fits beside others.
package binding

import (
	"errors"
	"fmt"
	"slices"

	"github.com/golaunch/golaunch/internal/gpu"
	"github.com/golaunch/golaunch/internal/proto"
	"github.com/golaunch/golaunch/internal/topology"
)

// A Rank is one of a job's, with the number of its program.
type Rank struct{ Rank, App int }

// Usable says which CPUs and GPUs ranks may get. Nil means all.
type Usable struct {
	CPU func(cpu int) bool
	GPU func(gpu.Device) bool
}

func (u *Usable) excludes(b topology.Binding) bool {
	return slices.ContainsFunc(b.CPUs, func(cpu int) bool { return !u.CPU(cpu) }) ||
		slices.ContainsFunc(b.GPUs, func(d gpu.Device) bool { return !u.GPU(d) })
}

// Allotted returns the CPUs and GPUs of an allotment.
func Allotted(a proto.Allotment) *Usable {
	if !a.Limited {
		return nil
	}
	return &Usable{
		CPU: func(cpu int) bool { return slices.Contains(a.CPUs, cpu) },
		GPU: func(d gpu.Device) bool { return slices.Contains(a.GPUs, d.Key()) || slices.Contains(a.GPUs, d.ID) },
	}
}

// ErrNoRoom says that the ranks could be bound if all of the host were usable.
var ErrNoRoom = errors.New("other jobs may be using the CPUs or GPUs that these ranks need")

// Assign returns the bindings of a job's ranks on one host. They are those that
// the ranks would get on the whole host, if all of that is usable. Otherwise the
// ranks are bound within the usable part, unless the job names what it wants.
// Held is as in [topology.Request].
func Assign(host *topology.Host, job *proto.Prepare, ranks []Rank, held [][]int, usable *Usable) ([]topology.Binding, error) {
	bindings, err := assign(host, job, ranks, held, false)
	if err != nil || usable == nil {
		return bindings, err
	}
	if !slices.ContainsFunc(bindings, usable.excludes) {
		return bindings, nil
	}
	if slices.ContainsFunc(ranks, func(r Rank) bool { return isFixed(job, r) }) {
		return nil, ErrNoRoom
	}
	unbound := Uses(bindings).CPUs == nil
	part, ok := host.Only(func(cpu int) bool { return unbound || usable.CPU(cpu) }, usable.GPU)
	if !ok {
		return nil, ErrNoRoom
	}
	isSpawn := job.Job != 0 // which shares its job's part, since it cannot wait for another
	alone := mostOnOneCPU(bindings)
	if bindings, err = assign(part, job, ranks, held, isSpawn); err != nil {
		return nil, ErrNoRoom
	}
	if !isSpawn && slices.ContainsFunc(ranks, func(r Rank) bool { return overloads(job, r) }) && mostOnOneCPU(bindings) > alone {
		return nil, ErrNoRoom
	}
	return bindings, nil
}

func mostOnOneCPU(bindings []topology.Binding) (most int) {
	ranks := make(map[int]int)
	for _, b := range bindings {
		for _, cpu := range b.CPUs {
			ranks[cpu]++
			most = max(most, ranks[cpu])
		}
	}
	return most
}

// overloads reports whether a rank may share its CPUs, and so would fit on far too few.
func overloads(job *proto.Prepare, r Rank) bool {
	b := job.BindingOf(r.App)
	return b.Overload || b.BindCount > 0 || b.MapCount > 0
}

// isFixed reports whether a rank's CPUs are given by number, or its GPU by its
// local rank, as it is where no mask is set.
func isFixed(job *proto.Prepare, r Rank) bool {
	b := job.BindingOf(r.App)
	return len(job.CPUs) > 0 || b.CPUSet != "" || b.BindTo == "user" || b.BindTo == "rr" || b.NeedsGPUs() && b.GPUs == 0
}

// Uses returns all that some bindings use.
func Uses(bindings []topology.Binding) (a proto.Allotment) {
	for _, b := range bindings {
		a.CPUs = append(a.CPUs, b.CPUs...)
		for _, device := range b.GPUs {
			a.GPUs = append(a.GPUs, device.Key())
		}
	}
	slices.Sort(a.CPUs)
	slices.Sort(a.GPUs)
	return proto.Allotment{Limited: true, CPUs: slices.Compact(a.CPUs), GPUs: slices.Compact(a.GPUs)}
}

func assign(host *topology.Host, job *proto.Prepare, ranks []Rank, held [][]int, overload bool) (bindings []topology.Binding, err error) {
	held = slices.Clip(held)
	earlier := topology.NewUsage()
	for len(bindings) < len(ranks) {
		request, n := requestFor(job, ranks[len(bindings):])
		request.Unit, request.Held = host.Choose(request.Unit), held
		request.Overload = request.Overload || overload
		if job.Job == 0 {
			request.Earlier = earlier
		}
		more, err := host.Assign(request, n)
		if slot, ok := errors.AsType[*topology.SlotError](err); ok {
			return nil, fmt.Errorf("rank %d: %w", ranks[len(bindings)+slot.Index].Rank, err)
		} else if err != nil {
			return nil, err
		}
		bindings = append(bindings, more...)
		for _, b := range more {
			if job.Job != 0 && b.CPUs != nil { // a spawn's programs share CPUs as jobs do
				held = append(held, b.CPUs)
			}
		}
	}
	return bindings, nil
}

// requestFor returns the request of the first of some ranks, and how many in a
// row have the same.
func requestFor(job *proto.Prepare, ranks []Rank) (r topology.Request, n int) {
	b := job.BindingOf(ranks[0].App)
	r = topology.Request{
		Unit: b.Unit, MapCount: b.MapCount, PerUnit: b.PerUnit, Group: b.Group, Fill: b.Fill, Width: b.Width, Threads: b.Threads,
		BindTo: b.BindTo, BindCount: b.BindCount, UserCPUs: b.UserCPUs, CPUSet: b.CPUSet, ThreadSet: b.ThreadSet,
		Ordered: b.Ordered, Overload: b.Overload, GPUs: b.GPUs,
	}
	// Ranks that are numbered anew are so within their program, as in Open MPI.
	for ; n < len(ranks) && job.BindingOf(ranks[n].App) == b && (!b.Fill || ranks[n].App == ranks[0].App); n++ {
		if len(job.CPUs) > 0 {
			r.Slots = append(r.Slots, job.CPUs[ranks[n].Rank])
		}
	}
	return r, n
}

// Count returns the answers to a survey, of the host with the given number.
func Count(host *topology.Host, number int, counts []proto.Count) ([]int, error) {
	units := make([]int, len(counts))
	for i, c := range counts {
		if slices.Contains(c.Except, number) {
			continue
		}
		within, err := host.Within(c.CPUSet, c.ThreadSet)
		if err != nil {
			return nil, err
		}
		if units[i], err = within.Count(host.Choose(c.Unit)); err != nil {
			return nil, err
		}
	}
	return units, nil
}
