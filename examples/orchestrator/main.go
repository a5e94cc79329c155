// Orchestrator runs shell commands side by side, each as a job in a slot of one
// pool. A job whose host is lost runs again on another.
//
//	go run ./examples/orchestrator node1:2,node2:2,node3:2 './train --lr 0.1' './train --lr 0.01'
package main

import (
	"context"
	"errors"
	"fmt"
	"log"
	"log/slog"
	"os"
	"os/signal"
	"sync"

	"github.com/golaunch/golaunch/launcher"
)

// tries is how often a job is started, if its hosts keep failing.
const tries = 3

func main() {
	launcher.Init()
	log.SetFlags(0)
	if len(os.Args) < 3 {
		log.Fatal("usage: orchestrator HOSTS COMMAND...")
	}
	hosts, err := launcher.ParseHosts(os.Args[1])
	if err != nil {
		log.Fatal(err)
	}
	if err := runAll(hosts, os.Args[2:]); err != nil {
		log.Fatal(err)
	}
}

func runAll(hosts []launcher.Host, commands []string) error {
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt)
	defer stop()
	pool := &launcher.Pool{Hosts: hosts}
	defer pool.Close()

	errs := make([]error, len(commands))
	var jobs sync.WaitGroup
	for id, command := range commands {
		jobs.Go(func() {
			if err := run(ctx, pool, id, command); err != nil {
				errs[id] = fmt.Errorf("job %d: %w", id, err)
			}
		})
	}
	jobs.Wait()
	return errors.Join(errs...)
}

// run waits for a free slot, and runs a command there.
func run(ctx context.Context, pool *launcher.Pool, id int, command string) error {
	for try := 1; ; try++ {
		job := launcher.Command(ctx, "sh", "-c", command)
		job.Pool, job.Ranks = pool, 1
		job.Stdout, job.Stderr, job.Logger = os.Stdout, os.Stderr, slog.Default()
		job.Label = func(launcher.Source) string { return fmt.Sprintf("job %d: ", id) }
		err := job.Run()

		// A *RankError is the program's fault, and would come again elsewhere.
		if _, hostFailed := errors.AsType[*launcher.HostError](err); !hostFailed || try == tries {
			return err
		}
		log.Printf("job %d starts again, after %v", id, err)
	}
}
