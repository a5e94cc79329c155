package step

import (
	"context"
	"time"
)

// Slurm can suspend a step while its head runs on, as on a login node. Only the
// controller can tell that silence from a dead node's, and it is asked only then.

const heardInterval = 100 * time.Millisecond

// quietFor is the least silence after which the controller is asked, and the time
// that it has to answer. It spans two heartbeats.
func (m *Manager) quietFor() time.Duration { return max(m.config.Timeout/4, time.Millisecond) }

// watchSilence asks about the job whenever l has been silent, until that ends.
func (m *Manager) watchSilence(l *login) {
	go func() {
		tick := time.NewTicker(m.quietFor())
		defer tick.Stop()
		for {
			select {
			case <-l.ended:
				return
			case <-tick.C:
				if !l.heard.Swap(false) {
					m.followPause(l)
				}
			}
		}
	}()
}

// followPause tells the caller for how long the job is paused, if it is.
// Of many silent nodes only one asks.
func (m *Manager) followPause(l *login) {
	if !m.asking.TryLock() {
		return
	}
	defer m.asking.Unlock()
	for paused := false; m.open.Err() == nil; {
		ctx, cancel := context.WithTimeout(m.open, m.quietFor())
		// An error must not pass for a pause, which has no limit.
		if now := m.config.Job.IsPaused(ctx); now != paused {
			paused = now
			if paused {
				m.config.Log.Warn("Slurm has suspended or stopped job " + m.config.Job.ID + ", so its nodes are silent; waiting for it to resume")
			}
			m.config.Paused(paused)
		}
		if !paused {
			<-ctx.Done()
			cancel()
			return
		}
		// The job's clock stands still meanwhile, so a sign of life must lead to the next question.
		for ctx.Err() == nil && !l.heard.Swap(false) {
			time.Sleep(min(heardInterval, m.quietFor()))
		}
		cancel()
	}
}
