package cli

import (
	"cmp"
	"errors"
	"fmt"
	"slices"
	"strconv"
	"strings"

	"github.com/golaunch/golaunch/internal/placement"
)

// This file turns the flags about placement into the MapBy and BindTo of the
// job and of each program. It leaves it to the launcher to check their words.

// resolveMapping gives a flag that stands once to the whole job, whichever
// program it stands before. Where several have one, each keeps its own.
func (o *Options) resolveMapping() (err error) {
	job := o.mapping.choices
	programs := slices.Repeat([]choices{job}, len(o.segments))
	// Even equal mappings are each program's own: twice ppr:1:node is two ranks a host.
	// That follows mpirun, which knows no GPUs: twice ppr:1:gpu is still one rank a GPU.
	divide(o, &job, programs, (*choices).mapByField, !slices.Contains(strings.Split(job.by, ":"), "gpu"))
	divide(o, &job, programs, (*choices).bindToField, false)
	divide(o, &job, programs, (*choices).cpuSetField, false)
	divide(o, &job, programs, (*choices).rankByField, false)
	for i := range o.segments { // -N 2 and -ppn 2 are one count, and the last says whether it wraps
		if own := &o.segments[i].perUnit; own.String() == job.perUnit.String() {
			*own = job.perUnit
		}
	}
	divide(o, &job, programs, (*choices).perUnitField, false)
	divide(o, &job, programs, (*choices).coresField, false)

	if len(programs) > 0 && !slices.Contains(programs, job) {
		job.rankBy = "" // it may suit only the programs' own mappings
	}
	if o.Job.MapBy, o.Job.BindTo, err = o.mapping.spell(job); err != nil {
		return err
	}
	for i, c := range programs {
		mapBy, bindTo, err := o.mapping.spell(c)
		if err != nil {
			return err
		}
		if mapBy != o.Job.MapBy {
			o.segments[i].MapBy = cmp.Or(mapBy, "slot")
		}
		if bindTo != o.Job.BindTo {
			o.segments[i].BindTo = bindTo
		}
	}
	return nil
}

// divide takes a flag from the job and gives each program its own value, if
// several have one and those differ, or evenIfEqual. A program with none gets
// that of the command line beside an app file, or else the first program's.
func divide[T comparable](o *Options, job *choices, programs []choices, field func(*choices) *T, evenIfEqual bool) {
	var none T
	values := []T{*field(&o.mapping.outer)}
	for i := range o.segments {
		values = append(values, *field(&o.segments[i].choices))
	}
	given := slices.DeleteFunc(slices.Clone(values), func(v T) bool { return v == none })
	if !evenIfEqual {
		given = slices.Compact(given)
	}
	if len(given) < 2 {
		return
	}
	*field(job) = none
	for i := range programs {
		*field(&programs[i]) = cmp.Or(values[1+i], values[0], values[1])
	}
}

// fillsHosts reports whether a policy only says that ranks come in blocks.
func fillsHosts(policy string) bool {
	unit, _, _ := strings.Cut(policy, ":")
	return unit == "" || unit == "slot" || unit == "core"
}

// spell returns the MapBy and BindTo that some choices stand for.
func (m *mapping) spell(c choices) (mapBy, bindTo string, err error) {
	if mapBy, err = c.policy(); err != nil {
		return "", "", err
	}
	bindTo = c.bindTo
	add := func(option string) { mapBy = cmp.Or(mapBy, "slot") + ":" + option }
	if c.cores > 0 {
		if strings.Contains(mapBy, "pe=") {
			return "", "", fmt.Errorf("--cpus-per-rank and --map-by %s both count a rank's cores; give only one", mapBy)
		}
		add("PE=" + strconv.Itoa(c.cores))
	}
	if c.cpuSet != "" {
		if strings.Contains(mapBy, "pe-list=") {
			return "", "", fmt.Errorf("--cpu-set and --map-by %s both list the CPUs; give only one", mapBy)
		}
		add("PE-LIST=" + c.cpuSet)
	}
	if m.implied && strings.Contains(strings.ToLower(mapBy), "pe=") {
		bindTo = ""
	}
	if m.threads && strings.Contains(strings.ToLower(mapBy), "pe=") {
		bindTo = cmp.Or(bindTo, "hwthread")
		if strings.HasPrefix(strings.ToLower(bindTo), "core") {
			return "", "", errors.New("--use-hwthread-cpus counts hardware threads, but --bind-to core binds to whole cores; use --bind-to hwthread")
		}
	}
	if m.threads {
		add("HWTCPUS")
	}
	if m.strict {
		add("NOOVERSUBSCRIBE")
	}
	if m.noLocal {
		add("NOLOCAL")
	}
	option, ok := placement.RankBy(c.rankBy, mapBy)
	if !ok {
		return "", "", fmt.Errorf("--rank-by %s is not supported here; choose slot, node or fill, or use --rankfile", c.rankBy)
	}
	if option != "" {
		add(option)
	}
	return mapBy, bindTo, nil
}

// policy returns the value of --map-by with the count of ranks in it.
func (c choices) policy() (string, error) {
	by, n := c.by, c.perUnit
	if strings.HasPrefix(by, ":") { // Open MPI 5 allows modifiers alone
		by = "slot" + by
	}
	unit, options, _ := strings.Cut(by, ":")
	switch {
	case n.n == 0:
	case strings.HasPrefix(by+":", n.String()+":"):
		return by, nil
	case fillsHosts(by) && (!n.wrap || unit != "core"): // to Hydra, that is an order of CPUs
		by = strings.TrimSuffix(n.String()+":"+options, ":")
	case n.unit == "node" && unit != "ppr":
		by += ":PPN=" + strconv.Itoa(n.n)
	case unit == "node": // the count chooses the hosts, and this the order
		by = strings.TrimSuffix(n.String()+":RANKBY=node:"+options, ":")
	default:
		return "", fmt.Errorf("--map-by %s conflicts with the count of ranks per host or socket, which means --map-by %s; give only one", by, n)
	}
	if n.wrap {
		by += ":WRAP"
	}
	return by, nil
}
