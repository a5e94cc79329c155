package exchange

import (
	"errors"
	"fmt"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/golaunch/golaunch/internal/proto"
	"github.com/golaunch/golaunch/pmi"
)

// A world is a hub and its nodes. Each link keeps its order, and the links take
// turns at random.
type world struct {
	t        *testing.T
	random   *rand.Rand
	hub      *Hub
	nodes    []*Node
	up, down [][]proto.Message
	ranks    [][]*Rank // by job

	sent     int // messages to the hub
	tell     bool
	tolerant bool
	missed   []proto.Proc
	exited   []proto.Proc
	lost     []int
	alarms   []func()
}

// newWorld makes the jobs, each given as the hosts of its ranks.
func newWorld(t *testing.T, hosts int, jobs ...[]int) *world {
	w := &world{t: t, random: rand.New(rand.NewPCG(1, 0)), up: make([][]proto.Message, hosts), down: make([][]proto.Message, hosts)}
	w.hub = NewHub(Head{
		Send: func(m proto.Message, hosts ...int) {
			for _, host := range hosts {
				w.down[host] = append(w.down[host], m)
			}
		},
		Missed: func(p proto.Proc) bool { w.missed = append(w.missed, p); return w.tell },
		HostOf: func(p proto.Proc) (int, bool) {
			return jobs[p.Job][p.Rank], !slices.Contains(w.lost, jobs[p.Job][p.Rank])
		},
		Ended: func(members proto.Set) []proto.Proc {
			return slices.DeleteFunc(slices.Clone(w.exited), func(p proto.Proc) bool { return !members.Has(p) })
		},
		Excused: func(proto.Proc) bool { return w.tolerant },
		Awaited: func(members proto.Set, hosts []int) bool {
			for job, hostOf := range jobs {
				for rank, host := range hostOf {
					if p := (proto.Proc{Job: job, Rank: rank}); members.Has(p) && !slices.Contains(w.exited, p) && !slices.Contains(hosts, host) {
						return true
					}
				}
			}
			return false
		},
		After: func(_ time.Duration, f func()) { w.alarms = append(w.alarms, f) },
	})
	for host := range hosts {
		w.nodes = append(w.nodes, NewNode(Host{Run: "run", Index: host, Send: func(m proto.Message) {
			w.sent++
			w.up[host] = append(w.up[host], m)
		}}))
	}
	for job, hostOf := range jobs {
		ranks := make([]*Rank, len(hostOf))
		for _, n := range w.nodes {
			for _, r := range n.AddJob(&proto.Prepare{Job: job, Layout: proto.NewLayout(hostOf), Apps: []proto.App{{Ranks: len(hostOf)}}}) {
				ranks[r.Proc.Rank] = r
			}
		}
		w.ranks = append(w.ranks, ranks)
	}
	return w
}

// step delivers one message, if the link that it picks has any.
func (w *world) step() {
	host := w.random.IntN(len(w.nodes))
	queue, deliver := &w.up[host], func(m proto.Message) bool { return w.hub.Deliver(host, m) }
	if w.random.IntN(2) == 0 {
		queue, deliver = &w.down[host], w.nodes[host].Deliver
	}
	if len(*queue) > 0 {
		m := (*queue)[0]
		*queue = (*queue)[1:]
		if !deliver(m) {
			w.t.Fatalf("nobody took a %T", m)
		}
	}
}

func (w *world) settle() {
	for len(slices.Concat(slices.Concat(w.up, w.down)...)) > 0 {
		w.step()
	}
}

func (w *world) exit(r *Rank) {
	r.Exit()
	w.settle()
	w.exited = append(w.exited, r.Proc)
	w.hub.Exit(r.Proc)
}

// An outcome is what a callback has been told.
type outcome struct {
	w     *world
	calls int
	value string
	err   error
}

func (w *world) outcome() *outcome { return &outcome{w: w} }

func (o *outcome) set(value string, err error) { o.calls, o.value, o.err = o.calls+1, value, err }

func (o *outcome) waits() *outcome {
	o.w.t.Helper()
	o.w.settle()
	if o.calls > 0 {
		o.w.t.Fatalf("got %q, %v; want no answer yet", o.value, o.err)
	}
	return o
}

func (o *outcome) is(value string, err error) {
	o.w.t.Helper()
	o.w.settle()
	if o.calls != 1 || o.value != value || !errors.Is(o.err, err) {
		o.w.t.Fatalf("got %d answers, the last %.40q, %v; want %.40q, %v", o.calls, o.value, o.err, value, err)
	}
}

func (o *outcome) fails(text string) {
	o.w.t.Helper()
	o.w.settle()
	if o.calls != 1 || o.err == nil || !strings.Contains(o.err.Error(), text) {
		o.w.t.Fatalf("got %d answers, the last %v; want an error with %q", o.calls, o.err, text)
	}
}

func procs(ranks ...*Rank) (list []pmi.Proc) {
	for _, r := range ranks {
		list = append(list, pmi.Proc{Job: r.job.Name, Rank: r.Proc.Rank})
	}
	return list
}

func (w *world) fence(r *Rank, members ...pmi.Proc) *outcome {
	o := w.outcome()
	r.Fence(members, "", func(_ uint32, err error) { o.set("", err) })
	return o
}

// meet takes ranks through a fence among them.
func (w *world) meet(ranks ...*Rank) {
	w.t.Helper()
	var all []*outcome
	for _, r := range ranks {
		for _, o := range all {
			o.waits()
		}
		all = append(all, w.fence(r, procs(ranks...)...))
	}
	for _, o := range all {
		o.is("", nil)
	}
}

func (w *world) must(err error) {
	w.t.Helper()
	if err != nil {
		w.t.Fatal(err)
	}
}

func (w *world) sees(r *Rank, key, want string) {
	w.t.Helper()
	if got, _ := r.Get(key); got != want {
		w.t.Fatalf("rank %v has %.40q for %s, want %.40q", r.Proc, got, key, want)
	}
}

// Each rank goes through its share of one list of fences, at its own pace.
func TestEveryFenceWaitsForItsMembersAndBringsTheirData(t *testing.T) {
	for seed := range uint64(200) {
		random := rand.New(rand.NewPCG(seed, 0))
		hosts := 1 + random.IntN(5)
		jobs := make([][]int, 1+random.IntN(3))
		for job := range jobs {
			for range 1 + random.IntN(6) {
				jobs[job] = append(jobs[job], random.IntN(hosts))
			}
		}
		w := newWorld(t, hosts, jobs...)
		w.random = random
		everyone := slices.Concat(w.ranks...)
		choices := append(slices.Clone(w.ranks), everyone)
		for range 3 {
			choices = append(choices, slices.DeleteFunc(slices.Clone(everyone), func(*Rank) bool { return random.IntN(2) == 0 }))
		}
		fences := make([][]*Rank, 12)
		for i := range fences {
			fences[i] = choices[random.IntN(len(choices))]
		}

		finished := 0
		var proceed func(r *Rank, from int)
		var ready []func()
		proceed = func(r *Rank, from int) {
			n := slices.IndexFunc(fences[from:], func(members []*Rank) bool { return slices.Contains(members, r) })
			if n < 0 {
				finished++
				return
			}
			n += from
			key := func(r *Rank) string { return fmt.Sprint(n, r.Proc) }
			w.must(r.Put(key(r), "value of "+key(r)))
			members := procs(fences[n]...)
			random.Shuffle(len(members), func(i, j int) { members[i], members[j] = members[j], members[i] })
			r.Fence(members, "", func(_ uint32, err error) {
				w.must(err)
				for _, peer := range fences[n] {
					if got := r.node.jobs[peer.Proc.Job].data[key(peer)]; got != "value of "+key(peer) {
						t.Fatalf("seed %d: after fence %d, rank %v has %q from %v", seed, n, r.Proc, got, peer.Proc)
					}
				}
				ready = append(ready, func() { proceed(r, n+1) })
			})
		}
		for _, r := range everyone {
			ready = append(ready, func() { proceed(r, 0) })
		}
		for len(ready) > 0 {
			i := random.IntN(len(ready))
			next := ready[i]
			ready = slices.Delete(ready, i, i+1)
			next()
			for range random.IntN(10) {
				w.step()
			}
			if len(ready) == 0 {
				w.settle()
			}
		}
		if finished != len(everyone) || len(w.hub.barriers) > 0 {
			t.Fatalf("seed %d: %d of %d ranks finished, and %d barriers are open", seed, finished, len(everyone), len(w.hub.barriers))
		}
	}
}

func TestFenceWithinAHostSendsNothingAndKeepsItsDataForLater(t *testing.T) {
	w := newWorld(t, 2, []int{0, 0, 1})
	r := w.ranks[0]
	w.must(r[0].Put("key", "value"))
	w.meet(r[0], r[1])
	if w.sent > 0 {
		t.Errorf("%d messages left the host", w.sent)
	}
	w.sees(r[2], "key", "")
	w.meet(r...)
	w.sees(r[2], "key", "value")

	before := w.sent
	w.meet(r...)
	if w.sent != before+2 {
		t.Errorf("a fence with no new data took %d messages from 2 hosts", w.sent-before)
	}
}

func TestNewValueOfAKeyReachesItsHostOnlyWithTheNextFence(t *testing.T) {
	w := newWorld(t, 2, []int{0, 0, 1})
	r := w.ranks[0]
	w.must(r[0].Put("key", "first"))
	w.meet(r...)
	stored := w.nodes[0].stored
	w.must(r[0].Put("key", "later"))
	w.sees(r[0], "key", "later")
	w.sees(r[1], "key", "first")
	w.meet(r...)
	w.sees(r[1], "key", "later")
	w.sees(r[2], "key", "later")
	if w.nodes[0].stored != stored {
		t.Errorf("the host counts %d bytes, and counted %d for as much", w.nodes[0].stored, stored)
	}
}

func TestLargeDataCrossesInSeveralMessages(t *testing.T) {
	w := newWorld(t, 2, []int{0, 1})
	r, value := w.ranks[0], strings.Repeat("x", 16<<10)
	for i := range 100 {
		w.must(r[0].Put(fmt.Sprint(i), value))
	}
	w.meet(r...)
	for i := range 100 {
		w.sees(r[1], fmt.Sprint(i), value)
	}
}

func TestFencesEnteredAheadEndInOrder(t *testing.T) {
	w := newWorld(t, 2, []int{0, 1})
	r := w.ranks[0]
	first, second := w.fence(r[0]), w.fence(r[0])
	w.fence(r[1]).is("", nil)
	first.is("", nil)
	second.waits()
	w.fence(r[1]).is("", nil)
	second.is("", nil)
}

func TestTaggedFencesYieldNumbersOfTheirOwn(t *testing.T) {
	w := newWorld(t, 2, []int{0, 0, 1})
	numbers := make(map[uint32][]string)
	for _, members := range [][]*Rank{w.ranks[0], w.ranks[0][:2]} {
		for _, r := range members {
			for _, tag := range []string{"a", "b"} {
				r.Fence(procs(members...), tag, func(n uint32, _ error) { numbers[n] = append(numbers[n], fmt.Sprint(tag, len(members))) })
			}
		}
	}
	w.settle()
	for n, fences := range numbers {
		if len(numbers) != 4 || len(slices.Compact(fences)) != 1 {
			t.Errorf("of %d numbers, %d went to the fences %q", len(numbers), n, fences)
		}
	}
}

func TestFenceWithBadMembersFailsAtOnce(t *testing.T) {
	w := newWorld(t, 1, []int{0, 0})
	r := w.ranks[0]
	w.fence(r[0], pmi.Proc{Job: "absent"}).is("", pmi.ErrNotFound)
	w.fence(r[0], pmi.Proc{Job: r[0].job.Name, Rank: 2}).is("", pmi.ErrNotFound)
	w.fence(r[0], procs(r[1])...).fails("not a running member")
}

func TestFenceThatNeedsAnExitedRankIsReported(t *testing.T) {
	for _, tell := range []bool{false, true} {
		for gone := 1; gone <= 2; gone++ { // beside the waiting rank, and elsewhere
			for _, early := range []bool{false, true} {
				w := newWorld(t, 2, []int{0, 0, 1})
				r := w.ranks[0]
				w.tell = tell
				if early {
					w.exit(r[gone])
				}
				o := w.fence(r[0], procs(r[0], r[gone])...)
				if !early {
					o.waits()
					w.exit(r[gone])
				}
				if tell {
					o.fails(fmt.Sprintf("rank %d has exited", gone))
				} else {
					o.waits()
				}
				if len(w.missed) == 0 || w.missed[0] != r[gone].Proc {
					t.Errorf("the head was told of %v, want rank %d", w.missed, gone)
				}
				w.meet(r[0], r[3-gone]) // a fence without it still works
			}
		}
	}
}

func TestFetchWaitsForTheOwnersCommit(t *testing.T) {
	w := newWorld(t, 3, []int{0, 0, 1, 1, 2})
	r := w.ranks[0]
	fetch := func(by, of *Rank) *outcome {
		o := w.outcome()
		by.Fetch(procs(of)[0], o.set)
		return o
	}
	near, far := fetch(r[1], r[0]).waits(), fetch(r[2], r[0]).waits()
	w.must(r[0].Commit("local", "remote"))
	near.is("local", nil)
	far.is("remote", nil)
	w.must(r[0].Commit("local", "newer"))
	fetch(r[2], r[0]).is("newer", nil)

	near, far = fetch(r[2], r[3]).waits(), fetch(r[0], r[3]).waits()
	w.exit(r[3])
	near.is("", pmi.ErrNotFound)
	far.is("", pmi.ErrNotFound)

	far = fetch(r[0], r[4]).waits()
	w.lost = append(w.lost, 2)
	w.hub.Lose(2)
	far.is("", pmi.ErrNotFound)
	fetch(r[0], r[4]).is("", pmi.ErrNotFound)
}

func TestNamesAreSharedByAllJobs(t *testing.T) {
	w := newWorld(t, 2, []int{0}, []int{1})
	server, client := w.ranks[0][0], w.ranks[1][0]
	publish := func(value string, once bool) *outcome {
		o := w.outcome()
		server.Publish("name", value, once, func(err error) { o.set("", err) })
		return o
	}
	unpublish := func() *outcome {
		o := w.outcome()
		server.Unpublish("name", func(err error) { o.set("", err) })
		return o
	}
	lookup := func(wait time.Duration) *outcome {
		o := w.outcome()
		client.Lookup("name", wait, o.set)
		return o
	}
	lookup(0).is("", pmi.ErrNotFound)
	publish("port", false).is("", nil)
	publish("other", false).is("", pmi.ErrExists)
	lookup(0).is("port", nil)
	unpublish().is("", nil)
	unpublish().is("", pmi.ErrNotFound)

	first, second := lookup(time.Hour).waits(), lookup(time.Hour).waits()
	publish("ticket", true).is("", nil)
	second.waits()
	for _, ring := range w.alarms {
		ring()
	}
	first.is("ticket", nil)
	second.is("", pmi.ErrTimeout)

	publish("early", true).is("", nil)
	late := publish("late", true).waits()
	lookup(0).is("early", nil)
	late.is("", nil)
	lookup(0).is("late", nil)

	publish(strings.Repeat("x", maxNames), false).fails("limit")
	if w.hub.namesSize != 0 || len(w.hub.lookups) > 0 {
		t.Errorf("an empty directory counts %d bytes and %d waiting names", w.hub.namesSize, len(w.hub.lookups))
	}
}

func TestHostCannotPutWithoutBound(t *testing.T) {
	w := newWorld(t, 1, []int{0})
	r, value := w.ranks[0][0], strings.Repeat("x", 1<<20)
	for range 2 * maxPut >> 20 {
		w.must(r.Put("same", value))
	}
	for i := 0; r.Put(fmt.Sprint(i), value) == nil; i++ {
		if i == maxPut>>20 {
			t.Fatal("the limit does not hold")
		}
	}
}

func (w *world) forget(job int) {
	for _, r := range w.ranks[job] {
		w.exit(r)
	}
	for _, n := range w.nodes {
		n.Forget(job)
	}
}

func TestForgottenJobLeavesOnlyItsSize(t *testing.T) {
	w := newWorld(t, 2, []int{0, 1}, []int{0, 1})
	parent, child := w.ranks[0][0], w.ranks[1][0]
	w.must(child.Put("key", "value"))
	child.Lookup("nothing", time.Hour, func(string, error) {})
	child.Fetch(procs(parent)[0], func(string, error) {})
	w.fence(child).waits()
	w.forget(1)
	if n := w.nodes[0]; len(n.jobs) != 1 || len(n.named) != 1 || n.stored+len(n.calls)+len(n.fences)+len(parent.fetchers) != 0 {
		t.Errorf("the node still holds %+v", n)
	}

	fetched := w.outcome()
	parent.Fetch(procs(child)[0], fetched.set)
	fetched.is("", pmi.ErrNotFound)
	w.tell = true
	w.fence(parent, procs(parent, child)...).fails("has exited")
}

func TestFenceCountsARankThatEnteredItAndWasForgotten(t *testing.T) {
	w := newWorld(t, 1, []int{0}, []int{0})
	parent, child := w.ranks[0][0], w.ranks[1][0]
	both := procs(parent, child)
	w.fence(child, both...).waits()
	w.forget(1)
	w.fence(parent, both...).is("", nil)
}

func TestForgottenJobsDataNoLongerCountsAgainstTheLimit(t *testing.T) {
	w := newWorld(t, 1, []int{0}, []int{0})
	half := strings.Repeat("x", maxPut/2)
	w.must(w.ranks[1][0].Put("key", half))
	if w.ranks[0][0].Put("key", half) == nil {
		t.Fatal("the limit does not hold")
	}
	w.forget(1)
	w.must(w.ranks[0][0].Put("key", half))
}

func TestHostRanksOfEndedRanksAreUsedAgain(t *testing.T) {
	w := newWorld(t, 1, []int{0, 0, 0}, []int{0})
	w.exit(w.ranks[0][1])
	w.nodes[0].Forget(1) // never started
	var got []int
	for _, r := range w.nodes[0].AddJob(&proto.Prepare{Job: 2, Layout: proto.NewLayout([]int{0, 0, 0}), Apps: []proto.App{{Ranks: 3}}}) {
		got = append(got, r.Self().HostRank)
	}
	if want := []int{1, 3, 4}; !slices.Equal(got, want) {
		t.Errorf("got %v, want %v", got, want)
	}
}
