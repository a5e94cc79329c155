//go:build linux

package main

import (
	"fmt"
	"log"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"github.com/golaunch/golaunch/test/internal/tools"
)

// A row is one piece of work that every launcher does.
type row struct {
	name     string
	hosts    int // reached over SSH; with 0, the ranks run on the head
	ranks    int // on each host
	command  []string
	equal    bool // all use the same SSH algorithms
	upload   bool // golaunch finds no daemon in any host's cache
	exchange bool // ranks speak PMI-1 instead of running a command
	logs     bool // ranks write a large file instead
	shaped   bool // each host's link carries 1 Gbit/s

	// An MPI row runs allreduce.c instead of a command. Of the peers, only the
	// one that came with the library takes part.
	library *tools.Library
}

var rows = []row{
	{name: "local-1", ranks: 1, command: []string{"true"}},
	{name: "local-256", ranks: 256, command: []string{"true"}},
	{name: "ssh-32-equal", hosts: 32, ranks: 1, command: []string{"true"}, equal: true},
	{name: "ssh-32", hosts: 32, ranks: 1, command: []string{"true"}},
	{name: "ssh-32-upload", hosts: 32, ranks: 1, command: []string{"true"}, upload: true},
	{name: "pmi-local-256", ranks: 256, exchange: true},
	{name: "pmi-ssh-16x16", hosts: 16, ranks: 16, exchange: true, equal: true},
	{name: "output-local-4", ranks: 4, logs: true},
	{name: "output-ssh-2x2", hosts: 2, ranks: 2, logs: true, equal: true},
	{name: "output-1gbit-2x2", hosts: 2, ranks: 2, logs: true, shaped: true, equal: true},
	{name: "mpich-8", ranks: 8, library: &tools.MPICH5},
	{name: "openmpi-8", ranks: 8, library: &tools.OpenMPI5},
}

// admits reports whether the peer takes part in the row.
func (r row) admits(peer launcher) bool {
	// Open MPI serves only PMIx, takes twenty times as long as Hydra over the
	// logs, and at times hangs when 256 ranks exit at once. It uploads nothing.
	if r.exchange || r.logs || r.upload || r.equal || r.ranks > 128 {
		return strings.HasPrefix(peer.name, "Hydra")
	}
	prefix := func(file string) string { return filepath.Dir(filepath.Dir(file)) }
	return r.library == nil || prefix(peer.path) == prefix(r.library.File)
}

// measure returns the median time of each launcher. The first is golaunch.
func (r row) measure(s *site, launchers []launcher, runs int) ([]time.Duration, error) {
	hosts, err := s.hostNames(r.hosts)
	if err != nil {
		return nil, err
	}
	var size int64 // of each rank's output, where that is the work
	switch {
	case r.library != nil:
		r.command = []string{filepath.Join(s.dir, r.name)}
		err = r.compile()
	case r.exchange:
		r.command, err = s.rank("exchange")
	case r.logs:
		r.command = []string{"cat", ""}
		r.command[1], size, err = s.logFile()
	}
	if err == nil && r.shaped {
		var undo func()
		undo, err = s.shape(r.hosts)
		defer undo()
	}
	if err == nil && r.equal {
		var undo func()
		undo, err = s.configure(sameAlgorithms)
		defer undo()
	}
	if err != nil {
		return nil, err
	}
	for _, l := range launchers {
		if err := r.warmUp(s, l, hosts); err != nil {
			return nil, fmt.Errorf("%s: %w", l.name, err)
		}
	}
	times := make([][]time.Duration, len(launchers))
	for round := range runs {
		for turn := range launchers {
			// Rotating keeps any one launcher from always going first.
			i := (round + turn) % len(launchers)
			if r.upload && i == 0 {
				if err := s.emptyCaches(r.hosts); err != nil {
					return nil, err
				}
			}
			took, out, err := s.run(launchers[i].command(hosts, r.ranks, r.command))
			if want := size * int64(r.ranks*max(1, r.hosts)); err == nil && out.size < want {
				err = fmt.Errorf("only %d of %d bytes arrived", out.size, want)
			}
			// Open MPI hangs now and then. That is no time, and must not cost the table.
			if err != nil && i > 0 && len(times[i]) > 0 {
				log.Printf("%s: leaving out a run of %s that failed: %.80v", r.name, launchers[i].name, err)
				continue
			}
			if err != nil {
				return nil, fmt.Errorf("%s: %w", launchers[i].name, err)
			}
			times[i] = append(times[i], took)
		}
	}
	result := make([]time.Duration, len(launchers))
	for i, t := range times {
		result[i] = median(t)
	}
	return result, nil
}

// warmUp fills the caches. It also checks that l's flags put the ranks where
// the row wants them, which the exit status of `true` could never show.
func (r row) warmUp(s *site, l launcher, hosts []string) error {
	_, output, err := s.run(l.command(hosts, r.ranks, []string{"hostname"}))
	if err != nil {
		return err
	}
	if len(hosts) == 0 {
		hosts = []string{s.head}
	}
	got, want := strings.Fields(output.String()), slices.Repeat(hosts, r.ranks)
	slices.Sort(got)
	slices.Sort(want)
	if !slices.Equal(got, want) {
		return fmt.Errorf("want %d ranks on each of %v, but hostname printed:\n%s", r.ranks, hosts, output)
	}
	if r.library == nil {
		return nil
	}
	// Ranks that do not find their launcher run alone, and exit 0 all the same.
	_, output, err = s.run(l.command(nil, r.ranks, r.command))
	if err != nil {
		return err
	}
	if strings.Count(output.String(), fmt.Sprintf(" of %d: ", r.ranks)) != r.ranks {
		return fmt.Errorf("want one job of %d ranks, but it printed:\n%s", r.ranks, output)
	}
	return nil
}

// compile builds an MPI row's command.
func (r row) compile() error {
	file, err := source("allreduce.c")
	if err != nil {
		return err
	}
	return r.library.Compile(r.command[0], file)
}
