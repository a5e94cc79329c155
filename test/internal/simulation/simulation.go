//go:build linux

// Package simulation takes a job on thousands of imaginary hosts through
// launch, a barrier with data, and teardown.
//
// The head is a real run and pool, in a process of its own so that its CPU time
// and memory can be read. The hosts are goroutines of the calling process.
// Each is the real daemon, without its keeper. Only logins and ranks are
// pretended: a login is a delay, and a rank is a list of requests.
package simulation

import (
	"bytes"
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"time"

	"github.com/golaunch/golaunch/internal/bootstrap"
)

// A Config describes one run.
type Config struct {
	Hosts     int
	Ranks     int           // on each host; zero means 8
	FanOut    int           // zero means the launcher's default
	Login     time.Duration // how long each takes
	ValueSize int           // what each rank puts; zero means 16 bytes

	// Sample is about how many hosts, evenly spread, store the barrier's data
	// and get every value. Zero means 16. The head sends it to all, but relays pass
	// it on only towards those: it grows with the square of the hosts.
	Sample int

	Profile string // if set, a file for the head's CPU profile
}

// A Result is what a run cost.
type Result struct {
	Launch  time.Duration // from the head's start until every rank has started
	Total   time.Duration // until the head has exited
	HeadCPU time.Duration // user and system
	HeadRSS int           // at its peak, in bytes

	Depth   int // logins between the head and the furthest host
	Sampled int // hosts that checked every value
}

// Run runs a simulation. The program must have called [Init].
func Run(ctx context.Context, c Config) (Result, error) {
	c.Ranks, c.ValueSize, c.Sample = cmp.Or(c.Ranks, 8), cmp.Or(c.ValueSize, 16), cmp.Or(c.Sample, 16)
	if min(c.Hosts, c.Ranks, c.ValueSize, c.Sample) < 1 {
		return Result{}, errors.New("the numbers of a simulation must be positive")
	}
	dir, err := os.MkdirTemp("", "simulation")
	if err != nil {
		return Result{}, err
	}
	defer os.RemoveAll(dir)
	socket := filepath.Join(dir, "hosts")
	listener, err := net.Listen("unix", socket)
	if err != nil {
		return Result{}, err
	}
	ctx, cancel := context.WithCancelCause(ctx)
	defer cancel(nil)
	s := &site{Config: c, fail: cancel, shipper: bootstrap.New(nil, discard)}
	s.tasks.Go(func() { s.accept(listener) })

	orders, _ := json.Marshal(headOrders{c, socket}) // numbers and strings cannot fail
	head := exec.CommandContext(ctx, "/proc/self/exe")
	head.Env = append(os.Environ(), headVariable+"="+string(orders))
	var stderr bytes.Buffer
	head.Stderr = &stderr
	start := time.Now()
	out, err := head.Output()
	total := time.Since(start)
	listener.Close()
	s.tasks.Wait()

	var peak int
	switch {
	case ctx.Err() != nil:
		return Result{}, context.Cause(ctx)
	case err != nil:
		return Result{}, fmt.Errorf("the head failed: %w: %s", err, &stderr)
	}
	if _, err := fmt.Sscan(string(out), &peak); err != nil {
		return Result{}, fmt.Errorf("the head printed %q for its memory", out)
	}
	return Result{
		Launch: s.launched.Sub(start), Total: total,
		HeadCPU: head.ProcessState.UserTime() + head.ProcessState.SystemTime(), HeadRSS: peak,
		Depth: s.depth, Sampled: s.sampled,
	}, nil
}
