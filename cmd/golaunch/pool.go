package main

import (
	"bytes"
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
	"github.com/golaunch/golaunch/internal/cli/status"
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
	rolePool     = "--golaunch-pool"
	poolSocketFD = 3
	poolCallFD   = 4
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
		session, err = status.JoinPool(opts.Pool, func(socket *os.File) error { return start(opts.PoolSpec(), socket) })
		if err != nil {
			return err
		}
	}
	maxprocs.Economize()
	opts.Job.Pool = lease.Library.Use(session).(*launcher.Pool)

	ours := opts.PoolSettings()
	maps.DeleteFunc(ours, func(flag, value string) bool { return session.Settings[flag] == value })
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
	cmd := &exec.Cmd{
		Path: self, Args: []string{os.Args[0], rolePool}, Stdin: &input,
		ExtraFiles: files, SysProcAttr: &syscall.SysProcAttr{Setsid: true},
	}
	proc.WithWideSlack(func() { err = cmd.Start() })
	if err != nil {
		return err
	}
	go func() { _ = cmd.Wait() }() // should it end first
	return nil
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
		pool, err = openPool(&spec, lease.Options{
			Name: spec.Name, Allocation: job, Build: status.Build(), Settings: spec.Settings, Idle: spec.Idle, Closing: listener.Close,
		})
	}
	if err != nil {
		time.AfterFunc(time.Second, listener.Close)
		listener.Serve(func(conn net.Conn) { lease.Refuse(conn, err) })
		return proto.CodeLauncher
	}
	maxprocs.Economize()
	go listener.Serve(pool.Serve)
	if file != "" {
		go closeWithout(file, pool)
	}
	select {
	case <-signals:
		pool.Close()
	case <-pool.Done():
	}
	return 0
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
	found, err := status.StopPool(opts.PoolStop)
	if !found && err == nil { // a script must not fail because its pool had been idle
		con.logger(opts.Level).Warn("no pool " + opts.PoolStop + " of yours runs on this host; golaunch --status lists them")
	}
	return err
}
