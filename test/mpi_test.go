//go:build linux

package test

import (
	"fmt"
	"slices"
	"testing"
)

func TestMPIAllreduceAndLocality(t *testing.T) {
	eachLibrary(t, "allreduce", func(t *testing.T, p place, program string) {
		flags, neighbours := "-np 4", []int{4, 4, 4, 4}
		if p.remote {
			flags, neighbours = "-H node1:2,node2:1,node3:3,node4:1", []int{2, 2, 1, 3, 3, 3, 1}
		}
		size := len(neighbours)
		var want []string
		for rank, n := range neighbours {
			want = append(want, fmt.Sprintf("rank %d of %d: sum %d, %d on this host", rank, size, size*(size+1)/2, n))
		}
		golaunch(t, with(flags, []string{program})...).exits(0).prints(want...)
	})
}

func TestMPIChildCanRunCatOnEveryRank(t *testing.T) {
	eachLibrary(t, "fork", func(t *testing.T, p place, program string) {
		want := append(slices.Repeat([]string{"cat exited 0"}, 4), "from stdin")
		p.golaunch(t, 4, program).input("from stdin\n").exits(0).prints(want...)
	})
}

func TestMPIAbortSetsTheStatus(t *testing.T) {
	eachLibrary(t, "quit", func(t *testing.T, p place, program string) {
		p.golaunch(t, 2, program, "abort").exits(42).reports(p.blame(1, 2), "MPI_Abort")
	})
}

func TestMPIRankThatSkipsFinalizeFailsTheJob(t *testing.T) {
	eachLibrary(t, "quit", func(t *testing.T, p place, program string) {
		p.golaunch(t, 2, program, "desert").exits(1).reports(p.blame(1, 2))
	})
}
