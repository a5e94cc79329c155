package main

import (
	"bytes"
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"net"
	"os"
	"os/exec"
	"slices"
	"strings"
	"syscall"
	"time"

	"github.com/golaunch/golaunch/internal/cli"
	"github.com/golaunch/golaunch/internal/cli/call"
	"github.com/golaunch/golaunch/internal/cli/status"
	"github.com/golaunch/golaunch/internal/cli/stray"
	"github.com/golaunch/golaunch/internal/lease"
	"github.com/golaunch/golaunch/internal/maxprocs"
	"github.com/golaunch/golaunch/internal/proc"
	"github.com/golaunch/golaunch/internal/proto"
	"github.com/golaunch/golaunch/internal/role"
	"github.com/golaunch/golaunch/internal/scheduler"
	"github.com/golaunch/golaunch/launcher"
)

// A pool with a name is a process of its own, which the first job starts. That
// gives it a cli.PoolSpec on stdin, and its listening socket as poolSocketFD.
// A head on another host adds poolCallFD, which leads to its caller.
const (
	roleLeavePool = "--golaunch-leave-pool"
	rolePool      = "--golaunch-pool"
	poolSocketFD  = 3
	poolCallFD    = 4
)

// A poolStarter starts the process of a pool, with its descriptors from poolSocketFD on.
type poolStarter func(spec *cli.PoolSpec, files ...*os.File) error

// joinPool gives the job its pool, if it names one.
func joinPool(opts *cli.Options, start poolStarter) (err error) {
	if opts.Pool == "" {
		return nil
	}
	session := opts.Session
	if session == nil {
		if _, err := endKilledPools(opts.Pool, call.SettingsOf(opts.Job)); err != nil {
			opts.Job.Logger.Warn(err.Error())
		}
		var spec *cli.PoolSpec
		session, err = status.JoinPool(opts.Pool, func(socket *os.File) error {
			spec = opts.PoolSpec()
			return start(spec, socket)
		})
		if err != nil {
			return err
		}
		if spec != nil && len(spec.Hosts) == 0 { // the job may count on a pool that has ended
			opts.Job.Logger.Warn("no pool " + opts.Pool + " was running and this job names no hosts, so the new pool has only this host, with one slot; name its hosts with -H or --hostfile")
		}
	}
	maxprocs.Economize()
	opts.Job.Pool = lease.Library.Use(session).(*launcher.Pool)

	ours := opts.PoolSettings()
	maps.DeleteFunc(ours, func(flag, value string) bool { return session.Settings[flag] == value })
	if t := opts.Job.HostTimeout; t > session.HostTimeout { // a shorter one is the job's own to keep
		ours["--host-timeout"] = t.String()
	}
	if len(ours) > 0 {
		opts.Job.Logger.Warn(fmt.Sprintf("pool %s keeps the settings that it was started with, and not this job's %s; to change them, end it with golaunch --pool-stop %s",
			opts.Pool, strings.Join(slices.Sorted(maps.Keys(ours)), ", "), strings.TrimSuffix(opts.Pool+" --head "+opts.Head, " --head ")))
	}
	return nil
}

// startPool starts a process that holds nothing of ours, and that we leave to init.
func startPool(spec *cli.PoolSpec, files ...*os.File) error {
	self, err := role.Self()
	if err != nil {
		return err
	}
	var input bytes.Buffer
	if err := json.NewEncoder(&input).Encode(spec); err != nil {
		return err
	}
	_ = proc.SealDescriptors() // ranks need /dev/fd too, and their daemon has the words
	var complaint bytes.Buffer
	cmd := &exec.Cmd{
		Path: self, Args: []string{os.Args[0], roleLeavePool}, Stdin: &input, Stderr: &complaint,
		ExtraFiles: files, SysProcAttr: &syscall.SysProcAttr{Setsid: true},
	}
	if err := cmd.Run(); err != nil {
		return errors.New(cmp.Or(complaint.String(), err.Error()))
	}
	return nil
}

// leavePool starts the pool, which inherits the descriptors from poolSocketFD on, and ends. A child of the first
// job would die with that under ctest and others that kill a process's descendants.
func leavePool() int {
	self, err := role.Self()
	if err == nil {
		cmd := &exec.Cmd{Path: self, Args: []string{os.Args[0], rolePool}, Stdin: os.Stdin, SysProcAttr: &syscall.SysProcAttr{Setsid: true}}
		proc.WithSlack(proc.PoolSlack, func() { err = cmd.Start() })
	}
	if err != nil {
		fmt.Fprint(os.Stderr, err)
		return proto.CodeLauncher
	}
	return 0
}

// servePool is the main function of a pool's process. It has nowhere to print,
// so jobs learn why it could not open when they connect.
func servePool() int {
	proc.Rename()
	signals, _ := catchEndings()
	var spec cli.PoolSpec
	listener, err := status.NewPoolListener(os.NewFile(poolSocketFD, "socket"))
	if err != nil {
		return proto.CodeLauncher
	}
	job, file := scheduler.Identify(os.Getenv)
	var pool *lease.Pool
	if err = json.NewDecoder(os.Stdin).Decode(&spec); err == nil {
		o := lease.Options{Name: spec.Name, Allocation: job, Build: status.Build(), Settings: spec.Settings, Idle: spec.Idle, Closing: listener.Close}
		if spec.Reconnect > 0 && !spec.Scheduler { // otherwise its daemons end with it
			dir, _ := os.Getwd() // without it, only relative names are not found
			hosts := stray.Track(&o.Hooks, stray.Record{RemoteShell: spec.RemoteShell, Dir: dir})
			defer listener.KeepRecord(hosts, spec.Reconnect+cmp.Or(spec.HostTimeout, time.Minute))()
		}
		pool, err = openPool(&spec, o)
	}
	if err != nil {
		refuseOneJob(listener, err)
		return proto.CodeLauncher
	}
	maxprocs.Economize()
	go listener.Serve(pool.Serve)
	if _, err := os.Stat(file); err == nil { // a head's host need not have it
		go closeWithout(file, pool)
	}
	select {
	case <-signals:
		pool.Close()
	case <-pool.Done():
	}
	return 0
}

// refuseOneJob tells the job that has started a pool why that cannot be opened.
// The next job may have other settings, and must start its own.
func refuseOneJob(listener *status.PoolListener, why error) {
	defer listener.Close()
	ctx, told := context.WithTimeout(context.Background(), 10*time.Second) // it may have been killed
	defer told()
	go listener.Serve(func(conn net.Conn) {
		if lease.Refuse(conn, why, listener.Close) {
			told()
		}
	})
	<-ctx.Done()
}

func openPool(spec *cli.PoolSpec, o lease.Options) (_ *lease.Pool, err error) {
	p := &launcher.Pool{
		Hosts: spec.Hosts, FanOut: spec.FanOut, Daemons: spec.Daemons,
		HostTimeout: spec.HostTimeout, Reconnect: spec.Reconnect, WaitForHosts: spec.WaitForHosts,
	}
	if spec.RemoteShell != nil {
		p.Transport = launcher.RemoteShell(spec.RemoteShell...)
	} else if spec.Scheduler {
		if _, p.Transport, err = launcher.Allocation(); err != nil {
			return nil, err
		}
	}
	if spec.Head != "" {
		if err := useCaller(p, spec.Head); err != nil {
			return nil, err
		}
	}
	return lease.Library.Open(p, o)
}

// closeWithout closes a pool when its allocation's file is gone.
func closeWithout(file string, pool *lease.Pool) {
	for range time.Tick(2 * time.Second) {
		if _, err := os.Stat(file); errors.Is(err, fs.ErrNotExist) {
			pool.Close()
		}
	}
}

func stopPool(opts *cli.Options, con *console) error {
	if err := opts.CheckPoolStop(); err != nil {
		return err
	}
	startLogging(opts, con)
	ran, err := status.StopPool(opts.PoolStop)
	killed, killedErr := endKilledPools(opts.PoolStop, call.SettingsOf(opts.Job))
	if !ran && !killed && err == nil { // a script must not fail because its pool had been idle
		opts.Job.Logger.Warn("no pool " + opts.PoolStop + " of yours runs on this host; golaunch --status lists them")
	}
	return errors.Join(err, killedErr)
}

// endKilledPools kills the daemons that wait for a pool to reconnect, though its
// process is gone. Their ranks have the slots that a new pool would give out.
func endKilledPools(name string, login call.Settings) (found bool, err error) {
	records := status.KilledPools(name)
	for _, r := range records {
		if endErr := r.End(context.Background(), login, true); endErr != nil {
			err = fmt.Errorf("pool %s was killed, and %w\n  try golaunch --pool-stop %[1]s when they can be reached", name, endErr)
		} else {
			r.Remove()
		}
	}
	return len(records) > 0, err
}
