package pool

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"slices"
	"time"

	"github.com/golaunch/golaunch/internal/control"
	"github.com/golaunch/golaunch/internal/output"
	"github.com/golaunch/golaunch/internal/placement"
	"github.com/golaunch/golaunch/internal/proto"
)

// timings is how often a host's clock is read. The quickest answer counts.
const timings = 3

// ErrUnanswered is the failure of a host that was still being checked.
var ErrUnanswered = errors.New("it had not answered yet")

var errUntried = errors.New("the login works, but no time was left to try the job there")

// A HostReport is what Check has found out about a host.
type HostReport struct {
	proto.Checked
	Failure     error             // why the job could not run there
	Digests     map[string]string // by program, of those that would run there
	ClockOffset time.Duration
	Merged      bool // it is another name of an earlier host, which has its slots
}

// A checker has each host describe itself, and tell the time. By then it is known
// which are one, and they all answer what they would be asked in a launch.
type checker struct {
	session *Session
	run     *control.Config
	first   proto.Message // the run's first question: Survey or Prepare
	hostOf  []int         // by rank, once that is a Prepare
	units   map[int][]int // by host, the answers to a Survey
	hosts   []hostCheck
	open    int  // hosts that have yet to finish this part
	asking  bool // the first part is over
	notDown int
}

type hostCheck struct {
	HostReport
	apps     []int // that it would run; nil if it has no ranks, and is asked of all
	asked    bool  // it would get the first question
	finished bool
	same     int // the first host to have had its identity

	timed    int
	sent     time.Time
	quickest time.Duration
}

// Check makes a pool, tries every host of it for a run, and closes it.
// If ctx ends first, the hosts that have yet to answer fail with [ErrUnanswered].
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
	c.mergeHosts(config.Log)
	if err = c.place(); err != nil {
		err = fmt.Errorf("names of one host count once: %w", err)
	} else {
		c.ask(ctx)
	}
	if err == nil && c.surveyed() {
		if err = c.place(); err == nil {
			c.ask(ctx)
		}
	}
	for i, h := range c.hosts {
		if !h.finished {
			c.finish(i, ErrUnanswered)
		}
	}
	c.session.Do(control.Release{Hosts: all})
	ending, cancel := context.WithTimeout(ctx, config.HostTimeout)
	defer cancel()
	if !c.handleUntil(ending, func() bool { return c.notDown == 0 }) {
		c.session.Do(control.Abort{})
	}
	c.session.Do(control.Disconnect{})
	c.handleUntil(context.Background(), func() bool { return c.session == nil })

	if err != nil {
		return nil, err
	}
	reports := make([]HostReport, len(c.hosts))
	for i, h := range c.hosts {
		reports[i] = h.HostReport
	}
	return reports, nil
}

func newChecker(run *control.Config) (*checker, error) {
	n := len(run.Hosts)
	c := &checker{run: run, hosts: make([]hostCheck, n), units: make(map[int][]int), open: n, notDown: n}
	for i := range c.hosts {
		c.hosts[i].same = i
	}
	return c, c.place() // before any login, for a request that no hosts can meet
}

// mergeHosts gives the slots of each host's further names to its first.
func (c *checker) mergeHosts(log *slog.Logger) {
	listed, first := len(c.hosts)-c.run.Spares, make(map[int]int)
	var moves []placement.Move
	for i := range c.hosts {
		h := &c.hosts[i]
		to, again := first[h.same]
		switch {
		case !again:
			first[h.same] = i
		case i >= listed && to < listed:
			h.Failure = cmp.Or(h.Failure, errors.New("it cannot be a spare, since it is another name of "+c.run.Hosts[to].Name))
		default:
			log.Debug("two names reach one host", "host", c.run.Hosts[to].Name, "other", c.run.Hosts[i].Name)
			h.Merged, moves = true, append(moves, placement.Move{From: i, To: to})
		}
	}
	c.run.Plan.Move(moves)
}

// surveyed reports whether all hosts that were asked a survey have answered it.
func (c *checker) surveyed() bool {
	for i, h := range c.hosts {
		if _, answered := c.units[i]; h.asked && !answered {
			return false
		}
	}
	return len(c.units) > 0
}

// place finds the next question, and the hosts that would get it.
func (c *checker) place() error {
	run, n := c.run, len(c.hosts)
	for i := range c.hosts {
		c.hosts[i].asked, c.hosts[i].apps = false, nil
	}
	if run.Plan.NeedsSurvey() && len(c.units) == 0 {
		c.first = run.Survey()
		for i := range n - run.Spares {
			c.hosts[i].asked = !c.hosts[i].Merged
		}
	} else {
		spec, hostOf, err := run.FirstJob(c.units)
		if err != nil {
			return err
		}
		c.first, c.hostOf = spec, hostOf
		for a, app := range spec.Apps {
			for _, index := range hostOf[:app.Ranks] {
				h := &c.hosts[index]
				if !h.asked || h.apps[len(h.apps)-1] != a {
					h.asked, h.apps = true, append(h.apps, a)
				}
			}
			hostOf = hostOf[app.Ranks:]
		}
	}
	for _, m := range []proto.Message{c.first, c.question()} {
		if _, err := proto.Encode(proto.Header{}, m); err != nil {
			return fmt.Errorf("the arguments and variables are too large: %w", err)
		}
	}
	return nil
}

// ask puts the question to those hosts that have no fault so far, and waits for their answers.
func (c *checker) ask(ctx context.Context) {
	c.asking = true
	begin := func(h *hostCheck) bool {
		if !h.finished || h.Failure != nil {
			return false
		} else if ctx.Err() != nil {
			h.Failure = errUntried
			return false
		}
		h.finished = false
		c.open++
		return true
	}
	var hosts []int
	for i := range c.hosts {
		h := &c.hosts[i]
		c.judgePrograms(h)
		if h.asked && begin(h) {
			hosts = append(hosts, i)
		}
	}
	c.session.Do(control.Send{Message: c.first, Hosts: hosts})

	// After a survey, a spare's own answer would decide how many ranks it gets.
	if spec, ok := c.first.(*proto.Prepare); ok && len(c.units) == 0 {
		least := c.leastLoaded()
		for i := len(c.hosts) - c.run.Spares; i < len(c.hosts); i++ {
			if !c.hosts[i].Merged && begin(&c.hosts[i]) {
				c.send(i, withSpare(*spec, c.hostOf, least, i))
			}
		}
	}
	c.handleUntil(ctx, func() bool { return c.open == 0 })
}

// leastLoaded returns the host that a spare could most easily replace.
func (c *checker) leastLoaded() int {
	load := make(map[int]int)
	for _, host := range c.hostOf {
		load[host]++
	}
	return slices.MinFunc(c.hostOf, func(a, b int) int { return load[a] - load[b] })
}

// withSpare returns the job as it would be if a spare had replaced a host.
func withSpare(spec proto.Prepare, hostOf []int, host, spare int) *proto.Prepare {
	hostOf = slices.Clone(hostOf)
	for rank := range hostOf {
		if hostOf[rank] == host {
			hostOf[rank] = spare
		}
	}
	spec.Layout = proto.NewLayout(hostOf)
	return &spec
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
	case control.SameHost:
		c.hosts[e.Host].same = e.Other
	case control.HostIsHead:
		c.run.Plan.AddLocal(e.Host)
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
		h.Checked, h.Failure, h.Digests = *m, unfit(m.Err), make(map[string]string)
		c.askTime(host)
	case *proto.Time:
		if trip := time.Since(h.sent); h.timed == 0 || trip < h.quickest {
			h.quickest, h.ClockOffset = trip, time.Unix(0, m.UnixNano).Sub(h.sent.Add(trip/2))
		}
		h.timed++
		if h.timed < timings {
			c.askTime(host)
		} else {
			c.finish(host, nil)
		}
	case *proto.Prepared:
		c.finish(host, unfit(m.Err))
	case *proto.Surveyed:
		if m.Err.Code == 0 {
			c.units[host] = m.Units
		}
		c.finish(host, unfit(m.Err))
	default:
		c.finish(host, proto.Invalid(m, errors.New("it was not asked for")))
	}
}

// judgePrograms looks at what a host has found of the programs that it would run.
func (c *checker) judgePrograms(h *hostCheck) {
	if h.Digests == nil { // it has not answered
		return
	}
	judge := func(a int) {
		var p proto.Program
		if a < len(h.Programs) {
			p = h.Programs[a]
		}
		h.Digests[c.run.Plan.Apps[a].Args[0]], h.Failure = p.Digest, cmp.Or(h.Failure, unfit(p.Err))
	}
	for _, a := range h.apps {
		judge(a)
	}
	for a := 0; h.apps == nil && a < len(c.run.Plan.Apps); a++ {
		judge(a)
	}
}

func (c *checker) askTime(host int) {
	c.hosts[host].sent = time.Now()
	c.send(host, &proto.AskTime{})
}

// finish ends a host's part. A loss between the two parts is a failure too.
func (c *checker) finish(host int, err error) {
	h := &c.hosts[host]
	if !h.finished || !c.asking {
		h.Failure = cmp.Or(h.Failure, err)
	}
	if !h.finished {
		h.finished = true
		c.open--
	}
}

func unfit(e proto.PrepareError) error {
	if e.Code == 0 {
		return nil
	}
	return control.NewUnfitError(e)
}
