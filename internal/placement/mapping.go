package placement

import (
	"errors"
	"fmt"
	"slices"
	"strconv"
	"strings"

	"github.com/golaunch/golaunch/internal/proto"
)

// A mapping is Job.MapBy and Job.BindTo, parsed. The head uses it to choose
// each rank's host. What happens within a host is for its daemon to work out.
type mapping struct {
	cyclic  bool // deal ranks over the hosts in turn
	perHost int
	strict  bool // no more ranks than slots
	proto.Binding
}

var units = []string{"hwthread", "core", "socket", "numa", "gpu"}

func unitName(word string) string {
	if word == "package" {
		return "socket"
	}
	return word
}

func parseMapping(j *Request) (mapping, error) {
	var m mapping
	if j.GPUsPerRank < 0 {
		return m, fmt.Errorf("a rank cannot have %d GPUs", j.GPUsPerRank)
	}
	m.GPUs = j.GPUsPerRank
	if err := m.parseMapBy(strings.ToLower(j.MapBy)); err != nil {
		return m, fmt.Errorf("cannot map by %q: %w", j.MapBy, err)
	}
	err := m.parseBindTo(j.BindTo)
	return m, err
}

func (m *mapping) parseBindTo(text string) error {
	target, option, _ := strings.Cut(strings.ToLower(text), ":")
	m.BindTo, m.Overload = unitName(target), option == "overload-allowed"
	switch {
	case target != "" && target != "none" && !slices.Contains(units, m.BindTo):
		return fmt.Errorf("cannot bind to %.80q; choose none, hwthread, core, socket, package, numa or gpu", text)
	case option != "" && !m.Overload:
		return fmt.Errorf("cannot bind to %.80q; the only option is overload-allowed", text)
	}
	return nil
}

func (m *mapping) parseMapBy(text string) (err error) {
	words := strings.Split(strings.ReplaceAll(text, ",", ":"), ":")
	unit, options, per := unitName(words[0]), words[1:], 0
	if unit == "ppr" {
		if len(options) < 2 {
			return errors.New("ppr needs a number and a unit, as in ppr:2:node")
		}
		if per, err = positive(options[0]); err != nil {
			return err
		}
		unit, options = unitName(options[1]), options[2:]
	}
	switch {
	case unit == "node":
		m.cyclic, m.perHost = per == 0, per
	case slices.Contains(units, unit):
		m.Unit, m.PerUnit = unit, per
	case unit != "slot" && unit != "" || per > 0:
		return fmt.Errorf("%q is not supported; choose slot, node, socket, package, numa, core, hwthread, gpu or ppr:N:UNIT", unit)
	}
	for _, option := range options {
		if width, ok := strings.CutPrefix(option, "pe="); ok {
			if m.Width, err = positive(width); err != nil {
				return err
			}
		} else if option == "nooversubscribe" || option == "oversubscribe" {
			m.strict = option == "nooversubscribe"
		} else {
			return fmt.Errorf("the option %q is not supported; the options are PE=N, OVERSUBSCRIBE and NOOVERSUBSCRIBE", option)
		}
	}
	return nil
}

func positive(text string) (int, error) {
	n, err := strconv.Atoi(text)
	if err != nil || n < 1 || n > MaxRanks {
		return 0, fmt.Errorf("%q is not a whole number from 1 to %d", text, MaxRanks)
	}
	return n, nil
}

// capacity returns a host with the slots that the mapping gives it. A count for
// each unit needs the number of units that the host has reported.
func (m *mapping) capacity(h Host, units int) Host {
	n := m.perHost + m.PerUnit*units
	if n == 0 && !m.strict {
		return h
	}
	if n == 0 {
		n = h.Slots
	}
	if h.MaxSlots > 0 {
		n = min(n, h.MaxSlots)
	}
	h.Slots, h.MaxSlots = n, n
	return h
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
