//go:build linux

package test

import (
	"bufio"
	"bytes"
	"fmt"
	"io"
	"os"
	"os/exec"
	"slices"
	"strconv"
	"strings"
	"syscall"
	"testing"

	"github.com/golaunch/golaunch/internal/testenv"
	"github.com/golaunch/golaunch/test/internal/cluster"
	"github.com/golaunch/golaunch/test/internal/proc"
	"github.com/golaunch/golaunch/test/internal/tools"
)

func TestRankHoldsFourBlockingDescriptors(t *testing.T) {
	everywhere(t, func(t *testing.T, p place) {
		// Descriptor 9 stands for what a careless parent leaks into golaunch.
		for rank, d := range p.golaunch(t, 4, "probe", "describe").input("").within(`exec "$@" 9</dev/null`).describes(4) {
			pmi, err := strconv.Atoi(d.getenv("PMI_FD"))
			check(t, err)
			if want := []int{0, 1, 2, pmi}; !slices.Equal(d.Descriptors, want) {
				t.Errorf("rank %d holds %v, want %v", rank, d.Descriptors, want)
			}
			if d.NonBlocking != nil || d.Terminals != nil {
				t.Errorf("rank %d: non-blocking are %v and terminals are %v, want none", rank, d.NonBlocking, d.Terminals)
			}
		}
	})
}

func TestStreamsStayApartAndCanBeLabelled(t *testing.T) {
	everywhere(t, func(t *testing.T, p place) {
		j := p.golaunch(t, 2, with("-l", script(`printf 'one\n\ntwo\n'; echo oops >&2`))...)
		j.exits(0).prints("[0] one", "[0] ", "[0] two", "[1] one", "[1] ", "[1] two").reports("[0] oops\n", "[1] oops\n")
	})
}

func TestBinaryOutputIsIntact(t *testing.T) {
	const size = 5_000_000
	random, err := io.ReadAll(randomBytes(size))
	check(t, err)
	for _, test := range []struct{ name, flags, writer, want string }{
		{"random", "", fmt.Sprint("probe random ", size), string(random)},
		{"random through a terminal", "--pty", fmt.Sprint("probe random ", size), string(random)},
		{"no newline at all", "", fmt.Sprint("head -c ", size, " /dev/zero"), string(make([]byte, size))},
	} {
		t.Run(test.name, func(t *testing.T) {
			everywhere(t, func(t *testing.T, p place) {
				j := p.golaunch(t, 2, with(test.flags, except(1, test.writer, "true"))...).succeeds()
				if got := j.stdout.String(); got != test.want {
					t.Errorf("the %d bytes that arrived are not the %d that were written", len(got), len(test.want))
				}
			})
		})
	}
}

func TestLinesOfFloodingRanksNeverMix(t *testing.T) {
	everywhere(t, func(t *testing.T, p place) {
		j := p.golaunch(t, 8, "probe", "flood", "3000000")
		stdout := j.pipe()
		readFlood(j.start(), stdout, 8)
		j.succeeds()
	})
}

// Within a host, such a flood passes the head unread.
func TestFloodOfShortLinesArrivesWholeAndInOrder(t *testing.T) {
	const ranks, lines = 3, 300_000
	const flood = `seq -f "$RANK %.0f of a rank that has much to say" 300000 >$RANK.txt; cat $RANK.txt; printf "$RANK end"`
	for name, flags := range map[string]string{"plain": "", "labelled": "-l", "merged": "--merge-stderr-to-stdout"} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			j := place{}.golaunch(t, ranks, with(flags, script(flood))...)
			stdout := bufio.NewScanner(j.pipe())
			j.start()
			next := make([]int, ranks)
			for n := 0; n < ranks*(lines+1)-1 && stdout.Scan(); n++ { // the last line has no end
				line := stdout.Text()
				if name == "labelled" {
					_, line, _ = strings.Cut(line, " ")
				}
				rank := slices.Index([]string{"0 ", "1 ", "2 "}, line[:min(len(line), 2)])
				if rank < 0 {
					j.fatalf("got the line %q", line)
				}
				next[rank]++
				if want := strconv.Itoa(next[rank]) + " of a rank that has much to say"; line[2:] != want && (next[rank] <= lines || line[2:] != "end") {
					j.fatalf("got the line %q, want %q", line, want)
				}
			}
			if j.succeeds(); slices.Min(next) < lines {
				t.Errorf("the ranks' lines ended at %v", next)
			}
		})
	}
}

func TestRankThatLendsItsPagesToThePipeLosesNothing(t *testing.T) {
	t.Parallel()
	j := golaunch(t, script("head -c 8000000 /dev/zero >/dev/null; ./vmsplice")...) // what it writes elsewhere says nothing of its stdout
	check(t, tools.Run(exec.Command(testenv.Program(t, "gcc"), "-O2", "-o", j.path("vmsplice"), "testdata/vmsplice.c")))
	j.within(`"$@" | awk '$1 != NR { wrong++ } END { print NR, wrong + 0 }'`).succeeds().prints("1638400 0")
}

// A reader of such a pipe loses the rest of any packet that it reads in part.
func TestRankThatTurnsItsPipeToPacketsLosesNothing(t *testing.T) {
	t.Parallel()
	const flood = `seq -f %016.0f 1000000 >all; head -c 4000000 all
		exec dd if=all bs=40000 skip=100 oflag=direct status=none`
	golaunch(t, script(flood)...).within(`"$@" | dd bs=1000 status=none >got; cmp all got`).succeeds()
}

func TestStalledReaderCostsNoMemoryAndLosesNothing(t *testing.T) {
	everywhere(t, func(t *testing.T, p place) {
		const ranks, limit = 8, 50 << 20
		// Each host's ranks write more than the limit.
		j := p.golaunch(t, ranks, script("probe flood 20000000 && probe await measured")...)
		// The race detector multiplies memory, so this takes the release build.
		if p.remote {
			j.as(newUser(t, cluster.Account{}))
		} else {
			j.Path = built(t).release
		}
		stdout := j.pipe()
		j.start()
		for rank := range ranks {
			j.until("the ranks to block", func() bool { return j.has(fmt.Sprint("stalled.", rank)) })
		}
		readFlood(j, stdout, ranks)

		ours := append(j.daemonsAndKeepers(), proc.Process(j.Process.Pid))
		if len(ours) < 2 || p.remote && len(ours) < 3 {
			j.fatalf("found only %v, want the head, keepers and daemons", ours)
		}
		for _, process := range ours {
			if peak := process.PeakMemory(); peak == 0 || peak > limit {
				t.Errorf("%v peaked at %d MiB, want at most %d", process, peak>>20, limit>>20)
			}
		}
		j.write("measured", "").succeeds()
	})
}

// readFlood checks the output of `probe flood`, up to every rank's last line.
func readFlood(j *job, r io.Reader, ranks int) {
	j.t.Helper()
	next := make([]int, ranks)
	lines := bufio.NewScanner(r)
	lines.Buffer(make([]byte, 2<<20), 0)
	for open := ranks; open > 0; {
		if !lines.Scan() {
			j.fatalf("output ended (%v) with ranks at lines %v", lines.Err(), next)
		}
		line := lines.Bytes()
		start := bytes.LastIndexByte(line, ' ') + 1
		var rank, number, length int
		_, err := fmt.Sscanf(string(line[:start]), "%d %d %d \n", &rank, &number, &length)
		if err != nil || rank < 0 || rank >= ranks || len(line)-start != length || bytes.Count(line, []byte{'a' + byte(rank)}) != length {
			j.fatalf("a line of %d bytes is damaged: %.60q ... %q", len(line), line, line[max(0, len(line)-30):])
		}
		if number != next[rank] {
			j.fatalf("rank %d: got line %d, want line %d", rank, number, next[rank])
		}
		next[rank]++
		if length == 0 {
			open--
		}
	}
}

func TestPromptShowsBeforeItIsAnswered(t *testing.T) {
	everywhere(t, func(t *testing.T, p place) {
		keyboard, keys, err := os.Pipe()
		check(t, err)
		defer keys.Close()
		j := p.golaunch(t, 2, except(0, `printf 'Name? '; read name; echo "Hello, $name"`, "true")...)
		j.Stdin = keyboard
		j.start().await(1, "Name? ")
		fmt.Fprintln(keys, "Ada")
		j.succeeds().prints("Name? Hello, Ada")
	})
}

func TestUnfinishedLineIsEndedForAnotherRank(t *testing.T) {
	everywhere(t, func(t *testing.T, p place) {
		j := p.golaunch(t, 2, except(0, `printf '\r50%%'; probe await end`, "probe await speak; echo other")...)
		j.start().await(1, "50%").write("speak", "").await(1, "other\n").write("end", "").succeeds()
		if want := "\r50%\nother\n"; j.stdout.String() != want {
			j.fatalf("want the output %q", want)
		}
	})
}

func TestLineThatABufferHasCutWaitsForItsEnd(t *testing.T) {
	everywhere(t, func(t *testing.T, p place) {
		for _, n := range []int{4090, 8185, 8200} { // of C, and of C++ without and with a last word
			block := strings.Repeat("x", n) + "\npi=3."
			j := p.golaunch(t, 2, except(0, "cat; cat block; probe await end; echo 14", "probe await speak; sleep 0.2; echo other")...).write("block", block)
			j.start().await(1, "x\n").write("speak", "").await(1, "other\n").write("end", "").succeeds().prints(block[:n], "other", "pi=3.14")
		}
	})
}

func TestPromptThatEndsABlockIsShown(t *testing.T) {
	t.Parallel()
	keyboard, keys, err := os.Pipe()
	check(t, err)
	defer keys.Close()
	j := golaunch(t, script("echo hello; read go; cat block; read name")...).write("block", strings.Repeat("x", 4090)+"\nName?")
	j.Stdin = keyboard
	j.start()
	for _, prompt := range []string{"hello", "Name?"} {
		j.await(1, prompt)
		fmt.Fprintln(keys)
	}
	j.succeeds()
}

func TestCrashingRanksLastWordsArriveBeforeTheReport(t *testing.T) {
	everywhere(t, func(t *testing.T, p place) {
		j := p.golaunch(t, 4, except(3, "ulimit -c 0; seq 50000; printf 'last words' >&2; kill -ABRT $$", forever)...)
		j.exits(134).reports("last words\n"+p.blame(3, 4), "SIGABRT")
		if lines := j.stdout.lines(); len(lines) != 50000 || lines[len(lines)-1] != "50000" {
			j.fatalf("got %d of 50000 lines", len(lines))
		}
	})
}

func TestLeftoverChildMayFinishTheOutput(t *testing.T) {
	everywhere(t, func(t *testing.T, p place) {
		// sort can write only once the rank, which feeds it, has ended.
		j := p.golaunch(t, 1, "bash", "--norc", "-c", `exec > >(touch started; exec sort); probe await started; echo b; echo a`)
		if got := j.succeeds().stdout.String(); got != "a\nb\n" {
			j.fatalf("want the sorted lines")
		}
	})
}

func TestLeftoverChildrenAreEnded(t *testing.T) {
	everywhere(t, func(t *testing.T, p place) {
		// Waiting for a job checks that nothing of it remains.
		j := p.golaunch(t, 2, with("--grace 0.2", script(`trap '' TERM; sleep 3600 & sleep 3600 >/dev/null 2>&1 & echo done`))...)
		j.exits(0).prints("done", "done").reports("killing children of rank")
	})
}

func TestOnlyChildrenThatHoldTheOutputOfAFinishedJobAreWarnedOf(t *testing.T) {
	t.Parallel()
	golaunch(t, with("-np 3", except(1, "sleep 3600 & true", "sleep 3600 >/dev/null 2>&1 & true"))...).
		exits(0).warns("killing children of rank 1 that still run 1s after the job")
	golaunch(t, with("-np 1", script("setsid sleep 3600 & echo ready; wait"))...).start().await(1, "ready").
		signal(syscall.SIGTERM).exits(143).omits("killing children")
	golaunch(t, with("-np 1", script("sleep 3600 & exit 3"))...).exits(3).omits("killing children")
	golaunch(t, with("-np 2 --keep-going", script("sleep 3600 & exit $RANK"))...).exits(1).warns("killing children of rank 0 that")
}

func TestTorchsManagerOfSharedMemoryGetsItsTime(t *testing.T) {
	testenv.Long(t, "more time than other children get")
	t.Parallel()
	// A shell of that name acts as it does: it cleans up a while after its last client has gone.
	const rank = `ln -s /bin/sh torch_shm_manager; touch shared
		sleep 3600 2>/dev/null | setsid ./torch_shm_manager -c 'read nothing; sleep 0.5; rm shared' & exit 3`
	if j := golaunch(t, with("-np 1", script(rank))...).exits(3); j.has("shared") {
		j.fatalf("the manager was killed before it had removed its file")
	}
}

func TestChildMayCleanUpThoughItHoldsNoOutput(t *testing.T) {
	t.Parallel()
	// The child goes on when the rank's end of its input is closed, as Python's resource tracker does.
	j := golaunch(t, "-np", "1", "bash", "--norc", "-c", `exec >/dev/null 2>&1; exec 3> >(touch shared; cat; sleep 0.05; rm shared); probe await shared`)
	if j.succeeds().has("shared") {
		j.fatalf("the child was killed before it had removed its file")
	}
}

func TestRanksGetATerminalWhenTheHeadHasOne(t *testing.T) {
	const tell = "if [ -t 1 ]; then echo terminal; else echo pipe; fi"
	for _, test := range []struct {
		name, flags string
		onTerminal  bool
		want        string
	}{
		{"redirected", "", false, "pipe"},
		{"redirected with --pty", "--pty", false, "terminal"},
		{"terminal", "", true, "terminal"},
		{"terminal with --pty=never", "--pty=never", true, "pipe"},
	} {
		t.Run(test.name, func(t *testing.T) {
			everywhere(t, func(t *testing.T, p place) {
				j := p.golaunch(t, 2, with(test.flags, script(tell))...)
				want := test.want + "\n"
				if test.onTerminal {
					j.onTerminal()
					want = test.want + "\r\n" // added once, by the head's terminal
				}
				if strings.Count(j.succeeds().stdout.String(), want) != 2 {
					j.fatalf("want %q from both ranks", want)
				}
			})
		})
	}
}

func TestRanksGetPipesOnAHostWithNoTerminalsLeft(t *testing.T) {
	t.Parallel()
	const oneTerminal = `exec unshare -Urm sh -c 'mount -t devpts -o newinstance,max=1 none /dev/pts && exec "$@"' sh "$@"`
	testenv.Program(t, "unshare")
	golaunch(t, "--pty", "-np", "3", "echo", "ran").within(oneTerminal).exits(0).prints("ran", "ran", "ran").warns("kernel.pty.max")
}
