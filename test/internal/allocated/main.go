//go:build linux

// Allocated uses the Transport of its allocation for two jobs, and then by itself.
package main

import (
	"context"
	"io"
	"log"
	"os"

	"github.com/golaunch/golaunch/launcher"
)

func main() {
	launcher.Init()
	if err := run(context.Background()); err != nil {
		log.Fatal(err)
	}
}

func run(ctx context.Context) error {
	hosts, transport, err := launcher.Allocation()
	if err != nil {
		return err
	}
	for range 2 {
		job := launcher.Command(ctx, "sh", "-c", `echo $(uname -n) $(grep -z ^SLURM_STEP_ID= /proc/$PPID/environ | tr -d '\0')`)
		job.Hosts, job.Transport, job.Stdout = hosts, transport, os.Stdout
		if err := job.Run(); err != nil {
			return err
		}
	}
	script, err := transport.Start(ctx, hosts[1], `read -r word; echo $word $(uname -n)`, os.Stderr)
	if err != nil {
		return err
	}
	defer script.Close()
	if _, err := io.WriteString(script, "direct\n"); err != nil {
		return err
	}
	_, err = io.Copy(os.Stdout, script)
	return err
}
