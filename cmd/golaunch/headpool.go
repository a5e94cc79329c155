package main

import (
	"context"
	"os"
	"slices"
	"time"

	"github.com/golaunch/golaunch/internal/cli"
	"github.com/golaunch/golaunch/internal/cli/call"
	"github.com/golaunch/golaunch/internal/cli/status"
	"github.com/golaunch/golaunch/internal/lease"
	"github.com/golaunch/golaunch/internal/pipes"
	"github.com/golaunch/golaunch/launcher"
)

// With --head, a pool is on the head's host. The head that starts it passes the
// steps of its first logins on to the caller, who must stay until all are made.

// startPool is a poolStarter.
func (h *head) startPool(spec *cli.PoolSpec, files ...*os.File) error {
	if h.transport == nil {
		return startPool(spec, files...)
	}
	ours, theirs, err := pipes.SocketPair()
	if err != nil {
		return err
	}
	defer theirs.Close()
	go h.answer.Share(ours) // ends with the call
	spec.Head = h.opts.Head
	_, h.newPool = h.opts.Job.Transport.(*call.Transport)
	return startPool(spec, append(files, theirs)...)
}

// useCaller is the pool's side of that.
func useCaller(p *launcher.Pool, head string) error {
	a, err := call.Accept(poolCallFD)
	if err != nil {
		return err
	}
	if p.Transport == nil {
		self, _ := cli.ParseHead(head) // the flag has checked it
		p.Transport = a.NewTransport(self, call.Settings{Timeout: p.HostTimeout})
	}
	p.Daemons, err = keepDaemons(a)
	return err
}

// awaitPool returns the status of the pool that this job has started, once that
// satisfies done. It returns false if there is no such pool, or ctx ends first.
func (h *head) awaitPool(ctx context.Context, done func(lease.Status) bool) (lease.Status, bool) {
	for h.newPool && ctx.Err() == nil {
		if s, err := status.Pool(h.opts.Pool); err != nil || done(s) {
			return s, err == nil
		}
		time.Sleep(20 * time.Millisecond)
	}
	return lease.Status{}, false
}

func inState(states ...string) func(lease.HostStatus) bool {
	return func(h lease.HostStatus) bool { return slices.Contains(states, h.State) }
}

// awaitPoolLogins also waits for hosts on which this job has no rank.
func (h *head) awaitPoolLogins(ctx context.Context) {
	h.awaitPool(ctx, func(s lease.Status) bool { return !slices.ContainsFunc(s.Hosts, inState("dialing")) })
}

// finishPoolLogins is for a job that has ended before its caller had the name.
func (h *head) finishPoolLogins() {
	ctx, cancel := context.WithCancel(context.Background())
	defer cancel()
	go func() {
		select {
		case <-h.answer.Signals:
		case <-h.answer.Gone:
		case <-ctx.Done():
		}
		cancel()
	}()
	h.awaitPoolLogins(ctx)
}

// dropPool follows a launch that has failed. It ends a new pool that lacks a host
// and has no other job, since the next try could not sign for that host.
func (h *head) dropPool() {
	ctx, cancel := context.WithTimeout(context.Background(), time.Second) // in which the pool sees this job leave
	defer cancel()
	s, unused := h.awaitPool(ctx, func(s lease.Status) bool { return s.JobsRunning+s.JobsWaiting == 0 })
	if unused && slices.ContainsFunc(s.Hosts, inState("down", "dialing")) {
		_, _ = status.StopPool(h.opts.Pool) // or else it ends when idle
	}
}

// stopPoolThere is --pool-stop with --head.
func stopPoolThere(opts *cli.Options, con *console) *call.Result {
	if err := opts.CheckPoolStop(); err != nil {
		return failure(err)
	}
	return (&query{opts: opts, con: con, ref: cli.JobRef{Head: opts.Head}}).run()
}
