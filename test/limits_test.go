//go:build linux

package test

import (
	"slices"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/golaunch/golaunch/internal/testenv"
)

// It is not parallel, since its ranks would starve the tests that have time limits.
func TestThousandsOfRanksStartUnderTheUsualLimitOnFiles(t *testing.T) {
	testenv.Long(t, "thousands of processes")
	const ranks = 2000
	var limit unix.Rlimit
	check(t, unix.Getrlimit(unix.RLIMIT_NOFILE, &limit))
	if limit.Max < 6*ranks {
		t.Skipf("the hard limit on open files is only %d", limit.Max)
	}
	// Reading stdin keeps them all alive at once. Each has the limit that the user set.
	j := place{}.golaunch(t, ranks, with("--stdin all", script("ulimit -Sn; read line; true"))...)
	j.Args[0] = built(t).release
	stdin, err := j.within(`ulimit -Sn 1024; exec "$@"`).StdinPipe()
	check(t, err)
	j.start().await(ranks, "\n")
	stdin.Close()
	j.succeeds().prints(slices.Repeat([]string{"1024"}, ranks)...)
}

func TestHardLimitOnFilesThatIsTooLowIsExplained(t *testing.T) {
	t.Parallel()
	j := place{}.golaunch(t, 2000, "echo", "started").within(`ulimit -n 1024; exec "$@"`)
	j.exits(125).prints().reports("2000 ranks need", "the hard limit is 1024", "ulimit -Hn")
}
