package pool

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"slices"
	"strings"

	"github.com/golaunch/golaunch/internal/control"
	"github.com/golaunch/golaunch/internal/proto"
	"github.com/golaunch/golaunch/internal/step"
)

// newSteps returns what starts the daemons under Slurm. The step spans all the
// pool's hosts, with or without ranks, and starts when the first is dialed.
func (p *Pool) newSteps() *step.Manager {
	c := &p.config
	// Ranks that stay on this node need no step if they would be in one anyway.
	// Nor may one take them out of a container, which may lack srun besides.
	_, noSrun := exec.LookPath("srun")
	alone := !slices.ContainsFunc(c.Hosts, func(h control.Host) bool { return !h.Local })
	p.headInStep = noSrun == nil && (!alone || !c.Slurm.InStep && !c.Slurm.Enclosed())

	config := step.Config{Job: c.Slurm, Shipper: p.shipper, Timeout: c.HostTimeout, Log: c.Log, Paused: p.excuseSilence}
	listed := make(map[string]bool)
	for _, h := range c.Hosts {
		node := p.nodeOf(h)
		if node != "" && !listed[node] {
			config.Nodes, listed[node] = append(config.Nodes, node), true
		}
		if h.Local {
			config.Own = node
		}
	}
	return step.New(config)
}

// excuseSilence says whether the daemons may be silent for any time.
func (p *Pool) excuseSilence(excused bool) {
	p.mu.Lock()
	defer p.mu.Unlock()
	for _, h := range p.hosts {
		if d := h.daemon; d != nil && d.link != nil {
			d.link.SetPatient(excused)
		}
	}
	p.emit(control.HostsPaused{Paused: excused})
}

// nodeOf returns Slurm's name for a host, or "" if it is to have no task.
func (p *Pool) nodeOf(h control.Host) string {
	job := p.config.Slurm
	switch {
	case job == nil || h.User != "" || h.Port != 0 || h.Local && !p.headInStep:
		return ""
	case !h.Local:
		return job.Node(h.Name)
	}
	own, _ := os.Hostname()
	short, _, _ := strings.Cut(own, ".")
	return job.Node(h.Name, own, short, job.Own)
}

// openInStep returns the function that starts a host's daemon within the step.
// The head's own node can do without, should Slurm refuse.
func (p *Pool) openInStep(h control.Host, node string, setup *proto.Setup) func(context.Context, string, io.Writer) (io.ReadWriteCloser, error) {
	return func(ctx context.Context, as string, stderr io.Writer) (io.ReadWriteCloser, error) {
		conn, err := p.steps.Open(ctx, node, as, stderr)
		if err == nil {
			p.ranInStep.Store(true)
		} else if errors.Is(err, step.ErrJobEnded) && (setup.Generation > 0 || p.ranInStep.Load()) { // the node may be another user's by now
			return nil, fmt.Errorf("%w: %w", control.ErrRevoked, err)
		}
		if err == nil || !h.Local || ctx.Err() != nil {
			return conn, err
		}
		p.config.Log.Warn("the ranks on "+h.Name+" run outside a Slurm step, and miss its signals", "error", err)
		return p.startLocal(setup, stderr, nil)
	}
}
