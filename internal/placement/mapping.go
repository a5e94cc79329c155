package placement

import (
	"errors"
	"fmt"
	"slices"
	"strconv"
	"strings"

	"github.com/golaunch/golaunch/internal/proto"
	"github.com/golaunch/golaunch/internal/setting"
	"github.com/golaunch/golaunch/internal/topology/cpulist"
)

// A mapping is a MapBy and a BindTo, parsed. The head uses it to choose each
// rank's host. What happens within a host is for its daemon to work out.
type mapping struct {
	hostRule
	numbering numbering
	proto.Binding
}

// A hostRule says how many ranks each host gets, together with Binding.PerUnit.
type hostRule struct {
	cyclic  bool // deal ranks over the hosts in turn
	perHost int
	wrap    bool // when each host has perHost ranks, start again at the first
	strict  bool // no more ranks than slots
	noLocal bool // no ranks on the head's host
}

// A numbering is the order in which ranks that have their hosts get numbers.
type numbering int

const (
	asPlaced numbering = iota
	byNode             // a rank of each host in turn
	bySlot             // all ranks of one host, and then the next
)

var units = []string{"hwthread", "core", "l1cache", "l2cache", "l3cache", "socket", "numa", "gpu"}

const unitList = "hwthread, core, l1cache, l2cache, l3cache, socket, package, numa, gpu"

// unitName returns our name for a unit of Open MPI or Hydra.
func unitName(word string) string {
	switch word {
	case "package":
		return "socket"
	case "numanode":
		return "numa"
	case "hwt":
		return "hwthread"
	case "board":
		return "machine"
	case "l1", "l2", "l3", "l1dcache", "l2dcache", "l3dcache", "l1ucache", "l2ucache", "l3ucache":
		return word[:2] + "cache"
	}
	return word
}

// CheckMapBy returns the error that a job would get for this MapBy.
func CheckMapBy(text string) error {
	_, err := parseMapping(text, "", 0)
	return err
}

// CheckBindTo returns the error that any job would get for this BindTo.
func CheckBindTo(text string) error { return new(mapping).parseBindTo(text) }

func parseMapping(mapBy, bindTo string, gpus int) (m mapping, err error) {
	if gpus < 0 {
		return m, fmt.Errorf("a rank cannot have %d GPUs", gpus)
	}
	m.GPUs = gpus
	if err := m.parseMapBy(mapBy); err != nil {
		return m, fmt.Errorf("cannot map by %.200q: %w", mapBy, err)
	}
	err = m.bind(bindTo)
	return m, err
}

func (m *mapping) parseMapBy(text string) error {
	words := splitMapBy(strings.ToLower(text))
	if strings.HasPrefix(words[0], "pe-list=") {
		words = slices.Insert(words, 0, "slot")
	}
	options, err := m.parsePolicy(words)
	if err != nil {
		return err
	}
	for _, option := range options {
		if err := m.parseOption(option); err != nil {
			return err
		}
	}
	if m.cyclic && m.perHost > 0 { // as in Open MPI 4, the count chooses the hosts
		m.cyclic = false
		if m.numbering == asPlaced {
			m.numbering = byNode
		}
	}
	switch {
	case m.wrap && m.perHost == 0:
		return errors.New("WRAP needs a count for each host, as in ppr:2:node:WRAP")
	case m.perHost > 0 && m.PerUnit > 0:
		return fmt.Errorf("it has a count for each host and one for each %s; give only one", m.Unit)
	case m.MapCount > 0 && m.Width > 0:
		return fmt.Errorf("a count of units conflicts with PE=%d; give only one", m.Width)
	case m.Ordered && m.CPUSet == "":
		return errors.New("ORDERED needs a list of CPUs, as in PE-LIST=0,2:ORDERED")
	case m.Ordered && (m.Unit != "" || m.Width > 0):
		return errors.New("ORDERED gives each rank the next CPU of the list, which leaves no choice to a unit or PE=N; give only one")
	}
	return nil
}

// splitMapBy splits at colons, and as Open MPI 4 does at commas, but not at
// those within a list of CPUs.
func splitMapBy(text string) (words []string) {
	for field := range strings.SplitSeq(text, ":") {
		items := strings.Split(field, ",")
		for len(items) > 0 {
			n := 1
			for strings.HasPrefix(items[0], "pe-list=") && n < len(items) && startsWithDigit(items[n]) {
				n++
			}
			words, items = append(words, strings.Join(items[:n], ",")), items[n:]
		}
	}
	return words
}

func startsWithDigit(word string) bool { return word != "" && '0' <= word[0] && word[0] <= '9' }

// parsePolicy reads the words that come before the options, and returns those.
func (m *mapping) parsePolicy(words []string) (options []string, err error) {
	unit, options, per := unitName(words[0]), words[1:], 0
	if unit == "ppr" {
		if len(options) < 2 {
			return nil, errors.New("ppr needs a number and a unit, as in ppr:2:node")
		}
		if per, err = positive(options[0]); err != nil {
			return nil, err
		}
		unit, options = unitName(options[1]), options[2:]
	}
	name, _, _ := strings.Cut(unit, "=")
	switch {
	case unit == "node" || unit == "machine" && per > 0:
		m.cyclic, m.perHost = per == 0, per
	case slices.Contains(units, unit) || unit == "auto" && per > 0:
		m.Unit, m.PerUnit = unit, per
		if per == 0 && unit != "gpu" && len(options) > 0 && startsWithDigit(options[0]) {
			m.MapCount, err = positive(options[0])
			options = options[1:]
		}
	case name == "seq" || name == "rankfile":
		err = fmt.Errorf("%q is not supported; give each rank its host with %v", unit, setting.RankFile)
	case name == "dist" || name == "device":
		err = fmt.Errorf("%q is not supported; ranks can be near GPUs, with gpu, but near no other device", unit)
	case unit != "slot" && unit != "machine" && unit != "" || per > 0:
		err = fmt.Errorf("%.80q is not supported; choose slot, node, %s or ppr:N:UNIT", unit, unitList)
	}
	return options, err
}

func (m *mapping) parseOption(option string) (err error) {
	name, value, hasValue := strings.Cut(option, "=")
	if hasValue {
		name += "="
	}
	switch name {
	case "pe=":
		m.Width, err = positive(value)
	case "ppn=":
		m.perHost, err = positive(value)
	case "pe-list=":
		m.CPUSet = value
		if cpus, err := cpulist.Parse(value); err != nil || cpus == nil {
			return fmt.Errorf("%.80q is not a list of CPUs; write one as in 0-3,8", value)
		}
	case "rankby=":
		return m.parseRankBy(value)
	case "ordered":
		m.Ordered = true
	case "hwtcpus", "corecpus":
		m.Threads = name == "hwtcpus"
	case "nooversubscribe", "oversubscribe":
		m.strict = name == "nooversubscribe"
	case "nolocal":
		m.noLocal = true
	case "wrap":
		m.wrap = true
	case "noinherit": // spawned ranks never do
	case "inherit":
		return errors.New("the option INHERIT is not supported; give the spawn the keys map_by and bind_to")
	case "span":
		return fmt.Errorf("the option SPAN is not supported; %s spreads ranks over the hosts, and %s over their sockets", setting.MapBy.With("node"), setting.BindTo.With("socket"))
	default:
		return fmt.Errorf("the option %.80q is not supported; the options are PE=N, PE-LIST=LIST, ORDERED, HWTCPUS, CORECPUS, NOLOCAL, OVERSUBSCRIBE, NOOVERSUBSCRIBE, PPN=N, WRAP and RANKBY=HOW", option)
	}
	return err
}

func (m *mapping) parseRankBy(how string) error {
	switch how {
	case "node":
		m.numbering = byNode
	case "slot", "fill":
		m.numbering, m.Fill = bySlot, how == "fill"
	default:
		return fmt.Errorf("ranks cannot be numbered by %.80q; choose slot, node or fill", how)
	}
	return nil
}

func positive(text string) (int, error) {
	n, err := strconv.Atoi(text)
	if err != nil || n < 1 || n > MaxRanks {
		return 0, fmt.Errorf("%.80q is not a whole number from 1 to %d", text, MaxRanks)
	}
	return n, nil
}

// counts reports whether a count for each host or unit replaces the slots.
func (m *mapping) counts() bool { return m.perHost > 0 || m.PerUnit > 0 }

// choosesHostsLike reports whether two mappings give each host as many ranks.
func (m *mapping) choosesHostsLike(other *mapping) bool {
	return m.hostRule == other.hostRule && m.PerUnit == other.PerUnit && (m.PerUnit == 0 || m.counted() == other.counted())
}

// deal returns the host of each of n ranks, as an index into hosts.
func (m *mapping) deal(hosts []Host, load []int, n int) ([]int, error) {
	if m.cyclic {
		counts, err := spread(hosts, load, n)
		return inTurn(counts), err
	}
	counts, err := share(hosts, load, n)
	return inBlocks(counts), err
}

// apply puts ranks, given as their hosts' places in a list, in this order.
func (n numbering) apply(places []int) []int {
	if n == asPlaced {
		return places
	}
	slices.Sort(places)
	if n == bySlot {
		return places
	}
	var used, counts []int
	for i, place := range places {
		if i == 0 || place != places[i-1] {
			used, counts = append(used, place), append(counts, 0)
		}
		counts[len(counts)-1]++
	}
	for rank, i := range inTurn(counts) {
		places[rank] = used[i]
	}
	return places
}

// RankBy returns the option of a MapBy that numbers its ranks as Open MPI's
// --rank-by does, or none if they are numbered so already. It reports whether
// that can be done.
func RankBy(how, mapBy string) (option string, ok bool) {
	how, mapBy = unitName(strings.ToLower(how)), strings.ToLower(mapBy)
	unit, _, _ := strings.Cut(mapBy, ":")
	inBlocks := slices.Contains([]string{"", "slot", "core", "ppr"}, unit) && !strings.Contains(mapBy, "rankby=")
	// Open MPI 4's :SPAN and :FILL change nothing where each core or slot has one rank.
	if word, _, ok := strings.Cut(how, ":"); ok && inBlocks && slices.Contains([]string{"", "slot", "core"}, word) {
		how = word
	}
	switch {
	case how == "" || how == unitName(unit):
		return "", true
	case how == "node":
		return "RANKBY=node", true
	case how != "slot" && how != "fill" && how != "core":
		return "", false
	case inBlocks && !strings.Contains(mapBy, ":wrap"): // which comes back to a host
		return "", true
	case how == "slot":
		return "RANKBY=slot", true
	}
	return "RANKBY=fill", true
}
