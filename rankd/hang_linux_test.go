package rankd

import (
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/golaunch/golaunch/internal/proto"
	"github.com/golaunch/golaunch/internal/testenv"
)

const script = "#!/bin/sh\nexit 0\n"

func TestDaemonServesWhileAPrepareHangs(t *testing.T) {
	t.Parallel()
	h := newHost(t)
	h.start(0, 1, "exec sleep 1000")
	next[proto.Progress](h)
	h.write("stuck", script)
	awaitOpen := h.lease("stuck")
	h.send(h.job(1, 1, "./stuck"))
	awaitOpen()
	h.send(&proto.Signal{Name: "SIGTERM", Stop: true})
	next[proto.Exited](h)
	h.send(&proto.Clear{})
	next[proto.Cleared](h)
	h.send(h.job(0, 1, "./stuck"))
	if rest := h.finish(); count[proto.Prepared](rest) > 0 {
		t.Errorf("got %+v", rest)
	}
	h.hasFolders(0)
}

func TestEarlyStartWaitsForTheChecks(t *testing.T) {
	t.Parallel()
	h := newHost(t)
	job := h.job(0, 1, "sh", "-c", "echo $MASTER_ADDR $((MASTER_PORT > 0))")
	job.Families = append(job.Families, "torch")
	h.send(job, &proto.Start{Early: true})
	if _, before := until[proto.Progress](h); count[proto.Prepared](before) != 1 {
		t.Errorf("the rank started after %+v", before)
	}
	contains(t, h.line(), "127.0.0.1 1")
	next[proto.Exited](h)
	h.send(h.job(1, 1, "./absent"), &proto.Start{Job: 1, Early: true})
	contains(t, next[proto.Prepared](h).Err.Text, "absent")
	if rest := h.finish(); count[proto.Exited](rest)+count[proto.RankFault](rest) > 0 {
		t.Errorf("a job that was refused led to %+v", rest)
	}
}

func TestEarlyStartCanBeStoppedWhileItsChecksHang(t *testing.T) {
	t.Parallel()
	h := newHost(t)
	h.write("stuck", script)
	awaitOpen := h.lease("stuck")
	h.send(h.job(0, 2, "./stuck"), &proto.Start{Early: true})
	awaitOpen()
	h.send(&proto.Signal{Name: "SIGUSR1"})
	contains(t, next[proto.Log](h).Text, "SIGUSR1 has been lost")
	h.send(&proto.Signal{Name: "SIGTERM", Stop: true})
	for range 2 {
		if m := next[proto.Exited](h); !m.Evidence.StopRequested {
			t.Errorf("got %+v", m)
		}
	}
	next[proto.OutputDone](h)
	if rest := h.finish(); count[proto.Prepared](rest) > 0 {
		t.Errorf("got %+v", rest)
	}
	h.hasFolders(0)
}

func TestWhatHangsIsGivenUpAfterTheTimeout(t *testing.T) {
	testenv.Long(t, "a timeout to pass")
	t.Parallel()
	h := newHost(t, func(h *host) { h.setup.Timeout, h.setup.Flags = 3*time.Second, true })
	h.write("stuck", script)
	h.prepare(h.job(0, 1, "./stuck"))
	h.lease("stuck")
	h.send(&proto.Start{}, h.job(1, 1, "./stuck"))
	contains(t, next[proto.Prepared](h).Err.Text, "hung file system", "--host-timeout")
	contains(t, next[proto.RankFault](h).Text, "stuck could not be loaded", "--host-timeout")
	next[proto.Exited](h)
	h.finish()
}

func TestRankThatIsStuckBeforeItsExecCanBeEnded(t *testing.T) {
	t.Parallel()
	exits := func(m proto.Message) func(*host) {
		return func(h *host) {
			h.send(m)
			for range 9 {
				if m := next[proto.Exited](h); !m.Evidence.StopRequested {
					h.t.Errorf("got %+v", m)
				}
			}
			h.finish()
		}
	}
	for name, end := range map[string]func(*host){
		"stop":   exits(&proto.Signal{Name: "SIGTERM", Stop: true}),
		"cancel": exits(&proto.Cancel{}),
		"clear": func(h *host) {
			h.send(&proto.Clear{})
			if m := next[proto.Cleared](h); m.Err != "" {
				h.t.Error(m.Err)
			}
		},
		"finish": func(h *host) { h.finish() },
		"lost link": func(h *host) {
			must(h.t, h.conn.Close())
			h.awaitExit()
		},
	} {
		t.Run(name, func(t *testing.T) {
			h := newHost(t)
			h.write("stuck", script)
			h.prepare(h.job(0, 9, "./stuck"))
			awaitOpen := h.lease("stuck")
			h.send(&proto.Start{})
			awaitOpen()
			for range 16 { // enough garbage for a collection
				h.send(&proto.Release{Key: strings.Repeat("x", 1<<20)})
			}
			h.sync()
			end(h)
			h.hasFolders(0)
		})
	}
}

func TestKeeperKillsADaemonThatOutlivesItsLink(t *testing.T) {
	testenv.Long(t, "a timeout to pass")
	t.Parallel()
	h := newHost(t)
	h.start(0, 1, "echo $PPID; echo $$; exec sleep 1000")
	daemon, rank := h.process(), h.process()
	daemon.signal(syscall.SIGSTOP)
	must(t, h.conn.Close())
	h.awaitExit()
	if daemon.alive() || rank.alive() {
		t.Error("the keeper has left a process")
	}
	h.hasFolders(0)
}

func TestDaemonThatIsToldToEndSaysSoAndGoesOn(t *testing.T) {
	t.Parallel()
	h := newHost(t)
	h.start(0, 1, "echo $PPID; echo $$; exec sleep 1000")
	daemon, rank := h.process(), h.process()
	daemon.signal(syscall.SIGTERM)
	contains(t, next[proto.DaemonError](h).Text, "its daemon was sent SIGTERM")
	h.sync()
	if !rank.alive() {
		t.Error("the rank has not been left to the head")
	}
	h.finish()
}

func TestDaemonThatIsToldToEndDoesNotWaitToReconnect(t *testing.T) {
	t.Parallel()
	for _, signalFirst := range []bool{false, true} {
		h := newHost(t, resumable)
		h.start(0, 1, "echo $PPID; echo $$; exec sleep 1000")
		daemon, rank := h.process(), h.process()
		if signalFirst {
			daemon.signal(syscall.SIGTERM)
			next[proto.DaemonError](h)
		}
		must(t, h.conn.Close())
		if !signalFirst {
			daemon.signal(syscall.SIGTERM)
		}
		h.awaitExit()
		if rank.alive() {
			t.Error("the rank runs on")
		}
		h.hasFolders(0)
	}
}

func TestDaemonThatIsToldToEndWithNoLinkGivesRanksTheGracePeriod(t *testing.T) {
	t.Parallel()
	for grace, onTerm := range map[time.Duration]string{time.Hour: "sleep 0.3; : >saved; exit", 2 * time.Second: ": >saved"} {
		h := newHost(t, resumable, func(h *host) { h.grace = grace })
		h.start(0, 1, "trap '"+onTerm+"' TERM; echo $PPID; while :; do sleep 0.05; done")
		daemon := h.process()
		next[proto.Progress](h)
		must(t, h.conn.Close())
		daemon.signal(syscall.SIGTERM)
		h.awaitExit()
		if _, err := os.Stat(filepath.Join(h.dir, "saved")); err != nil {
			t.Errorf("with a grace period of %v, the rank has not saved its work: %v", grace, err)
		}
	}
}
