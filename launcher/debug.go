package launcher

import (
	"context"
	"errors"
	"fmt"
	"io"
	"time"

	"github.com/golaunch/golaunch/internal/control"
	"github.com/golaunch/golaunch/internal/proto"
)

// This file opens the stream by which the command lets a person enter one rank.

// startPoll is how often enter looks at a rank that has been told to start. Its
// output may have been seen already, ahead of the news of its process.
const startPoll = 20 * time.Millisecond

// enter is a [hook.Enter].
func (d *driver) enter(ctx context.Context, rank int) (io.ReadWriteCloser, error) {
	found := make(chan rankPlace, 1)
	look := func() { found <- d.findRunning(rank) }
	for again := time.After(0); ; {
		select {
		case <-again:
			d.post(look)
		case p := <-found:
			if p.err != nil {
				return nil, p.err
			} else if p.starting {
				again = time.After(startPoll)
				continue
			}
			conn, err := d.pool.OpenStream(ctx, p.host, proto.CommandService)
			if err != nil {
				return nil, fmt.Errorf("cannot reach rank %d on %s: %w", rank, p.name, err)
			}
			return conn, nil
		case <-d.done:
			return nil, errors.New("the job has ended")
		case <-ctx.Done():
			return nil, context.Cause(ctx)
		}
	}
}

// A rankPlace is where a rank runs, or why it does not.
type rankPlace struct {
	host     int
	name     string
	starting bool
	err      error
}

func (d *driver) findRunning(rank int) (p rankPlace) {
	switch k, host := d.run.Locate(rank); {
	case k == nil && d.run.Status().Started:
		size := 0
		for k := range d.run.Ranks {
			if k.Job == 0 {
				size++
			}
		}
		p.err = fmt.Errorf("it has no rank %d; its ranks are 0 to %d", rank, size-1)
	case k == nil || k.State == control.RankPlanned:
		p.err = fmt.Errorf("rank %d has not started yet; try again when it runs", rank)
	case k.State == control.RankMoving:
		p.err = fmt.Errorf("rank %d has lost its host; try again when it has been replaced", rank)
	case k.State != control.RankRunning:
		p.err = fmt.Errorf("rank %d on %s has ended; choose one that runs", rank, k.Host())
	default:
		p = rankPlace{host: host, name: k.Host(), starting: k.Pid == 0}
	}
	return p
}
