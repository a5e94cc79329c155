package rankd

import (
	"errors"
	"io"
	"os"
	"sync"
	"syscall"
	"time"

	"github.com/golaunch/golaunch/internal/step"
)

// In a Slurm step one signal can come by three ways: straight to the ranks, to
// the step's task, and through the head, which scancel --full signals as well.
// The daemon counts them, and sends the ranks only what they lack.

const (
	// copyWait is how long a signal is held back, in case Slurm has sent it to the ranks.
	copyWait = 250 * time.Millisecond

	// sameSignal is how soon a signal must follow another to be a copy of it.
	sameSignal = time.Second
)

// A slurmStep is a daemon's view of the step that it runs in.
type slurmStep struct {
	d *daemon

	terminated chan struct{} // closed at the first SIGTERM
	terminate  func()
	announced  chan struct{} // closed when the head has been told of it

	tallies map[syscall.Signal]*tally // guarded by daemon.mu
}

// A tally counts the copies of one signal that have come close together.
type tally struct {
	last             time.Time
	fromHead, toTask int
	ranksGot         int
}

var errStepOver = errors.New("the Slurm step's task has ended")

// joinStep follows the task's signals. It returns those of the daemon's own that
// end it: only SIGTERM, since any other may be meant for the ranks.
func (d *daemon) joinStep(task io.Reader) <-chan os.Signal {
	s := &slurmStep{d: d, terminated: make(chan struct{}), announced: make(chan struct{}), tallies: make(map[syscall.Signal]*tally)}
	ending := make(chan os.Signal, 1)
	s.terminate = sync.OnceFunc(func() {
		d.keeper.tell(noteResumable, "") // or it would cut the grace period short
		close(s.terminated)
		time.AfterFunc(copyWait, func() { ending <- syscall.SIGTERM })
	})
	d.step = s
	go s.follow(task)
	go func() {
		for d.linked.Err() == nil {
			select {
			case <-d.linked.Done():
			case sig := <-d.terminated:
				if sig == syscall.SIGTERM {
					s.terminate()
				}
			}
		}
	}()
	return ending
}

func (s *slurmStep) follow(task io.Reader) {
	for {
		sig, err := step.ReadSignal(task)
		if err != nil {
			s.d.link.Fail(errStepOver) // no reconnection can come
			return
		}
		s.d.lender.tell(sig)
		s.d.locked(func() {
			switch t := s.tally(sig.Number); {
			case sig.ToAll:
				t.ranksGot++
			case sig.Number == syscall.SIGTERM:
				s.terminate()
			default:
				t.toTask++
				s.deliverSoon(sig.Number, t)
			}
		})
	}
}

func (s *slurmStep) tally(sig syscall.Signal) *tally {
	t := s.tallies[sig]
	if t == nil || time.Since(t.last) > sameSignal {
		t = new(tally)
		s.tallies[sig] = t
	}
	t.last = time.Now()
	return t
}

// fromHead takes a signal that the head passes on to the ranks.
func (s *slurmStep) fromHead(sig syscall.Signal) {
	t := s.tally(sig)
	t.fromHead++
	s.deliverSoon(sig, t)
}

func (s *slurmStep) deliverSoon(sig syscall.Signal, t *tally) {
	due := max(t.fromHead, t.toTask)
	time.AfterFunc(copyWait, func() {
		s.d.locked(func() {
			if t.ranksGot >= due {
				return
			}
			t.ranksGot++
			for _, session := range s.d.sessions {
				session.attempt.signal(sig)
			}
		})
	})
}

// alreadySent reports whether ranks that are to be stopped have just had that
// signal from Slurm. It is false outside a step, where s is nil.
func (s *slurmStep) alreadySent(sig syscall.Signal) bool {
	if s == nil {
		return false
	}
	t := s.tallies[sig]
	if t == nil || time.Since(t.last) > sameSignal {
		return false
	}
	t.fromHead++
	sent := t.ranksGot >= t.fromHead
	t.ranksGot = max(t.ranksGot, t.fromHead)
	return sent
}

// outlivesHead reports whether the ranks get their grace period, though the link
// has ended. When a job is cancelled, Slurm may kill the head along with the batch
// script, and that at about the time when it sends the step SIGTERM.
func (s *slurmStep) outlivesHead() bool {
	if s == nil || s.d.isFinishing() {
		return false
	}
	select {
	case <-s.terminated:
		_ = s.d.link.Close() // with no connection, the daemon stops the ranks itself
		return true
	case <-time.After(copyWait):
		return false
	}
}

// awaitAnnouncement holds back the end of a rank that may have had the step's SIGTERM
// straight from Slurm. The head would take it for the rank's own success or failure.
func (s *slurmStep) awaitAnnouncement() {
	if s.isEnding() {
		select {
		case <-s.announced:
		case <-s.d.linked.Done():
		}
	}
}

// isEnding reports whether the step has had its SIGTERM. It is false outside one.
func (s *slurmStep) isEnding() bool {
	if s == nil {
		return false
	}
	select {
	case <-s.terminated:
		return true
	default:
		return false
	}
}
