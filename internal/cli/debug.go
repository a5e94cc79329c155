package cli

import (
	"cmp"
	"errors"
	"fmt"
	"strconv"
)

// debugFlags are the rows by which a person reaches one rank.
var debugFlags = []flag{
	{names: "interactive", value: "RANK", help: "give this rank the terminal, Ctrl-C included; Ctrl-] q then ends the job",
		set: func(o *Options, v string) error { return setRank(&o.Interactive, v) }},
	{names: "enter", value: "JOB", help: "run the program, or a shell, beside a rank of one of your jobs; GOLAUNCH_PID is the rank's process",
		set: func(o *Options, v string) error { o.Enter = v; return o.onCommandLine() }},
	{names: "rank", value: "N", help: "the rank for --enter or --restart",
		set: func(o *Options, v string) error { return cmp.Or(setRank(&o.Rank, v), o.onCommandLine()) }},
}

// Debugging is what those flags ask for. A rank is nil unless it was given.
type Debugging struct {
	Interactive *int

	Enter   string
	Rank    *int
	Command []string // what follows them, colons included
}

func setRank(field **int, v string) error {
	n, err := strconv.Atoi(v)
	if err != nil || n < 0 {
		return fmt.Errorf("%q is not a rank; give one number, from 0", v)
	}
	*field = &n
	return nil
}

// checkDebugging refuses what a job that is to be started cannot mean.
func (o *Options) checkDebugging() error {
	switch {
	case o.Rank != nil:
		return errors.New("--rank goes with --enter or --restart, as in golaunch --enter 4121 --rank 3; for the number of ranks, use -np")
	case o.Interactive == nil:
	case o.Detach:
		return errors.New("--interactive needs a terminal, and a detached job has none; drop --detach, or reach the rank later with --enter")
	case o.Job.StallTimeout > 0:
		return errors.New("--stall-timeout would end the job while a person thinks; drop it, or --interactive")
	case o.Job.StdinRank != *o.Interactive && (o.Job.StdinRank != 0 || o.given["stdin"]):
		return fmt.Errorf("--interactive gives all input to rank %d; drop --stdin", *o.Interactive)
	}
	return nil
}
