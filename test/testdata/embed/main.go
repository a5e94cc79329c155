// The first program that a user of the library writes. Tests build it as a
// module of its own.
package main

import (
	"context"
	"errors"
	"fmt"
	"log"

	"github.com/golaunch/golaunch/launcher"
)

func main() {
	launcher.Init()
	hosts, err := launcher.ParseHosts("node1:2,node2:2")
	if err != nil {
		log.Fatal(err)
	}
	job := launcher.Command(context.Background(), "./worker", "--epochs", "3")
	job.Hosts, job.Ranks = hosts, 4
	err = job.Run()

	var failure *launcher.RankError
	if errors.As(err, &failure) {
		fmt.Println(failure.Rank, failure.Host, failure.ExitCode, failure.Exception.Type, failure.Exception.Message)
	} else if err != nil {
		log.Fatal(err)
	}
}
