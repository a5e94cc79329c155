package main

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

	"github.com/golaunch/golaunch/launcher"
)

// options is what the command line asks for.
type options struct {
	job           *launcher.Job
	report        string
	pty           string
	level         slog.Level
	help, version bool
	warnings      []string

	getenv func(string) (string, bool)
}

// A flag is one row of the table that drives parsing and help.
type flag struct {
	names   string   // separated by spaces; each takes one dash or two
	value   string   // what the help calls its value; empty if it has none
	choices []string // if set, the value is optional and defaults to the first
	help    string
	set     func(o *options, value string) error
}

var flags = []flag{
	{names: "np n", value: "N", help: "number of ranks (default: one per slot)", set: func(o *options, v string) (err error) {
		o.job.Ranks, err = count(v)
		return err
	}},
	{names: "H", value: "LIST", help: "hosts and their slots, as in node1:2,node2:2", set: func(o *options, v string) error {
		hosts, err := launcher.ParseHosts(v)
		o.job.Hosts = append(o.job.Hosts, hosts...)
		return err
	}},
	{names: "hostfile", value: "FILE", help: "a file with lines such as \"node1 slots=4\"", set: func(o *options, v string) error {
		hosts, err := launcher.ReadHostFile(v)
		o.job.Hosts = append(o.job.Hosts, hosts...)
		return err
	}},
	{names: "usize", value: "N", help: "MPI_UNIVERSE_SIZE (default: the number of slots)", set: func(o *options, v string) (err error) {
		o.job.Universe, err = count(v)
		return err
	}},
	{names: "x", value: "NAME[=VALUE]", help: "set a variable in every rank, or pass on ours", set: (*options).export},
	{names: "wdir", value: "DIR", help: "working directory of the ranks (default: this one)", set: func(o *options, v string) error {
		o.job.Dir = v
		return nil
	}},
	{names: "stdin", value: "RANK|all|none", help: "who gets stdin (default: rank 0)", set: (*options).setStdin},
	{names: "pty", choices: []string{"always", "never", "auto"}, help: "give ranks a terminal for stdout (default: if ours is one)", set: func(o *options, v string) error {
		o.pty = v
		return nil
	}},
	{names: "l", help: "start each line of output with its rank", set: func(o *options, _ string) error {
		o.job.Label = func(s launcher.Source) string {
			if s.Job != 0 {
				return fmt.Sprintf("[%d,%d] ", s.Job, s.Rank)
			}
			return fmt.Sprintf("[%d] ", s.Rank)
		}
		return nil
	}},
	{names: "grace", value: "TIME", help: "time from SIGTERM to SIGKILL (default: 10s)", set: func(o *options, v string) (err error) {
		if o.job.Grace, err = duration(v); o.job.Grace == 0 {
			o.job.Grace = -1 // to the library, zero is the default
		}
		return err
	}},
	{names: "host-timeout", value: "TIME", help: "silence after which a host is lost (default: 30s)", set: func(o *options, v string) (err error) {
		if o.job.HostTimeout, err = duration(v); err == nil && o.job.HostTimeout == 0 {
			return errors.New("the time must be more than 0")
		}
		return err
	}},
	{names: "timeout", value: "TIME", help: "end the job after this long, with status 124", set: func(o *options, v string) (err error) {
		o.job.Timeout, err = duration(v)
		return err
	}},
	{names: "keep-going", help: "let the other ranks run on when one fails", set: func(o *options, _ string) error {
		o.job.KeepGoing = true
		return nil
	}},
	{names: "report", value: "FILE", help: "write how the job ended, as JSON", set: func(o *options, v string) error {
		o.report = v
		return nil
	}},
	{names: "rank-env", value: "LIST", help: "which of own,pmi,pmix,torch variables ranks get (default: all)", set: (*options).setRankEnv},
	{names: "allow-early-exit", help: "let a rank exit 0 without MPI_Finalize while others go on", set: func(o *options, _ string) error {
		o.job.AllowEarlyExit = true
		return nil
	}},
	{names: "daemon", value: "FILE", help: "a golaunch binary for hosts of another architecture", set: func(o *options, v string) error {
		o.job.Daemons = append(o.job.Daemons, v)
		return nil
	}},
	{names: "v verbose", help: "log each step on stderr", set: func(o *options, _ string) error {
		o.level = slog.LevelDebug
		return nil
	}},
	{names: "version", help: "print the version", set: func(o *options, _ string) error {
		o.version = true
		return nil
	}},
	{names: "help h", help: "print this text", set: func(o *options, _ string) error {
		o.help = true
		return nil
	}},
}

// parseArgs reads a command line. Flags end at the program's name.
func parseArgs(args []string, getenv func(string) (string, bool)) (*options, error) {
	o := &options{job: launcher.Command(context.Background(), ""), pty: "auto", level: slog.LevelWarn, getenv: getenv}
	if v, _ := getenv("GOLAUNCH_RANK_ENV"); v != "" {
		_ = o.setRankEnv(v) // the launcher checks the names
	}
	for len(args) > 0 && strings.HasPrefix(args[0], "-") {
		if args[0] == "--" {
			args = args[1:]
			break
		}
		var err error
		if args, err = o.parseFlag(args); err != nil {
			return nil, err
		}
		if o.help || o.version {
			return o, nil
		}
	}
	if len(args) == 0 {
		return nil, errors.New("no program was named; try golaunch -np 4 ./program, or golaunch --help")
	}
	o.job.Args = args
	return o, nil
}

// parseFlag applies the flag that starts args, and returns what follows it.
func (o *options) parseFlag(args []string) (rest []string, err error) {
	word, value, hasValue := strings.Cut(args[0], "=")
	rest = args[1:]
	name := strings.TrimPrefix(word[1:], "-")
	i := slices.IndexFunc(flags, func(f flag) bool { return slices.Contains(strings.Fields(f.names), name) })
	if i < 0 {
		return nil, fmt.Errorf("unknown flag %s; see golaunch --help", word)
	}
	switch f := flags[i]; {
	case f.choices != nil && hasValue:
		if !slices.Contains(f.choices, value) {
			return nil, fmt.Errorf("%s: %q is not one of %s", word, value, strings.Join(f.choices, ", "))
		}
	case f.choices != nil && len(rest) > 0 && slices.Contains(f.choices, rest[0]):
		value, rest = rest[0], rest[1:]
	case f.choices != nil:
		value = f.choices[0]
	case f.value == "" && hasValue:
		return nil, fmt.Errorf("%s takes no value", word)
	case f.value != "" && !hasValue:
		if len(rest) == 0 {
			return nil, fmt.Errorf("%s needs a value: %s %s", word, word, f.value)
		}
		value, rest = rest[0], rest[1:]
	}
	if err := flags[i].set(o, value); err != nil {
		return nil, fmt.Errorf("%s: %w", word, err)
	}
	return rest, nil
}

func (o *options) export(pair string) error {
	name, _, hasValue := strings.Cut(pair, "=")
	if name == "" {
		return errors.New("the variable's name is missing")
	}
	if !hasValue {
		value, ok := o.getenv(name)
		if !ok {
			o.warnings = append(o.warnings, "-x "+name+" has no effect, because that variable is not set")
			return nil
		}
		pair = name + "=" + value
	}
	o.job.ForceEnv = append(o.job.ForceEnv, pair)
	return nil
}

func (o *options) setStdin(v string) error {
	switch n, err := strconv.Atoi(v); {
	case v == "all":
		o.job.StdinRank = launcher.AllRanks
	case v == "none":
		o.job.StdinRank = launcher.NoRank
	case err == nil && n >= 0:
		o.job.StdinRank = n
	default:
		return fmt.Errorf("%q is not a rank, all or none", v)
	}
	return nil
}

func (o *options) setRankEnv(v string) error {
	switch v {
	case "all":
		o.job.RankEnv = nil
	case "none":
		o.job.RankEnv = []string{}
	default:
		o.job.RankEnv = strings.Split(strings.ReplaceAll(strings.ToLower(v), " ", ""), ",")
	}
	return nil
}

func count(v string) (int, error) {
	n, err := strconv.Atoi(v)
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
