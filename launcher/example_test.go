package launcher_test

import (
	"context"
	"errors"
	"fmt"
	"log"
	"os"
	"strings"

	"golang.org/x/crypto/ssh"

	"github.com/golaunch/golaunch/launcher"
)

func Example() {
	launcher.Init() // first in main

	job := launcher.Command(context.Background(), "sh", "-c", "echo rank $GOLAUNCH_RANK of $GOLAUNCH_SIZE")
	job.Ranks = 2
	job.Stdout = os.Stdout
	if err := job.Run(); err != nil {
		log.Fatal(err)
	}
	// Unordered output:
	// rank 0 of 2
	// rank 1 of 2
}

func ExampleRankError() {
	job := launcher.Command(context.Background(), "sh", "-c", `
		[ $GOLAUNCH_RANK = 2 ] || exec sleep 3600
		echo '{"type": "BadShard", "message": "shard 7 is empty"}' >$GOLAUNCH_ERROR_FILE
		exit 3`)
	job.Ranks = 4
	if failure, ok := errors.AsType[*launcher.RankError](job.Run()); ok {
		fmt.Println(failure.Rank, failure.ExitCode, failure.Exception.Message)
	}
	for _, rank := range job.Report().Ranks {
		fmt.Println(rank.Rank, rank.State)
	}
	// Output:
	// 2 3 shard 7 is empty
	// 0 stopped
	// 1 stopped
	// 2 failed
	// 3 stopped
}

// Several programs can form one job, with their ranks numbered in order.
func ExampleProgram() {
	job := launcher.Command(context.Background(), "")
	job.Programs = []launcher.Program{
		{Args: []string{"echo", "server"}, Ranks: 1},
		{Args: []string{"echo", "client"}, Ranks: 2},
	}
	job.Stdout = os.Stdout
	job.Label = func(from launcher.Source) string { return fmt.Sprintf("[%d] ", from.Rank) }
	if err := job.Run(); err != nil {
		log.Fatal(err)
	}
	// Unordered output:
	// [0] server
	// [1] client
	// [2] client
}

// Output keeps the ranks' streams apart.
func ExampleJob_output() {
	job := launcher.Command(context.Background(), "sh", "-c", "read n; printf %d $((n + GOLAUNCH_RANK))")
	job.Ranks = 3
	job.Stdin, job.StdinRank = strings.NewReader("10\n"), launcher.AllRanks
	outputs := make([]string, job.Ranks)
	job.Output = func(from launcher.Source, data []byte) error {
		if !from.Stderr {
			outputs[from.Rank] += string(data)
		}
		return nil
	}
	err := job.Run()
	fmt.Println(outputs, err)
	// Output: [10 11 12] <nil>
}

// This job is cancelled as soon as it runs.
func ExampleEvent() {
	ctx, cancel := context.WithCancel(context.Background())
	defer cancel()
	job := launcher.Command(ctx, "sleep", "3600")
	job.Notify = func(e launcher.Event) {
		fmt.Println(e.Kind)
		if e.Kind == launcher.RankStarted {
			cancel()
		}
	}
	err := job.Run()
	fmt.Println(job.Status().State, errors.Is(err, context.Canceled))
	// Output:
	// host ready
	// rank started
	// rank exited
	// stopped true
}

func ExampleJob_Plan() {
	hosts, err := launcher.ParseHosts("node[1-2]:2")
	if err != nil {
		log.Fatal(err)
	}
	job := launcher.Command(context.Background(), "./worker")
	job.Hosts, job.MapBy = hosts, "node"
	plan, err := job.Plan()
	if err != nil {
		log.Fatal(err)
	}
	for _, a := range plan {
		fmt.Println(a.Rank, a.Host)
	}
	// Output:
	// 0 node1
	// 1 node2
	// 2 node1
	// 3 node2
}

// Keys that were made for freshly rented machines need never be in a file.
func ExampleSSH() {
	var (
		key     ssh.Signer    // the machines accept it
		hostKey ssh.PublicKey // and show this one
	)
	job := launcher.Command(context.Background(), "./worker")
	job.Hosts = []launcher.Host{{Name: "node1", Slots: 8}}
	job.Transport = launcher.SSH(&ssh.ClientConfig{
		User:            "trainer",
		Auth:            []ssh.AuthMethod{ssh.PublicKeys(key)},
		HostKeyCallback: ssh.FixedHostKey(hostKey),
	})
	if err := job.Run(); err != nil {
		log.Fatal(err)
	}
}
