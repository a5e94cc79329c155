//go:build linux

package simulation

import (
	"bytes"
	"context"
	"encoding/json"
	"fmt"
	"io"
	"net"
	"os"
	"runtime/pprof"
	"time"

	"github.com/golaunch/golaunch/launcher"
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
	launcher.Init()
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
	job := launcher.Command(context.Background(), "simulated")
	for i := range o.Hosts {
		job.Hosts = append(job.Hosts, launcher.Host{Name: fmt.Sprint("simulated", i), Slots: o.Ranks})
	}
	var lines lineCount
	job.Transport, job.FanOut, job.Stdout = transport(o.Socket), o.FanOut, &lines
	job.HostTimeout = 10 * time.Minute // a host may wait long for its turn at the CPU
	if err := job.Run(); err != nil {
		return err
	}
	if int(lines) != o.Hosts*o.Ranks {
		return fmt.Errorf("%d ranks printed %d lines", o.Hosts*o.Ranks, lines)
	}
	return nil
}

// A transport is the path of a socket, on which each connection is a new host.
type transport string

func (transport) Relays() bool { return true }

func (t transport) Start(ctx context.Context, _ launcher.Host, _ string, _ io.Writer) (io.ReadWriteCloser, error) {
	return new(net.Dialer).DialContext(ctx, "unix", string(t))
}

type lineCount int

func (n *lineCount) Write(p []byte) (int, error) {
	*n += lineCount(bytes.Count(p, []byte("\n")))
	return len(p), nil
}
