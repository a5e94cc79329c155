//go:build linux

package test

import (
	"fmt"
	"slices"
	"strings"
	"testing"

	"github.com/golaunch/golaunch/internal/jobmap"
	"github.com/golaunch/golaunch/test/internal/tools"
)

// The builds of libpmix that the two of Open MPI use.
var (
	pmix4 = library{Library: tools.PMIx4, name: "pmix4"}
	pmix5 = library{Library: tools.PMIx5, name: "pmix5"}
)

// Debian's Open MPI 4 fails at this under its own launcher too.
func TestGraphThatSpansHostsCanBeReordered(t *testing.T) {
	each(t, []library{openmpi5}, func(t *testing.T, lib library) {
		needHosts(t)
		place{remote: true}.golaunch(t, 4, lib.program(t, "graph")).exits(0).prints(slices.Repeat([]string{"a ring of 4"}, 4)...)
	})
}

func TestPMIxTellsOfRemoteRanksInSmallJobsAndLarge(t *testing.T) {
	each(t, []library{pmix4}, func(t *testing.T, _ library) {
		needHosts(t)
		needFiles(t, pmix5.File)
		for _, n := range []int{2, jobmap.MaxDescribed/3 + 1} {
			flags := fmt.Sprintf("--allow-early-exit -H node1:2,node3:%d,node2:%[1]d,node4:%[1]d", n)
			programs := fmt.Sprintf(" -np 1 %s far : -np 1 %s far : true", pmix4.program(t, "whole"), pmix5.program(t, "whole"))
			golaunch(t, strings.Fields(flags+programs)...).exits(0).prints(slices.Repeat([]string{
				"node1 has ranks 0-1",
				fmt.Sprint("node3 has ranks 2-", n+1),
				fmt.Sprintf("node2 has ranks %d-%d", n+2, 2*n+1),
				fmt.Sprintf("node4 has ranks %d-%d", 2*n+2, 3*n+1),
				fmt.Sprintf("rank %d is number %d on node4", 3*n+1, n-1),
			}, 2)...)
		}
	})
}

func TestGroupMembersShareTheirInfo(t *testing.T) {
	eachPlace(t, []library{pmix5}, func(t *testing.T, lib library, p place) {
		var want []string
		for rank := range 4 {
			want = append(want, fmt.Sprintf("rank %d got %d", rank, (rank+1)%4), fmt.Sprintf("rank %d got %d", rank, 10+(rank+1)%4))
		}
		p.golaunch(t, 4, lib.program(t, "whole"), "group").exits(0).prints(want...)
	})
}
