package launcher

import (
	"fmt"
	"syscall"

	"github.com/golaunch/golaunch/internal/control"
)

// SignalRank sends sig to the process group of one rank. It fails if the rank is not running.
func (j *Job) SignalRank(rank int, sig syscall.Signal) error {
	if err := checkSignal(sig); err != nil {
		return err
	}
	return j.askOfRank("signal", rank, (*control.Run).CannotSignalRank, control.SignalRank{Rank: rank, Signal: sig})
}

// RestartRank ends one rank as Stop with SIGTERM would, and starts it again while
// the others run on. That does not count against ReplaceRanks. It does not wait, but a
// later Dial gets the new process. It fails if the rank is not running, or has joined an MPI world.
func (j *Job) RestartRank(rank int) error {
	return j.askOfRank("restart", rank, (*control.Run).CannotRestartRank, control.RestartRank{Rank: rank})
}

func (j *Job) askOfRank(verb string, rank int, refusal func(*control.Run, int) error, e control.Event) error {
	if err := j.ask(e, func(r *control.Run) error { return refusal(r, rank) }); err != nil {
		return fmt.Errorf("cannot %s rank %d: %w", verb, rank, err)
	}
	return nil
}
