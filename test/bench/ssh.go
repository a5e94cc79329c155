//go:build linux

package main

import (
	"crypto/rand"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"time"
)

// This file compares golaunch with the ssh program, on one host.

// sameAlgorithms is an ssh config that leaves no launcher a cheaper choice than another.
const sameAlgorithms = "KexAlgorithms curve25519-sha256\nCiphers aes128-gcm@openssh.com\n"

const (
	farAway = 200 * time.Millisecond // a round trip
	farSize = 10_000_000
)

// configure sets the user's ssh config, until undo is called.
func (s *site) configure(config string) (undo func(), err error) {
	return func() { os.Remove(s.user.Home + "/.ssh/config") }, s.user.WriteFile(".ssh/config", config)
}

// An sshRow is work that ssh does in one command, and golaunch in some ranks.
type sshRow struct {
	roundTrip time.Duration
	ranks     int

	program string // true, or cat with a file for each rank, or wc with one as stdin
	file    func(*site) (path string, size int64, err error)
}

// randomFile returns one that no compression shortens.
func (s *site) randomFile() (path string, size int64, err error) {
	path = filepath.Join(s.shared, "random")
	data := make([]byte, farSize)
	rand.Read(data)
	return path, farSize, os.WriteFile(path, data, 0o644)
}

// lines returns the commands of golaunch and ssh, and a check of their output.
func (r sshRow) lines(s *site, ours launcher, hosts []string) (lines [2][]string, complete func(*sink) bool, err error) {
	lines = [2][]string{ours.command(hosts, r.ranks, []string{r.program}), {"ssh", hosts[0], r.program}}
	if r.file == nil {
		return lines, func(*sink) bool { return true }, nil
	}
	path, size, err := r.file(s)
	if r.program == "cat" {
		lines[0], lines[1] = append(lines[0], path), append(lines[1], slices.Repeat([]string{path}, r.ranks)...)
		return lines, func(out *sink) bool { return out.size == size*int64(r.ranks) }, err
	}
	for i, line := range lines {
		lines[i] = slices.Concat([]string{"sh", "-c", `exec "$@" <"$0"`, path}, line, []string{"-c"})
	}
	return lines, func(out *sink) bool { return out.String() == fmt.Sprintln(size) }, err
}

func (r sshRow) measure(s *site, ours launcher, runs int) (string, error) {
	hosts, err := s.hostNames(1)
	if err != nil {
		return "", err
	}
	lines, complete, err := r.lines(s, ours, hosts)
	if err != nil {
		return "", err
	}
	undo, err := s.configure(sameAlgorithms)
	defer undo()
	if err == nil {
		err = row{ranks: r.ranks}.warmUp(s, ours, hosts)
	}
	if err != nil {
		return "", err
	}
	if r.roundTrip > 0 {
		undo, err := s.hosts[0].Delay(r.roundTrip)
		if err != nil {
			return "", err
		}
		defer undo()
	}
	first := 0
	m, err := medians(runs, func() ([]time.Duration, error) {
		times := make([]time.Duration, len(lines))
		first = 1 - first // so that neither always is
		for _, i := range []int{first, 1 - first} {
			line := lines[i]
			took, out, err := s.run(line)
			if err != nil {
				return nil, err
			} else if !complete(out) {
				return nil, fmt.Errorf("%v printed %d bytes: %.80q", line, out.size, out)
			}
			times[i] = took
		}
		return times, nil
	})
	if err != nil {
		return "", err
	}
	return fmt.Sprintf("%s; ssh %s, ratio %.2f", milliseconds(m[0]), milliseconds(m[1]), m[1].Seconds()/m[0].Seconds()), nil
}
