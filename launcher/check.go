package launcher

import (
	"cmp"
	"fmt"
	"slices"
	"time"

	"github.com/golaunch/golaunch/internal/proto"
)

// A HostInfo is what [Job.Check] has found out about a host.
type HostInfo struct {
	Host string

	// Err is a [*HostError] if the job could not run there.
	Err error

	// User is whom the login gave. If it failed, this and the rest are zero.
	User string

	Arch   string   // as uname -m prints it
	CPUs   int      // that the login may use
	GPUs   []string // the model of each; empty if unknown
	Memory int64    // in bytes

	// The hard limit on open files, and the soft ones, in bytes, on locked
	// memory and the stack. No limit is -1.
	OpenFiles, LockedMemory, StackSize int64

	// ClockOffset is how far its clock is ahead of the caller's, give or take
	// half a round trip.
	ClockOffset time.Duration

	// Digests holds the SHA-256, in hex, of each of the job's programs, by
	// its name in Args. It is empty for one that is missing or unreadable.
	// Programs that would run only on other hosts are left out.
	Digests map[string]string
}

// standIn is checked in place of no program. Every login has run it already.
const standIn = "/bin/sh"

// timings is how often a host's clock is read. The quickest answer counts.
const timings = 3

// Check tries the job's hosts, spares included, and starts no rank. The
// program's name may be empty. Unlike Start, it waits for every host even when
// some have failed, and it returns them all, in order, along with an error that
// wraps each one's Err.
func (j *Job) Check() ([]HostInfo, error) {
	args := &j.Args
	if len(j.Programs) > 0 {
		args = &j.Programs[0].Args
	}
	nameless := len(*args) == 0 || (*args)[0] == ""
	if nameless {
		defer func(old []string) { *args = old }(*args)
		*args = []string{standIn}
	}
	r, err := newRun(j)
	if err == nil {
		err = r.addCheck()
	}
	if err != nil {
		return nil, err
	}
	if r.loop(); r.err != nil {
		return nil, r.err
	}
	var infos []HostInfo
	var errs hostErrors
	for i, h := range r.hosts {
		t := &r.check.trials[i]
		if t.Host = h.Name; nameless {
			t.Digests = nil
		}
		if !t.over {
			t.problem = cmp.Or(t.problem, h.loss)
		}
		if t.problem != nil {
			errs = append(errs, &HostError{h.Name, t.problem})
			t.Err = errs[len(errs)-1]
		}
		infos = append(infos, t.HostInfo)
	}
	if len(errs) == 0 {
		return infos, nil
	}
	// The first decides the exit status, and a bad host is worse than a bad program.
	slices.SortStableFunc(errs, func(a, b *HostError) int { return ExitCode(a) - ExitCode(b) })
	return infos, errs
}

// A check is the state of a run that only tries its hosts. Each describes
// itself, tells the time, and then prepares for the job as it would in a launch.
type check struct {
	job    *world
	apps   [][]int // that each host would run; nil for one with no ranks
	trials []trial // by host
	next   int     // all hosts before this one are done
}

type trial struct {
	HostInfo
	problem error
	over    bool

	timed    int
	asked    time.Time
	quickest time.Duration
}

// addCheck replaces the first job with one that has every host and no ranks,
// and whose Prepare message is a Check.
func (r *run) addCheck() error {
	for _, spare := range r.restart.spares {
		local := spare.User == "" && spare.Port == 0 && newSelf().is(spare.Name)
		r.hosts = append(r.hosts, &host{Host: spare, index: len(r.hosts), local: local})
	}
	c := &check{job: r.worlds[0], apps: make([][]int, len(r.hosts)), trials: make([]trial, len(r.hosts))}
	for _, k := range c.job.ranks {
		for a := range c.job.spec.Apps {
			if own := &c.apps[k.host.index]; k.app == &c.job.spec.Apps[a] && !slices.Contains(*own, a) {
				*own = append(*own, a)
			}
		}
	}
	question, err := proto.Encode(session, &proto.Check{Apps: r.layout.apps, Env: c.job.spec.Env})
	if err != nil {
		return fmt.Errorf("the arguments and variables are too large: %w", err)
	}
	r.check, r.worlds = c, []*world{{spec: c.job.spec, prepare: question, hosts: r.hosts, started: true}}
	return nil
}

// receiveCheck handles m if it belongs to a check.
func (r *run) receiveCheck(from *host, m proto.Message) bool {
	if r.check == nil {
		return false
	}
	switch m := m.(type) {
	case *proto.Checked:
		r.checked(from, m)
	case *proto.Time:
		r.timed(from, time.Unix(0, m.UnixNano))
	case *proto.Prepared:
		r.endTrial(from, m.Err)
	case *proto.DaemonError:
		r.endTrial(from, proto.PrepareError{Code: proto.CodeLauncher, Text: m.Text})
	default:
		return false
	}
	return true
}

func (r *run) checked(h *host, m *proto.Checked) {
	t := &r.check.trials[h.index]
	t.HostInfo = HostInfo{
		User: oneLine(m.User), Arch: oneLine(m.Arch), CPUs: m.CPUs, GPUs: m.GPUs, Memory: m.Memory,
		OpenFiles: m.OpenFiles, LockedMemory: m.LockedMemory, StackSize: m.StackSize, Digests: make(map[string]string),
	}
	t.note(m.Err)
	for a, app := range r.layout.apps {
		if own := r.check.apps[h.index]; own != nil && !slices.Contains(own, a) {
			continue
		}
		var p proto.Program
		if a < len(m.Programs) {
			p = m.Programs[a]
		}
		t.Digests[app.Args[0]] = p.Digest
		t.note(p.Err)
	}
	r.askTime(h)
}

func (t *trial) note(p proto.PrepareError) {
	if t.problem == nil && p.Code != 0 {
		t.problem = prepareError(p)
	}
}

func (r *run) askTime(h *host) {
	r.check.trials[h.index].asked = time.Now()
	r.send(&proto.AskTime{}, h)
}

func (r *run) timed(h *host, theirs time.Time) {
	t := &r.check.trials[h.index]
	if trip := time.Since(t.asked); t.timed == 0 || trip < t.quickest {
		t.quickest, t.ClockOffset = trip, theirs.Sub(t.asked.Add(trip/2))
	}
	switch t.timed++; {
	case t.timed < timings:
		r.askTime(h)
	case t.problem == nil && r.check.job.unready[h]:
		r.deliver(r.check.job.prepare, h)
	default:
		r.endTrial(h, proto.PrepareError{})
	}
}

func (r *run) endTrial(h *host, p proto.PrepareError) {
	t := &r.check.trials[h.index]
	t.note(p)
	t.over = true
	r.settleCheck()
}

// settleCheck ends a check when every host has been tried or lost.
func (r *run) settleCheck() {
	c := r.check
	if c == nil {
		return
	}
	for c.next < len(c.trials) && (c.trials[c.next].over || r.hosts[c.next].gone) {
		c.next++
	}
	if c.next == len(c.trials) {
		r.finish()
	}
}
