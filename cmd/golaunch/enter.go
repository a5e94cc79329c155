package main

import (
	"errors"
	"fmt"
	"io"
	"os"
	"os/signal"
	"syscall"

	"golang.org/x/term"

	"github.com/golaunch/golaunch/internal/cli/call"
	"github.com/golaunch/golaunch/internal/cli/status"
	"github.com/golaunch/golaunch/internal/cli/terminal"
	"github.com/golaunch/golaunch/internal/remoteio"
)

// This file is the client of --enter. Its stream leads through the job's status
// socket to the rank's daemon, and first through a call if the head is on another host.

// enter enters a job whose head is on this host.
func (q *query) enter() (*call.Result, error) {
	number, err := q.runningHead()
	if err != nil {
		return nil, err
	}
	conn, err := status.Enter(number, *q.opts.Rank)
	if err != nil {
		return nil, fmt.Errorf("job %v: %w", q.ref, err)
	}
	return q.useStream(conn)
}

// enterThere enters a job through a call, which do makes.
func (q *query) enterThere(c *call.Call, do func() (*call.Result, error)) (*call.Result, error) {
	type answer struct {
		result *call.Result
		err    error
	}
	answered := make(chan answer, 1)
	go func() { // ends with the call
		result, err := do()
		answered <- answer{result, err}
	}()
	conn, err := c.OpenStream()
	var result *call.Result
	if err == nil {
		result, err = q.useStream(conn)
	}
	if err == nil && q.answer == nil {
		return result, nil
	}
	// The other end knows better why the stream has ended, if it was refused.
	if a := <-answered; a.err != nil || a.result.Code != 0 {
		return a.result, a.err
	}
	return result, err
}

// useStream runs the command on conn, or lets our caller do so. It closes conn.
func (q *query) useStream(conn io.ReadWriteCloser) (*call.Result, error) {
	defer conn.Close()
	if q.answer == nil {
		return q.runCommand(conn)
	}
	caller, err := q.answer.AcceptStream()
	if err != nil {
		return nil, err
	}
	remoteio.Splice(caller, conn)
	return new(call.Result), nil
}

func (q *query) runCommand(conn io.ReadWriter) (*call.Result, error) {
	req := &remoteio.Request{Rank: *q.opts.Rank}
	for _, arg := range q.opts.Command {
		req.Args = append(req.Args, []byte(arg))
	}
	signals, stop := catchEndings()
	defer stop()
	suspended := make(chan os.Signal, 1)
	var t *terminal.Terminal
	if term.IsTerminal(0) && term.IsTerminal(1) {
		req.Terminal, t = terminal.Describe(), terminal.New(newStdin(), false, q.opts.Job.Logger)
		defer t.Close()
		signal.Notify(suspended, syscall.SIGTSTP)
	}
	var exit remoteio.Exit
	ended := make(chan error, 1)
	go func() { // after a signal, it ends with the process
		client, err := remoteio.NewClient(conn, req)
		if err == nil {
			exit, err = client.Wait(func() { sendInput(client, t) }, fd1, fd2)
		}
		ended <- err
	}()
	for {
		select {
		case <-suspended:
			t.WhileRestored(stopSelf)
		case caught := <-signals:
			sig := caught.(syscall.Signal)
			return &call.Result{Code: 128 + int(sig), Signal: sig}, nil
		case err := <-ended:
			return q.commandResult(exit, err)
		}
	}
}

// sendInput begins to send a command our stdin, which may be the terminal t.
func sendInput(client *remoteio.Client, t *terminal.Terminal) {
	if t != nil {
		t.Lend(client)
		return
	}
	go func() { // nothing waits for it, since a Read may never return
		_, _ = io.Copy(client, newStdin()) // as for a rank, input that cannot be read has ended
		_ = client.CloseInput()
	}()
}

func (q *query) commandResult(exit remoteio.Exit, err error) (*call.Result, error) {
	if _, ok := errors.AsType[remoteio.WriteError](err); ok {
		return nil, fmt.Errorf("cannot print the command's output: %w; check where it is redirected to", err)
	} else if err != nil {
		q.opts.Job.Logger.Debug("the command's stream has ended", "error", err)
		return nil, fmt.Errorf("job %v has ended or has lost the host of rank %d, and the command ends with that; golaunch --status shows which", q.ref, *q.opts.Rank)
	}
	result := &call.Result{Code: exit.Code}
	if exit.Err != "" {
		result.Message = fmt.Sprintf("golaunch: --enter: job %v, rank %d: %s\n", q.ref, *q.opts.Rank, exit.Err)
	}
	return result, nil
}
