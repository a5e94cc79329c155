//go:build linux

// Embedder runs many jobs through the library, and fails if they leave a trace in
// its process. Given a command, it runs only that, as its stdin directs.
// It never calls launcher.Init.
package main

import (
	"bytes"
	"context"
	"errors"
	"flag"
	"fmt"
	"io"
	"log"
	"math/rand/v2"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"runtime"
	"runtime/pprof"
	"strconv"
	"strings"
	"sync"
	"time"

	"github.com/golaunch/golaunch/launcher"
)

const atOnce = 20

var (
	jobs   = flag.Int("jobs", 1, "how many jobs to run")
	list   = flag.String("hosts", "localhost", "where a quarter of them run")
	daemon = flag.String("daemon", "", "a golaunch binary")
	pooled = flag.Bool("pool", false, "run all the jobs in one pool of those hosts")
)

func main() {
	log.SetFlags(0)
	flag.Parse()
	hosts, err := launcher.ParseHosts(*list)
	if err != nil {
		log.Fatal(err)
	}
	if flag.NArg() > 0 {
		if err := direct(hosts, flag.Args()); err != nil {
			log.Fatal(err)
		}
		return
	}
	time.Sleep(time.Millisecond) // the first timer opens the runtime's poller, for good

	// It ends at once, and its status must still be there after all the jobs.
	child := exec.Command("sh", "-c", "exit 42")
	if err := child.Start(); err != nil {
		log.Fatal(err)
	}

	before := countResources()
	var pool *launcher.Pool
	if *pooled {
		pool = &launcher.Pool{Hosts: hosts, Daemons: strings.Fields(*daemon)}
	}
	var running sync.WaitGroup
	for first := range atOnce {
		running.Go(func() {
			for i := first; i < *jobs; i += atOnce {
				var where []launcher.Host
				if rand.N(4) == 0 {
					where = hosts
				}
				kind := rand.N(6)
				if i == 0 { // a single job must not be cancelled before it can fail
					kind = 0
				}
				if err := run(kind, where, pool); err != nil {
					log.Fatalf("job %d on %v: %v", i, where, err)
				}
			}
		})
	}
	running.Wait()
	if pool != nil {
		if err := closeUnderJobs(pool); err != nil {
			log.Fatal(err)
		}
	}

	// A goroutine that has said it is done may not have returned yet.
	for deadline := time.Now().Add(30 * time.Second); countResources() != before; time.Sleep(10 * time.Millisecond) {
		if time.Now().After(deadline) {
			_ = pprof.Lookup("goroutine").WriteTo(os.Stderr, 1)
			log.Fatalf("began with %+v, and ended with %+v", before, countResources())
		}
	}
	if err := child.Wait(); child.ProcessState.ExitCode() != 42 {
		log.Fatalf("lost the status of our own child: %v", err)
	}
	fmt.Println(*jobs, "jobs left nothing")
}

// run runs one kind of job, and checks how it ends.
func run(kind int, hosts []launcher.Host, pool *launcher.Pool) error {
	ctx, cancel := context.WithCancel(context.Background())
	defer cancel()
	var out strings.Builder
	job := launcher.Command(ctx, "sh", "-c", "cat")
	job.Pool, job.Hosts, job.Ranks, job.Daemons = pool, hosts, 2, strings.Fields(*daemon)
	job.Stdin, job.Stdout, job.Notify = strings.NewReader("hello\n"), &out, func(launcher.Event) {}
	// Spread over several orders of magnitude, to hit every phase on any machine.
	cancelSoon := func() { time.AfterFunc(rand.N(time.Millisecond<<rand.N(11)), cancel) }

	var err error
	var ok bool
	switch kind {
	case 0, 1:
		err = job.Run()
		ok = err == nil && out.String() == "hello\n"
	case 2:
		job.Args[2] = "[ $RANK = 1 ] && exit 3; exec sleep 3600"
		err = job.Run()
		failure, _ := errors.AsType[*launcher.RankError](err)
		ok = failure != nil && failure.Rank == 1 && failure.ExitCode == 3
	case 3:
		job.Args = []string{"no-such-program"}
		err = job.Run()
		ok = errors.Is(err, exec.ErrNotFound)
	case 4:
		job.Args[2] = "exec yes"
		job.Stdout = io.Discard
		cancelSoon()
		err = job.Run()
		ok = errors.Is(err, context.Canceled)
	case 5: // a race between the end and the cancellation
		cancelSoon()
		err = job.Run()
		ok = err == nil || errors.Is(err, context.Canceled)
	}
	if !ok {
		return fmt.Errorf("kind %d printed %q and ended with: %v", kind, &out, err)
	}
	return nil
}

// resources are what a process holds.
type resources struct {
	goroutines, descriptors, children int
	signals                           string // which are ignored and caught
}

func countResources() resources {
	fds, err := os.ReadDir("/proc/self/fd")
	status, statusErr := os.ReadFile("/proc/self/status")
	if err := errors.Join(err, statusErr); err != nil {
		log.Fatal(err)
	}
	children := 0
	stats, _ := filepath.Glob("/proc/[0-9]*/stat") // these include zombies
	for _, path := range stats {
		stat, _ := os.ReadFile(path)
		fields := strings.Fields(string(stat[bytes.LastIndexByte(stat, ')')+1:]))
		if len(fields) > 1 && fields[1] == strconv.Itoa(os.Getpid()) {
			children++
		}
	}
	return resources{runtime.NumGoroutine(), len(fds), children, string(regexp.MustCompile(`SigIgn.*\nSigCgt.*`).Find(status))}
}
