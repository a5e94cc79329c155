package cli

import (
	"cmp"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"

	"github.com/golaunch/golaunch/internal/rankenv"
	"github.com/golaunch/golaunch/launcher"
)

// torchrunFlags are the rows by which one golaunch takes the command line of a torchrun on each host.
var torchrunFlags = []flag{
	{names: "nproc-per-node", also: "nproc_per_node", value: "N|UNIT", hints: "gpu cpu auto", help: "ranks on each host, or one for each gpu or cpu; auto prefers GPUs",
		set: (*Options).setProcsPerNode},
	{names: "nnodes", value: "N|MIN:MAX", help: "use the first N or MAX hosts; a restart may go on with MIN", set: (*Options).setNodes},
	{names: "standalone", help: "the same as --nnodes 1", set: shortFor((*Options).setNodes, "1")},
	{names: "m module", help: "the program is a Python module", set: on(func(o *Options) *bool { return &o.torchrun.module })},
	{names: "no-python", also: "no_python", help: "run a .py file itself, and not with PYTHON_EXEC or python",
		set: on(func(o *Options) *bool { return &o.torchrun.noPython })},
	{names: "log-dir", also: "log_dir", value: "DIR", help: "also write each rank's output to DIR/RANK/stdout.log and stderr.log",
		set: text(func(o *Options) *string { return &o.torchrun.logDir })},
	{names: "tee", value: "0|1|2|3", help: "label and log stdout (1), stderr (2) or both (3)",
		set: streams(func(o *Options) *int { return &o.torchrun.tee })},
	{names: "redirects", value: "0|1|2|3", help: "log those streams, and do not print them",
		set: streams(func(o *Options) *int { return &o.torchrun.redirects })},
}

// torchrun is what those flags ask for.
type torchrun struct {
	minNodes, maxNodes int
	elastic            bool // they were given as a range
	module, noPython   bool
	logDir             string
	tee, redirects     int // bits for stdout and stderr
}

func streams(field func(*Options) *int) setter {
	return func(o *Options, v string) error {
		if *field(o) = slices.Index([]string{"0", "1", "2", "3"}, v); *field(o) < 0 {
			return fmt.Errorf("%q is not 0, 1, 2 or 3; the choice holds for all ranks", v)
		}
		return nil
	}
}

func (o *Options) setProcsPerNode(v string) error {
	switch v {
	case "gpu", "auto":
		return o.setPerUnit("1:" + v)
	case "cpu":
		return o.setPerUnit("1:hwthread")
	}
	if _, err := count(v); err != nil {
		return fmt.Errorf("%w, or gpu, cpu or auto", err)
	}
	return o.setPerHost(v)
}

func (o *Options) setNodes(v string) error {
	least, most, isRange := strings.Cut(v, ":")
	if !isRange {
		most = least
	}
	t := &o.torchrun
	t.elastic = isRange
	var err1, err2 error
	t.minNodes, err1 = count(least)
	t.maxNodes, err2 = count(most)
	if err1 != nil || err2 != nil || t.minNodes > t.maxNodes {
		return fmt.Errorf("%q is not a number of hosts, or a range such as 2:4", v)
	}
	return nil
}

// usesTorchrun reports whether any of torchrun's own flags is on the command line.
func (o *Options) usesTorchrun() bool {
	return slices.ContainsFunc(torchrunFlags, func(f flag) bool { return o.given[f.names] })
}

// applyTorchrun does all that needs no hosts.
func (o *Options) applyTorchrun() error {
	t := &o.torchrun
	switch {
	case t.module && t.noPython:
		return errors.New("-m needs Python, which --no-python forbids; keep one")
	case t.maxNodes > 0 && (len(o.segments) > 1 || o.rankFile != ""):
		return errors.New("--nnodes and --standalone are for one program on one host list; choose hosts with -H")
	case t.logDir != "" && (o.Output.Files[0].Path != nil || o.Output.Files[1].Path != nil):
		return errors.New("--log-dir and another flag both name the files for the ranks' output; keep one")
	case t.redirects != 0 && t.logDir == "":
		return errors.New("--redirects needs a folder for what it does not print; add --log-dir")
	}
	if t.maxNodes > 0 && o.segments[0].Ranks == 0 && o.mapping.perUnit.n == 0 && o.mapping.by == "" {
		_ = o.setPerHost("1") // torchrun's default
	}
	if t.elastic && o.Job.MaxRestarts > 0 && o.Pool == "" {
		o.Job.MinHosts = cmp.Or(o.Job.MinHosts, t.minNodes)
	}
	for i := range o.segments {
		o.addPython(&o.segments[i].Program)
	}
	o.logAsTorchrun()
	if t.minNodes < t.maxNodes && o.Job.MaxRestarts > 0 && o.Pool != "" {
		o.warnOf("the lower number of --nnodes", "a job in a pool keeps the slots that it was given; name a spare with --spare-hosts")
	}
	if o.usesTorchrun() || slices.ContainsFunc(o.segments[0].Args, isPythonScript) {
		o.warnOfTorchrunVariables()
	}
	return nil
}

// isOfTorchrun reports whether torchrun has a flag too, and it makes a difference here.
func isOfTorchrun(f *flag) bool {
	same := func(g flag) bool { return g.names == f.names }
	return slices.ContainsFunc(torchrunFlags, same) || slices.ContainsFunc(refusedTorchrunFlags, same) ||
		f == lookup("--max-restarts") || f == lookup("--shutdown-timeout")
}

func isPythonScript(arg string) bool { return strings.HasSuffix(arg, ".py") }

// warnOfTorchrunVariables names those that torchrun would obey, or would replace for the ranks.
func (o *Options) warnOfTorchrunVariables() {
	for _, pair := range o.environ {
		name, value, _ := strings.Cut(pair, "=")
		switch {
		case value == "":
		case name == "TORCH_ELASTIC_SHUTDOWN_TIMEOUT" && !o.given["grace"]:
			o.warnOf(name, "it is a setting of torchrun; use --grace")
		case name == "TORCHELASTIC_LOG_LINE_PREFIX_TEMPLATE" && o.torchrun.tee != 0:
			o.warnOf(name, "it is a setting of torchrun; use --prepend-pattern")
		case strings.HasPrefix(name, flagVariablePrefix):
			o.warnOfFlagVariable(name)
		}
	}
	if _, set := rankenv.Lookup(o.environ, "MASTER_ADDR"); set && (len(o.Job.SpareHosts) > 0 || o.Job.MinHosts > 0) {
		o.Warnings = append(o.Warnings, "MASTER_ADDR is set, and will not follow rank 0 to another host; unset it, and golaunch chooses it for each attempt")
	}
}

// flagVariablePrefix starts the variable that torchrun has for each of its flags.
const flagVariablePrefix = "PET_"

func (o *Options) warnOfFlagVariable(name string) {
	option := "--" + strings.ReplaceAll(strings.ToLower(strings.TrimPrefix(name, flagVariablePrefix)), "_", "-")
	switch f := lookup(option); {
	case f == nil || !isOfTorchrun(f) || o.given[f.names] || o.torchrun.maxNodes > 0 && (f.names == "nnodes" || f.names == "standalone"):
	case f.refusal != "":
		o.warnOf(name, "it stands for "+option+", which is not supported: "+f.refusal)
	default:
		o.warnOf(name, "it is a setting of torchrun; use "+option)
	}
}

// addPython puts the interpreter before a module or a script. Without torchrun's
// flags, a script that could run by itself still does.
func (o *Options) addPython(p *launcher.Program) {
	python, _ := rankenv.Lookup(o.environ, "PYTHON_EXEC")
	python, script := cmp.Or(python, "python"), p.Args[0]
	onHead := script
	if !filepath.IsAbs(script) {
		onHead = filepath.Join(cmp.Or(p.Dir, o.Job.Dir), script)
	}
	switch t := o.torchrun; {
	case t.module:
		p.Args = append([]string{python, "-m"}, p.Args...)
	case t.noPython || !isPythonScript(script):
	case o.usesTorchrun() || !isCommand(script, o.environ) && (needsInterpreter(onHead) || len(o.Job.Ship) > 0 && !exists(onHead)):
		p.Args = append([]string{python}, p.Args...)
	}
}

// isCommand reports whether a name is that of a program on PATH, where daemons look first.
func isCommand(name string, env []string) bool {
	path, err := rankenv.LookPath(name, env)
	return err == nil && !strings.Contains(name, "/") && !needsInterpreter(path)
}

func needsInterpreter(path string) bool {
	info, err := os.Stat(path)
	if err != nil || !info.Mode().IsRegular() {
		return false
	}
	start := make([]byte, 2)
	if f, err := os.Open(path); err == nil {
		_, _ = io.ReadFull(f, start) // what is too short has no #!
		f.Close()
	}
	return info.Mode()&0o111 == 0 || string(start) != "#!" && string(start) != "\x7fE" // as in ELF
}

func (o *Options) logAsTorchrun() {
	t, out := o.torchrun, &o.Output
	if t.logDir == os.DevNull { // torchrun's way to turn all of it off
		return
	}
	logged := cmp.Or(t.tee|t.redirects, 3)
	for i := range out.Files {
		if bit := 1 << i; t.logDir != "" && logged&bit != 0 {
			out.Silent[i] = t.redirects&^t.tee&bit != 0
			out.Files[i] = Destination{Dir: filepath.Clean(t.logDir), KeepsEarlier: true, Path: func(s launcher.Source) string {
				rank := strconv.Itoa(s.Rank)
				if s.Job > 0 {
					rank = strconv.Itoa(s.Job) + "." + rank
				}
				return filepath.Join(t.logDir, rank, streamName(s)+".log")
			}}
		}
	}
	if t.tee != 0 && out.label == nil {
		out.label, out.plainFiles = func(s launcher.Source) string {
			if s.Stderr && t.tee&2 == 0 || !s.Stderr && t.tee&1 == 0 {
				return ""
			}
			return "[default" + strconv.Itoa(s.Rank) + "]:"
		}, true
	}
}

// chooseNodes returns those of the job's hosts that --nnodes allows.
func (t torchrun) chooseNodes(hosts []launcher.Host) ([]launcher.Host, error) {
	if t.maxNodes == 0 {
		return hosts, nil
	}
	if have := max(len(hosts), 1); have < t.minNodes {
		return nil, fmt.Errorf("--nnodes asks for %d hosts, and the job has %d; golaunch runs once for all, so name them with -H or --hostfile", t.minNodes, have)
	}
	return hosts[:min(len(hosts), t.maxNodes)], nil
}
