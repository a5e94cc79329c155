//go:build linux

// Simulate runs a job on simulated hosts, and prints what it cost the head.
// docs/scale.md describes the method.
//
//	go run ./test/simulate 1000 10000
package main

import (
	"context"
	"flag"
	"fmt"
	"log"
	"os"
	"runtime/debug"
	"strconv"
	"time"

	"github.com/golaunch/golaunch/test/internal/proc"
	"github.com/golaunch/golaunch/test/internal/simulation"
)

// memoryLimit makes the hosts' collector work harder, where it would otherwise
// let garbage double what 100,000 of them hold. The head has no such limit.
const memoryLimit = 17 << 30

func main() {
	simulation.Init()
	log.SetFlags(0)
	var c simulation.Config
	flag.IntVar(&c.Ranks, "ranks", 8, "ranks on each host")
	flag.IntVar(&c.FanOut, "fan-out", 0, "as golaunch's flag")
	flag.DurationVar(&c.Login, "login", 100*time.Millisecond, "how long a login takes")
	flag.IntVar(&c.ValueSize, "value", 16, "bytes that each rank puts")
	flag.IntVar(&c.Sample, "sample", 16, "hosts that store and check every value")
	flag.StringVar(&c.Profile, "profile", "", "write the head's CPU profile in the last run to this `file`")
	flag.Parse()
	if flag.NArg() == 0 {
		log.Fatal("usage: simulate [flags] HOSTS...")
	}
	if os.Getenv("GOMEMLIMIT") == "" {
		debug.SetMemoryLimit(memoryLimit)
	}
	fmt.Printf("%7s %6s %9s %9s %9s %12s %14s\n", "hosts", "depth", "launch", "total", "head CPU", "head memory", "hosts' memory")
	for _, arg := range flag.Args() {
		var err error
		c.Hosts, err = strconv.Atoi(arg)
		if err != nil {
			log.Fatalf("%q is not a number of hosts", arg)
		}
		r, err := simulation.Run(context.Background(), c)
		if err != nil {
			log.Fatal(err)
		}
		fmt.Printf("%7d %6d %7.2f s %7.2f s %7.2f s %8.1f MiB %10.1f GiB\n",
			c.Hosts, r.Depth, r.Launch.Seconds(), r.Total.Seconds(), r.HeadCPU.Seconds(), float64(r.HeadRSS)/(1<<20),
			float64(proc.Process(os.Getpid()).PeakMemory())/(1<<30))
	}
}
