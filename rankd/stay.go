package rankd

import (
	"syscall"
	"time"

	"github.com/golaunch/golaunch/internal/proto"
)

// This file is about a rank whose descendant has crashed, and stays until gdb is
// done. The rank would mostly have ended by then, so its failure keeps its place,
// and the end of the job does not turn it into a rank that was stopped.

// passOnWait is how long a script has to exit after its program, before a signal that was put off.
const passOnWait = time.Second

func (s *suspect) beginStay() {
	s.staying++
	s.announce(true)
}

func (s *suspect) endStay(c *crashed) {
	c.at = time.Now()
	r := s.rank
	a := r.job.attempt
	after := func(d time.Duration, f func()) {
		time.AfterFunc(d, func() {
			a.d.locked(func() {
				if r.suspect == s && a.state != attemptEnded {
					f()
				}
			})
		})
	}
	after(passOnWait, func() {
		s.staying--
		if sig := s.putOff; sig != 0 && s.staying == 0 {
			s.putOff = 0
			r.signal(sig)
		}
	})
	after(crashEcho, func() {
		if s.last == c {
			s.announce(false)
		}
	})
}

func (s *suspect) announce(crashed bool) {
	r := s.rank
	s.announced = crashed
	r.job.attempt.inOrder(nil, func() { r.send(&proto.Crashed{Proc: r.Proc, Survived: !crashed}) })
}

// putsOff reports whether sig is to stop the rank, and has been kept for later. It allows for nil.
func (s *suspect) putsOff(sig syscall.Signal) bool {
	switch {
	case s == nil || s.staying == 0:
	case sig == syscall.SIGKILL:
		s.putOff = 0
	case sig == s.rank.job.attempt.stopSignal:
		s.putOff = sig
		return true
	}
	return false
}

// spared reports whether the rank has yet to get the signal that stops the others. It allows for nil.
func (s *suspect) spared() bool { return s != nil && s.putOff != 0 }
