package cli

import (
	"cmp"
	"errors"
	"fmt"
	"slices"
	"strconv"
	"strings"
)

// A mapping gathers the flags that together make [launcher.Job.MapBy].
type mapping struct {
	by      string // as given to --map-by
	perUnit string // such as "ppr:4:node", from --ppn and its kin
	cores   int
	threads bool // they count as cores
	rankBy  string
	strict  bool // no more ranks than slots
}

func (o *Options) setMapBy(v string) error {
	if !o.fromEnv || o.mapping.by == "" && o.mapping.perUnit == "" && o.rankFile == "" {
		o.mapping.by = strings.ToLower(v)
	}
	return nil
}

func (o *Options) setPerHost(v string) error {
	if o.fromEnv && (o.mapping.perUnit != "" || o.rankFile != "" || !fillsHosts(o.mapping.by)) {
		return nil // a flag has said how to place ranks
	}
	// The last two are Intel's words.
	if unit, ok := map[string]string{"gpu": "gpu", "allcores": "core", "all": "hwthread"}[strings.ToLower(v)]; ok {
		o.mapping.perUnit = "ppr:1:" + unit
		return nil
	}
	n, err := count(v)
	if err != nil {
		return fmt.Errorf("%w, or gpu", err)
	}
	o.mapping.perUnit = fmt.Sprintf("ppr:%d:node", n)
	return nil
}

func (o *Options) setPerSocket(v string) error {
	n, err := count(v)
	o.mapping.perUnit = fmt.Sprintf("ppr:%d:socket", n)
	o.Job.BindTo = cmp.Or(o.Job.BindTo, "socket")
	return err
}

func (o *Options) setBindTo(v string) error {
	if !o.fromEnv || o.Job.BindTo == "" {
		o.Job.BindTo = v
	}
	return nil
}

// setIntelPin follows as much of Intel's pinning as --bind-to can express.
func (o *Options) setIntelPin(string) error {
	if _, pin := o.firstSet([]string{"I_MPI_PIN"}); isOff(pin) || o.Job.BindTo != "" || o.rankFile != "" {
		return nil
	}
	name, value := o.firstSet([]string{"I_MPI_PIN_DOMAIN", "I_MPI_PIN_PROCESSOR_LIST", "I_MPI_PIN"})
	if name == "I_MPI_PIN_DOMAIN" && slices.Contains([]string{"core", "socket", "numa"}, value) {
		o.Job.BindTo = value
	} else {
		o.Warnings = append(o.Warnings, name+"="+value+" binds no rank here; use --bind-to, which also ends this warning")
	}
	return nil
}

func (o *Options) setDisplay(v string) error {
	for item := range strings.SplitSeq(strings.ToLower(v), ",") {
		switch item {
		case "map", "allocation", "alloc":
			o.DisplayMap = true
		case "bind", "bindings":
			o.ReportBindings = true
		default:
			return fmt.Errorf("%q cannot be displayed; choose map or bindings", item)
		}
	}
	return nil
}

// fillsHosts reports whether a policy only says that ranks come in blocks.
func fillsHosts(policy string) bool {
	unit, _, _ := strings.Cut(policy, ":")
	return unit == "" || unit == "slot" || unit == "core"
}

// resolveMapping leaves it to the launcher to check the policy itself.
func (o *Options) resolveMapping() error {
	m := o.mapping
	if strings.HasPrefix(m.by, ":") { // Open MPI 5 allows modifiers alone
		m.by = "slot" + m.by
	}
	switch {
	case m.perUnit == "" || strings.HasPrefix(m.by+":", m.perUnit+":"):
	case !fillsHosts(m.by):
		return fmt.Errorf("--map-by %s conflicts with the count of ranks per host or socket, which means --map-by %s; give only one", m.by, m.perUnit)
	default:
		_, modifiers, _ := strings.Cut(m.by, ":")
		m.by = strings.TrimSuffix(m.perUnit+":"+modifiers, ":")
	}
	if m.cores > 0 {
		if strings.Contains(m.by, "pe=") {
			return fmt.Errorf("--cpus-per-rank and --map-by %s both count a rank's cores; give only one", m.by)
		}
		m.by = cmp.Or(m.by, "slot") + ":PE=" + strconv.Itoa(m.cores)
	}
	if m.threads && strings.Contains(strings.ToLower(m.by), "pe=") {
		o.Job.BindTo = cmp.Or(o.Job.BindTo, "hwthread")
		if strings.HasPrefix(strings.ToLower(o.Job.BindTo), "core") {
			return errors.New("--use-hwthread-cpus counts hardware threads, but --bind-to core binds to whole cores; use --bind-to hwthread")
		}
	}
	if m.strict {
		m.by = cmp.Or(m.by, "slot") + ":NOOVERSUBSCRIBE"
	}
	o.Job.MapBy = m.by

	unit, _, _ := strings.Cut(m.by, ":")
	rankBy := strings.ToLower(m.rankBy)
	inOrder := (fillsHosts(unit) || unit == "ppr") && (fillsHosts(rankBy) || rankBy == "fill")
	if rankBy != "" && rankBy != unit && !inOrder {
		return fmt.Errorf("--rank-by %s is not supported here: ranks are numbered as they are placed; use --map-by or --rankfile", m.rankBy)
	}
	return nil
}
