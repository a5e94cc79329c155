//go:build linux

package test

import (
	"fmt"
	"slices"
	"strings"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/golaunch/golaunch/internal/testenv"
	"github.com/golaunch/golaunch/test/internal/cluster"
)

// It is not parallel, since its ranks would starve the tests that have time limits.
func TestThousandsOfRanksStartUnderTheUsualLimitOnFiles(t *testing.T) {
	testenv.Long(t, "thousands of processes")
	const ranks = 2000
	var limit unix.Rlimit
	check(t, unix.Getrlimit(unix.RLIMIT_NOFILE, &limit))
	if limit.Max < 6*ranks {
		testenv.Missing(t, fmt.Sprint("a hard limit on open files above ", limit.Max))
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

func TestHostWithTooLittleAddressSpaceIsExplained(t *testing.T) {
	t.Parallel()
	user := newUser(t, cluster.Account{Files: map[string]string{".bashrc": "ulimit -v 400000\n"}})
	j := golaunch(t, "-H", "node1", "true")
	j.Args[0] = built(t).release // the race detector has other words
	j.as(user).exits(125).reports("node1", "ulimit -v", "failed to reserve")
}

// sayLimits prints the soft limits that follow a job. It needs bash for its units.
var sayLimits = []string{"bash", "--norc", "-c", "echo $(ulimit -Ss) $(ulimit -Sc) $(ulimit -Sl) $(ulimit -Sn)"}

const (
	loginLimits = "4000 0 16 500"
	highLimits  = "6000 10 32 900"
	lowLimits   = "3000 0 8 400"
)

func setLimits(limits string) string {
	n := strings.Fields(limits)
	return fmt.Sprintf("ulimit -S -s %s -c %s -l %s -n %s", n[0], n[1], n[2], n[3])
}

func limitedUser(t *testing.T, more string) *cluster.User {
	t.Helper()
	testenv.Long(t, "many logins")
	return newUser(t, cluster.Account{Files: map[string]string{".bashrc": setLimits(loginLimits) + "\n" + more}})
}

func (j *job) limited(limits string) *job { return j.within(setLimits(limits) + `; exec "$@"`) }

func TestLimitsAreRaisedToTheHeadsThroughoutATreeAndNeverLowered(t *testing.T) {
	t.Parallel()
	g, user := commonGroup(t)[:4], limitedUser(t, "")
	for head, want := range map[string]string{highLimits: highLimits, lowLimits: loginLimits} {
		g.golaunch(t, "", sayLimits...).as(user).limited(head).succeeds().prints(slices.Repeat([]string{want}, len(g))...)
	}
}

func TestHardLimitThatKeepsRanksBelowTheHeadIsLogged(t *testing.T) {
	t.Parallel()
	needHosts(t)
	j := golaunch(t, with("-v -H node1", sayLimits)...).as(limitedUser(t, "ulimit -H -s 5000 -n 700")).limited(highLimits)
	j.exits(0).prints("5000 10 32 700").omits("ulimit -Hl")
	j.warns("ulimit -Hn", "node1", "head=900", "ranks=700")
	j.warns("ulimit -Hs", "node1")
}

func TestEachJobOfAPoolBringsItsOwnLimits(t *testing.T) {
	t.Parallel()
	needHosts(t)
	p, user := newPool(t), limitedUser(t, "")
	p.adjust = func(j *job) { j.as(user) }
	p.openWith(p.job("-H node1", "true").limited(highLimits))
	for _, limits := range [][2]string{{lowLimits, loginLimits}, {highLimits, highLimits}, {lowLimits, loginLimits}} {
		p.job("", sayLimits...).limited(limits[0]).succeeds().prints(limits[1])
	}
}

func TestEnteredCommandHasTheLimitsOfItsRank(t *testing.T) {
	t.Parallel()
	needHosts(t)
	user := limitedUser(t, "")
	j := watched(golaunch(t, with("-H node1", enterable)...)).as(user).limited(highLimits).start().await(1, "up")
	j.enter(0, sayLimits...).as(user).succeeds().prints(highLimits)
	j.write("go", "").succeeds()
}

func TestLimitsFollowAJobToASpare(t *testing.T) {
	t.Parallel()
	needHosts(t)
	const rank = `[ $GOLAUNCH_RESTART = 1 ] || { kill -KILL $PPID; sleep 3600; }; exec "$@"`
	j := golaunch(t, with("-H node1 --max-restarts 1 --spare-hosts node2", slices.Concat(script(rank), []string{"sh"}, sayLimits))...)
	j.as(limitedUser(t, "")).limited(highLimits).exits(0).prints(highLimits).reports("node2")
}
