package cli

import (
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/golaunch/golaunch/internal/rankenv"
	"github.com/golaunch/golaunch/internal/topology/cpulist"
)

// A mapping gathers the flags that together make MapBy and BindTo.
type mapping struct {
	choices         // the last value of each flag, wherever it stood
	outer   choices // those on the command line, beside an app file

	threads bool // they count as cores
	strict  bool // no more ranks than slots
	noLocal bool
	implied bool // bindTo comes from another flag or from Intel's variable, and yields to a count of cores
}

// choices are the flags about placement that programs can each have.
type choices struct {
	by, bindTo, cpuSet, rankBy string // as given
	perUnit                    perUnit
	cores                      int
}

// A perUnit is a count of ranks from --ppn or one of its kin.
type perUnit struct {
	n    int
	unit string
	wrap bool
}

func (c perUnit) String() string { return fmt.Sprintf("ppr:%d:%s", c.n, c.unit) }

// pick records a flag for the job, and for the program that it stands before.
// A variable yields to a flag.
func pick[T comparable](o *Options, field func(*choices) *T, value T) {
	var none T
	if !o.fromEnv {
		*field(&o.segment.choices) = value
	} else if *field(&o.mapping.choices) != none {
		return
	}
	*field(&o.mapping.choices) = value
}

func (c *choices) mapByField() *string    { return &c.by }
func (c *choices) bindToField() *string   { return &c.bindTo }
func (c *choices) cpuSetField() *string   { return &c.cpuSet }
func (c *choices) rankByField() *string   { return &c.rankBy }
func (c *choices) perUnitField() *perUnit { return &c.perUnit }
func (c *choices) coresField() *int       { return &c.cores }

func (o *Options) setMapBy(v string) error {
	if o.fromEnv && (o.mapping.by != "" || o.mapping.perUnit.n > 0 || o.rankFile != "") {
		if o.mapping.by == "" && o.rankFile == "" && o.mapping.cores == 0 && strings.Contains(strings.ToLower(v), "pe=") {
			o.warnOf("the PE= of rmaps_base_mapping_policy", "a count of ranks replaces that policy; give it with --map-by")
		}
		return nil // a flag has said how to place ranks
	}
	words := strings.Split(v, ":")
	if i := slices.IndexFunc(words, isFileOption); i > 0 && strings.EqualFold(words[0], "rankfile") {
		// Open MPI 5's spelling of --rankfile
		o.rankFile, words[0] = words[i][len("file="):], "slot"
		if o.rankFile == "" {
			return errors.New("the file's name is missing; write rankfile:file=FILE")
		}
		words = slices.Delete(words, i, i+1)
	}
	pick(o, (*choices).mapByField, strings.ToLower(strings.Join(words, ":")))
	return nil
}

func isFileOption(word string) bool { return strings.HasPrefix(strings.ToLower(word), "file=") }

// setPerHost is Open MPI's -N, which refuses ranks beyond the count.
func (o *Options) setPerHost(v string) error { return o.countPerHost(v, false) }

// setPerHostRound is Hydra's -ppn, which starts them on the first host again.
func (o *Options) setPerHostRound(v string) error { return o.countPerHost(v, true) }

func (o *Options) countPerHost(v string, wrap bool) error {
	mapsOtherwise := func(s segment) bool { return !fillsHosts(s.by) }
	if o.fromEnv && (o.mapping.perUnit.n > 0 || o.rankFile != "" || !fillsHosts(o.mapping.by) || slices.ContainsFunc(o.segments, mapsOtherwise)) {
		return nil // a flag has said how to place ranks
	}
	// The last two are Intel's words.
	if unit, ok := map[string]string{"gpu": "gpu", "allcores": "core", "all": "hwthread"}[strings.ToLower(v)]; ok {
		pick(o, (*choices).perUnitField, perUnit{n: 1, unit: unit})
		return nil
	}
	n, err := count(v)
	if err != nil {
		return fmt.Errorf("%w, or gpu", err)
	}
	pick(o, (*choices).perUnitField, perUnit{n, "node", wrap})
	return nil
}

func (o *Options) setPerSocket(v string) error {
	err := o.setPerUnit(v + ":socket")
	if (!o.fromEnv || o.mapping.perUnit.unit == "socket") && o.mapping.bindTo == "" {
		o.mapping.bindTo, o.mapping.implied = "socket", true
	}
	return err
}

// setPerUnit takes N:UNIT.
func (o *Options) setPerUnit(v string) error {
	if o.fromEnv && (o.rankFile != "" || !fillsHosts(o.mapping.by)) {
		return nil // a flag has said how to place ranks
	}
	number, unit, _ := strings.Cut(strings.ToLower(v), ":")
	n, err := count(number)
	if err != nil {
		return err
	}
	if unit == "" {
		return fmt.Errorf("%q lacks a unit; write it as in 2:socket", v)
	}
	pick(o, (*choices).perUnitField, perUnit{n: n, unit: unit})
	return nil
}

func (o *Options) setCores(v string) error {
	n, err := count(v)
	pick(o, (*choices).coresField, n)
	return err
}

func (o *Options) setCPUSet(v string) error {
	v = strings.Join(strings.Fields(strings.ReplaceAll(v, ",", " ")), ",")
	if cpus, err := cpulist.Parse(v); err != nil || cpus == nil {
		return fmt.Errorf("%.80q is not a list of cores; write one as in 0-3,8", v)
	}
	pick(o, (*choices).cpuSetField, v)
	return nil
}

func (o *Options) setRankBy(v string) error {
	pick(o, (*choices).rankByField, strings.ToLower(v))
	return nil
}

func (o *Options) setBindTo(v string) error {
	if o.fromEnv && o.rankFile != "" && strings.EqualFold(v, "none") {
		return nil // the file has said how to bind ranks
	}
	o.mapping.implied = o.mapping.implied && o.fromEnv
	pick(o, (*choices).bindToField, v)
	return nil
}

func (o *Options) setNoLocal(v string) error {
	o.mapping.noLocal = o.mapping.noLocal || !isOff(v)
	return nil
}

// setIntelPin follows as much of Intel's pinning as --bind-to can express.
func (o *Options) setIntelPin(string) error {
	if _, pin := o.firstSet([]string{"I_MPI_PIN"}); isOff(pin) || o.mapping.bindTo != "" || o.rankFile != "" {
		return nil
	}
	name, value := o.firstSet([]string{"I_MPI_PIN_DOMAIN", "I_MPI_PIN_PROCESSOR_LIST", "I_MPI_PIN"})
	cache := map[string]string{"cache1": "l1cache", "cache2": "l2cache", "cache3": "l3cache"}[value]
	switch isDomain := name == "I_MPI_PIN_DOMAIN"; {
	case isDomain && slices.Contains([]string{"core", "socket", "numa"}, value):
		o.mapping.bindTo, o.mapping.implied = value, true
		o.Followed = append(o.Followed, name+" stands for --bind-to")
	case isDomain && cache != "" && !o.trial.failed:
		o.mapping.bindTo, o.trial.names = cache, append(o.trial.names, name)
	case isDomain && value == "node":
	default:
		o.Warnings = append(o.Warnings, name+"="+value+" binds no rank here; use --bind-to, which also ends this warning")
	}
	return nil
}

// warnOfProgramsPin names Intel's pinning where only one program has it.
func (o *Options) warnOfProgramsPin() {
	for _, name := range []string{"I_MPI_PIN_DOMAIN", "I_MPI_PIN_PROCESSOR_LIST"} {
		hasIt := func(s segment) bool {
			value, _ := rankenv.Lookup(s.ForceEnv, name)
			return value != ""
		}
		if _, everywhere := o.firstSet([]string{name}); everywhere == "" && !o.overrides(bindingFlags, nil) && slices.ContainsFunc(o.segments, hasIt) {
			o.warnOf(name, "only -genv or golaunch's own environment can give it; use --bind-to")
		}
	}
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
