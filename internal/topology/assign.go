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

	// MapCount is the N of Hydra's -map-by unit:N: so many consecutive units
	// make one home.
	MapCount int

	// PerUnit is the N of ppr:N:unit: so many ranks fill each unit before the
	// next. Zero deals the ranks over the units in turn.
	PerUnit int

	// Fill numbers the ranks home by home, once they have been dealt.
	Fill bool

	// Width is the n of PE=n: the cores for each rank, or hardware threads
	// where those are mapped by or bound to. It implies binding unless BindTo
	// is "none".
	Width int

	// Threads makes hardware threads count where cores would.
	Threads bool

	// BindTo is empty, "none", a unit, or one of Hydra's two ways to go by the
	// kernel's numbers: "rr" for each CPU in turn, or "user" for UserCPUs.
	BindTo string

	// BindCount is the N of Hydra's -bind-to unit:N: the units for each rank.
	// With either count, ranks start again at the first unit when all are used.
	BindCount int

	// UserCPUs has a set for each rank, as cpulist.ParseSets reads them.
	// The ranks beyond are not bound.
	UserCPUs string

	// CPUSet, if set, keeps ranks to these cores, or with ThreadSet hardware
	// threads, as in [Host.Within]. One that is not bound runs on them all.
	// With Ordered, each gets the next in the list.
	CPUSet    string
	ThreadSet bool
	Ordered   bool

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

	// Earlier is what the job's earlier ranks on this host use, if those came
	// with other requests. Assign adds to it. PerUnit counts with these ranks
	// the earlier ones of the same Group.
	Earlier *Usage
	Group   int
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
	r.Earlier = cmp.Or(r.Earlier, NewUsage())
	within, err := h.Within(r.CPUSet, r.ThreadSet)
	if err != nil {
		return nil, err
	}
	if err := within.check(r, ranks); err != nil {
		return nil, err
	}
	p := newPlan(within, r, ranks)
	if p.sequence, err = p.readSequence(h); err != nil {
		return nil, err
	}
	bindings := make([]Binding, ranks)
	for rank := range bindings {
		bindings[rank], err = p.assignRank(rank)
		if err != nil {
			return nil, err
		}
	}
	if r.Fill {
		bindings = p.homeByHome(bindings)
	}
	r.Earlier.add(p, bindings)
	return bindings, nil
}

// check refuses what counting alone shows to be impossible.
func (h *Host) check(r Request, ranks int) error {
	if min(ranks, r.PerUnit, r.Width, r.GPUs, r.MapCount, r.BindCount) < 0 {
		return errors.New("a count of ranks, cores or GPUs is negative")
	}
	if r.Slots != nil && len(r.Slots) != ranks {
		return fmt.Errorf("the rankfile has slots for %s on this host, which runs %d", amount(len(r.Slots), "rank"), ranks)
	}
	if r.Width > 0 && !slices.Contains([]string{"", "none", hwthread, core, device}, r.BindTo) {
		return fmt.Errorf("PE=%d binds to cores, which conflicts with %s; leave one of them out", r.Width, setting.BindTo.With(r.BindTo))
	}
	if r.BindTo != "" && r.BindTo != "none" && !r.inSequence() {
		n, err := h.Count(r.BindTo)
		if err != nil {
			return err
		}
		if r.BindCount > n {
			return h.refuse(fmt.Sprintf("bind a rank to %s, of %d", amount(r.BindCount, r.BindTo), n), "lower the count")
		}
	}
	if r.Unit != "" {
		n, err := h.Count(r.Unit)
		if err != nil {
			return err
		}
		if r.MapCount > n {
			return h.refuse(fmt.Sprintf("map by %s, of %d", amount(r.MapCount, r.Unit), n), "lower the count")
		}
		if all := r.Earlier.ranks[r.Group] + ranks; r.PerUnit > 0 && (all-1)/r.PerUnit >= n {
			asked := fmt.Sprintf("place %s at %d per %s", amount(all, "rank"), r.PerUnit, noun(r.Unit))
			return h.refuse(asked, fmt.Sprintf("run at most %d there, or raise the N of ppr:N:%s", n*r.PerUnit, r.Unit))
		}
	}
	free := len(h.gpus) - len(r.Earlier.gpus)
	if r.fillsGPUs() {
		free, ranks = len(h.gpus), ranks+r.Earlier.ranks[r.Group]
	}
	if r.GPUs > 0 && (ranks-1)/r.sharers() >= free/r.GPUs {
		advice := fmt.Sprintf("run fewer ranks there, lower %v, or share GPUs with %s", setting.GPUsPerRank, setting.MapBy.With("ppr:N:gpu"))
		if len(h.gpus) == 0 {
			advice = findGPUs
		}
		asked := fmt.Sprintf("give %s %s each", amount(ranks, "rank"), amount(r.GPUs, device))
		if free < len(h.gpus) {
			asked += fmt.Sprintf(", when earlier programs have %d", len(h.gpus)-free)
		}
		return h.refuse(asked, advice)
	}
	return nil
}

// fillsGPUs reports whether ranks take the GPUs in order, so many for each.
func (r Request) fillsGPUs() bool { return r.Unit == device && r.PerUnit > 0 }

// sharers returns how many consecutive ranks get the same GPUs.
func (r Request) sharers() int {
	if r.Unit == device {
		return max(r.PerUnit, 1)
	}
	return 1
}
