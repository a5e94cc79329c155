//go:build linux

package main

import (
	"bufio"
	"context"
	"flag"
	"fmt"
	"log"
	"os"
	"strings"
	"syscall"
	"time"

	"github.com/golaunch/golaunch/launcher"
)

// These are named as the command's flags are, so that a test can give both the same.
var (
	ranks       = flag.Int("np", 1, "Job.Ranks")
	grace       = flag.Duration("grace", 0, "Job.Grace")
	maxRestarts = flag.Int("max-restarts", 0, "Job.MaxRestarts")
)

// direct runs one job. For each line of stdin, which is suspend, stop or
// cancel, it does that and prints "did LINE".
func direct(hosts []launcher.Host, args []string) error {
	ctx, cancel := context.WithCancel(context.Background())
	defer cancel()
	job := launcher.Command(ctx, args[0], args[1:]...)
	job.Hosts, job.Daemons, job.HostTimeout = hosts, strings.Fields(*daemon), time.Hour
	job.Ranks, job.Grace, job.MaxRestarts = *ranks, *grace, *maxRestarts
	job.Stdout, job.Stderr = os.Stdout, os.Stderr
	if err := job.Start(); err != nil {
		return err
	}
	actions := map[string]func() error{
		"suspend": job.Suspend,
		"stop":    func() error { return job.Stop(syscall.SIGTERM) },
		"cancel":  func() error { cancel(); return nil },
	}
	go func() { // for the life of the process
		for lines := bufio.NewScanner(os.Stdin); lines.Scan(); {
			if err := actions[lines.Text()](); err != nil {
				log.Fatal(err)
			}
			fmt.Println("did", lines.Text())
		}
	}()
	return job.Wait()
}
