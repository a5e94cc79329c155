package main

import (
	"bytes"
	"fmt"
	"io"
	"os"
	"slices"
	"sync"

	"golang.org/x/sys/unix"
	"golang.org/x/term"

	"github.com/golaunch/golaunch/internal/cli"
	"github.com/golaunch/golaunch/internal/cli/terminal"
	"github.com/golaunch/golaunch/internal/hook"
	"github.com/golaunch/golaunch/internal/pipes"
	"github.com/golaunch/golaunch/internal/remoteio"
	"github.com/golaunch/golaunch/launcher"
)

// An interactive is the command's side of --interactive.
type interactive struct {
	rank   int
	con    *console
	screen *terminal.Screen
	files  *rankFiles // may be nil
	told   sync.Once  // of the keys
}

// checkInteractive refuses --interactive before it has cost a login, or started a pool.
func checkInteractive(opts *cli.Options) error {
	if opts.Interactive != nil && !term.IsTerminal(0) {
		return fmt.Errorf("--interactive needs a terminal, and stdin is none; run it at one, as with ssh -t, or feed the rank with --stdin %d", *opts.Interactive)
	}
	return nil
}

// lendTerminal has the job's interactive rank take the terminal whenever it runs.
// It must precede connect, and the caller must close the console's terminal.
func lendTerminal(opts *cli.Options, con *console, files *rankFiles) error {
	out, err := terminalOutput()
	if err != nil {
		return fmt.Errorf("--interactive cannot write to the terminal: %w; leave stderr on it, or open stdin with <>/dev/tty", err)
	}
	in := &interactive{rank: *opts.Interactive, con: con, screen: terminal.NewScreen(pipes.Inherited{File: out}), files: files}
	if term.IsTerminal(2) {
		con.err = in.screen.Others(fd2)
	} else if term.IsTerminal(1) {
		con.out = in.screen.Others(fd1)
	}
	con.terminal = terminal.New(newStdin(), true, opts.Job.Logger)
	opts.Job.StdinRank = launcher.NoRank
	opts.Hooks.Interactive = &hook.Interactive{Rank: in.rank, Serve: in.serve}
	return nil
}

// terminalOutput returns a file, for as long as the process lasts, by which the
// rank is seen even if the output of the others is redirected.
func terminalOutput() (*os.File, error) {
	for fd, f := range slices.Backward([]*os.File{os.Stdin, os.Stdout, os.Stderr}) {
		flags, _ := unix.FcntlInt(uintptr(fd), unix.F_GETFL, 0) // fails only for what is no terminal either
		if term.IsTerminal(fd) && flags&unix.O_ACCMODE != unix.O_RDONLY {
			return f, nil
		}
	}
	return os.OpenFile("/dev/stdin", os.O_WRONLY|unix.O_NOCTTY, 0) // as after </dev/tty
}

// serve returns when a host's stream has ended. If that is too soon, the job reports the host.
func (in *interactive) serve(host string, conn io.ReadWriter) {
	client, err := remoteio.NewClient(conn, &remoteio.Request{Rank: in.rank, Terminal: terminal.Describe()})
	show := writerFunc(func(p []byte) (int, error) {
		if in.files != nil { // closing them reports any error
			_ = in.files.write(launcher.Source{Rank: in.rank, Host: host}, bytes.ReplaceAll(p, []byte("\r\n"), []byte("\n")))
		}
		_, _ = in.screen.Write(p) // a terminal that has hung up must not hold up the rank
		return len(p), nil
	})
	for err == nil {
		var lent bool
		_, err = client.Wait(func() { in.lend(host, client); lent = true }, show, show)
		if lent {
			in.con.terminal.Reclaim(client)
			in.screen.EndLine()
		}
	}
}

func (in *interactive) lend(host string, client *remoteio.Client) {
	in.con.endProgress()
	in.con.terminal.Lend(client)
	in.told.Do(func() {
		in.con.report(fmt.Sprintf("golaunch: rank %d on %s has the terminal; Ctrl-] q ends the job, and Ctrl-] z suspends it\n", in.rank, host))
	})
}
