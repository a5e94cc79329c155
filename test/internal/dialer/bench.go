//go:build linux

package main

import (
	"bufio"
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"io"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"syscall"
	"time"

	"github.com/golaunch/golaunch/launcher"
)

const (
	blockSize = 256 << 10
	bulkSize  = 1024 * blockSize
	pings     = 2000
)

var block = sync.OnceValue(func() []byte {
	b := make([]byte, blockSize)
	rand.Read(b)
	return b
})

func writeRandom(w io.Writer, size int64) (err error) {
	for ; size > 0 && err == nil; size -= blockSize {
		_, err = w.Write(block()[:min(size, blockSize)])
	}
	return err
}

// A work is done on a connection to the worker. Its time is divided by count.
var works = []struct {
	name  string
	count int
	do    func(net.Conn) error
}{
	{"a round trip", pings, func(conn net.Conn) (err error) {
		for i, pong := 0, make([]byte, len("pong\n")); i < pings && err == nil; i++ {
			if _, err = io.WriteString(conn, "ping\n"); err == nil {
				_, err = io.ReadFull(conn, pong)
			}
		}
		return err
	}},
	{"256 MiB to the rank", 1, func(conn net.Conn) error {
		fmt.Fprintln(conn, "take", bulkSize)
		if err := writeRandom(conn, bulkSize); err != nil {
			return err
		}
		_, err := bufio.NewReader(conn).ReadString('\n')
		return err
	}},
	{"256 MiB from it", 1, func(conn net.Conn) error {
		fmt.Fprintln(conn, "give", bulkSize)
		_, err := bufio.NewReaderSize(conn, blockSize).Discard(bulkSize)
		return err
	}},
}

// bench times each work through Dial and through ssh -L to the same socket, in
// turns, and then the replacement of a killed worker.
func bench(job *launcher.Job, rounds int) (string, error) {
	ours, err := job.Dial(context.Background(), 0)
	if err != nil {
		return "", err
	}
	defer ours.Close()
	socket, err := say(ours, "socket")
	if err != nil {
		return "", err
	}
	theirs, stop, err := forward(job.Hosts[0].Name, strings.TrimSpace(socket))
	if err != nil {
		return "", err
	}
	defer stop()
	var result strings.Builder
	for _, w := range works {
		var times [2][]time.Duration
		for turn := range 2 * rounds {
			i, start := (turn+turn/2)%2, time.Now()
			if err := w.do([]net.Conn{ours, theirs}[i]); err != nil {
				return "", err
			}
			times[i] = append(times[i], time.Since(start)/time.Duration(w.count))
		}
		dial, ssh := median(times[0]), median(times[1])
		fmt.Fprintf(&result, "%s %v, ssh -L %v, ratio %.2f; ", w.name, dial, ssh, ssh.Seconds()/dial.Seconds())
	}
	var times []time.Duration
	for range rounds {
		took, err := replace(job)
		if err != nil {
			return "", err
		}
		times = append(times, took)
	}
	return fmt.Sprintf("%sa killed worker answers again after %v, at most %v; ", &result, median(times), slices.Max(times).Round(time.Microsecond)), nil
}

func median(times []time.Duration) time.Duration {
	return slices.Sorted(slices.Values(times))[len(times)/2].Round(time.Microsecond)
}

// forward connects to a host's socket through the ssh program.
func forward(host, socket string) (conn net.Conn, stop func(), err error) {
	dir, err := os.MkdirTemp("", "dialer")
	if err != nil {
		return nil, nil, err
	}
	defer os.RemoveAll(dir)
	local := filepath.Join(dir, "socket")
	ssh := exec.Command("ssh", "-N", "-L", local+":"+socket, host)
	ssh.Stderr = os.Stderr
	if err := ssh.Start(); err != nil {
		return nil, nil, err
	}
	stop = func() { _, _ = ssh.Process.Kill(), ssh.Wait() }
	for range 1000 {
		if conn, err = net.Dial("unix", local); err == nil {
			return conn, stop, nil
		}
		time.Sleep(10 * time.Millisecond)
	}
	stop()
	return nil, nil, err
}

// replace returns the time from the order to kill the worker until its next process has answered.
func replace(job *launcher.Job) (time.Duration, error) {
	old, err := job.Dial(context.Background(), 0)
	if err != nil {
		return 0, err
	}
	defer old.Close()
	start := time.Now()
	if err := job.SignalRank(0, syscall.SIGKILL); err != nil {
		return 0, err
	}
	if _, err := old.Read(make([]byte, 1)); !errors.As(err, new(*launcher.RankError)) {
		return 0, fmt.Errorf("the killed worker's connection ended with: %w", err)
	}
	conn, err := job.Dial(context.Background(), 0)
	if err != nil {
		return 0, err
	}
	defer conn.Close()
	_, err = say(conn, "ping")
	return time.Since(start), err
}
