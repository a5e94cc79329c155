package pool

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"time"

	"github.com/golaunch/golaunch/internal/control"
	"github.com/golaunch/golaunch/internal/output"
	"github.com/golaunch/golaunch/internal/proto"
)

// timings is how often a host's clock is read. The quickest answer counts.
const timings = 3

// A HostReport is what Check has found out about a host.
type HostReport struct {
	proto.Checked
	Failure     error             // why the job could not run there
	Digests     map[string]string // by program, of those that would run there
	ClockOffset time.Duration
}

// A checker has each host describe itself, tell the time, and then answer what
// it would be asked in a launch.
type checker struct {
	session *Session
	run     *control.Config
	first   proto.Message // the run's first question: Survey or Prepare
	hosts   []hostCheck
	open    int // hosts that have yet to finish
	notDown int
}

type hostCheck struct {
	HostReport
	apps     map[int]bool // that it would run; nil if it has no ranks, and is asked of all
	asked    bool         // it would get the first question
	finished bool

	timed    int
	sent     time.Time
	quickest time.Duration
}

// Check makes a pool, tries every host of it for a run, and closes it.
// If ctx ends first, the reports are incomplete.
func Check(ctx context.Context, config Config, run *control.Config) ([]HostReport, error) {
	c, err := newChecker(run)
	if err != nil {
		return nil, err
	}
	discard := output.NewMerger(io.Discard, output.Records, func(error) {})
	defer discard.Close()
	config.Mergers = [2]*output.Merger{discard, discard}
	c.session = New(config).Open(run.Session)
	all := make([]int, len(c.hosts))
	for i := range all {
		all[i] = i
	}

	c.session.Do(control.Connect{Hosts: all})
	c.handleUntil(ctx, func() bool { return c.open == 0 })
	c.session.Do(control.Release{Hosts: all})
	ending, cancel := context.WithTimeout(ctx, config.HostTimeout)
	defer cancel()
	if !c.handleUntil(ending, func() bool { return c.notDown == 0 }) {
		c.session.Do(control.Abort{})
	}
	c.session.Do(control.Disconnect{})
	c.handleUntil(context.Background(), func() bool { return c.session == nil })

	reports := make([]HostReport, len(c.hosts))
	for i, h := range c.hosts {
		reports[i] = h.HostReport
	}
	return reports, nil
}

func newChecker(run *control.Config) (*checker, error) {
	n := len(run.Hosts)
	c := &checker{run: run, hosts: make([]hostCheck, n), open: n, notDown: n}
	if run.Plan.NeedsSurvey() {
		c.first = run.Survey()
		for i := range n - run.Spares {
			c.hosts[i].asked = true
		}
	} else {
		spec, hostOf, err := run.FirstJob(nil)
		if err != nil {
			return nil, err
		}
		c.first = spec
		for a, app := range spec.Apps {
			for _, index := range hostOf[:app.Ranks] {
				h := &c.hosts[index]
				if !h.asked {
					h.asked, h.apps = true, make(map[int]bool)
				}
				h.apps[a] = true
			}
			hostOf = hostOf[app.Ranks:]
		}
	}
	for _, m := range []proto.Message{c.first, c.question()} {
		if _, err := proto.Encode(proto.Header{}, m); err != nil {
			return nil, fmt.Errorf("the arguments and variables are too large: %w", err)
		}
	}
	return c, nil
}

func (c *checker) question() *proto.Check {
	return &proto.Check{Apps: c.run.Plan.Apps, Env: c.run.Job.Env}
}

// handleUntil reports whether done came true before ctx ended.
func (c *checker) handleUntil(ctx context.Context, done func() bool) bool {
	for !done() {
		select {
		case <-ctx.Done():
			return false
		case <-c.session.Ready():
			for _, e := range c.session.Take() {
				c.handle(e)
			}
		}
	}
	return true
}

func (c *checker) handle(e control.Event) {
	switch e := e.(type) {
	case control.HostUp:
		c.send(e.Host, &proto.Open{Run: c.run.ID})
		c.send(e.Host, c.question())
	case control.HostLeaving:
		c.finish(e.Host, e.Err)
	case control.HostLost:
		c.notDown -= 1 + len(e.Behind)
		c.finish(e.Host, e.Err)
		for _, index := range e.Behind {
			c.finish(index, errors.New("it was reached through "+c.run.Hosts[e.Host].Name+", which was lost"))
		}
	case control.HostEnded:
		c.notDown--
	case control.Message:
		if !c.hosts[e.Host].finished {
			c.receive(e.Host, e.Message)
		}
	case control.Disconnected:
		c.session = nil
	}
}

func (c *checker) send(host int, m proto.Message) {
	c.session.Do(control.Send{Message: m, Hosts: []int{host}})
}

func (c *checker) receive(host int, m proto.Message) {
	h := &c.hosts[host]
	switch m := m.(type) {
	case *proto.Checked:
		c.described(h, m)
		c.askTime(host)
	case *proto.Time:
		if trip := time.Since(h.sent); h.timed == 0 || trip < h.quickest {
			h.quickest, h.ClockOffset = trip, time.Unix(0, m.UnixNano).Sub(h.sent.Add(trip/2))
		}
		h.timed++
		switch {
		case h.timed < timings:
			c.askTime(host)
		case h.Failure == nil && h.asked:
			c.send(host, c.first)
		default:
			c.finish(host, nil)
		}
	case *proto.Prepared:
		c.finish(host, unfit(m.Err))
	case *proto.Surveyed:
		c.finish(host, unfit(m.Err))
	default:
		c.finish(host, proto.Invalid(m, errors.New("it was not asked for")))
	}
}

func (c *checker) described(h *hostCheck, m *proto.Checked) {
	h.Checked, h.Failure, h.Digests = *m, unfit(m.Err), make(map[string]string)
	for a, app := range c.run.Plan.Apps {
		if h.apps != nil && !h.apps[a] {
			continue
		}
		var p proto.Program
		if a < len(m.Programs) {
			p = m.Programs[a]
		}
		h.Digests[app.Args[0]], h.Failure = p.Digest, cmp.Or(h.Failure, unfit(p.Err))
	}
}

func (c *checker) askTime(host int) {
	c.hosts[host].sent = time.Now()
	c.send(host, &proto.AskTime{})
}

func (c *checker) finish(host int, err error) {
	if h := &c.hosts[host]; !h.finished {
		h.finished, h.Failure = true, cmp.Or(h.Failure, err)
		c.open--
	}
}

func unfit(e proto.PrepareError) error {
	if e.Code == 0 {
		return nil
	}
	return control.NewUnfitError(e)
}
