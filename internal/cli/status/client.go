package status

import (
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"net"
	"os"
	"syscall"
	"time"

	"github.com/golaunch/golaunch/internal/cli/store"
	"github.com/golaunch/golaunch/internal/peer"
	"github.com/golaunch/golaunch/internal/words"
)

// ErrNoJob is the error for a number that is no running job's.
var ErrNoJob = errors.New("no such job of yours runs on this host; golaunch --status lists them")

// dial also returns the id that the head has here, as the kernel tells it.
func dial(dir socketDir, number int) (conn net.Conn, pid int, err error) {
	conn, err = net.DialTimeout("unix", dir.socket(number), summaryWait)
	if errors.Is(err, syscall.ECONNREFUSED) || errors.Is(err, fs.ErrNotExist) {
		return nil, 0, ErrNoJob
	} else if err != nil {
		return nil, 0, err
	}
	if pid, err = peer.Verify(conn.(*net.UnixConn)); err != nil {
		conn.Close()
		return nil, 0, err
	}
	return conn, pid, nil
}

// Knows reports whether a job has a socket that is listened on, or a record beside it.
func Knows(number int) bool {
	conn, _, err := dial(userDir(), number)
	if err == nil {
		conn.Close()
	}
	return !errors.Is(err, ErrNoJob) || len(Records(number)) > 0
}

// dialNamed is dial for a number that the user has given. It waits for a job
// that is too young to have a socket.
func dialNamed(dir socketDir, number int) (conn net.Conn, pid int, err error) {
	for deadline := time.Now().Add(2 * listenDelay); ; time.Sleep(20 * time.Millisecond) {
		if err := dir.verify(); err != nil && !errors.Is(err, fs.ErrNotExist) {
			return nil, 0, err
		}
		conn, pid, err = dial(dir, number)
		if !errors.Is(err, ErrNoJob) || syscall.Kill(number, 0) != nil || time.Now().After(deadline) {
			return conn, pid, err
		}
	}
}

// Head returns the process id of a running job's head, which need not answer.
func Head(number int) (pid int, err error) {
	conn, pid, err := dialNamed(userDir(), number)
	if err != nil {
		return 0, err
	}
	conn.Close()
	if pid == 0 {
		return 0, errors.New("its head runs in another container; stop it from there")
	}
	return pid, nil
}

type dialer func(dir socketDir, number int) (conn net.Conn, pid int, err error)

// query calls a job's head. It reads a view into view unless that is nil.
func query(connect dialer, dir socketDir, number int, req request, view *jobView) (summary jobSummary, err error) {
	conn, _, err := connect(dir, number)
	if err != nil {
		return summary, err
	}
	defer conn.Close()
	_ = conn.SetDeadline(time.Now().Add(summaryWait)) // fails only once closed
	dec := json.NewDecoder(conn)
	err = json.NewEncoder(conn).Encode(req)
	if err == nil {
		err = dec.Decode(&summary)
	}
	if err == nil && view != nil {
		_ = conn.SetDeadline(time.Now().Add(viewWait))
		err = dec.Decode(view)
	}
	if errors.Is(err, io.EOF) || errors.Is(err, syscall.ECONNRESET) || errors.Is(err, syscall.EPIPE) {
		return summary, ErrNoJob // it has just ended
	}
	return summary, err
}

// Restart asks a running job's head to restart it, or only one rank.
func Restart(number int, rank *int) error {
	var view jobView
	switch _, err := query(dialNamed, userDir(), number, request{View: true, Restart: rank == nil, RestartRank: rank}, &view); {
	case errors.Is(err, os.ErrDeadlineExceeded):
		return fmt.Errorf("it does not answer; if it is suspended, continue it with fg or kill -CONT %d", number)
	case err != nil:
		return err
	case view.Err != "":
		return errors.New(view.Err)
	case !view.Restarted:
		return errors.New("its head is an older golaunch, which cannot; stop the job, and start it anew")
	}
	return nil
}

// Show returns what the ranks of a job are doing. Kept is nil unless it is detached.
func Show(pid int, kept *store.Job, stacks, asJSON bool) (string, error) {
	dir := userDir()
	if _, err := dir.jobs(); err != nil {
		return "", err
	}
	connect := dialNamed
	if kept != nil {
		connect = dial // a detached head listens at once
		summary, err := summarize(kept)
		if err != nil {
			return "", err
		} else if summary.State != silent {
			return showWithoutHead(summary, kept, asJSON)
		}
	}
	var view jobView
	summary, err := query(connect, dir, pid, request{View: true, Stacks: stacks}, &view)
	if kept != nil {
		summary.addFrom(kept)
		if now, lookErr := summarize(kept); (err != nil || view.Err != "") && lookErr == nil && (now.State != silent || errors.Is(err, ErrNoJob)) {
			return showWithoutHead(now, kept, asJSON) // it has just ended, or has its socket in another folder
		}
	}
	switch {
	case errors.Is(err, ErrNoJob):
		if records := Records(pid); len(records) > 0 {
			return showWithoutHead(records[0].summary(), nil, asJSON)
		}
		return "", fmt.Errorf("job %d: %w", pid, err)
	case err != nil:
		return "", fmt.Errorf("job %d does not answer: %w; if it is suspended, continue it with fg or kill -CONT %[1]d", pid, err)
	case view.Err != "":
		return "", fmt.Errorf("job %d: %s", pid, view.Err)
	case asJSON:
		return words.JSON(struct {
			jobSummary
			Snapshot json.RawMessage `json:"snapshot"`
		}{summary, view.Snapshot})
	}
	return jobTable{summary}.text() + "\n" + view.Text, nil
}

// showWithoutHead is Show for a job whose head cannot be asked.
func showWithoutHead(summary jobSummary, kept *store.Job, asJSON bool) (string, error) {
	if asJSON {
		return words.JSON(summary)
	}
	if summary.ExitCode == nil {
		return jobTable{summary}.text(), nil
	}
	text := endedTable{summary}.text()
	if _, outcome, err := kept.Look(); err == nil && outcome.Message != "" {
		text += "\n" + outcome.Message
	}
	return text, nil
}
