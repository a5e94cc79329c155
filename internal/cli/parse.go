package cli

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"regexp"
	"slices"
	"strings"
	"sync"

	"github.com/golaunch/golaunch/internal/hook"
	"github.com/golaunch/golaunch/internal/hostlist"
	"github.com/golaunch/golaunch/internal/rankenv"
	"github.com/golaunch/golaunch/launcher"
)

var flagsByName = sync.OnceValue(func() map[string]*flag {
	index := make(map[string]*flag, 256)
	for f := range allFlags {
		for _, name := range f.spellings() {
			index[name] = f
		}
	}
	return index
})

// lookup returns the flag that word spells, or nil.
func lookup(word string) *flag {
	name, ok := strings.CutPrefix(word, "-")
	if !ok {
		return nil
	}
	return flagsByName()[strings.TrimPrefix(name, "-")]
}

// Parse reads a command line, and the variables that stand in for flags.
// It opens no files. With an error, it still returns what it could understand.
func Parse(args, environ []string) (*Options, error) {
	hooks := &hook.Hooks{IsCommand: true}
	ctx, cancel := context.WithCancelCause(hook.With(context.Background(), hooks))
	o := &Options{
		Job:      launcher.Command(ctx, ""),
		Cancel:   cancel,
		Hooks:    hooks,
		Pty:      "auto",
		Level:    slog.LevelWarn,
		args:     args,
		environ:  environ,
		settings: make(map[string]string),
		given:    make(map[string]bool),
		decided:  make(map[*flag]bool),
	}
	return o, o.parseSegments(args)
}

// parseSegments reads programs, each after its flags. It goes on past a bad
// flag, so that a later --report can record the error.
func (o *Options) parseSegments(args []string) (first error) {
	for len(args) > 0 && o.question == "" {
		var err error
		switch word := args[0]; {
		case word == "--":
			args, err = o.parseProgram(args[1:])
		case strings.HasPrefix(word, "-"):
			args, err = o.parseFlag(args)
		default:
			args, err = o.parseProgram(args)
		}
		first = cmp.Or(first, err)
	}
	return first
}

func (o *Options) errNoProgram() error {
	if n := len(o.args); n > 1 && strings.HasPrefix(o.args[n-1], "./") && lookup(o.args[n-2]) != nil {
		return fmt.Errorf("no program was named, since the last word is the value of %s; give that its value, and then the program", o.args[n-2])
	}
	return errors.New("no program was named; try golaunch -np 4 ./program, or golaunch --help")
}

// parseProgram ends the segment, and returns what follows its colon.
func (o *Options) parseProgram(args []string) (rest []string, err error) {
	if o.Enter != "" {
		o.Command = args
		return nil, nil
	}
	if i := slices.Index(args, ":"); i == 0 {
		return args[1:], errors.New("a program is missing before a colon; write -n 1 ./first : -n 2 ./second")
	} else if i > 0 {
		args, rest = args[:i], args[i+1:]
	}
	if len(args) > 0 {
		o.segment.Args = args
		o.segments, o.segment = append(o.segments, o.segment), segment{}
	}
	o.trailingFlags = len(args) == 0
	return rest, nil
}

// parseFlag applies the flag that starts args, and returns what follows it.
// Its errors never show a value, which may be a secret: a setter decides that.
func (o *Options) parseFlag(args []string) (rest []string, err error) {
	o.trailingFlags = true
	word, value, attached := strings.Cut(args[0], "=")
	f := lookup(word)
	switch {
	case f == nil:
		return skipNumber(args[1:]), unknownFlag(word)
	case f.refusal != "":
		return skipNumber(args[1:]), fmt.Errorf("%s is not supported: %s", word, f.refusal)
	}
	value, rest, err = f.takeValue(word, value, attached, args[1:])
	if err != nil || f.set == nil {
		return rest, err
	}
	o.given[f.names] = true
	if err := f.set(o, value); err != nil {
		return rest, fmt.Errorf("%s: %w", word, err)
	}
	return rest, nil
}

// skipNumber passes over the value of a bad flag, if that is a number or a time. Any other
// word may be the program, and a --report after that would be the program's own.
func skipNumber(args []string) []string {
	if len(args) > 0 {
		if isNumber, _ := regexp.MatchString(`^\d[\d.:]*[smh]?$`, args[0]); isNumber {
			return args[1:]
		}
	}
	return args
}

// takeValue finds a flag's value, which may have been attached with an equals sign.
func (f *flag) takeValue(word, value string, attached bool, args []string) (_ string, rest []string, err error) {
	missing := func() (string, []string, error) {
		return "", args, fmt.Errorf("%s needs a value: %s %s", word, word, f.value)
	}
	switch {
	case f.choices != nil && attached && !slices.Contains(f.choices, value):
		return "", args, fmt.Errorf("%s: %q is not one of %s", word, value, strings.Join(f.completions(), ", "))
	case f.choices != nil && attached:
		return value, args, nil
	case f.choices != nil && len(args) > 0 && slices.Contains(f.choices, args[0]):
		return args[0], args[1:], nil
	case f.choices != nil:
		return f.choices[0], args, nil
	case f.value == "" && attached:
		return "", args, fmt.Errorf("%s takes no value", word)
	case f.value == "":
		return "", args, nil
	case !attached:
		// A flag in place of the value is what an empty shell variable leaves.
		if len(args) == 0 || f.value != "OPTIONS" && lookup(args[0]) != nil {
			return missing()
		}
		value, args = args[0], args[1:]
	}
	if value == "" && f.value != "OPTIONS" {
		return missing()
	}
	if strings.Contains(f.value, " ") && !strings.Contains(value, "=") {
		if len(args) == 0 {
			return missing()
		}
		value, args = value+"="+args[0], args[1:]
	}
	return value, args, nil
}

// applyVariables sets what no flag did from the variables that stand for it.
func (o *Options) applyVariables() error {
	for f := range allFlags {
		if f.env == "" || o.given[f.names] || o.decided[f] {
			continue
		}
		if name, value := o.firstSet(strings.Fields(f.env)); value != "" {
			o.decided[f] = true
			if err := f.set(o, value); err != nil {
				return fmt.Errorf("%s: %w; change or unset that setting", name, err)
			}
			s := findSetting(placementSettings, keyOf(name))
			if s != nil && f.names != "" && !s.defaultHosts && !s.isUsual(value) && !o.overrides(s.unless, nil) {
				o.Followed = append(o.Followed, name+" stands for "+strings.Fields(s.means)[0])
			} else if flag, _, _ := strings.Cut(f.names, " "); flag != "" {
				o.Defaults = append(o.Defaults, name+" gives the default of "+dashed(flag))
			} else {
				o.Defaults = append(o.Defaults, name+" is followed")
			}
		}
	}
	return nil
}

// firstSet returns the first of the variables that has a value. One that the
// command line sets comes before any that was inherited.
func (o *Options) firstSet(names []string) (name, value string) {
	for _, name := range names {
		if value, ok := o.settings[name]; ok {
			return name, value
		}
	}
	for _, name := range names {
		if value, _ := rankenv.Lookup(o.environ, name); value != "" {
			return name, value
		}
	}
	return "", ""
}

// Prepare completes the job, from variables, files and the scheduler.
func (o *Options) Prepare() (err error) {
	hostlist.Once(func() {
		err = o.prepare()
		if len(o.trial.names) > 0 {
			err = o.endTrial(err)
		}
	})
	return err
}

// PrepareForHead is Prepare for a job that another process will prepare again, and
// run. It logs in nowhere, since the hosts may be within reach of that one alone.
func (o *Options) PrepareForHead() error {
	o.trial.byHead = true
	return o.Prepare()
}

func (o *Options) prepare() error {
	o.preparing = true
	if o.appFile != "" {
		if err := o.readAppFile(); err != nil {
			return err
		}
	}
	if o.Check && len(o.segments) == 0 {
		_, _ = o.parseProgram([]string{""}) // fails only on a colon
	}
	switch {
	case o.JSON:
		return errors.New("--json goes with --status; for a job's result as JSON, use --report")
	case len(o.segments) == 0:
		return o.errNoProgram()
	case o.trailingFlags:
		return errors.New("the flags after the last colon have no program; add one, or move them to the front")
	}
	for _, step := range []func() error{o.checkDetaching, o.checkDebugging, o.checkTransfer, o.applySettings, o.applyTorchrun, o.resolveMapping, o.findPool, o.resolveHosts} {
		if err := step(); err != nil {
			return err
		}
	}
	o.warnOfMergedFile()
	o.warnOfSettings()
	o.warnOfProgramsPin()
	if o.envAll && o.Job.Env != nil && !o.Job.LoginEnv {
		o.warnOf("--envall or --genvall", "all programs inherit what --genvnone or --genvlist has left; add to that with --env")
	}
	o.keepPath()
	o.applyPrefix()
	o.Job.Args = nil
	o.Job.ForceEnv = append(o.interfaceEnv(), o.Job.ForceEnv...)
	for _, s := range o.segments {
		o.Job.Programs = append(o.Job.Programs, s.Program)
	}
	return nil
}
