//go:build linux

package test

import (
	"fmt"
	"io"
	"math/rand/v2"
	"net/http"
	"os"
	"path/filepath"
	"regexp"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/golaunch/golaunch/internal/testenv"
	"github.com/golaunch/golaunch/test/internal/proc"
	"github.com/golaunch/golaunch/test/internal/tools"
)

var buildDialer = sync.OnceValue(func() error { return tools.Build(filepath.Join(binDir(), "dialer"), "./internal/dialer") })

// A dialer is a job that runs test/internal/dialer.
type dialer struct {
	*job
	commands io.WriteCloser
}

func startDialer(t *testing.T, flags string) dialer {
	t.Helper()
	return asDialer(newDialer(t, flags))
}

func newDialer(t *testing.T, flags string) *job {
	t.Helper()
	check(t, buildDialer())
	return golaunch(t, strings.Fields(flags)...).instead(filepath.Join(binDir(), "dialer"))
}

func asDialer(j *job) dialer {
	j.t.Helper()
	commands, err := j.StdinPipe()
	check(j.t, err)
	return dialer{j.start(), commands}
}

// gets gives a command, and checks its result.
func (d dialer) gets(command, want string) dialer {
	d.t.Helper()
	before := strings.Count(d.stdout.String(), command+": ")
	fmt.Fprintln(d.commands, command)
	d.await(before+1, command+": ")
	out := d.stdout.String()
	if got, _, _ := strings.Cut(out[strings.LastIndex(out, command+": "):], "\n"); !strings.Contains(got, want) {
		d.fatalf("got %q, want %q", got, want)
	}
	return d
}

func (d dialer) ends() {
	d.t.Helper()
	check(d.t, d.commands.Close())
	d.exits(0)
}

func TestConnectionCrossesTheTreeAndOutlastsABreak(t *testing.T) {
	t.Parallel()
	g := borrowGroup(t)
	d := startDialer(t, "-fan-out 2 -reconnect 5m -max-restarts 1 -H "+g.names())
	d.gets("dial 2", "ok").gets("say who", "rank 2 on "+g[2].Name).gets("echo 9000000", "ok")
	d.reset(g[1], func() { d.gets("echo 9000001", "ok") })
	d.await(1, "link repaired: rank 0 on "+g[1].Name+": HostError "+g[1].Name)

	failure := "RankError rank 2 on " + g[2].Name + " failed: panic: no plan"
	d.gets("say panic no plan", failure).gets("dial 2", "ok").gets("say who", "restart 1").await(1, "restarting: rank 0 on : "+failure)
	d.ends()
	g.isLeftBy(d.job)
}

func TestConnectionsLeaveTheDaemonEnoughFilesToReplaceARank(t *testing.T) {
	testenv.Long(t, "many connections")
	t.Parallel()
	for _, flags := range []string{"-H localhost:2", "-stdin -H localhost:60"} {
		d := asDialer(newDialer(t, "-replace-ranks 1 "+flags).within(`ulimit -n 400; exec "$@"`))
		d.gets("dial 1", "ok").gets("fill 0", "its hard limit of 400 open files allows no more; close some first")
		d.gets("say panic no plan", "RankError rank 1").gets("dial 1", "ok").gets("say who", "restart 1").ends()
	}
}

func TestLastBytesOfARankCrossASlowRelay(t *testing.T) {
	t.Parallel()
	g := borrowGroup(t)[:4]
	shape := func(args string) { check(t, tools.Run(g[0].Command("tc", strings.Fields("qdisc "+args)...))) }
	shape("add dev eth0 root tbf rate 40mbit burst 32k latency 50ms")
	defer shape("del dev eth0 root")
	d := startDialer(t, "-quiet -fan-out 2 -H "+g.names())
	d.gets("last 6000000", "[0 6000000 0 6000000] ok").ends() // as much as two windows are sure to hold
}

func TestLostHostIsTheReasonOfItsConnectionsAndEvents(t *testing.T) {
	t.Parallel()
	g := borrowGroup(t)
	d := startDialer(t, "-replace-ranks 1 -spare-hosts "+g[2].Name+" -H "+g[:2].names())
	d.gets("dial 0", "ok").gets("dial 1", "ok")
	check(t, g[2].StopSSH())
	defer func() { check(t, g[2].StartSSH(raceVariable())) }()
	signalling(isDaemon, unix.SIGKILL)(t, g[1])
	lost := "HostError " + g[1].Name
	d.gets("say who", lost).gets("dial 1", "ok").gets("say who", "rank 1 on "+g[1].Name+", restart 1").gets("status", "Hosts:2 HostsReady:2")
	for _, event := range []string{"host lost: rank 0", "rank exited: rank 1", "rank replaced: rank 1"} {
		d.await(1, event+" on "+g[1].Name+": "+lost)
	}
	signalling(isDaemon, unix.SIGKILL)(t, g[1])
	d.gets("say who", lost).gets("dial 1", lost).gets("status", "Hosts:2 HostsReady:1")
	check(t, d.commands.Close())
	d.exits(1)
}

var answer = regexp.MustCompile(`^3\.000 from rank (\d), pid (\d+)\n$`)

func TestExampleServesWhileItsWorkersAreKilled(t *testing.T) {
	t.Parallel()
	const requests, clients, killEvery = 10_000, 8, 250
	testenv.Program(t, "python3")
	g, program := borrowGroup(t)[:2], filepath.Join(headDir, "serve")
	check(t, tools.Build(program, "../examples/serve"))
	j := golaunch(t, "127.0.0.1:0", g[0].Name+":2,"+g[1].Name+":2").instead(program).start().awaitReport("\n")
	address := strings.TrimPrefix(j.stderr.lines()[0], "serving on ")
	client := &http.Client{Timeout: *patience, Transport: &http.Transport{MaxIdleConnsPerHost: clients}}
	get := func(query string) string {
		r, err := client.Get("http://" + address + "/?" + query)
		if err != nil {
			return err.Error()
		}
		defer r.Body.Close()
		body, _ := io.ReadAll(r.Body) // a part would not match
		return string(body)
	}
	var mu sync.Mutex
	pids, ended := make(map[string]map[string]bool), make(map[string]int) // by rank
	ask := func(query string) (pid int) {
		body := get(query)
		mu.Lock()
		defer mu.Unlock()
		if m := answer.FindStringSubmatch(body); m != nil {
			if pids[m[1]] == nil {
				pids[m[1]] = make(map[string]bool)
			}
			pids[m[1]][m[2]] = true
			pid, _ = strconv.Atoi(m[2])
		} else if !strings.Contains(body, "SIGKILL") && !strings.Contains(body, "ValueError") {
			t.Errorf("%s: got %q, want the answer or the worker's end", query, body)
		}
		return pid
	}
	// end ends a worker, and waits for the next.
	end := func(rank int) {
		query := fmt.Sprint("x=9&rank=", rank)
		pid := ask(query)
		ended[fmt.Sprint(rank)]++
		if rank != 3 || rand.N(2) == 0 {
			check(t, tools.Run(g[rank/2].Command("sh", "-c", fmt.Sprint("kill -9 ", pid))))
		} else if body := get("x=-1&rank=3"); !strings.Contains(body, "ValueError") || !strings.Contains(body, "in answer") {
			t.Errorf("got %q, want the exception and its stack", body)
		}
		j.until("another worker", func() bool { now := ask(query); return now != 0 && now != pid || t.Failed() })
	}
	descriptors := func() (n int) {
		client.CloseIdleConnections()
		for _, p := range append(append(matching(g[0], isDaemon), matching(g[1], isDaemon)...), proc.Process(j.Process.Pid)) {
			entries, _ := os.ReadDir(p.Path("fd"))
			n += len(entries)
		}
		return n
	}
	for range 4 {
		ask("x=9")
	}
	before := descriptors()

	var sent atomic.Int64
	var asking sync.WaitGroup
	due := make(chan bool, requests/killEvery)
	for range clients {
		asking.Go(func() {
			for n := sent.Add(1); n <= requests && !t.Failed(); n = sent.Add(1) {
				if ask("x=9"); n%killEvery == 1 {
					due <- true
				}
			}
		})
	}
	go func() {
		asking.Wait()
		close(due)
	}()
	for range due {
		end(1 + rand.N(3))
	}
	for rank, seen := range pids {
		if len(seen) != 1+ended[rank] {
			t.Errorf("rank %s was ended %d times, and has had %d processes", rank, ended[rank], len(seen))
		}
	}
	j.until("no more descriptors than at first", func() bool { return descriptors() <= before })
	j.signal(unix.SIGINT).exits(0).reports("replacing rank 3: rank 3 on " + g[1].Name)
	g.isLeftBy(j)
}
