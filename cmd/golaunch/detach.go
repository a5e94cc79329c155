package main

import (
	"context"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"os"
	"slices"
	"syscall"
	"time"

	"golang.org/x/sys/unix"
	"golang.org/x/term"

	"github.com/golaunch/golaunch/internal/cli"
	"github.com/golaunch/golaunch/internal/cli/call"
	"github.com/golaunch/golaunch/internal/hostlist"
	"github.com/golaunch/golaunch/internal/words"
	"github.com/golaunch/golaunch/launcher"
)

// This file is the command's side of --detach, and head.go the other. The head
// reads the same command line again, with our variables and copies of our files.

// maxSentFile bounds each file that is sent to a head on another host.
const maxSentFile = 64 << 20

func detach(opts *cli.Options, args []string, con *console) *call.Result {
	catchBrokenPipe() // the job would run, and nobody know its name
	result, err := callHead(opts, args, con)
	if err != nil {
		return recordFailure(opts.Report, con, err)
	}
	return result
}

func callHead(opts *cli.Options, args []string, con *console) (_ *call.Result, err error) {
	req := &call.Request{Args: args, Env: os.Environ()}
	opts.PoolIsElsewhere = opts.Head != ""
	req.Files = hostlist.Record(func() { err = opts.PrepareForHead() })
	if err != nil {
		return nil, err
	}
	opts.Job.Logger = con.logger(opts.Level)
	defer warnOfLostSignals(opts.Job.Logger)()
	progress := func(text string) { con.setProgress(context.Background(), text) }
	defer progress("")
	listener := call.Listener{Stdout: con.keptStdout(), Stderr: con, Log: con.diagnostics(), Progress: progress}
	if opts.Head == "" {
		c, err := call.Local(opts.Job.StdinRank != launcher.NoRank && !term.IsTerminal(0))
		if err != nil {
			return nil, err
		}
		defer passSignals(c, opts.Job, con)()
		result, err := c.Do(req, listener)
		if err != nil {
			return nil, fmt.Errorf("lost the job's head before its ranks had started: %w; golaunch --status shows what is left", err)
		}
		return result, nil
	}

	if err := packFiles(req, opts.Job); err != nil {
		return nil, err
	}
	head, _ := cli.ParseHead(opts.Head) // the flag has checked it
	dialer := call.NewDialer(headSettings(opts))
	defer dialer.Close()
	c, err := dialer.KeepDialing(head, opts.Job.WaitForHosts)
	if err != nil {
		return nil, &launcher.HostError{Host: head.Name, Err: fmt.Errorf("it cannot be the head: %w", err)}
	}
	c.SignFor(append(namedHosts(opts.Job), opts.BeyondNodes...))
	defer passSignals(c, opts.Job, con)()
	result, err := c.Do(req, listener)
	if err != nil {
		return nil, &launcher.HostError{Host: head.Name, Err: fmt.Errorf(
			"the head was lost before the job's name had come: %w; golaunch --status --head %s shows whether it runs", err, opts.Head)}
	}
	if result.Code == 0 && opts.Job.StdinRank != launcher.NoRank && hasPipedInput() {
		opts.Job.Logger.Warn("the ranks get nothing from the pipe on stdin, since their head is on another host; redirect stdin from a file")
	}
	return result, nil
}

// hasPipedInput reports whether stdin is a pipe that holds data. Scripts are often
// run with one that never will.
func hasPipedInput() bool {
	if info, err := os.Stdin.Stat(); err != nil || info.Mode()&os.ModeNamedPipe == 0 {
		return false
	}
	stdin := []unix.PollFd{{Fd: 0, Events: unix.POLLIN}}
	_, _ = unix.Poll(stdin, 0) // an error leaves no event
	return stdin[0].Revents&unix.POLLIN != 0
}

// headSettings says how to reach a head's host, which no scheduler does for us.
func headSettings(opts *cli.Options) call.Settings {
	s := call.SettingsOf(opts.Job)
	if opts.RemoteShell() == nil {
		s.Transport = nil
	}
	return s
}

// packFiles adds to a request what a head on another host cannot open.
func packFiles(req *call.Request, job *launcher.Job) error {
	req.Hops = 1
	dir, err := os.Getwd()
	if err != nil {
		return fmt.Errorf("cannot tell the working directory: %w; change to another", err)
	}
	req.Dir = []byte(dir)
	if info, err := os.Stdin.Stat(); err == nil && info.Mode().IsRegular() && job.StdinRank != launcher.NoRank {
		if req.Stdin, err = readToSend(os.Stdin); err != nil {
			return fmt.Errorf("cannot send stdin to the head: %w; copy the file there and have the program open it, or use --stdin none", err)
		}
	}
	for _, path := range job.Daemons {
		var data []byte
		f, err := os.OpenFile(path, os.O_RDONLY|syscall.O_NONBLOCK, 0) // a named pipe would wait
		if err == nil {
			data, err = readToSend(f)
			f.Close()
		}
		if err != nil {
			return fmt.Errorf("cannot send --daemon %s to the head: %w; name a golaunch binary", path, err)
		}
		req.Daemons = append(req.Daemons, data)
	}
	return nil
}

func readToSend(f *os.File) ([]byte, error) {
	data, err := io.ReadAll(io.LimitReader(f, maxSentFile+1))
	if len(data) > maxSentFile {
		return nil, fmt.Errorf("it is larger than %d MiB", maxSentFile>>20)
	} else if errors.Is(err, syscall.EBADF) { // nohup leaves a stdin that is open only for writing
		return nil, nil
	}
	return data, err
}

// namedHosts returns all that a job's flags name.
func namedHosts(job *launcher.Job) []launcher.Host {
	hosts := slices.Concat(job.Hosts, job.SpareHosts)
	seen := make(map[*launcher.Host]bool) // programs may share a list
	for _, p := range job.Programs {
		if len(p.Hosts) > 0 && !seen[&p.Hosts[0]] {
			hosts, seen[&p.Hosts[0]] = append(hosts, p.Hosts...), true
		}
	}
	for _, pin := range job.Pins {
		hosts = append(hosts, pin.Host)
	}
	return hosts
}

// answerWait is how long a head that was told to stop may take to say that it has,
// beyond the grace period. It may be stuck in a file system.
const answerWait = 20 * time.Second

// passSignals has those that would end us end the launch, in order.
func passSignals(c *call.Call, job *launcher.Job, con *console) (stop func()) {
	signals, stop := catchEndings()
	go func() {
		for sig := range signals {
			wait := answerWait + graceOf(job)
			if con.interrupted.Swap(true) {
				wait = answerWait / 4
			}
			c.Signal(sig.(syscall.Signal))
			time.AfterFunc(wait, func() { c.Abandon(fmt.Errorf("it has not stopped within %v", wait)) }) // harmless once the call has ended
		}
	}()
	return stop
}

// warnOfLostSignals is for those that are meant for the ranks, of which we have none.
func warnOfLostSignals(log *slog.Logger) (stop func()) {
	signals, stop := catch(passedOn)
	go func() {
		for sig := range signals {
			log.Warn(words.Signal(sig.(syscall.Signal)) + " has been lost, since the job is being detached; send it to the job's head once the ranks run")
		}
	}()
	return stop
}
