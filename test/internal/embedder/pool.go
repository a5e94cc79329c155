//go:build linux

package main

import (
	"context"
	"errors"
	"fmt"
	"syscall"
	"time"

	"github.com/golaunch/golaunch/launcher"
)

// closeUnderJobs closes a pool in which one job runs and another waits, and checks how they end.
func closeUnderJobs(pool *launcher.Pool) error {
	var jobs []*launcher.Job
	for _, state := range []launcher.State{launcher.Running, launcher.Waiting} {
		job := launcher.Command(context.Background(), "sleep", "3600")
		job.Pool = pool
		if err := job.Start(); err != nil {
			return err
		}
		for job.Status().State != state {
			time.Sleep(10 * time.Millisecond)
		}
		jobs = append(jobs, job)
	}
	if err := errors.Join(pool.Close(), pool.Close()); err != nil {
		return err
	}
	late := launcher.Command(context.Background(), "true")
	late.Pool = pool
	ran, waited, refused := jobs[0].Wait(), jobs[1].Wait(), late.Run()
	if stop, _ := errors.AsType[*launcher.StopError](ran); stop == nil || stop.Signal != syscall.SIGTERM || waited == nil || refused == nil {
		return fmt.Errorf("the running job ended with %v, the waiting one with %v, and a later one with %v", ran, waited, refused)
	}
	return nil
}
