package rankd

import (
	"errors"
	"fmt"
	"net"

	"github.com/golaunch/golaunch/internal/setting"
	"github.com/golaunch/golaunch/internal/words"
	"github.com/golaunch/golaunch/pmi/pmix"
)

// listenPMIx starts the PMIx server, unless it is running, and returns its port.
// The caller does not hold daemon.mu.
func (s *session) listenPMIx() (port int, err error) {
	s.listening.Lock()
	defer s.listening.Unlock()
	if s.pmix != nil {
		return s.pmix.Port(), nil
	}
	l, err := pmix.Listen(s.d.log)
	if err != nil {
		return 0, err
	}
	s.d.mu.Lock()
	defer s.d.mu.Unlock()
	if s.state == sessionClosed {
		return 0, errors.Join(net.ErrClosed, l.Close())
	}
	s.pmix = l
	go s.acceptPMIx(l)
	return l.Port(), nil
}

// acceptPMIx returns when the session closes l.
func (s *session) acceptPMIx(l *pmix.Listener) {
	for {
		fd, err := l.Accept()
		if err == nil {
			s.d.locked(func() { err = s.attempt.servePMIx(fd) })
		}
		if err != nil {
			if !errors.Is(err, net.ErrClosed) {
				s.d.fail("its daemon cannot accept a rank's PMIx connection: %v; check ulimit -n", err)
			}
			return
		}
	}
}

func (a *attempt) servePMIx(fd int) error {
	if a.state == attemptEnded {
		closeAll(fd)
		return nil
	}
	s, err := a.newSocket(fd)
	if err != nil {
		return err
	}
	s.protocol = pmix.NewSession(func(job string, rank int) pmix.Backend {
		member := a.node.Find(job, rank)
		if member == nil {
			return nil
		}
		r := a.rank(member.Proc)
		if r == nil || r.stderr == nil || r.state == rankExited { // no process of it can be asking
			return nil
		}
		if r.inPMI && r.self.Job.Size > 1 {
			a.warnOfTwoLibraries(r)
		}
		s.rank, r.sockets = r, append(r.sockets, s)
		member.Join()
		return backend{member, r}
	}, s)
	return nil
}

// warnOfTwoLibraries is for a tool that would run alone under Hydra, which serves no PMIx.
func (a *attempt) warnOfTwoLibraries(r *rank) {
	if !a.warnedOfTwoLibraries {
		a.warnedOfTwoLibraries = true
		a.d.log.Warn(fmt.Sprintf("%s uses MPICH or its kin, and has started a program of Open MPI, which forms one job with those of the other ranks; to have each run alone, leave pmix out of %v",
			words.JobRanks(r.Job, r.Rank), setting.RankEnv))
	}
}
