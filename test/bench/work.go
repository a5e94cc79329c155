//go:build linux

package main

import (
	"bufio"
	"errors"
	"fmt"
	"io"
	"math/rand/v2"
	"os"
	"os/exec"
	"path/filepath"
	"strings"

	"github.com/golaunch/golaunch/test/internal/tools"
)

// logSize is how much each rank of an output row writes, give or take a line.
const logSize = 140_000_000

// source returns the path of a C program of the tests.
func source(name string) (string, error) {
	module, err := exec.Command("go", "env", "GOMOD").Output()
	if err != nil {
		return "", fmt.Errorf("finding the module: %w", err)
	}
	return filepath.Join(filepath.Dir(strings.TrimSpace(string(module))), "test/testdata", name), nil
}

// rank returns the command that runs testdata/bench.c in a mode.
func (s *site) rank(mode string) ([]string, error) {
	path := filepath.Join(s.shared, "bench")
	if _, err := os.Stat(path); err == nil {
		return []string{path, mode}, nil
	}
	file, err := source("bench.c")
	if err != nil {
		return nil, err
	}
	return []string{path, mode}, tools.Run(exec.Command("gcc", "-O2", "-Wall", "-o", path, file))
}

// logFile returns a file of varied log lines, and its size.
func (s *site) logFile() (path string, size int64, err error) {
	path = filepath.Join(s.shared, "log")
	if info, err := os.Stat(path); err == nil {
		return path, info.Size(), nil
	}
	f, err := os.Create(path)
	if err != nil {
		return "", 0, err
	}
	w, rng := bufio.NewWriter(f), rand.New(rand.NewPCG(1, 2))
	for step := 0; size < logSize; step++ {
		n, _ := fmt.Fprintf(w, "2026-01-01 %02d:%02d:%02d.%03d ", step/360000%24, step/6000%60, step/100%60, rng.IntN(1000))
		var m int
		switch rng.IntN(8) {
		case 0:
			m, _ = fmt.Fprintf(w, "DEBUG loader: read shard-%05d.tar in %.1f ms, queue %d\n", rng.IntN(50000), 90*rng.Float64(), rng.IntN(64))
		case 1:
			m, _ = fmt.Fprintf(w, "WARN allocator: retry %d for %d bytes at %#x\n", rng.IntN(4), rng.IntN(1<<30), rng.Uint64()>>16)
		default:
			m, _ = fmt.Fprintf(w, "INFO trainer: epoch %d step %d loss %.5f lr %.3e grad_norm %.4f tokens/s %d\n",
				step/10000, step, 3*rng.Float64(), rng.Float64()/1000, 9*rng.Float64(), 40000+rng.IntN(9000))
		}
		size += int64(n + m)
	}
	return path, size, errors.Join(w.Flush(), f.Close())
}

// shape limits what the first n hosts send to 1 Gbit/s, until undo is called.
func (s *site) shape(n int) (undo func(), err error) {
	for _, h := range s.hosts[:n] {
		err = errors.Join(err, tools.Run(h.Command("tc", "qdisc", "add", "dev", "eth0", "root", "tbf", "rate", "1gbit", "burst", "256kb", "latency", "50ms")))
	}
	return func() {
		for _, h := range s.hosts[:n] {
			_ = h.Command("tc", "qdisc", "del", "dev", "eth0", "root").Run()
		}
	}, err
}

// A sink is the reader of a launcher's stdout. It keeps only the start.
type sink struct {
	start []byte
	size  int64
}

func (s *sink) Write(p []byte) (int, error) {
	const kept = 64 << 10
	s.start = append(s.start, p[:min(len(p), kept-len(s.start))]...)
	s.size += int64(len(p))
	return len(p), nil
}

// ReadFrom reads in large pieces, so that the reader is not what is measured.
func (s *sink) ReadFrom(r io.Reader) (int64, error) {
	return io.CopyBuffer(struct{ io.Writer }{s}, struct{ io.Reader }{r}, make([]byte, 1<<20))
}

func (s *sink) String() string { return string(s.start) }
