//go:build linux

package test

import (
	"crypto/sha256"
	"fmt"
	"io"
	"math/rand/v2"
	"os"
	"strings"
	"testing"

	"golang.org/x/sys/unix"
)

func TestStdinGoesToTheChosenRanks(t *testing.T) {
	for flags, want := range map[string][]string{
		"":             {"0:data", "1:", "2:"},
		"--stdin 2":    {"0:", "1:", "2:data"},
		"--stdin all":  {"0:data", "1:data", "2:data"},
		"--stdin none": {"0:", "1:", "2:"},
	} {
		t.Run("flags="+flags, func(t *testing.T) {
			everywhere(t, func(t *testing.T, p place) {
				p.golaunch(t, 3, with(flags, script(`echo "$GOLAUNCH_RANK:$(cat)"`))...).input("data\n").succeeds().prints(want...)
			})
		})
	}
}

func TestOtherRanksReadDevNull(t *testing.T) {
	everywhere(t, func(t *testing.T, p place) {
		p.golaunch(t, 3, except(0, "true", "readlink /proc/self/fd/0")...).input("data").succeeds().prints("/dev/null", "/dev/null")
	})
}

func TestLargeStdinReachesASlowRankIntact(t *testing.T) {
	everywhere(t, func(t *testing.T, p place) {
		const size = 100_000_000
		hash := sha256.New()
		j := p.golaunch(t, 2, with("--stdin 1", except(1, "exec probe digest", "true"))...)
		j.Stdin = io.TeeReader(randomBytes(size), hash)
		j.succeeds().prints(fmt.Sprintf("%d %x", size, hash.Sum(nil)))
	})
}

func TestStdinThatNobodyReadsIsHarmless(t *testing.T) {
	for name, shell := range map[string]string{
		"endless": `exec "$@" </dev/zero`,
		"silent":  `mkfifo in && exec "$@" <>in`,
		"closed":  `exec "$@" <&-`,
	} {
		t.Run(name, func(t *testing.T) {
			everywhere(t, func(t *testing.T, p place) {
				// The barriers show that control gets past stdin that has backed up.
				p.golaunch(t, 2, "probe", "pmi", "init", "exchange", "finalize", "say=done").within(shell).succeeds().prints("done", "done")
			})
		})
	}
}

func TestRankThatClosesStdinDoesNotStarveTheOthers(t *testing.T) {
	everywhere(t, func(t *testing.T, p place) {
		j := p.golaunch(t, 4, with("--stdin all", except(1, "exec <&-; probe await 0 2 3", "wc -c; touch $GOLAUNCH_RANK"))...)
		j.Stdin = randomBytes(3_000_000)
		j.succeeds().prints("3000000", "3000000", "3000000")
	})
}

// randomBytes returns what `probe random` writes.
func randomBytes(size int64) io.Reader {
	return io.LimitReader(rand.NewChaCha8([32]byte{}), size)
}

func TestInputThatIsCutHasNoEndForAChildOutsideTheRanksGroup(t *testing.T) {
	eachCase(t, map[string]string{"alone": "-np 1", "beside another": "-np 2", "to all": "-np 2 --stdin all"}, func(t *testing.T, flags string) {
		const rank = `exec 3<&0; [ $RANK = 0 ] && setsid sh -c 'read line; touch read; cat; touch whole' <&3 &
			probe await read; [ $RANK = $((WORLD_SIZE - 1)) ] && exit 3; ` + forever
		j := golaunch(t, with(flags, script(rank))...).withOpenInput("the first of many lines\n")
		if j.exits(3); j.has("whole") {
			j.fatalf("the child has seen the end of its input")
		}
	})
}

func TestChildOfASuccessfulJobSeesTheEndThoughARankWasReplaced(t *testing.T) {
	t.Parallel()
	j := golaunch(t, with("-np 2 --replace-ranks 1", except(0, `read line; exec 3<&0; { cat; echo whole; } <&3 & true`, "[ $GOLAUNCH_RESTART = 1 ]"))...)
	j.withOpenInput("line\n").exits(0).prints("whole")
}

func TestChildOfAStoppedRankHoldsUpNoOtherReader(t *testing.T) {
	t.Parallel()
	const idle, saving = `exec 3<&0; setsid sleep 3600 <&3 >/dev/null 2>&1 & echo up; wait`, `trap 'head -c 1000000 | wc -c; exit' TERM; echo up; sleep 3600 & wait`
	j := golaunch(t, with("-np 2 --stdin all --grace 1h", except(0, idle, saving))...).input(strings.Repeat("x", 2000000))
	j.start().await(2, "up").signal(unix.SIGTERM).exits(143).prints("up", "up", "1000000")
}

// withOpenInput gives the job some input, whose end does not come.
func (j *job) withOpenInput(text string) *job {
	r, w, err := os.Pipe()
	check(j.t, err)
	j.t.Cleanup(func() { _, _ = r.Close(), w.Close() })
	_, err = w.WriteString(text)
	check(j.t, err)
	j.Stdin = r
	return j
}

func TestJobThatItsOnlyHostRefusesLeavesStdinUnread(t *testing.T) {
	t.Parallel()
	needHosts(t)
	golaunch(t, "-H", "node1", "./absent").write("in", "one\n").within(`{ "$@"; cat; } <in`).exits(0).prints("one").reports("absent not found")
}
