package placement

import (
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/golaunch/golaunch/internal/setting"
	"github.com/golaunch/golaunch/internal/topology/cpulist"
)

// cpuList is Open MPI 4's word for binding to the job's list of CPUs.
const cpuList = "cpu-list"

// bind adds a BindTo to a mapping that has its MapBy.
func (m *mapping) bind(text string) error {
	ordered := m.Ordered
	if err := m.parseBindTo(text); err != nil {
		return err
	}
	m.ThreadSet = m.CPUSet != "" && (m.Threads || m.Unit == "hwthread" || m.BindTo == "hwthread")
	conflict := func(with string) error {
		return fmt.Errorf("%.120s conflicts with %s; give only one", setting.BindTo.With(text), with)
	}
	switch {
	case m.BindTo == cpuList && m.CPUSet == "":
		return fmt.Errorf("cannot bind to %.80q without a list; give one with %v", text, setting.CPUSet)
	case m.BindTo == cpuList:
		// Unlike version 5's ORDERED, this goes by the numbers and not by the list.
		m.BindTo = ""
		if m.Ordered && !ordered {
			m.Ordered, m.Width = false, max(m.Width, 1)
		}
	case m.Width > 0 && (m.BindCount > 0 || m.BindTo == "user" || m.BindTo == "rr"):
		return conflict(fmt.Sprintf("PE=%d", m.Width))
	case m.Width > 0 && m.Threads && m.BindTo == "core":
		return conflict(fmt.Sprintf("PE=%d of HWTCPUS, which counts hardware threads", m.Width))
	case m.Ordered && (m.BindCount > 0 || !slices.Contains([]string{"", "core", "hwthread"}, m.BindTo)):
		return conflict("ORDERED")
	}
	return nil
}

func (m *mapping) parseBindTo(text string) error {
	target, rest, _ := strings.Cut(strings.ToLower(text), ":")
	err := m.parseTarget(unitName(target), rest)
	if err != nil {
		return fmt.Errorf("cannot bind to %.80q: %w", text, err)
	}
	return nil
}

func (m *mapping) parseTarget(target, rest string) (err error) {
	m.BindTo = target
	switch target {
	case "user":
		m.UserCPUs = rest
		if _, err := cpulist.ParseSets(rest); err != nil {
			return fmt.Errorf("%w; write a set of CPUs for each rank, as in user:0+2,1+3", err)
		}
		return nil
	case "machine":
		m.BindTo = "none"
	case "cpulist", cpuList:
		m.BindTo = cpuList
	case "", "none", "rr":
	default:
		if !slices.Contains(units, target) {
			return fmt.Errorf("choose none, %s, rr or user:LIST", unitList)
		}
	}
	for option := range strings.FieldsFuncSeq(rest, func(c rune) bool { return c == ':' || c == ',' }) {
		switch {
		case option == "overload-allowed" || option == "overload" || option == "no-overload":
			m.Overload = option != "no-overload"
		case option == "if-supported": // every host that can run a bound job can bind
		case option == "ordered" && m.BindTo == cpuList:
			m.Ordered = true
		case startsWithDigit(option) && target == "gpu":
			return fmt.Errorf("count a rank's GPUs with %v, and bind to gpu", setting.GPUsPerRank)
		case startsWithDigit(option) && slices.Contains(units, target):
			if m.BindCount, err = positive(option); err != nil {
				return err
			}
		default:
			return errors.New("the options are overload-allowed, no-overload, if-supported, and after a unit its count, as in core:2")
		}
	}
	return nil
}
