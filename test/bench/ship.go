//go:build linux

package main

import (
	"crypto/rand"
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"strings"
	"syscall"
	"time"

	"github.com/golaunch/golaunch/test/internal/tools"
)

// This file measures --ship.

// project makes a folder of files that no compression shortens, and that only the head has.
func (s *site) project(name string, files int, size int64) (dir string, err error) {
	dir = filepath.Join(s.dir, name)
	for i := 0; i < files && err == nil; i++ {
		path := filepath.Join(dir, fmt.Sprint("d", i/100), fmt.Sprint("f", i))
		var f *os.File
		if err = os.MkdirAll(filepath.Dir(path), 0o755); err == nil {
			f, err = os.Create(path)
		}
		if err == nil {
			_, err = io.CopyN(f, rand.Reader, size)
			err = errors.Join(err, f.Close())
		}
	}
	return dir, err
}

// uplink is the head's side of the bridge, through which all that it sends passes.
const uplink = "br0"

func sentByHead() (int64, error) {
	table, err := os.ReadFile("/proc/self/net/dev")
	_, row, _ := strings.Cut(string(table), uplink+":")
	if fields := strings.Fields(row); len(fields) > 8 {
		return strconv.ParseInt(fields[8], 10, 64)
	}
	return 0, errors.Join(errors.New("the head has no "+uplink), err)
}

// metered is like run, and returns how many bytes the head sent.
func (s *site) metered(line []string) (took time.Duration, sent int64, err error) {
	before, err1 := sentByHead()
	took, _, err2 := s.run(line)
	after, err3 := sentByHead()
	return took, after - before, errors.Join(err1, err2, err3)
}

// forgetFiles removes what n hosts have been shipped, or sent by rsync.
func (s *site) forgetFiles(n int) (err error) {
	for _, h := range s.hosts[:n] {
		err = errors.Join(err, os.RemoveAll(h.Path(s.cache())+"/golaunch-files"), os.RemoveAll(h.Path(s.cache())+"/rsync"))
	}
	return err
}

// shipWide is run once, as rsync takes minutes and the link decides the time.
func shipWide(s *site, ours launcher, _ int) (string, error) {
	hosts, err1 := s.hostNames(8)
	dir, err2 := s.project("wide", 200, 1_000_000)
	defer os.RemoveAll(dir)
	if err := errors.Join(err1, err2); err != nil {
		return "", err
	}
	if err := (row{ranks: 1}).warmUp(s, ours, hosts); err != nil {
		return "", err
	}
	defer s.forgetFiles(8) //nolint:errcheck // it only frees memory
	line := ours.with("--ship", dir).command(hosts, 1, []string{"test", "-s", "d1/f199"})
	fast, sent, err := s.metered(line)
	if err := errors.Join(err, s.forgetFiles(8), tools.Run(exec.Command("tc", "qdisc", "add", "dev", uplink, "root", "tbf", "rate", "100mbit", "burst", "256kb", "latency", "50ms"))); err != nil {
		return "", err
	}
	defer func() { _ = exec.Command("tc", "qdisc", "del", "dev", uplink, "root").Run() }()
	slow, _, err := s.run(line)
	if err := errors.Join(err, s.forgetFiles(8)); err != nil {
		return "", err
	}
	start := time.Now() // run would take so long for a hang
	err = tools.Run(s.user.Command("sh", append([]string{"-c", `printf '%s\n' "$@" | xargs -P8 -I{} rsync -a "$0/" {}:.cache/rsync`, dir}, hosts...)...))
	theirs := time.Since(start)
	return fmt.Sprintf("%s, and the head sends %d MB; at 100 Mbit/s %s, rsync %s, ratio %.2f",
		milliseconds(fast), sent/1e6, milliseconds(slow), milliseconds(theirs), theirs.Seconds()/slow.Seconds()), err
}

func shipAgain(s *site, ours launcher, runs int) (string, error) {
	hosts, err1 := s.hostNames(1)
	dir, err2 := s.project("many", 10_000, 4000)
	defer os.RemoveAll(dir)
	if err := errors.Join(err1, err2); err != nil {
		return "", err
	}
	var sent int64
	m, err := medians(runs, func() (_ []time.Duration, err error) {
		times := make([]time.Duration, 2)
		if times[0], _, err = s.run(ours.command(hosts, 1, []string{"true"})); err == nil {
			times[1], sent, err = s.metered(ours.with("--ship", dir).command(hosts, 1, []string{"test", "-s", "d99/f9999"}))
		}
		return times, err
	})
	if err != nil {
		return "", err
	}
	return fmt.Sprintf("adds %s to %s, and the head sends %d kB", milliseconds(m[1]-m[0]), milliseconds(m[0]), sent/1000), nil
}

func shipLarge(s *site, ours launcher, _ int) (string, error) {
	hosts, err1 := s.hostNames(2)
	dir, err2 := s.project("large", 1, 2_000_000_000)
	defer os.RemoveAll(dir)
	if err := errors.Join(err1, err2); err != nil {
		return "", err
	}
	defer s.forgetFiles(2) //nolint:errcheck // it only frees memory
	line := ours.with("--ship", dir).command(hosts, 1, []string{"sh", "-c", "grep VmHWM /proc/$PPID/status"})
	cmd := s.user.Command(line[0], line[1:]...)
	took, out, err := timed(cmd, 6*hang) // the hosts write 8 GB
	if err != nil {
		return "", err
	}
	daemon := 0
	for word := range strings.FieldsSeq(out.String()) {
		kiB, _ := strconv.Atoi(word)
		daemon = max(daemon, kiB)
	}
	return fmt.Sprintf("%s; the head peaks at %d MiB, and a daemon at %d MiB", milliseconds(took), cmd.ProcessState.SysUsage().(*syscall.Rusage).Maxrss>>10, daemon>>10), nil
}
