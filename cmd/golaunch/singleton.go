package main

import (
	"bufio"
	"context"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"net"
	"os"
	"slices"
	"strconv"
	"strings"
	"sync/atomic"
	"syscall"
	"time"

	"github.com/golaunch/golaunch/internal/cli"
	"github.com/golaunch/golaunch/internal/proc"
	"github.com/golaunch/golaunch/internal/rankenv"
	"github.com/golaunch/golaunch/internal/role"
	"github.com/golaunch/golaunch/launcher"
)

// An MPICH program that was started with no launcher, a singleton, needs one
// as soon as it spawns or asks for the universe size. It listens on a port and
// runs this as its child:
//
//	mpiexec -pmi_args PORT default_interface default_key PID
//
// We then run a job whose only rank is a proxy for the singleton, and relays
// between that port and its own PMI socket. The rest is an ordinary spawn.

// proxyArg makes this program that rank.
const proxyArg = "--golaunch-singleton-proxy"

// singletonGrace is the time from TERM to KILL, as for any rank.
const singletonGrace = 10 * time.Second

// singleton acts as the launcher or as the proxy, if args ask for one.
func singleton(args []string) (code int, ok bool) {
	con := newConsole()
	switch {
	case len(args) == 3 && args[0] == proxyArg:
		pid, _ := strconv.Atoi(args[2]) // 0 if unknown
		err := runProxy(args[1], pid)
		if errors.Is(err, errUnfinalized) {
			return unfinalizedCode, true
		} else if err != nil {
			con.report(describe(failed(err)))
		}
		return launcher.ExitCode(err), true
	case len(args) == 0 || args[0] != "-pmi_args":
		return 0, false
	}

	port, err := singletonPort(args[1:])
	if err != nil {
		con.report(describe(failed(err)))
		return launcher.ExitCode(err), true
	}
	pid := listeningParent(port)
	proc.CloseInherited() // or its port would outlast the singleton, and the reader of one of its pipes never see the end
	report := serveSingleton(port, pid, con)
	if report.Err != nil {
		con.report(describe(report))
		endParent(pid)
	}
	return launcher.ExitCode(report.Err), true
}

func singletonPort(args []string) (int, error) {
	if len(args) == 4 {
		if port, err := strconv.ParseUint(args[0], 10, 16); err == nil && port != 0 {
			return int(port), nil
		}
	}
	return 0, fmt.Errorf("-pmi_args needs a port, an interface, a key and a process id, not %q; it is for MPICH's own use, so start the program with golaunch -n 1 instead", args)
}

// listeningParent returns the singleton's process id, or 0 if our parent is
// someone else. PID is no help, as MPICH 5 passes our own. But the singleton
// leaks its listening socket to us, and only it can have the same one.
func listeningParent(port int) int {
	parent := os.Getppid()
	fds, _ := proc.Descriptors() // without them, nobody is signalled
	for _, fd := range fds {
		addr, _ := syscall.Getsockname(fd)
		if addr, ok := addr.(*syscall.SockaddrInet4); !ok || addr.Port != port {
			continue
		}
		ours, err := os.Readlink(fmt.Sprintf("/proc/self/fd/%d", fd))
		theirs, _ := os.Readlink(fmt.Sprintf("/proc/%d/fd/%d", parent, fd))
		if err == nil && ours == theirs {
			return parent
		}
	}
	return 0
}

// serveSingleton runs the job, until the singleton and all that it spawned have ended.
func serveSingleton(port, pid int, con *console) *launcher.Report {
	self, err := role.Self()
	if err != nil {
		return failed(fmt.Errorf("cannot find this program, to serve a spawn: %w; start the program with golaunch -n 1", err))
	}
	job := launcher.Command(context.Background(), self, proxyArg, strconv.Itoa(port), strconv.Itoa(pid))
	job.Stdout, job.Stderr = con.stdout(), con
	job.Logger = con.logger(slog.LevelWarn)
	if size := os.Getenv("MPIEXEC_UNIVERSE_SIZE"); size != "" && !strings.EqualFold(size, "system") {
		job.Universe, err = strconv.Atoi(size)
		if err != nil {
			return failed(fmt.Errorf("MPIEXEC_UNIVERSE_SIZE is %q; set it to a number of ranks, or unset it", size))
		}
	}
	if err := cli.FollowVariables(job, os.Environ()); err != nil { // it may be about another kind of job
		job.Logger.Warn("the variables for a time limit and a remote shell are not followed", "error", err)
	}

	var spawned atomic.Int64 // ranks that are running
	job.Notify = func(e launcher.Event) {
		if e.Job != 0 && e.Kind == launcher.RankStarted {
			spawned.Add(1)
		} else if e.Job != 0 && e.Kind == launcher.RankExited && e.Pid != 0 {
			spawned.Add(-1)
		}
	}
	// With none, a signal for the whole process group is the singleton's to handle. It needs us until it finalizes.
	con.ignoresEndings = func() bool { return spawned.Load() == 0 && !con.interrupted.Load() }
	finish, err := start(job, con)
	if err != nil {
		return failed(err)
	}
	defer finish()
	report := job.Report()

	// Nobody has heard of the proxy, so its failures are told as the singleton's.
	e, ok := errors.AsType[*launcher.RankError](report.Err)
	switch {
	case !ok || e.Job != 0:
	case e.Kind != launcher.KindExit || e.ExitCode != unfinalizedCode:
		e.Program, e.Pid = "the program that spawns", pid
	case slices.ContainsFunc(report.Ranks, func(r launcher.Result) bool { return r.State == launcher.Stopped }):
		return failed(errors.New("the spawned ranks were stopped, because their parent ended without MPI_Finalize; see its own output for why"))
	default:
		return failed(nil) // it harmed nobody, and has its own exit status
	}
	return report
}

// endParent ends the singleton, which would wait for ever on a job that has
// failed. While it is our parent, its id cannot be another's.
func endParent(pid int) {
	gone := func() bool { return pid == 0 || os.Getppid() != pid }
	if gone() {
		return
	}
	_ = syscall.Kill(pid, syscall.SIGTERM)
	for deadline := time.Now().Add(singletonGrace); !gone(); time.Sleep(20 * time.Millisecond) {
		if time.Now().After(deadline) {
			_ = syscall.Kill(pid, syscall.SIGKILL)
			return
		}
	}
}

var errUnfinalized = errors.New("the singleton left without MPI_Finalize")

// unfinalizedCode is the exit code by which the proxy reports that.
const unfinalizedCode = 1

// runProxy relays the singleton's PMI connection for as long as it lasts.
func runProxy(port string, pid int) error {
	conn, err := net.Dial("tcp", net.JoinHostPort("127.0.0.1", port))
	if err != nil {
		return fmt.Errorf("cannot reach the program that asked for a launcher: %w; start it with golaunch -n 1", err)
	}
	defer conn.Close()
	requests := bufio.NewReader(conn)
	if pid != 0 {
		go func() { // ends with the process
			for !proc.HasEnded(pid) {
				time.Sleep(250 * time.Millisecond)
			}
			_ = conn.(*net.TCPConn).CloseRead() // a child of it may hold the other end
		}()
	}

	fmt.Fprintln(conn, "cmd=singinit authtype=none") // a failure shows in the answer
	if answer, _ := requests.ReadString('\n'); !strings.HasPrefix(answer, "cmd=singinit ") {
		return fmt.Errorf("the program that asked for a launcher answered %.80q, and not as MPICH does; start it with golaunch -n 1", answer)
	}
	fmt.Fprintln(conn, "cmd=singinit_info versionok=yes stdio=no kvsname="+os.Getenv("GOLAUNCH_JOB_ID"))

	server := os.NewFile(rankenv.PMIFD, "PMI_FD")
	go func() { _, _ = io.Copy(conn, server) }()
	finalized := false
	for {
		line, err := requests.ReadString('\n')
		if err != nil {
			break
		}
		finalized = strings.TrimSpace(line) == "cmd=finalize"
		if _, err := server.WriteString(line); err != nil {
			break
		}
	}
	if !finalized {
		return errUnfinalized
	}
	return nil
}
