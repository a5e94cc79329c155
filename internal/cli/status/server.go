// Package status is both ends of golaunch --status. The head of each job listens
// on a Unix socket, in a folder that only its user can open. Both ends also ask
// the kernel whether the other is the same user.
package status

import (
	"context"
	"encoding/json"
	"io"
	"net"
	"os"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/golaunch/golaunch/internal/cli/store"
	"github.com/golaunch/golaunch/internal/cli/stray"
	"github.com/golaunch/golaunch/internal/hook"
	"github.com/golaunch/golaunch/internal/peer"
	"github.com/golaunch/golaunch/internal/words"
	"github.com/golaunch/golaunch/launcher"
)

const (
	// listenDelay spares a short job the cost of a socket.
	listenDelay = 500 * time.Millisecond

	// summaryWait and viewWait are how long each answer may take.
	// The second allows for silent hosts, and for stacks.
	summaryWait = 3 * time.Second
	viewWait    = 40 * time.Second

	maxCallers = 8
)

// A caller sends one request, as JSON. It gets a jobSummary at once,
// and then a jobView if it asked for one. That of Restart or Enter has only its outcome.
type request struct {
	View, Stacks, Restart bool
	RestartRank           *int          `json:",omitempty"` // without Restart, which an older head would obey
	Enter                 *enterRequest `json:",omitempty"`
}

type jobSummary struct {
	Job          int       `json:"job"`
	State        string    `json:"state"`
	Started      time.Time `json:"started,omitzero"`
	Restarts     int       `json:"restarts"`
	Hosts        int       `json:"hosts"`
	Ranks        int       `json:"ranks"`
	RanksRunning int       `json:"ranks_running"`
	Command      string    `json:"command"`

	// Only a detached job has these.
	Name       string    `json:"name,omitempty"`
	Head       string    `json:"head,omitempty"`
	Ended      time.Time `json:"ended,omitzero"`
	ExitCode   *int      `json:"exit_code,omitempty"`
	OutputLost []string  `json:"output_lost,omitempty"`
}

type jobView struct {
	Text      string
	Snapshot  json.RawMessage
	Err       string
	Restarted bool
	Entered   bool
}

// Serve answers golaunch --status for a job that has just started.
// When the function that it returns has, nothing is left of that.
// Beside the socket it keeps the tracker's record, for --stop.
func Serve(job *launcher.Job, hosts *stray.Tracker, enter hook.Enter) (stop func()) {
	s := &server{job: job, hosts: hosts, enter: enter}
	if job.Reconnect > 0 { // its ranks outlive a head that is killed, however soon
		return s.serveAfter(0)
	}
	return s.serveAfter(listenDelay)
}

// ServeDetached is like Serve, for a job that keeps its record elsewhere.
func ServeDetached(job *launcher.Job, kept *store.Job, enter hook.Enter) (stop func()) {
	return (&server{job: job, enter: enter, name: kept.FullName(), host: kept.Host}).serveAfter(0)
}

func (s *server) serveAfter(delay time.Duration) (stop func()) {
	s.started = time.Now()
	ctx, cancel := context.WithCancel(context.Background())
	ended := make(chan struct{})
	timer := time.AfterFunc(delay, func() {
		defer close(ended)
		s.serve(ctx, userDir())
	})
	return func() {
		cancel()
		if !timer.Stop() {
			<-ended
		} else {
			Tidy() // as a job that listens has
		}
	}
}

type server struct {
	job     *launcher.Job
	hosts   *stray.Tracker
	started time.Time

	enter   hook.Enter
	entered atomic.Int32 // commands that run

	name, host string // of a detached job
}

func (s *server) serve(ctx context.Context, dir socketDir) {
	sock := newSocket(dir.socket(os.Getpid()), dir.listen)
	if _, err := sock.renew(); err != nil && s.name != "" {
		s.job.Logger.Warn("--status, --enter and --restart cannot reach this job until there is room for its socket; GOLAUNCH_STATUS_DIR names another folder", "error", err)
	} else if err != nil {
		s.job.Logger.Debug("--status does not show this job", "error", err)
	}
	defer dir.removeIfEmpty()
	var callers sync.WaitGroup
	callers.Go(func() {
		turns := make(chan struct{}, maxCallers)
		for conn := sock.accept(); conn != nil; conn = sock.accept() {
			turns <- struct{}{}
			callers.Go(func() { s.answer(ctx, conn, sync.OnceFunc(func() { <-turns })) })
		}
	})
	if s.hosts != nil {
		s.keepRecord(ctx, sock)
	}
	<-ctx.Done()
	sock.close()
	callers.Wait()
}

// answer ignores the errors of conn, which only the caller could care about.
// It calls endTurn when another caller may take this one's place.
func (s *server) answer(ctx context.Context, conn *net.UnixConn, endTurn func()) {
	defer endTurn()
	defer conn.Close()
	defer context.AfterFunc(ctx, func() { conn.Close() })()
	_ = conn.SetReadDeadline(time.Now().Add(summaryWait))
	_ = conn.SetWriteDeadline(time.Now().Add(viewWait))
	if _, err := peer.Verify(conn); err != nil {
		s.job.Logger.Debug("refused a caller of --status", "error", err)
		return
	}
	var req request
	if json.NewDecoder(io.LimitReader(conn, 1024)).Decode(&req) != nil {
		return
	}
	enc := json.NewEncoder(conn)
	enc.SetEscapeHTML(false)
	if enc.Encode(s.summary()) != nil || !req.View {
		return
	}
	if req.Enter != nil {
		endTurn()
		s.serveEnter(ctx, conn, req.Enter)
		return
	}
	var view jobView
	if req.Restart || req.RestartRank != nil {
		if err := s.restart(req.RestartRank); err != nil {
			view.Err = err.Error()
		}
		view.Restarted = view.Err == ""
		_ = enc.Encode(view)
		return
	}
	snapshot, err := s.job.Inspect(ctx, req.Stacks)
	if err == nil {
		view.Text = snapshot.String() + "\n" + rankTable(snapshot)
		view.Snapshot, err = snapshot.MarshalJSON()
	}
	if err != nil {
		view.Err = err.Error()
	}
	_ = enc.Encode(view)
}

func (s *server) restart(rank *int) error {
	if rank == nil {
		return s.job.Restart()
	}
	return s.job.RestartRank(*rank)
}

func (s *server) summary() jobSummary {
	now := s.job.Status()
	return jobSummary{
		Job: os.Getpid(), State: string(now.State), Started: s.started.Truncate(time.Second), Restarts: now.Restarts,
		Hosts: now.Hosts, Ranks: now.Ranks, RanksRunning: now.RanksRunning, Command: Command(s.job),
		Name: s.name, Head: s.host,
	}
}

// Command returns a job's programs on one line.
func Command(job *launcher.Job) string {
	var commands []string
	for _, p := range job.Programs {
		commands = append(commands, words.Command(p.Args))
	}
	return strings.Join(commands, " : ")
}
