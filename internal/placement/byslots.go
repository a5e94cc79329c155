package placement

import (
	"cmp"
	"container/heap"
	"slices"
)

// This file places the batches that go by the hosts' slots.

// A hostQueue is a heap of hosts, in the order in which they take ranks: those
// with a free slot in the order of the list, and then the least overfull.
type hostQueue []queued

type queued struct {
	excess int // what it would have over its slots with one more rank, when it was queued
	place  int // in the list
}

func (q *hostQueue) Len() int      { return len(*q) }
func (q *hostQueue) Swap(i, j int) { (*q)[i], (*q)[j] = (*q)[j], (*q)[i] }
func (q *hostQueue) Push(x any)    { *q = append(*q, x.(queued)) }

func (q *hostQueue) Less(i, j int) bool {
	a, b := (*q)[i], (*q)[j]
	return cmp.Or(a.excess-b.excess, a.place-b.place) < 0
}

func (q *hostQueue) Pop() any {
	last := (*q)[len(*q)-1]
	*q = (*q)[:len(*q)-1]
	return last
}

// nextHosts returns, in the order of the list, the places of the n hosts that are
// first in line for a batch's ranks. No other host can get one of n ranks.
func (p *placer) nextHosts(b *batch, n int, onlyFree bool) (places []int) {
	s := p.stateOf(b.list)
	if s.queue == nil {
		s.queue = new(hostQueue)
		for i := range b.list.hosts {
			*s.queue = append(*s.queue, queued{place: i}) // in order, and so a heap
		}
	}
	var seen []queued
	for len(places) < n && s.queue.Len() > 0 && (!onlyFree || (*s.queue)[0].excess == 0) {
		q := heap.Pop(s.queue).(queued)
		h := b.list.hosts[q.place]
		switch excess := max(0, p.load[h.Index]+1-h.Slots); {
		case p.load[h.Index] >= h.ceiling():
		case excess > q.excess:
			heap.Push(s.queue, queued{excess, q.place})
		case p.avoids(&b.mapping, h):
			seen = append(seen, q)
		default:
			seen, places = append(seen, q), append(places, q.place)
		}
	}
	for _, q := range seen {
		heap.Push(s.queue, q)
	}
	slices.Sort(places)
	return places
}

func (p *placer) freeSlots(b *batch) (free int) {
	for _, i := range p.nextHosts(b, len(b.list.hosts), true) {
		h := b.list.hosts[i]
		free += h.Slots - p.load[h.Index]
	}
	return free
}

func (p *placer) placeBySlots(b *batch, n int) ([]int, error) {
	next := p.nextHosts(b, n, b.strict)
	hosts, load, free := make([]Host, len(next)), make([]int, len(next)), 0
	for i, place := range next {
		hosts[i] = b.list.hosts[place]
		load[i] = p.load[hosts[i].Index]
		free += hosts[i].Slots - load[i]
	}
	if b.strict && n > free {
		return nil, noRoom(n, free, len(b.list.hosts))
	}
	places, err := b.deal(hosts, load, n)
	for rank, i := range places {
		p.load[hosts[i].Index]++
		places[rank] = next[i]
	}
	return places, err
}
