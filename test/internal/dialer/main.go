//go:build linux

// Dialer runs a job of workers through the library, and does to them what each line
// of its stdin says. It prints each result, and the job's events.
//
//	dial RANK      connect, and keep that connection for the next commands
//	fill RANK      connect until that is refused, and keep all the connections
//	say LINE       send a command of worker.go, and read a line
//	echo SIZE      send so many bytes, and compare what comes back
//	status         print the job's Status
//	bench ROUNDS   compare with ssh -L; see bench.go
//
// At the end of its input it stops the job.
package main

import (
	"bufio"
	"bytes"
	"context"
	"crypto/rand"
	"errors"
	"flag"
	"fmt"
	"io"
	"log"
	"log/slog"
	"net"
	"os"
	"strconv"
	"strings"

	"github.com/golaunch/golaunch/launcher"
)

func main() {
	launcher.Init()
	log.SetFlags(0)
	if len(os.Args) == 2 && os.Args[1] == "worker" {
		log.Fatal(work())
	}
	ctx, cancel := context.WithCancel(context.Background())
	job := launcher.Command(ctx, os.Args[0], "worker")
	hosts := func(list *[]launcher.Host) func(string) error {
		return func(v string) (err error) {
			*list, err = launcher.ParseHosts(v)
			return err
		}
	}
	flag.Func("H", "hosts", hosts(&job.Hosts))
	flag.Func("spare-hosts", "spares", hosts(&job.SpareHosts))
	flag.IntVar(&job.ReplaceRanks, "replace-ranks", 0, "Job.ReplaceRanks")
	flag.IntVar(&job.MaxRestarts, "max-restarts", 0, "Job.MaxRestarts")
	flag.IntVar(&job.FanOut, "fan-out", 0, "Job.FanOut")
	flag.DurationVar(&job.Reconnect, "reconnect", 0, "Job.Reconnect")
	stdin := flag.Bool("stdin", false, "give all ranks a stdin that stays open")
	quiet := flag.Bool("quiet", false, "print no events")
	flag.Parse()
	job.Stderr = os.Stderr
	if *stdin {
		job.Stdin, _ = io.Pipe()
		job.StdinRank = launcher.AllRanks
	}
	if !*quiet {
		job.Logger = slog.New(slog.NewTextHandler(os.Stderr, nil))
		job.Notify = func(e launcher.Event) {
			fmt.Printf("%s: rank %d on %s: %s\n", e.Kind, e.Rank, e.Host, describe(e.Cause))
		}
	}
	if err := job.Start(); err != nil {
		log.Fatal(err)
	}
	d := dialer{job: job}
	for lines := bufio.NewScanner(os.Stdin); lines.Scan(); {
		result, err := d.obey(lines.Text())
		fmt.Printf("%s: %s%s\n", lines.Text(), result, describe(err))
	}
	cancel()
	if err := job.Wait(); err != nil && !errors.Is(err, context.Canceled) {
		log.Fatal(err)
	}
}

// describe puts the type that errors.As finds before an error's text.
func describe(err error) string {
	if e, ok := errors.AsType[*launcher.RankError](err); ok {
		return fmt.Sprintf("RankError %v", e)
	} else if e, ok := errors.AsType[*launcher.HostError](err); ok {
		return "HostError " + e.Host
	} else if err != nil {
		return err.Error()
	}
	return "ok"
}

type dialer struct {
	job  *launcher.Job
	conn net.Conn
}

func (d *dialer) obey(line string) (result string, err error) {
	command, arg, _ := strings.Cut(line, " ")
	n, _ := strconv.Atoi(arg)
	switch command {
	case "dial":
		d.conn, err = d.job.Dial(context.Background(), n)
	case "fill":
		for err == nil {
			_, err = d.job.Dial(context.Background(), n)
		}
	case "say":
		result, err = say(d.conn, arg)
	case "echo":
		err = echo(d.conn, n)
	case "last":
		result, err = d.lastBytes(n)
	case "status":
		result = fmt.Sprintf("%+v ", d.job.Status())
	case "bench":
		result, err = bench(d.job, n)
	default:
		err = errors.New("no such command")
	}
	return result, err
}

// lastBytes has the odd ranks write so much and all exit, and returns how much has arrived of each.
func (d *dialer) lastBytes(size int) (string, error) {
	conns := make([]net.Conn, len(d.job.Hosts))
	errs, got := make([]error, len(conns)), make([]int64, len(conns))
	for rank := range conns {
		if conns[rank], errs[rank] = d.job.Dial(context.Background(), rank); errs[rank] != nil {
			return "", errs[rank]
		}
	}
	for rank, conn := range conns {
		fmt.Fprintln(conn, "last", size*(rank%2))
	}
	err := d.job.Wait()
	for rank, conn := range conns {
		got[rank], errs[rank] = io.Copy(io.Discard, conn)
	}
	return fmt.Sprint(got, " "), errors.Join(append(errs, err)...)
}

func say(conn net.Conn, line string) (string, error) {
	if _, err := io.WriteString(conn, line+"\n"); err != nil {
		return "", err
	}
	answer, err := bufio.NewReader(conn).ReadString('\n')
	return strings.Replace(answer, "\n", " ", 1), err
}

func echo(conn net.Conn, size int) error {
	sent, got := make([]byte, size), make([]byte, size)
	rand.Read(sent)
	go func() { _, _ = fmt.Fprintf(conn, "echo %d\n%s", size, sent) }() // reading fails too
	if _, err := io.ReadFull(conn, got); err != nil || bytes.Equal(got, sent) {
		return err
	}
	return errors.New("other bytes came back")
}
