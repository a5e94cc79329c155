package rankd

import (
	"time"

	"github.com/golaunch/golaunch/internal/proto"
)

// This file is about a rank whose descendant has crashed, and stays until gdb is
// done. The rank would mostly have ended by then, so its failure keeps its place,
// and the end of the job does not turn it into a rank that was stopped.

func (s *suspect) beginStay() {
	s.staying++
	s.announce(true)
}

func (s *suspect) endStay(c *crashed) {
	c.at = time.Now()
	s.staying--
	a := s.rank.job.attempt
	time.AfterFunc(crashEcho, func() {
		a.d.locked(func() {
			if s.rank.suspect == s && s.last == c && !s.stoppedMeanwhile && a.state != attemptEnded {
				s.announce(false)
			}
		})
	})
}

func (s *suspect) announce(crashed bool) {
	r := s.rank
	s.announced = crashed
	r.job.attempt.inOrder(nil, func() { r.send(&proto.Crashed{Proc: r.Proc, Survived: !crashed}) })
}

// noteStop is called as the ranks are told to stop.
func (w *crashWatch) noteStop() {
	for _, s := range w.suspects {
		s.stoppedMeanwhile = s.stoppedMeanwhile || s.staying > 0
	}
}

// passOn makes m the end that the rank would have had, if we have stopped it while
// its program waited for gdb. It allows for nil.
func (s *suspect) passOn(m *proto.Exited) {
	if s != nil && s.stoppedMeanwhile && m.Code != 0 {
		s.last.passedOn = true
		m.Code, m.Signal, m.KilledByUs, m.Evidence.StopRequested = 128+int(s.last.Signal), "", false, false
	}
}
