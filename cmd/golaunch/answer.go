package main

import (
	"bytes"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/golaunch/golaunch/internal/cli"
	"github.com/golaunch/golaunch/internal/cli/call"
	"github.com/golaunch/golaunch/internal/cli/stray"
	"github.com/golaunch/golaunch/internal/hostlist"
	"github.com/golaunch/golaunch/internal/rankenv"
	"github.com/golaunch/golaunch/launcher"
)

// answer is the main function of a process that another golaunch has called.
func answer(a *call.Answer) {
	if a.Strays != nil {
		result := new(call.Result)
		if err := stray.EndHere(a.Strays); err != nil {
			result.Code, result.Message = launcher.ExitCode(err), err.Error()
		}
		a.Finish(result)
		return
	}
	to := a.Listener()
	con := &console{out: to.Stdout, err: to.Stderr, caller: &to}
	opts, err := cli.Parse(a.Args, a.Env)
	switch {
	case err != nil:
		a.Finish(failure(err))
	case opts.PoolStop != "":
		adoptAllocation(a.Env)
		a.Finish(failure(stopPool(opts, con)))
	case opts.AsksAboutJob():
		go func() { a.Finish(askFor(a, opts, con)) }() // which may follow a silent job for ever
		<-a.Gone
	default:
		a.Finish(runCalled(a, opts, con))
	}
}

// runCalled runs the caller's command line of --detach.
func runCalled(a *call.Answer, opts *cli.Options, con *console) *call.Result {
	h := &head{answer: a, opts: opts, con: con}
	var env []string
	var noDir error
	if a.Hops > 0 {
		noDir = os.Chdir(string(a.Dir)) // without it, files that are written go to the home
		env = rankenv.Relocate(a.Env, os.Environ())
		opts.Hooks.Relocated = true
		adoptAllocation(env)
		self, _ := cli.ParseHead(opts.Head) // the flag has checked it
		h.transport = a.NewTransport(self, call.Settings{Timeout: a.Timeout, Log: con.logger(opts.Level)})
		opts.Job.Transport = h.transport // unless Prepare chooses another; it may log in, to try a setting
	}
	var err error
	hostlist.Replay(a.Files, func() { err = opts.Prepare() })
	if err == nil && a.Hops > 0 {
		err = h.relocate(env, noDir)
	}
	if err != nil {
		return recordFailure(opts.Report, con, err)
	}
	if !opts.Check && !opts.DryRun {
		return h.run()
	}
	var text bytes.Buffer
	ownStdout = &text
	ended := make(chan *call.Result, 1)
	go func() { ended <- resultOf(launch(opts, con, nil, nil)) }()
	select { // daemons end with their links, and so with us
	case result := <-ended:
		result.Answer = text.String()
		return result
	case sig := <-a.Signals:
		return failure(&launcher.StopError{Signal: sig})
	case <-a.Gone:
		return failure(nil)
	}
}

// adoptAllocation has a head on another host see the caller's scheduler. For all
// else it has the variables of its own login, as those who look for it later will.
func adoptAllocation(env []string) {
	for _, pair := range allocationVariables(env) {
		name, value, _ := strings.Cut(pair, "=")
		_ = os.Setenv(name, value) // it refuses only what is no variable
	}
}

func allocationVariables(env []string) []string {
	return slices.DeleteFunc(slices.Clone(env), func(pair string) bool {
		prefix, _, _ := strings.Cut(pair, "_")
		return !slices.Contains([]string{"SLURM", "PBS", "LSB", "PE", "SGE", "COBALT"}, prefix) && !strings.HasPrefix(pair, "JOB_ID=")
	})
}

// relocate makes the job mean here what it did on the caller's machine.
func (h *head) relocate(env []string, noDir error) (err error) {
	job, dir := h.opts.Job, string(h.answer.Dir)
	shipped := slices.Concat(job.Ship, job.PreloadFiles)
	if noDir != nil && slices.ContainsFunc(shipped, func(path string) bool { return !filepath.IsAbs(path) }) { // "." would be the home
		return fmt.Errorf("with --head, files are shipped from %s, which cannot enter the working directory: %w; copy them there and name them in full, or leave out --head", h.opts.Head, noDir)
	}
	absolute := func(path string) string {
		if filepath.IsAbs(path) || strings.HasPrefix(path+"/", "~/") || len(shipped) > 0 || job.PreloadBinary { // those are each host's own
			return path
		}
		return dir + "/" + path // Join would take .. for the parent of a link
	}
	job.Dir = absolute(job.Dir)
	for i, p := range job.Programs {
		if p.Dir != "" {
			job.Programs[i].Dir = absolute(p.Dir)
		}
	}
	if job.Env == nil && !job.LoginEnv {
		job.Env = env
	}
	job.Stdin = bytes.NewReader(h.answer.Stdin)
	if job.Transport == nil {
		job.Transport = h.transport
	}
	h.opts.SentDaemons = job.Daemons
	job.Daemons, err = keepDaemons(h.answer)
	return err
}

// keepDaemons returns the paths of the files of --daemon that a caller has sent.
func keepDaemons(a *call.Answer) (paths []string, err error) {
	for _, data := range a.Daemons {
		path, err := keepUnnamed(data)
		if err != nil {
			return nil, fmt.Errorf("cannot keep the file of --daemon on the head's host: %w; make room there", err)
		}
		paths = append(paths, path)
	}
	return paths, nil
}

// keepUnnamed returns the path of a file that ends with this process, even if that is killed.
func keepUnnamed(data []byte) (string, error) {
	f, err := os.CreateTemp("", "golaunch-daemon.")
	if err != nil {
		return "", err
	}
	defer f.Close()
	_ = os.Remove(f.Name())
	if _, err := f.Write(data); err != nil {
		return "", err
	}
	fd, err := unix.FcntlInt(f.Fd(), unix.F_DUPFD_CLOEXEC, 0) // which no finalizer closes
	return fmt.Sprintf("/proc/%d/fd/%d", os.Getpid(), fd), err
}
