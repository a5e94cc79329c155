//go:build linux

package test

import (
	"cmp"
	"os"
	"slices"
	"strconv"
	"strings"
	"testing"

	"github.com/golaunch/golaunch/internal/topology/cpulist"
)

const migratingPage = "docs/migrating.md"

// An excuse is a row of migratingPage. It excuses nothing by itself: it rewrites
// the peer's line to ask for what the row says that golaunch does. The peer then
// runs again, and must give exactly what golaunch gave for the original line.
type excuse struct {
	entry   string // the row's first cell
	peers   string
	rewrite func(d *dispute) (applies bool)

	// overloads is for the one row in which golaunch refuses. It runs again too, with the new binding.
	overloads bool
}

const (
	mpirun4, mpirun5, hydra = "mpirun 4", "mpirun 5", "Hydra"
	mpiruns                 = mpirun4 + mpirun5
)

// The first that applies is tried first, and each at most once.
var excuses = []excuse{
	{entry: "`PE=n` without `-n`", peers: mpirun5, rewrite: func(d *dispute) bool {
		applies := d.ranks() == 0 && strings.Contains(d.mapBy(), "PE=") && d.theirs != nil && len(d.theirs) < d.slots()
		d.programs[0].ranks = d.slots()
		return applies && d.countPerHost(d.programs[0]) == 0
	}},
	{entry: "More ranks than cores", peers: mpiruns + hydra, overloads: true, rewrite: func(d *dispute) bool {
		d.bindTo = cmp.Or(d.bindTo, "core") + ":overload-allowed"
		return strings.Contains(d.weSaid, "cannot bind") && strings.Contains(d.weSaid, "run fewer ranks there")
	}},
	{entry: "`--cpu-set`", peers: mpiruns, rewrite: func(d *dispute) bool {
		d.cpuSet, d.onlyCores = "", d.cpuSet
		return d.onlyCores != "" && d.asVersion4()
	}},
	{entry: "`-N` beside `--map-by`", peers: mpirun5, rewrite: func(d *dispute) bool {
		return d.perHost > 0 && strings.Contains(d.theySaid, "too many directives") && d.asVersion4()
	}},
	{entry: "`-N` beside `--map-by`", peers: mpirun4, rewrite: func(d *dispute) bool {
		d.programs[0].mapBy = ""
		return d.perHost > 0 && d.ours == nil && strings.Contains(d.weSaid, "the mapping leaves room for")
	}},
	{entry: "A bare name in a host file", peers: mpiruns, rewrite: func(d *dispute) bool {
		for i, h := range d.hosts {
			d.hosts[i].slots = h.ourSlots()
		}
		return d.inFile
	}},
	{entry: "A name twice", peers: mpiruns + hydra, rewrite: func(d *dispute) bool {
		last := len(d.hosts) - 1
		if last == 0 || d.hosts[last].name != d.hosts[0].name {
			return false
		}
		d.hosts[0].slots = d.hosts[0].ourSlots() + d.hosts[last].ourSlots()
		d.hosts = d.hosts[:last]
		return true
	}},
	{entry: "No `-n`, with a count or `--nolocal`", peers: mpiruns, rewrite: func(d *dispute) bool {
		count, ranks := d.countPerHost(d.programs[0]), 0
		for _, h := range d.hosts {
			if !isHead(h) || !d.noLocal() {
				ranks += cmp.Or(min(count, cmp.Or(h.maxSlots, count)), h.ourSlots())
			}
		}
		applies := d.ranks() == 0 && (count > 0 || d.noLocal()) && len(d.theirs) != ranks
		d.programs[0].ranks = ranks
		return applies
	}},
	{entry: "The head in the list", peers: mpirun4, rewrite: func(d *dispute) bool {
		d.outside = true
		return slices.IndexFunc(d.hosts, isHead) > 0 && !d.noLocal()
	}},
	{entry: "No `--bind-to`", peers: mpiruns, rewrite: func(d *dispute) bool {
		d.bindTo = cmp.Or(d.bindTo, "none")
		return d.rankFile == nil && !strings.Contains(d.mapBy(), "PE=")
	}},
	{entry: "No `--map-by`", peers: mpiruns, rewrite: func(d *dispute) bool {
		d.programs[0].mapBy = cmp.Or(d.mapBy(), "slot")
		return d.rankFile == nil && d.perHost == 0
	}},
	{entry: "A count above a host's slots", peers: mpiruns, rewrite: func(d *dispute) bool {
		count, raised := d.countPerHost(d.programs[0]), false
		for i, h := range d.hosts {
			if n := min(count, cmp.Or(h.maxSlots, count)); n > h.ourSlots() {
				d.hosts[i].slots, raised = n, true
			}
		}
		return raised && !d.ownMappings()
	}},
	{entry: "More ranks than slots", peers: mpiruns + hydra, rewrite: func(d *dispute) bool {
		if d.noLocal() {
			d.hosts = slices.DeleteFunc(d.hosts, isHead)
		}
		if d.countPerHost(d.programs[0]) > 0 || d.ownMappings() && !d.fillSlots() || d.ranks() <= d.slots() {
			return false
		}
		d.hosts, d.switches = d.room("", d.ranks()), slices.DeleteFunc(d.switches, func(s string) bool { return s == "--oversubscribe" })
		return d.hosts != nil
	}},
	{entry: "Programs with a mapping each", peers: mpiruns, rewrite: func(d *dispute) bool {
		d.oneByOne = true
		return d.ownMappings() && d.asVersion4()
	}},
	{entry: "Programs with one mapping", peers: mpiruns, rewrite: func(d *dispute) bool {
		applies := !d.ownMappings() && (d.peer.name == mpirun5 || d.mapBy() != "slot" || d.perHost > 0 || d.rankBy != "")
		d.programs = []drawnProgram{{d.ranks(), d.mapBy()}}
		return applies
	}},

	{entry: "Numbers under `--map-by socket`", peers: mpirun5, rewrite: func(d *dispute) bool {
		return d.mapsByUnit() && d.theirs != nil && slices.Equal(slices.Sorted(slices.Values(d.ours)), slices.Sorted(slices.Values(d.theirs))) && d.asVersion4()
	}},
	{entry: "Binding to a unit of several cores", peers: mpirun5, rewrite: func(d *dispute) bool {
		return d.coresOf(d.bindTo) > 1 && d.coresOf(d.mapUnit()) > d.coresOf(d.bindTo) && d.ours.hosts() == d.theirs.hosts() && d.asVersion4()
	}},
	{entry: "Binding to more than is mapped by", peers: mpirun5, rewrite: func(d *dispute) bool {
		return strings.Contains(d.theySaid, "binding can only be done to the mapped object") && d.asVersion4()
	}},
	{entry: "Hardware threads", peers: mpirun5, rewrite: func(d *dispute) bool {
		return (d.bindTo == "hwthread" || d.mapUnit() == "hwthread") &&
			(strings.Contains(d.theySaid, "no available cpus") || d.ours.hosts() == d.theirs.hosts()) && d.asVersion4()
	}},
	{entry: "A rankfile's slots overlap", peers: mpirun5, rewrite: func(d *dispute) bool {
		return d.rankFile != nil && d.theirs == nil && d.ours.overlaps() && d.asVersion4()
	}},
	{entry: "`--map-by node` on unequal hosts", peers: mpirun5, rewrite: func(d *dispute) bool {
		return d.mapBy() == "node" && strings.Contains(d.theySaid, "failed to map") && d.asVersion4()
	}},
	{entry: "`ppr` with a unit left part full", peers: mpirun5, rewrite: func(d *dispute) bool {
		return strings.HasPrefix(d.mapBy(), "ppr:2:") && strings.Contains(d.theySaid, brokenLaunch) && d.asVersion4()
	}},
}

func TestEachListedPlacementDifferenceHasItsExcuse(t *testing.T) {
	t.Parallel()
	page, err := os.ReadFile("../" + migratingPage)
	check(t, err)
	_, section, _ := strings.Cut(string(page), "\n## Placement\n")
	section, _, _ = strings.Cut(section, "\n#")
	_, table, _ := strings.Cut(section, "---|\n")
	var listed, excused []string
	for line := range strings.Lines(table) {
		if cells := strings.Split(strings.TrimPrefix(line, "| "), " | "); len(cells) == 4 {
			for peer := range strings.SplitSeq(cells[1], ", ") {
				listed = append(listed, cells[0]+" under "+peer)
			}
		}
	}
	for _, e := range excuses {
		for _, l := range ownLaunchers {
			if strings.Contains(e.peers, l.name) {
				excused = append(excused, e.entry+" under "+l.name)
			}
		}
	}
	for _, row := range slices.Concat(listed, excused) {
		if isListed, isExcused := slices.Contains(listed, row), slices.Contains(excused, row); isListed != isExcused {
			t.Errorf("%s: listed in %s is %v, and excused %v", row, migratingPage, isListed, isExcused)
		}
	}
}

// isOverloaded reports whether some rank's CPUs are too few for the ranks that share them.
func (d draw) isOverloaded(o outcome) bool {
	need := 1
	if _, width, ok := strings.Cut(d.mapBy(), "PE="); ok {
		need, _ = strconv.Atoi(width)
	}
	threads := strings.HasPrefix(d.bindTo, "hwthread") || d.mapUnit() == "hwthread"
	return slices.ContainsFunc(o, func(place string) bool {
		cpus := slices.DeleteFunc(cpusOf(place), func(cpu int) bool { return cpu >= d.coresOf("node") && !threads })
		return need*o.sharers(place) > len(cpus)
	})
}

func cpusOf(place string) []int {
	cpus, _ := cpulist.Parse(place[2:]) // taskset's lists are well formed
	return cpus
}

// sharers counts the ranks that may run on any CPU of a place.
func (o outcome) sharers(place string) (n int) {
	for _, other := range o {
		if other[0] == place[0] && slices.ContainsFunc(cpusOf(other), func(cpu int) bool { return slices.Contains(cpusOf(place), cpu) }) {
			n++
		}
	}
	return n
}

func (o outcome) overlaps() bool {
	return slices.ContainsFunc(o, func(place string) bool { return o.sharers(place) > 1 })
}

// asVersion4 hands the line to mpirun 4, which golaunch follows where the two disagree.
func (d *draw) asVersion4() bool {
	d.peer, d.outside = ownLaunchers[0], !d.noLocal() // it would put the head first
	return true
}

func isHead(h hostEntry) bool { return h.name == drawnHosts[0] }

func (d draw) mapBy() string { return d.programs[0].mapBy }

// mapUnit returns what holds a rank: "node" for the whole host.
func (d draw) mapUnit() string {
	words := strings.Split(d.mapBy(), ":")
	switch words[0] {
	case "ppr":
		return words[2]
	case "slot", "":
		return "node"
	}
	return words[0]
}

func (d draw) mapsByUnit() bool { return d.mapUnit() != "node" }

func (d draw) ownMappings() bool {
	return len(d.programs) > 1 && d.programs[1].mapBy != ""
}

// fillSlots reports whether all programs take the hosts' slots in order, whatever they do within a host.
func (d draw) fillSlots() bool {
	return !slices.ContainsFunc(d.programs, func(p drawnProgram) bool {
		return strings.HasPrefix(p.mapBy, "node") || d.countPerHost(p) > 0
	})
}

func (d draw) noLocal() bool {
	return slices.Contains(d.switches, "--nolocal") || slices.Contains(d.switches, "-skip-launch-node")
}

// alone returns the draw of one program, beside ranks that run on the named hosts. It has
// the slots that the rows on a count above the slots, and on more ranks than slots, give it.
func (d draw) alone(p drawnProgram, running string) draw {
	hosts := d.room(running, p.ranks)
	if count := d.countPerHost(p); count > 0 {
		hosts = nil
		for _, h := range d.hosts {
			n := count
			if h.maxSlots > 0 {
				n = min(n, h.maxSlots-strings.Count(running, string(h.name)))
			}
			if n > 0 {
				hosts = append(hosts, hostEntry{name: h.name, slots: n})
			}
		}
	}
	d.hosts, d.programs, d.oneByOne = hosts, []drawnProgram{p}, false
	d.switches = slices.DeleteFunc(slices.Clone(d.switches), func(s string) bool { return s == "--oversubscribe" })
	return d
}

// room returns the hosts with the slots that they have for so many ranks, besides those
// that run on the named hosts. As docs/hosts.md says, ranks beyond the slots are spread evenly.
func (d draw) room(running string, ranks int) (hosts []hostEntry) {
	free := make([]int, len(d.hosts))
	for i, h := range d.hosts {
		free[i] = max(0, h.ourSlots()-strings.Count(running, string(h.name)))
		ranks -= free[i]
	}
	for excess := 1; excess < 100; excess++ {
		for i, h := range d.hosts {
			has := free[i] + strings.Count(running, string(h.name))
			if ranks > 0 && has < h.ourSlots()+excess && (h.maxSlots == 0 || has < h.maxSlots) {
				free[i]++
				ranks--
			}
		}
	}
	for i, h := range d.hosts {
		if free[i] > 0 {
			hosts = append(hosts, hostEntry{name: h.name, slots: free[i]})
		}
	}
	return hosts
}
