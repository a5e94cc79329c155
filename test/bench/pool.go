//go:build linux

package main

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/golaunch/golaunch/test/internal/tools"
)

// warmHosts times `true` on 32 hosts in a pool, beside Hydra and Open MPI's prun.
func warmHosts(s *site, ours launcher, runs int) (string, error) {
	hosts, err := s.hostNames(32)
	if err != nil {
		return "", err
	}
	peers := findPeers()
	i := slices.IndexFunc(peers, func(l launcher) bool { return strings.HasPrefix(l.name, "Hydra") })
	if i < 0 {
		return "", errors.New("it needs Hydra")
	}
	hydra, pooled := peers[i], ours.with("--pool", "bench")
	defer s.stopPool(ours)
	for _, l := range []launcher{hydra, pooled} {
		if err := (row{hosts: 32, ranks: 1}).warmUp(s, l, hosts); err != nil {
			return "", fmt.Errorf("%s: %w", l.name, err)
		}
	}
	vm := &dvm{site: s, hosts: hosts}
	defer vm.stop()
	var prun []time.Duration
	m, err := medians(runs, func() ([]time.Duration, error) {
		theirs, _, err := s.run(hydra.command(hosts, 1, []string{"true"}))
		if err != nil {
			return nil, err
		}
		if took, err := vm.run(); err == nil {
			prun = append(prun, took)
		} else if !errors.Is(err, errHung) {
			return nil, err
		}
		time.Sleep(settle)
		took, _, err := s.run(pooled.command(hosts, 1, []string{"true"}))
		time.Sleep(settle)
		return []time.Duration{took, theirs}, err
	})
	if err != nil {
		return "", err
	}
	result := fmt.Sprintf("%s; %s %s, ratio %.1f; prun hung in %d runs of %d",
		milliseconds(m[0]), hydra.name, milliseconds(m[1]), m[1].Seconds()/m[0].Seconds(), runs+1-len(prun), runs+1)
	if len(prun) > 0 {
		result += fmt.Sprintf(", and otherwise took %s, ratio %.2f", milliseconds(median(prun)), median(prun).Seconds()/m[0].Seconds())
	}
	return result, nil
}

// settle keeps what one launcher's daemons do after a job out of the next one's time.
const settle = 300 * time.Millisecond

func (s *site) stopPool(ours launcher) { _, _, _ = s.run([]string{ours.path, "--pool-stop", "bench"}) }

// A dvm is Open MPI 5's set of warm daemons.
type dvm struct {
	*site
	hosts []string
	prte  *os.Process // nil unless it runs
}

// prunLimit is some twenty times what a run takes that does not hang.
const prunLimit = "3"

var errHung = errors.New("prun hung")

func (d *dvm) program(name string) string { return filepath.Join(tools.Conda("openmpi"), "bin", name) }
func (d *dvm) uri() string                { return filepath.Join(d.user.Home, "dvm-uri") }

// run times prun. After a hang the daemons may be stuck, so they are started again.
func (d *dvm) run() (time.Duration, error) {
	if d.prte == nil {
		if err := d.start(); err != nil {
			return 0, err
		}
		time.Sleep(settle)
	}
	took, _, err := d.site.run([]string{
		"timeout", "-s", "KILL", prunLimit, d.program("prun"), "--dvm-uri", "file:" + d.uri(),
		"-np", strconv.Itoa(len(d.hosts)), "--bind-to", "none", "true",
	})
	if err != nil && strings.Contains(err.Error(), "killed") {
		d.stop()
		return 0, errHung
	}
	return took, err
}

func (d *dvm) start() error {
	cmd := d.user.Command(d.program("prte"), "--report-uri", d.uri(), "-H", strings.Join(d.hosts, ","))
	out, err := cmd.StdoutPipe()
	if err == nil {
		err = cmd.Start()
	}
	if err != nil {
		return err
	}
	d.prte = cmd.Process
	defer time.AfterFunc(hang, func() { _ = out.Close() }).Stop()
	var first, second string
	if _, err := fmt.Fscan(out, &first, &second); err != nil || second != "ready" {
		d.stop()
		return errHung
	}
	return nil
}

// stop kills prte, whose daemons end when they have lost it.
func (d *dvm) stop() {
	if d.prte != nil {
		_ = d.prte.Kill()
		_, _ = d.prte.Wait()
		d.prte = nil
		time.Sleep(2 * time.Second)
	}
}

// sweep times 200 jobs of `true` through xargs, with a pool that the first of them
// starts, and without.
func sweep(s *site, ours launcher, runs int) (string, error) {
	hosts, err := s.hostNames(4)
	if err != nil {
		return "", err
	}
	once := func(flags ...string) (time.Duration, error) {
		job := slices.Concat([]string{ours.path, "-np", "1", "-H", strings.Join(hosts, ":2,") + ":2"}, flags, []string{"true"})
		took, _, err := s.run(append([]string{"sh", "-c", `seq 200 | xargs -P4 -n1 "$@"`, "sh"}, job...))
		return took, err
	}
	m, err := medians(min(runs, 5), func() ([]time.Duration, error) {
		without, err := once()
		if err != nil {
			return nil, err
		}
		defer s.stopPool(ours)
		with, err := once("--pool", "bench")
		return []time.Duration{with, without}, err
	})
	if err != nil {
		return "", err
	}
	return fmt.Sprintf("%s with a pool and %s without, ratio %.1f", milliseconds(m[0]), milliseconds(m[1]), m[1].Seconds()/m[0].Seconds()), nil
}
