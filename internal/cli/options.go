// Package cli turns golaunch's command line into a job, and answers the flags
// that run none, such as --help and --dry-run.
//
// One table, in flags.go, drives parsing, help, the manual and completion.
// [Parse] reads the words, and [Options.Prepare] then adds what variables, files
// and the scheduler say.
package cli

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"math"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/golaunch/golaunch/internal/hook"
	"github.com/golaunch/golaunch/launcher"
)

// Options is what the command line asks for.
type Options struct {
	Job   *launcher.Job // complete only after Prepare
	Hooks *hook.Hooks   // of that job

	Cancel context.CancelCauseFunc // fails that job, whose output cannot be written

	Output Output
	Pty    string // always, never or auto
	Report string // the name of a file
	Level  slog.Level

	DryRun, DisplayMap, ReportBindings bool
	Check, Status, JSON                bool
	Debugging
	Detaching
	Pooling

	Warnings []string
	Followed []string // how settings of other launchers were taken, for -v and for a job that cannot start
	Defaults []string // the same for the other variables, which only -v names

	segments      []segment
	segment       segment // the one being read
	common        segment // what holds for all
	trailingFlags bool    // flags have come since the last program
	appFile       string

	defaultHostFile string
	bareSlots       int
	rankFile        string
	mapping         mapping
	access          access
	torchrun        torchrun
	iface, prefix   string
	noConf, envAll  bool

	question, topic string // such as "help" and "all", in place of a job

	args       []string
	environ    []string
	settings   map[string]string // variables that flags such as --mca set for us too
	given      map[string]bool   // by the row's names
	fromEnv    bool              // flags have been read, and variables are being applied
	decided    map[*flag]bool    // by a setting, which hides those of lower rank
	trial      trial
	unfollowed []entry
}

// A segment is a program with its own flags: the words between two colons.
type segment struct {
	launcher.Program
	choices
	hostLists, hostFiles []string
}

// A setter applies a flag's value. These functions make the common ones.
type setter = func(o *Options, value string) error

func on(field func(*Options) *bool) setter {
	return func(o *Options, _ string) error {
		*field(o) = true
		return nil
	}
}

func text(field func(*Options) *string) setter {
	return func(o *Options, v string) error {
		*field(o) = v
		return nil
	}
}

func list(field func(*Options) *[]string) setter {
	return func(o *Options, v string) error {
		*field(o) = append(*field(o), v)
		return nil
	}
}

func number(field func(*Options) *int) setter {
	return func(o *Options, v string) (err error) {
		*field(o), err = count(v)
		return err
	}
}

func timeSpan(field func(*Options) *time.Duration) setter {
	return func(o *Options, v string) (err error) {
		*field(o), err = duration(v)
		return err
	}
}

// shortFor makes a flag short for another with a value.
func shortFor(set setter, value string) setter {
	return func(o *Options, _ string) error { return set(o, value) }
}

// asks makes a flag that prints something in place of running a job.
func asks(question string) setter {
	return func(o *Options, topic string) error {
		o.question, o.topic = question, topic
		return nil
	}
}

func (o *Options) setRanks(v string) (err error) {
	o.segment.Ranks = 0
	if v != "0" { // Open MPI's way to ask for the default
		o.segment.Ranks, err = count(v)
	}
	return err
}

func (o *Options) setUniverse(v string) (err error) {
	o.Job.Universe = 0
	if !strings.EqualFold(v, "system") { // Hydra's word for our default
		o.Job.Universe, err = count(v)
	}
	return err
}

func (o *Options) setHostTimeout(v string) (err error) {
	o.Job.HostTimeout, err = duration(v)
	if err == nil && o.Job.HostTimeout == 0 {
		return errors.New("the time must be more than 0")
	}
	return err
}

func (o *Options) setTimeout(v string) (err error) {
	o.Job.Timeout = 0
	if v != "-1" { // Hydra's value for no limit
		o.Job.Timeout, err = duration(v)
	}
	return err
}

func (o *Options) setGrace(v string) (err error) {
	o.Job.Grace, err = duration(v)
	if o.Job.Grace == 0 {
		o.Job.Grace = -1 // to the library, zero is the default
	}
	return err
}

func (o *Options) setFaultTolerance(v string) error {
	o.Job.FaultTolerant = !isOff(v)
	if o.Job.FaultTolerant && !slices.Contains([]string{"ulfm", "mpi", "yes", "true", "1"}, strings.ToLower(v)) {
		return fmt.Errorf("%q is not a mode of fault tolerance; choose ulfm or no", v)
	}
	return nil
}

func (o *Options) setRuntimeOptions(v string) error {
	for item := range strings.SplitSeq(strings.ToLower(v), ",") {
		name, value, _ := strings.Cut(item, "=")
		switch {
		case name == "timeout":
			if err := o.setTimeout(value); err != nil {
				return err
			}
			o.given["timeout"] = true
		case name == "get-stack-traces":
			o.Job.Stacks = !isOff(value)
		case name == "donotlaunch":
			o.DryRun = !isOff(value)
		case name == "error-nonzero-status":
			o.Job.KeepGoing = isOff(value)
		case !isOff(value) && !slices.Contains([]string{"report-state-on-timeout", "show-progress", "fwd-environment", "aggregate-help"}, name):
			return fmt.Errorf("%q is not supported; choose from timeout=TIME, get-stack-traces, donotlaunch and error-nonzero-status=false", name)
		}
	}
	return nil
}

func (o *Options) setMaxRestarts(v string) (err error) {
	o.Job.MaxRestarts, err = countOrZero(v)
	return err
}

func (o *Options) setReplaceRanks(v string) (err error) {
	o.Job.ReplaceRanks, err = countOrZero(v)
	return err
}

func countOrZero(v string) (int, error) {
	if v == "0" {
		return 0, nil
	}
	return count(v)
}

func (o *Options) setSpares(v string) error {
	hosts, err := launcher.ParseHosts(v)
	o.Job.SpareHosts = append(o.Job.SpareHosts, hosts...)
	return err
}

func (o *Options) setStdin(v string) error {
	switch n, err := strconv.Atoi(v); {
	case v == "all":
		o.Job.StdinRank = launcher.AllRanks
	case v == "none":
		o.Job.StdinRank = launcher.NoRank
	case err == nil && n >= 0:
		o.Job.StdinRank = n
	default:
		return fmt.Errorf("%q is not a rank, all or none", v)
	}
	return nil
}

func count(v string) (int, error) {
	n, err := strconv.Atoi(strings.TrimSpace(v)) // BSD's wc pads its counts
	if err != nil || n < 1 {
		return 0, fmt.Errorf("%q is not a whole number above 0", v)
	}
	return n, nil
}

// duration accepts seconds, as mpirun does, or a Go duration.
func duration(v string) (time.Duration, error) {
	if s, err := strconv.ParseFloat(v, 64); err == nil && s >= 0 && s < math.MaxInt32 {
		return time.Duration(s * float64(time.Second)), nil
	}
	if d, err := time.ParseDuration(v); err == nil && d >= 0 {
		return d, nil
	}
	return 0, fmt.Errorf("%q is not a time; write seconds, or a duration such as 500ms or 2h30m", v)
}

// isOff reports whether v is one of the ways in which MPI settings say no.
func isOff(v string) bool {
	return slices.Contains([]string{"0", "false", "f", "no", "n", "off", "disable", "disabled"}, strings.ToLower(v))
}

// isOn is like isOff, for yes.
func isOn(v string) bool {
	return slices.Contains([]string{"1", "true", "t", "yes", "y", "on", "enable", "enabled"}, strings.ToLower(v))
}
