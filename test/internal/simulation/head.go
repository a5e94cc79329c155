//go:build linux

package simulation

import (
	"bytes"
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"net"
	"os"
	"runtime/pprof"
	"time"

	"github.com/golaunch/golaunch/internal/control"
	"github.com/golaunch/golaunch/internal/hostlist"
	"github.com/golaunch/golaunch/internal/output"
	"github.com/golaunch/golaunch/internal/placement"
	"github.com/golaunch/golaunch/internal/pool"
	"github.com/golaunch/golaunch/internal/proto"
	"github.com/golaunch/golaunch/test/internal/proc"
)

const headVariable = "GOLAUNCH_SIMULATION_HEAD"

type headOrders struct {
	Config
	Socket string // where the hosts listen
}

// Init must be called early in main, or in TestMain. In the copy of the program
// that [Run] starts as the head, it never returns.
func Init() {
	text := os.Getenv(headVariable)
	if text == "" {
		return
	}
	var o headOrders
	err := json.Unmarshal([]byte(text), &o)
	if err == nil {
		err = o.run()
	}
	if err != nil {
		fmt.Fprintln(os.Stderr, err)
		os.Exit(1)
	}
	// The figure that wait4 gives would include the parent's size at the fork.
	fmt.Println(proc.Process(os.Getpid()).PeakMemory())
	os.Exit(0)
}

func (o headOrders) run() error {
	if o.Profile != "" {
		f, err := os.Create(o.Profile)
		if err != nil {
			return err
		}
		defer f.Close()
		if err := pprof.StartCPUProfile(f); err != nil {
			return err
		}
		defer pprof.StopCPUProfile()
	}
	var lines lineCount
	stdout := output.NewMerger(&lines, output.Text(nil), func(error) {})
	outcome, err := o.drive(stdout)
	if err := errors.Join(err, stdout.Close()); err != nil {
		return err
	}
	if f := outcome.Cause; f != nil {
		return fmt.Errorf("the run failed: %+v", *f)
	}
	if int(lines) != o.Hosts*o.Ranks {
		return fmt.Errorf("%d ranks printed %d lines", o.Hosts*o.Ranks, lines)
	}
	return nil
}

// drive joins a run to a pool, as package launcher does. It sets no timers,
// since nothing here fails or is stopped.
func (o headOrders) drive(stdout *output.Merger) (control.Outcome, error) {
	const patience = 10 * time.Minute // a host may wait long for its turn at the CPU
	config := control.Config{ID: "simulated", Session: 1, HostTimeout: patience, Job: proto.Prepare{Env: os.Environ()}}
	request := &placement.Request{Programs: []placement.Program{{App: proto.App{Args: []string{"simulated"}}}}}
	for i := range o.Hosts {
		config.Hosts = append(config.Hosts, control.Host{Host: hostlist.Host{Name: fmt.Sprint("simulated", i), Slots: o.Ranks}})
		request.Hosts = append(request.Hosts, placement.Host{Index: i, Slots: o.Ranks})
	}
	var err error
	if config.Plan, err = placement.New(request); err != nil {
		return control.Outcome{}, err
	}
	run, err := control.New(config)
	if err != nil {
		return control.Outcome{}, err
	}
	session := pool.New(pool.Config{
		ID: config.ID, Hosts: config.Hosts, Login: o.login, FanOut: cmp.Or(o.FanOut, pool.DefaultFanOut), Self: true,
		HostTimeout: patience, Mergers: [2]*output.Merger{stdout, stdout}, Log: slog.New(slog.DiscardHandler),
	}).Open(config.Session)

	for events := []control.Event{control.Begin{}}; ; events = session.Take() {
		for _, e := range events {
			for _, a := range run.Step(e) {
				if _, last := a.(control.Flush); last {
					return run.Outcome(), nil
				}
				session.Do(a)
			}
		}
		<-session.Ready()
	}
}

// login connects to the socket, on which each connection is a new host.
func (o headOrders) login(ctx context.Context, _ hostlist.Host, _ string, _ io.Writer) (io.ReadWriteCloser, error) {
	return new(net.Dialer).DialContext(ctx, "unix", o.Socket)
}

type lineCount int

func (n *lineCount) Write(p []byte) (int, error) {
	*n += lineCount(bytes.Count(p, []byte("\n")))
	return len(p), nil
}
