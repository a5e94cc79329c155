// Orchestrator runs shell commands side by side, each as a job on a host of its
// own. When a host fails, it is retired and its job moves to another.
//
//	go run ./examples/orchestrator node1:2,node2:2,node3:2 './train --lr 0.1' './train --lr 0.01'
package main

import (
	"context"
	"errors"
	"fmt"
	"log"
	"os"
	"os/signal"
	"sync"
	"sync/atomic"

	"github.com/golaunch/golaunch/launcher"
)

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
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt)
	defer stop()

	pool, commands := newPool(hosts), os.Args[2:]
	errs := make([]error, len(commands))
	var jobs sync.WaitGroup
	for i, command := range commands {
		jobs.Go(func() {
			if err := pool.run(ctx, i, command); err != nil {
				errs[i] = fmt.Errorf("job %d: %w", i, err)
			}
		})
	}
	jobs.Wait()
	if err := errors.Join(errs...); err != nil {
		log.Fatal(err)
	}
}

// A pool lends each of its hosts to one job at a time.
type pool struct {
	idle    chan launcher.Host // closed when no host is healthy
	healthy atomic.Int64
}

func newPool(hosts []launcher.Host) *pool {
	p := &pool{idle: make(chan launcher.Host, len(hosts))}
	p.healthy.Store(int64(len(hosts)))
	for _, host := range hosts {
		p.idle <- host
	}
	return p
}

// run runs a command in every slot of the first host that lasts.
func (p *pool) run(ctx context.Context, id int, command string) error {
	for host := range p.idle {
		job := launcher.Command(ctx, "sh", "-c", command)
		job.Hosts = []launcher.Host{host}
		job.Stdout, job.Stderr = os.Stdout, os.Stderr
		job.Label = func(s launcher.Source) string { return fmt.Sprintf("job %d, rank %d: ", id, s.Rank) }
		err := job.Run()

		// A *RankError is the program's fault, and would come again elsewhere.
		if _, hostFailed := errors.AsType[*launcher.HostError](err); !hostFailed {
			p.idle <- host
			return err
		}
		log.Printf("job %d moves on from %v", id, err)
		if p.healthy.Add(-1) == 0 {
			close(p.idle)
		}
	}
	return errors.New("every host has failed; repair them, or name others")
}
