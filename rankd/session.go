package rankd

import (
	"sync"
	"syscall"
	"time"

	"golang.org/x/sys/unix"

	"github.com/golaunch/golaunch/internal/proto"
	"github.com/golaunch/golaunch/internal/step"
	"github.com/golaunch/golaunch/internal/words"
	"github.com/golaunch/golaunch/pmi/pmix"
)

// A session is this host's share of one run.
type session struct {
	d       *daemon
	number  int
	run     string
	grace   time.Duration
	mayEnd  bool
	state   sessionState
	resumed int // how often
	attempt *attempt

	listening sync.Mutex // held while pmix is made, and taken before daemon.mu
	pmix      *pmix.Listener
}

type sessionState int

const (
	sessionActive    sessionState = iota
	sessionSuspended              // its ranks are stopped, and no more start
	sessionClosed
)

func newSession(d *daemon, number int, m *proto.Open) *session {
	s := &session{d: d, number: number, run: m.Run, grace: m.Grace, mayEnd: m.MayEnd}
	s.attempt = newAttempt(s)
	return s
}

func (s *session) send(m proto.Message) { s.d.relay.Send(s.number, m) }

// handle ignores a message about a job that is not in a state for it. The job
// may have been forgotten while the message was on its way.
func (s *session) handle(m proto.Message) {
	a := s.attempt
	switch m := m.(type) {
	case *proto.Close:
		s.close()
	case *proto.Clear:
		s.clear()
	case *proto.Prepare:
		a.prepare(m)
	case *proto.Start:
		if j := a.jobs[m.Job]; j != nil {
			j.start(m)
		}
	case *proto.Cancel:
		if j := a.jobs[m.Job]; j != nil {
			j.cancel()
		}
	case *proto.Forget:
		if j := a.jobs[m.Job]; j != nil {
			j.keepsData = m.KeepData
			j.forget()
		}
	case *proto.ChildFailed:
		if j := a.jobs[m.Job]; j != nil {
			j.childFailed(m.Line)
		}
	case *proto.Signal:
		switch sig := unix.SignalNum(m.Name); {
		case sig == 0:
			s.d.fail("its daemon knows no signal %q", m.Name)
		case m.Stop:
			a.stop(sig)
		case sig != syscall.SIGCONT && a.jobs[0] != nil && a.jobs[0].startsEarly(): // the head takes its ranks for running
			s.d.log.Warn(words.LostSignal(sig))
		case s.d.step != nil && step.Forwards(sig):
			s.d.step.fromHead(sig)
		default:
			a.signal(sig)
		}
		if m.Confirm {
			s.send(&proto.Signalled{})
		}
	case *proto.SignalRank:
		a.signalRank(m)
	case *proto.Inspect:
		a.inspect(m)
	case *proto.Reply: // a rank that hears of a failed spawn may read why at once
		a.inOrder(nil, func() { a.node.Deliver(m) })
	default:
		if !a.node.Deliver(m) {
			s.d.fail("its daemon did not expect a %T", m)
		}
	}
}

func (s *session) suspend(m *proto.Suspend) {
	switch {
	case m.Resume, m.KeepRanks && s.state == sessionSuspended:
		s.state = sessionActive
		s.resumed++
		s.attempt.crashes.resume()
		s.attempt.signal(syscall.SIGCONT)
		s.attempt.startQueued()
	case !m.KeepRanks:
		s.state = sessionSuspended
		s.attempt.crashes.suspend()
		s.attempt.signal(syscall.SIGSTOP)
	}
}

// clear replaces the attempt. The new one prepares nothing until the old is gone.
func (s *session) clear() {
	s.attempt.end(lingerBriefly, func(survivors error) {
		reply := new(proto.Cleared)
		if survivors != nil {
			reply.Err = survivors.Error()
		}
		s.send(reply)
	})
	s.attempt = newAttempt(s)
}

func (s *session) close() {
	s.state = sessionClosed
	delete(s.d.sessions, s.number)
	if s.pmix != nil {
		_ = s.pmix.Close()
	}
	s.attempt.end(lingerForReader, func(survivors error) {
		if survivors != nil {
			s.d.log.Warn("could not clean up", "error", survivors)
		}
	})
}
