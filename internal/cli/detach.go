package cli

import (
	"cmp"
	"errors"
	"fmt"
	"maps"
	"path/filepath"
	"slices"
	"strconv"
	"strings"

	"github.com/golaunch/golaunch/internal/cli/store"
	"github.com/golaunch/golaunch/launcher"
)

// detachFlags are the rows for jobs that outlive the command that started them.
var detachFlags = []flag{
	{names: "detach", help: "print the job's name once its ranks have started, and leave it running",
		set: func(o *Options, _ string) error { o.Detach = true; return o.onCommandLine() }},
	{names: "head", value: "HOST", help: "with --detach, run the head on that host; with --status or --pool-stop, act there",
		set: (*Options).setHead},
	{names: "attach", value: "JOB", help: "print a detached job's output from its start, follow it, and exit with its status",
		set: func(o *Options, v string) error { o.Attach = v; return o.onCommandLine() }},
	{names: "stop", value: "JOB", help: "end one of your jobs as SIGTERM would, even if its head was killed, and wait",
		set: func(o *Options, v string) error { o.Stop = v; return o.onCommandLine() }},
	{names: "restart", value: "JOB", help: "restart one of your jobs now, with its host file as it is, or only its --rank; --max-restarts does not count it",
		set: func(o *Options, v string) error { o.Restart = v; return o.onCommandLine() }},
}

// Detaching is what those flags ask for.
type Detaching struct {
	Detach                bool
	Head                  string // as [user@]host
	Attach, Stop, Restart string

	// BeyondNodes are the listed hosts that --nnodes leaves over. A pool or a restart may use them.
	BeyondNodes []launcher.Host

	preparing bool // the command line has been read, and files are being
}

func (o *Options) onCommandLine() error {
	if o.preparing {
		return errors.New("it belongs on the command line; move it there")
	}
	return nil
}

func (o *Options) setHead(v string) error {
	o.Head = v
	_, err := ParseHead(v)
	return cmp.Or(err, o.onCommandLine())
}

// ParseHead reads the host of --head, or of a job's name.
func ParseHead(text string) (launcher.Host, error) {
	hosts, err := launcher.ParseHosts(text)
	if err != nil || len(hosts) != 1 || strings.TrimPrefix(text, hosts[0].User+"@") != hosts[0].Name {
		return launcher.Host{}, fmt.Errorf("%.80q is not one host; write HOST or USER@HOST, and put a port in the ssh config", text)
	}
	return hosts[0], nil
}

// checkDetaching refuses what a job that is to be started cannot mean.
func (o *Options) checkDetaching() error {
	if o.Head != "" && !o.Detach {
		return errors.New("--head goes with --detach, since that job's output stays on its host; add --detach, and follow it with --attach")
	}
	if o.Head != "" && o.given["fan-out"] {
		o.Warnings = append(o.Warnings, "--fan-out has no effect with --head, whose head logs in to every host itself")
	}
	written := []string{o.Report}
	for _, d := range o.Output.Files {
		if d.Path != nil {
			written = append(written, d.Path(launcher.Source{}))
		}
	}
	if i := slices.IndexFunc(written, isOwnFile); o.Detach && i >= 0 {
		return fmt.Errorf("a detached job cannot write to %s, which ends with this command; name a file, or give --report to --attach", written[i])
	}
	return nil
}

// isOwnFile reports whether a path means another file to each process.
func isOwnFile(path string) bool {
	path = filepath.Clean(path)
	return slices.Contains([]string{"/dev/stdout", "/dev/stderr", "/dev/tty"}, path) ||
		strings.HasPrefix(path, "/dev/fd/") || strings.HasPrefix(path, "/proc/self/fd/")
}

// AsksAboutJob reports whether --status, --attach, --stop, --restart or --enter has taken the place of a job.
func (o *Options) AsksAboutJob() bool { return o.Status || o.Attach+o.Stop+o.Restart+o.Enter != "" }

// A JobRef names a job by the process id of its head, or by the name that
// --detach printed. With neither, it stands for all jobs.
type JobRef struct {
	Number int
	Name   string
	Head   string // empty for this host
}

// Local returns the job as it is called on its head's host.
func (r JobRef) Local() string {
	if r.Number > 0 {
		return strconv.Itoa(r.Number)
	}
	return r.Name
}

func (r JobRef) String() string { return strings.TrimSuffix(r.Local()+"@"+r.Head, "@") }

// NamedJob returns the job that one of those flags is about.
func (o *Options) NamedJob() (ref JobRef, err error) {
	flag, word := "--status", ""
	if o.Status && len(o.segments) > 0 { // the parser has taken the job for a program, and the flags after it for arguments
		words := o.segments[0].Args
		word, o.segments = words[0], o.segments[1:]
		if err := o.parseSegments(words[1:]); err != nil {
			return ref, err
		}
	}
	switch {
	case o.Enter != "" && (o.Detach || o.Status || o.Attach+o.Stop+o.Restart != ""):
		return ref, errors.New("--enter needs a command of its own; keep one")
	case (o.Enter != "") != (o.Rank != nil) && o.Restart == "":
		return ref, errors.New("--enter and --rank go together, before the command, as in golaunch --enter 4121 --rank 3 top")
	case o.Detach || o.Status && o.Attach+o.Stop != "" || o.Attach != "" && o.Stop != "":
		return ref, errors.New("--detach, --attach, --stop and --status each need a command of their own; keep one")
	case o.Restart != "" && (o.Status || o.Attach+o.Stop != ""):
		return ref, errors.New("--restart needs a command of its own; keep one")
	case o.JSON && !o.Status:
		return ref, errors.New("--json goes with --status; for a job's result as JSON, use --attach with --report")
	case o.Attach != "":
		flag, word = "--attach", o.Attach
	case o.Stop != "":
		flag, word = "--stop", o.Stop
	case o.Restart != "":
		flag, word = "--restart", o.Restart
	case o.Enter != "":
		flag, word = "--enter", o.Enter
	case o.Job.Stacks && word == "":
		return ref, errors.New("--stacks needs one job, as in golaunch --status 4121 --stacks")
	}
	if err := o.refuseJobFlags(flag); err != nil && o.Status { // which scripts may have given them
		o.Warnings = append(o.Warnings, err.Error())
	} else if err != nil {
		return ref, err
	}
	name, head, hasHead := strings.Cut(word, "@")
	ref.Head = cmp.Or(head, o.Head)
	if store.IsName(name) {
		ref.Name = name
	} else if word != "" {
		ref.Number, err = count(name)
	}
	if err != nil || len(o.segments) > 0 {
		return ref, fmt.Errorf("%s takes one job's number or name; golaunch --status lists them", flag)
	}
	if hasHead && o.Head != "" && o.Head != head {
		return ref, fmt.Errorf("%s: the job's name has the host %s, and --head another; to log in to %s, drop the host from the name", flag, head, o.Head)
	} else if hasHead {
		if _, err := ParseHead(head); err != nil {
			return ref, fmt.Errorf("%s: after the job's name, %w", flag, err)
		}
	}
	return ref, nil
}

// refuseJobFlags names a flag that only the start of a job obeys.
func (o *Options) refuseJobFlags(with string) error {
	own := map[string]string{"--attach": "report", "--status": "status json stacks", "--pool-stop": "pool-stop"}
	obeyed := strings.Fields("attach stop restart enter rank head v remote-shell remote-shell-args launcher daemon host-timeout " + own[with])
	for _, names := range slices.Sorted(maps.Keys(o.given)) {
		if name, _, _ := strings.Cut(names, " "); !slices.Contains(obeyed, name) {
			return fmt.Errorf("%s has no effect with %s, which starts no job; drop it, or give it when you start one", dashed(name), with)
		}
	}
	return nil
}

// PrepareLogin completes those settings of o.Job that say how to log in.
func (o *Options) PrepareLogin() error {
	if err := o.applySettings(); err != nil {
		return err
	}
	return o.chooseTransport(nil)
}

// NamesLogin reports whether a flag says how to log in.
func (o *Options) NamesLogin() bool {
	return o.given["remote-shell"] || o.given["remote-shell-args"] || o.given["launcher"]
}

// RemoteShell returns the command by which a prepared job logs in, or nil if it
// uses the built-in client or a scheduler.
func (o *Options) RemoteShell() []string {
	if shell, ok := o.Job.Transport.(interface{ Command() []string }); ok {
		return slices.Clone(shell.Command())
	}
	return nil
}
