package lease

import (
	"errors"
	"flag"
	"fmt"
	"log/slog"
	"maps"
	"math/rand/v2"
	"slices"
	"testing"
	"testing/fstest"
	"testing/synctest"
	"time"

	"github.com/golaunch/golaunch/internal/binding"
	"github.com/golaunch/golaunch/internal/control"
	"github.com/golaunch/golaunch/internal/gpu"
	"github.com/golaunch/golaunch/internal/placement"
	"github.com/golaunch/golaunch/internal/proto"
	"github.com/golaunch/golaunch/internal/testenv"
	"github.com/golaunch/golaunch/internal/topology"
)

var (
	seeds     = flag.Int("seeds", 200, "how many random histories of a queue are tried")
	firstSeed = flag.Int("first-seed", 0, "the first of them")
)

// A history plays the jobs and the logins of a pool.
type history struct {
	*Pool
	t       *testing.T
	rand    *rand.Rand
	machine *topology.Host // that every host is
	asked   map[*job]string
	seen    map[*job]bool // its grant or refusal has been checked
	failed  bool          // some login has
}

// twoSockets returns a machine with two GPUs, and eight CPUs in four cores.
func twoSockets(t *testing.T) *topology.Host {
	files := make(fstest.MapFS)
	for cpu := range 8 {
		dir := fmt.Sprint("sys/devices/system/cpu/cpu", cpu, "/topology/")
		for name, value := range map[string]any{
			"physical_package_id": cpu / 4, "core_id": cpu / 2, "thread_siblings_list": fmt.Sprint(cpu&^1, "-", cpu|1),
			"core_siblings_list": fmt.Sprint(cpu&^3, "-", cpu|3),
		} {
			files[dir+name] = &fstest.MapFile{Data: fmt.Appendln(nil, value)}
		}
	}
	machine, err := topology.Read(files, []int{0, 1, 2, 3, 4, 5, 6, 7}, []gpu.Device{{ID: "GPU-a"}, {ID: "GPU-b"}})
	if err != nil {
		t.Fatal(err)
	}
	if sockets, _ := machine.Count("socket"); sockets != 2 {
		t.Fatalf("the machine has %d sockets", sockets)
	}
	return machine
}

func newHistory(t *testing.T, seed int, machine *topology.Host) *history {
	h := &history{
		Pool: &Pool{log: slog.New(slog.DiscardHandler), jobs: make(map[int]*job), changed: make(chan struct{}), connect: func([]int) {}},
		t:    t, rand: rand.New(rand.NewPCG(uint64(seed), 0)), machine: machine, asked: make(map[*job]string), seen: make(map[*job]bool),
	}
	for i := range 1 + h.rand.IntN(4) {
		var spec control.Host
		spec.Name, spec.Slots = fmt.Sprint("h", i), 1+h.rand.IntN(5)
		h.hosts = append(h.hosts, newHost(spec, i, true)) // no stream is opened to a job's own host
	}
	return h
}

func oneOf[T any](r *rand.Rand, list ...T) T { return list[r.IntN(len(list))] }

func (h *history) submit() {
	r, order := new(Request), h.rand.Perm(len(h.hosts))
	chosen := order[:1+h.rand.IntN(len(order))]
	for _, i := range chosen {
		r.Placement.Hosts = append(r.Placement.Hosts, placement.Host{Index: i, Slots: h.hosts[i].slots})
	}
	r.Placement.Programs = []placement.Program{{App: proto.App{Args: []string{"a"}, Ranks: oneOf(h.rand, 0, 1, 1, 1, 2, 2, 3, 4, 7)}}}
	r.Placement.MapBy = oneOf(h.rand, "", "", "", "node", "ppr:2:node:wrap", "socket", "core", "ppr:1:socket", "slot:pe=2")
	r.Placement.BindTo = oneOf(h.rand, "", "", "hwthread", "core", "socket")
	r.Placement.GPUsPerRank = oneOf(h.rand, 0, 0, 0, 1)
	switch h.rand.IntN(8) {
	case 0:
		r.Universe = h.rand.IntN(8)
	case 1:
		r.Spares, r.HasSpares = order[len(chosen):], true
	}
	j := h.admit()
	h.asked[j] = fmt.Sprintf("job %d %+v", j.number, *r)
	h.locked(func() { h.enqueue(j, r) })
}

func (h *history) locked(f func()) {
	h.mu.Lock()
	defer h.mu.Unlock()
	f()
	h.check()
}

// moveHost ends a host's login, or else may lose the host.
func (h *history) moveHost(host *host, fails bool) {
	h.locked(func() {
		switch {
		case fails && host.state != down:
			h.failed = h.failed || host.state == dialing
			h.handle(control.HostLost{Host: host.index, Err: errors.New("it is lost")})
		case host.state == dialing:
			h.handle(control.HostUp{Host: host.index})
			_, key := (&job{request: new(Request)}).surveyOf(host)
			host.login.surveys[key] = &survey{done: true, topology: h.machine}
		}
		h.schedule()
	})
}

func (h *history) inOrder() []*job {
	return slices.SortedFunc(maps.Values(h.jobs), func(a, b *job) int { return a.number - b.number })
}

func (h *history) end(j *job) { h.locked(func() { h.leave(j) }) }

// check is called after every event.
func (h *history) check() {
	used, holder := make(map[int]int), make(map[string]*job)
	for _, j := range h.inOrder() {
		if !h.seen[j] && j.refused {
			h.seen[j] = true
			h.checkRefusal(j)
		}
		if j.grant == nil {
			continue
		} else if !h.seen[j] {
			h.seen[j] = true
			h.checkGrant(j)
		}
		for _, s := range j.grant.Shares {
			used[s.Host] += s.Slots
			for _, thing := range things(s.Allotment) {
				thing = fmt.Sprint(thing, " of host ", s.Host)
				if other := holder[thing]; other != nil {
					h.t.Fatalf("%s is held by both\n%s\n%s", thing, h.asked[other], h.asked[j])
				}
				holder[thing] = j
			}
		}
	}
	held := 0
	for i, host := range h.hosts {
		if held += len(host.cpus) + len(host.gpus); used[i] > host.slots || used[i] != host.used {
			h.t.Fatalf("jobs hold %d of host %d's %d slots, and the pool counts %d", used[i], i, host.slots, host.used)
		}
	}
	if held != len(holder) {
		h.t.Fatalf("jobs hold %d CPUs and GPUs, and the pool counts %d", len(holder), held)
	}
	if len(h.queue) > 0 && h.running() == 0 && !slices.ContainsFunc(h.hosts, func(h *host) bool { return h.state == dialing }) {
		h.t.Fatalf("no job runs and no login is under way, yet this one waits: %s", h.asked[h.queue[0]])
	}
}

func things(a proto.Allotment) []string {
	names := slices.Clone(a.GPUs)
	for _, cpu := range a.CPUs {
		names = append(names, fmt.Sprint("CPU ", cpu))
	}
	return names
}

func (h *history) checkRefusal(j *job) {
	for n := range j.notices {
		if n.Refusal == nil {
			continue
		} else if n.Refusal.Hosts != nil && !h.failed {
			h.t.Fatalf("every login has succeeded, yet %s is refused: %+v", h.asked[j], n.Refusal)
		}
		return
	}
}

func (h *history) checkGrant(j *job) {
	g, ranks := j.grant, make([][]binding.Rank, len(j.grant.Shares))
	for rank, share := range g.HostOf {
		ranks[share] = append(ranks[share], binding.Rank{Rank: rank})
	}
	if want := j.request.Placement.Programs[0].Ranks; want != 0 && len(g.HostOf) != want {
		h.t.Fatalf("%s has %d ranks", h.asked[j], len(g.HostOf))
	}
	for i, s := range g.Shares {
		host, isSpare := h.hosts[s.Host], i >= len(g.Shares)-g.Spares
		named := slices.ContainsFunc(j.request.Placement.Hosts, func(p placement.Host) bool { return p.Index == s.Host })
		if isSpare == named || !j.request.HasSpares && host.state != up || s.Slots < min(len(ranks[i]), host.slots) || isSpare && s.Slots < host.slots {
			h.t.Fatalf("%s has %d ranks in %+v, on a host that is %s", h.asked[j], len(ranks[i]), s, host.state)
		}
		if host.state == up {
			h.checkBinding(j, s, ranks[i])
		}

		// A job that waits for a login leaves its hosts to others meanwhile.
		for _, earlier := range h.queue {
			if earlier.number < j.number && slices.Contains(slices.Concat(earlier.hosts, earlier.spares), host) &&
				!slices.ContainsFunc(earlier.hosts, isNotUp) {
				h.t.Fatalf("on host %d\n%s has passed\n%s", s.Host, h.asked[j], h.asked[earlier])
			}
		}
	}
}

func isNotUp(h *host) bool { return h.state != up }

// checkBinding binds ranks as their daemon would. That must work if it would on
// a host of their own, and use nothing that the pool may give to another job.
func (h *history) checkBinding(j *job, s Share, ranks []binding.Rank) {
	if _, err := binding.Assign(h.machine, j.spec, ranks, nil, nil); err != nil || !j.spec.NeedsTopology() {
		return
	}
	bindings, err := binding.Assign(h.machine, j.spec, ranks, nil, binding.Allotted(s.Allotment))
	if uses := things(binding.Uses(bindings)); err != nil || !slices.Equal(uses, things(s.Allotment)) {
		h.t.Fatalf("%s has %d ranks in %+v, and they use %v: %v", h.asked[j], len(ranks), s, uses, err)
	}
}

func (h *history) play() {
	for range 60 {
		switch n := h.rand.IntN(20); {
		case n < 7:
			h.submit()
		case n < 13 && len(h.jobs) > 0:
			h.end(oneOf(h.rand, h.inOrder()...))
		case n < 19:
			h.moveHost(oneOf(h.rand, h.hosts...), n == 18)
		default:
			time.Sleep(firstPause)
			synctest.Wait()
			h.locked(func() {})
		}
	}
	// Now logins succeed, and only jobs that have had their answer end.
	for range len(h.jobs) + 1 {
		for _, host := range h.hosts {
			h.moveHost(host, false)
		}
		for _, j := range h.inOrder() {
			if h.seen[j] {
				h.end(j)
			}
		}
	}
	for _, host := range h.hosts {
		h.moveHost(host, false)
	}
	if len(h.queue) > 0 {
		h.t.Fatalf("%s never had its turn", h.asked[h.queue[0]])
	}
}

func TestQueueIsFairAndGivesNothingOutTwiceInAnyHistory(t *testing.T) {
	machine := twoSockets(t)
	for seed := *firstSeed; seed < *firstSeed+*seeds; seed++ {
		t.Run(fmt.Sprint("seed", seed), func(t *testing.T) {
			testenv.WithFakeClock(t, func(t *testing.T) { newHistory(t, seed, machine).play() })
		})
	}
}
