//go:build linux

package test

import (
	"cmp"
	"fmt"
	"math/rand/v2"
	"slices"
	"strconv"
	"strings"

	"github.com/golaunch/golaunch/test/internal/cluster"
)

// drawnMachines have eight cores each. In one a NUMA node is a socket, and in the
// other an L3 cache.
var drawnMachines = []cluster.Machine{
	{Sockets: 2, Nodes: 1, Caches: 2, Cores: 2, Threads: 1},
	{Sockets: 2, Nodes: 2, Caches: 1, Cores: 2, Threads: 2},
}

// drawnHosts are the names that draws use. Launchers run on the first, or on
// one that no job names.
const (
	drawnHosts = "abc"
	otherHost  = "d"
)

// A draw is a random job, in the dialect of one launcher.
type draw struct {
	peer    ownLauncher
	machine int

	hosts    []hostEntry
	inFile   bool
	programs []drawnProgram
	rankFile []string

	perHost                int
	bindTo, rankBy, cpuSet string
	switches               []string

	// Only excuses set these.
	outside   bool   // the launcher runs on otherHost
	oneByOne  bool   // each program is run alone
	onlyCores string // the launcher sees no others
}

// A hostEntry is a line of a host file, or an item of a list. Zero leaves a count out.
type hostEntry struct {
	name            byte
	slots, maxSlots int
}

type drawnProgram struct {
	ranks int
	mapBy string
}

type dice struct{ *rand.Rand }

func (r dice) oneIn(n int) bool         { return r.IntN(n) == 0 }
func (r dice) upTo(n int) int           { return 1 + r.IntN(n) }
func (r dice) word(words string) string { return strings.Trim(pickOne(r, strings.Fields(words)), "_") }

func pickOne[T any](r dice, list []T) T { return list[r.IntN(len(list))] }

// newDraw returns the draw of a number. The launchers take turns.
func newDraw(number int) draw {
	r := dice{rand.New(rand.NewPCG(uint64(number), 0))}
	d := draw{peer: ownLaunchers[number%len(ownLaunchers)], machine: r.IntN(len(drawnMachines)), inFile: r.oneIn(2)}
	for _, i := range r.Perm(len(drawnHosts))[:r.upTo(len(drawnHosts))] {
		h := hostEntry{name: drawnHosts[i]}
		if !r.oneIn(8) {
			h.slots = r.upTo(6)
		}
		if d.inFile && !d.peer.isHydra() && r.oneIn(8) {
			h.maxSlots = h.slots + r.IntN(3)
		}
		d.hosts = append(d.hosts, h)
	}
	if r.oneIn(8) {
		d.hosts[0].maxSlots = 0
		d.hosts = append(d.hosts, hostEntry{name: d.hosts[0].name, slots: r.IntN(3)})
	}
	d.programs = make([]drawnProgram, 1+r.IntN(4)/3)
	if d.peer.isHydra() {
		d.drawHydraFlags(r)
	} else if r.oneIn(12) {
		d.drawRankFile(r)
	} else {
		d.drawOpenMPIFlags(r)
	}
	return d
}

// drawRanks mostly keeps within the room that the hosts have.
func (d *draw) drawRanks(r dice, room int) {
	ranks := r.upTo(room)
	switch r.IntN(8) {
	case 0:
		ranks = 0
	case 1:
		ranks = room + r.upTo(5)
	}
	d.programs[0].ranks = ranks
	if len(d.programs) > 1 {
		d.programs[0].ranks = r.upTo(max(1, ranks-1))
		d.programs[1].ranks = max(1, ranks-d.programs[0].ranks)
	}
}

func (d *draw) drawHydraFlags(r dice) {
	if r.oneIn(3) {
		d.perHost = r.upTo(4)
	}
	const units = "hwthread core core l2cache l3cache numa socket"
	switch r.IntN(8) {
	case 0:
		d.bindTo = r.word("_ none")
	case 1:
		d.bindTo = r.word("core:2 core:3 core:4 hwthread:2 numa:2 l3cache:2 rr machine")
	case 2:
		var sets []string
		for range r.upTo(4) {
			sets = append(sets, fmt.Sprint(r.IntN(4), r.word("_ _ +5 +4+7")))
		}
		d.bindTo = "user:" + strings.Join(sets, ",")
	case 3, 4:
		d.bindTo, d.programs[0].mapBy = r.word(units), r.word(units)
	default:
		d.bindTo = r.word(units)
	}
	if r.oneIn(12) {
		d.switches = append(d.switches, "-skip-launch-node")
	}
	d.drawRanks(r, d.slots())
}

func (d *draw) drawOpenMPIFlags(r dice) {
	const units = "hwthread core l2cache l3cache numa socket socket"
	policy := func() string {
		switch r.IntN(6) {
		case 0:
			return fmt.Sprintf("ppr:%d:%s", r.upTo(2), r.word("node socket numa l3cache"))
		case 1, 2, 3:
			return r.word("slot node")
		}
		return r.word(units)
	}
	first, cores := &d.programs[0], 8
	first.mapBy, d.bindTo = policy(), r.word("_ none core core core "+units)
	switch r.IntN(12) {
	case 0:
		first.mapBy = ""
	case 1:
		first.mapBy, d.perHost = r.word("_ _ slot node"), r.upTo(3)
	case 2:
		first.mapBy, d.bindTo, cores = r.word("slot node socket numa ppr:1:socket ppr:2:node")+":PE="+r.word("2 2 3"), r.word("_ core"), 3
	case 3:
		d.cpuSet, d.bindTo, cores = r.word("0-3 2-5 1,3,5,7 4-7"), r.word("core core socket numa"), 4
		first.mapBy = r.word("_ " + first.mapBy)
	case 4:
		d.switches = append(d.switches, "--nolocal")
	case 5:
		d.rankBy = r.word("slot node")
	case 6, 7, 8, 9:
		if len(d.programs) > 1 {
			d.programs[1].mapBy = policy()
		}
	}
	room := min(d.slots(), cores*len(d.hosts))
	if count := d.countPerHost(*first); count > 0 {
		room = min(room, count*len(d.hosts))
	}
	d.drawRanks(r, room)
	if d.ranks() > d.slots() && r.oneIn(2) {
		d.switches = append(d.switches, "--oversubscribe")
	}
}

// coresOf returns how many cores a unit has, or 0 if it is no unit. A hardware thread counts as one.
func (d draw) coresOf(unit string) int {
	m := drawnMachines[d.machine]
	numa := m.Cores * m.Caches
	return map[string]int{"hwthread": 1, "core": 1, "l2cache": 1, "l3cache": m.Cores, "numa": numa, "socket": numa * m.Nodes, "node": 8}[unit]
}

// countPerHost returns the ranks that a host takes in place of its slots, or 0.
func (d draw) countPerHost(p drawnProgram) int {
	if words := strings.Split(p.mapBy, ":"); words[0] == "ppr" {
		n, _ := strconv.Atoi(words[1])
		return n * d.coresOf("node") / d.coresOf(words[2])
	}
	return d.perHost
}

func (d *draw) drawRankFile(r dice) {
	d.programs = []drawnProgram{{}}
	for _, h := range d.hosts {
		for range r.upTo(min(2, max(h.slots, 1))) {
			d.rankFile = append(d.rankFile, fmt.Sprintf("{%c} slot=%s", h.name, pickOne(r, [][]string{{"0", "1-2", "0:0-1"}, {"5", "4,6", "1:2", "1:*"}}[len(d.rankFile)%2])))
		}
	}
	r.Shuffle(len(d.rankFile), func(i, j int) { d.rankFile[i], d.rankFile[j] = d.rankFile[j], d.rankFile[i] })
	d.programs[0].ranks = len(d.rankFile)
}

func (d draw) clone() draw {
	d.hosts, d.programs, d.switches = slices.Clone(d.hosts), slices.Clone(d.programs), slices.Clone(d.switches)
	return d
}

func (h hostEntry) ourSlots() int { return cmp.Or(h.slots, h.maxSlots, 1) }

func (d draw) slots() (n int) {
	for _, h := range d.hosts {
		n += h.ourSlots()
	}
	return n
}

func (d draw) ranks() (n int) {
	for _, p := range d.programs {
		n += p.ranks
	}
	return n
}

// line returns the draw's arguments, and the files that they name. Host a is written {a}.
func (d draw) line(program ...string) (args []string, files map[string]string) {
	files = make(map[string]string)
	var entries []string
	for _, h := range d.hosts {
		entry := fmt.Sprintf("{%c}", h.name)
		switch {
		case h.slots > 0 && d.inFile && !d.peer.isHydra():
			entry += fmt.Sprint(" slots=", h.slots)
		case h.slots > 0:
			entry += fmt.Sprint(":", h.slots)
		}
		if h.maxSlots > 0 {
			entry += fmt.Sprint(" max_slots=", h.maxSlots)
		}
		entries = append(entries, entry)
	}
	add := func(flag, value string) {
		if value != "" && value != "0" {
			args = append(args, flag, value)
		}
	}
	list, file, perHost, dash := "-H", "--hostfile", "-N", "--"
	if d.peer.isHydra() {
		list, file, perHost, dash = "-hosts", "-f", "-ppn", "-"
	}
	if d.inFile {
		files["hosts"] = strings.Join(entries, "\n") + "\n"
		add(file, "hosts")
	} else {
		add(list, strings.Join(entries, ","))
	}
	for rank, place := range d.rankFile {
		files["ranks"] += fmt.Sprintf("rank %d=%s\n", rank, place)
	}
	if d.rankFile != nil {
		add("--rankfile", "ranks")
	}
	add(perHost, strconv.Itoa(d.perHost))
	add(dash+"bind-to", d.bindTo)
	add("--rank-by", d.rankBy)
	add("--cpu-set", d.cpuSet)
	args = append(args, d.switches...)
	for i, p := range d.programs {
		if i > 0 {
			args = append(args, ":")
		}
		add(dash+"map-by", p.mapBy)
		add("-n", strconv.Itoa(p.ranks))
		args = append(args, program...)
	}
	return args, files
}

func (d draw) String() string {
	args, files := d.line()
	text := d.peer.name + " " + strings.Join(args, " ")
	if d.onlyCores != "" {
		text += "; hosts have only cores " + d.onlyCores
	}
	if d.oneByOne {
		text += "; one program at a time"
	}
	if d.outside {
		text += "; launched from " + otherHost
	}
	for _, name := range []string{"hosts", "ranks"} {
		if files[name] != "" {
			text += fmt.Sprintf("; %s is %q", name, files[name])
		}
	}
	return strings.NewReplacer("{", "", "}", "").Replace(text)
}
