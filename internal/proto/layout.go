package proto

import (
	"cmp"
	"fmt"
	"slices"
	"strings"
)

// A Layout places the ranks of a job, in order, on hosts.
// Its size depends on how regular the placement is, not on how large.
type Layout []Span

// A Span puts Each consecutive ranks on each of Hosts consecutive hosts.
type Span struct{ First, Hosts, Each int }

// NewLayout returns the layout that puts rank r on hostOf[r].
func NewLayout(hostOf []int) Layout {
	var l Layout
	for len(hostOf) > 0 {
		host, n := hostOf[0], 1
		for n < len(hostOf) && hostOf[n] == host {
			n++
		}
		hostOf = hostOf[n:]
		l = l.add(host, n)
	}
	return l
}

// add puts the next n ranks on host.
func (l Layout) add(host, n int) Layout {
	if last := len(l) - 1; last >= 0 && l[last].Each == n && l[last].First+l[last].Hosts == host {
		l[last].Hosts++
		return l
	}
	return append(l, Span{host, 1, n})
}

// Move returns the layout with the ranks of one host on another.
func (l Layout) Move(from, to int) (moved Layout) {
	for _, s := range l {
		for host := s.First; host < s.First+s.Hosts; host++ {
			if host == from {
				moved = moved.add(to, s.Each)
			} else {
				moved = moved.add(host, s.Each)
			}
		}
	}
	return moved
}

// Size returns the number of ranks.
func (l Layout) Size() int {
	n := 0
	for _, s := range l {
		n += s.Hosts * s.Each
	}
	return n
}

// RanksOn returns the ranks that run on host, in order.
func (l Layout) RanksOn(host int) []int {
	var ranks []int
	base := 0
	for _, s := range l {
		if i := host - s.First; i >= 0 && i < s.Hosts {
			for r := range s.Each {
				ranks = append(ranks, base+i*s.Each+r)
			}
		}
		base += s.Hosts * s.Each
	}
	return ranks
}

// Dense numbers the hosts that have ranks from 0, without gaps and in the
// order of their first ranks, as MPI libraries and torch expect. It returns
// the layout in those terms, the number of such hosts, and the new number of
// host, or -1 if that has no ranks.
func (l Layout) Dense(host int) (dense Layout, hosts, index int) {
	// Most layouts are dense already, and every daemon asks.
	for _, s := range l {
		if s.First > hosts {
			return l.renumber(host)
		}
		hosts = max(hosts, s.First+s.Hosts)
	}
	if host >= hosts {
		host = -1
	}
	return l, hosts, host
}

func (l Layout) renumber(host int) (dense Layout, hosts, index int) {
	numbers := make(map[int]int)
	for _, s := range l {
		for h := s.First; h < s.First+s.Hosts; h++ {
			if _, ok := numbers[h]; !ok {
				numbers[h] = len(numbers)
			}
			dense = dense.add(numbers[h], s.Each)
		}
	}
	index, ok := numbers[host]
	if !ok {
		index = -1
	}
	return dense, len(numbers), index
}

// Has reports whether host has any ranks.
func (l Layout) Has(host int) bool {
	return slices.ContainsFunc(l, func(s Span) bool { return host >= s.First && host < s.First+s.Hosts })
}

// HostOf returns the host of a rank, or -1 if there is no such rank.
func (l Layout) HostOf(rank int) int {
	for _, s := range l {
		if rank >= 0 && rank < s.Hosts*s.Each {
			return s.First + rank/s.Each
		}
		rank -= s.Hosts * s.Each
	}
	return -1
}

// A Set is a set of ranks: sorted ranges that neither overlap nor touch.
type Set []Range

// A Range is Count consecutive ranks of one job.
type Range struct{ Job, First, Count int }

// NewSet returns the union of some ranges, which it reorders.
func NewSet(ranges []Range) Set {
	slices.SortFunc(ranges, func(a, b Range) int { return cmp.Or(a.Job-b.Job, a.First-b.First) })
	var s Set
	for _, r := range ranges {
		if last := len(s) - 1; last >= 0 && s[last].Job == r.Job && r.First <= s[last].First+s[last].Count {
			s[last].Count = max(s[last].Count, r.First+r.Count-s[last].First)
		} else {
			s = append(s, r)
		}
	}
	return s
}

// Size returns the number of ranks.
func (s Set) Size() int {
	n := 0
	for _, r := range s {
		n += r.Count
	}
	return n
}

// Has reports whether p is in the set.
func (s Set) Has(p Proc) bool { return s.Covers(Range{p.Job, p.Rank, 1}) }

// Covers reports whether all of part is in the set.
func (s Set) Covers(part Range) bool {
	for _, r := range s {
		if r.Job == part.Job && r.First <= part.First && part.First+part.Count <= r.First+r.Count {
			return true
		}
	}
	return false
}

// String returns a text that only an equal set shares.
func (s Set) String() string {
	var b strings.Builder
	for _, r := range s {
		fmt.Fprintf(&b, "%d:%d+%d,", r.Job, r.First, r.Count)
	}
	return b.String()
}
