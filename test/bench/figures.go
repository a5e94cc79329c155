//go:build linux

package main

import (
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"slices"
	"strconv"
	"strings"
	"syscall"
	"time"

	"github.com/golaunch/golaunch/test/internal/proc"
)

// A figure is a measurement that does not fit the table of rows. All need the cluster.
type figure struct {
	name    string
	measure func(s *site, ours launcher, runs int) (string, error)
}

var figures = []figure{
	{"death-16", death},
	{"restart-16", restart},
	{"reconnect-2", reconnect},
	{"memory", memory},
	{"output-ssh-4", sshRow{ranks: 4, program: "cat", file: (*site).logFile}.measure},
	{"far-true", sshRow{roundTrip: farAway, ranks: 1, program: "true"}.measure},
	{"far-stdout", sshRow{roundTrip: farAway, ranks: 1, program: "cat", file: (*site).randomFile}.measure},
	{"far-stdin", sshRow{roundTrip: farAway, ranks: 1, program: "wc", file: (*site).randomFile}.measure},
	{"dial", dial},
	{"pool-32", warmHosts},
	{"pool-sweep", sweep},
	{"ship-8", shipWide},
	{"ship-again", shipAgain},
	{"ship-large", shipLarge},
	{"mpi-init-1", mpiInit(1)},
	{"mpi-init-2", mpiInit(2)},
	{"mpi-init-8", mpiInit(8)},
}

func (l launcher) with(flags ...string) launcher {
	l.flags = slices.Concat(l.flags, flags)
	return l
}

// dying runs a job on 16 hosts whose rank 0 fails. It returns when the job
// started, when each attempt had passed a barrier, and when it ended.
func dying(s *site, l launcher, attempts int) ([]time.Time, error) {
	hosts, err := s.hostNames(16)
	if err != nil {
		return nil, err
	}
	command, err := s.rank("die")
	if err != nil {
		return nil, err
	}
	times := []time.Time{time.Now()}
	_, out, err := s.run(l.with("--max-restarts", strconv.Itoa(attempts-1)).command(hosts, 1, command))
	end := time.Now()
	if exit, ok := errors.AsType[*exec.ExitError](err); ok && exit.ExitCode() == 1 && attempts == 1 {
		err = nil
	}
	for line := range strings.Lines(out.String()) {
		if ns, err := strconv.ParseInt(strings.TrimSpace(strings.TrimPrefix(line, "at ")), 10, 64); err == nil {
			times = append(times, time.Unix(0, ns))
		}
	}
	if err == nil && len(times) != 1+attempts {
		err = fmt.Errorf("want %d attempts, but the job printed %q", attempts, out)
	}
	return append(times, end), err
}

// medians calls once to warm up and then runs more times, and returns the
// median of each of its results.
func medians(runs int, once func() ([]time.Duration, error)) ([]time.Duration, error) {
	var columns [][]time.Duration
	for run := range runs + 1 {
		results, err := once()
		if err != nil {
			return nil, err
		}
		if run == 0 {
			columns = make([][]time.Duration, len(results))
			continue
		}
		for i, d := range results {
			columns[i] = append(columns[i], d)
		}
	}
	result := make([]time.Duration, len(columns))
	for i, c := range columns {
		result[i] = median(c)
	}
	return result, nil
}

func median(times []time.Duration) time.Duration {
	slices.Sort(times)
	return (times[(len(times)-1)/2] + times[len(times)/2]) / 2
}

func death(s *site, ours launcher, runs int) (string, error) {
	m, err := medians(runs, func() ([]time.Duration, error) {
		t, err := dying(s, ours, 1)
		if err != nil {
			return nil, err
		}
		return []time.Duration{t[2].Sub(t[1])}, nil
	})
	if err != nil {
		return "", err
	}
	return milliseconds(m[0]) + " from a rank's death to golaunch's exit", nil
}

func restart(s *site, ours launcher, runs int) (string, error) {
	m, err := medians(runs, func() ([]time.Duration, error) {
		t, err := dying(s, ours, 2)
		if err != nil {
			return nil, err
		}
		return []time.Duration{t[1].Sub(t[0]), t[2].Sub(t[1])}, nil
	})
	if err != nil {
		return "", err
	}
	return fmt.Sprintf("%s to the first barrier, %s from a death to the next: %.2f of the first",
		milliseconds(m[0]), milliseconds(m[1]), m[1].Seconds()/m[0].Seconds()), nil
}

func reconnect(s *site, ours launcher, runs int) (string, error) {
	m, err := row{hosts: 2, ranks: 2, logs: true}.measure(s, []launcher{ours, ours.with("--reconnect", "60")}, runs)
	if err != nil {
		return "", err
	}
	return fmt.Sprintf("output takes %s, and %s with --reconnect: %.1f%% less throughput",
		milliseconds(m[0]), milliseconds(m[1]), 100*(1-m[0].Seconds()/m[1].Seconds())), nil
}

// usage is what a process holds while its job is idle.
type usage struct{ kib, threads, ticks int }

func usageOf(p proc.Process) usage {
	var u usage
	status, _ := os.ReadFile(p.Path("status"))
	for line := range strings.Lines(string(status)) {
		_, _ = fmt.Sscanf(line, "VmRSS: %d", &u.kib) // most lines are neither
		_, _ = fmt.Sscanf(line, "Threads: %d", &u.threads)
	}
	stat, _ := os.ReadFile(p.Path("stat"))
	if fields := strings.Fields(string(stat)); len(fields) > 14 {
		user, _ := strconv.Atoi(fields[13])
		system, _ := strconv.Atoi(fields[14])
		u.ticks = user + system
	}
	return u
}

// idleFor is how long a daemon is watched for use of the CPU.
const idleFor = 10 * time.Second

// idle starts sleeping ranks, and looks at the head and the first host's daemon.
func idle(s *site, l launcher, hosts, ranks int, watch time.Duration) (head, daemon usage, err error) {
	names, err := s.hostNames(hosts)
	if err != nil {
		return head, daemon, err
	}
	if _, _, err := s.run(l.command(names, 1, []string{"true"})); err != nil { // fills the caches
		return head, daemon, err
	}
	line := l.command(names, ranks, []string{"sh", "-c", "echo; exec sleep 600"})
	cmd := s.user.Command(line[0], line[1:]...)
	out, err := cmd.StdoutPipe()
	if err != nil {
		return head, daemon, err
	}
	if err := cmd.Start(); err != nil {
		return head, daemon, err
	}
	defer func() {
		cmd.Process.Signal(syscall.SIGTERM)
		_ = cmd.Wait() // it reports that signal
	}()
	if _, err := io.ReadFull(out, make([]byte, hosts*ranks)); err != nil {
		return head, daemon, err
	}
	all := s.hosts[0].Processes()
	i := slices.IndexFunc(all, func(p proc.Process) bool { return slices.Contains(p.Args(), "--golaunch-daemon") })
	if i < 0 {
		return head, daemon, errors.New("found no daemon")
	}
	before := usageOf(all[i])
	time.Sleep(watch)
	daemon = usageOf(all[i])
	daemon.ticks -= before.ticks
	return usageOf(proc.Process(cmd.Process.Pid)), daemon, nil
}

func memory(s *site, ours launcher, _ int) (string, error) {
	const few, many = 8, 64
	small, daemon, err1 := idle(s, ours, few, 8, idleFor)
	large, _, err2 := idle(s, ours, many, 8, 0)
	_, full, err3 := idle(s, ours, 1, 512, 0)
	return fmt.Sprintf("a daemon of 8 ranks has %.1f MiB and %d threads, and idles on %d ms of CPU in %v; "+
		"with 512 ranks, %.1f MiB and %d threads; the head has %.1f MiB for %d hosts, and %d KiB for each more up to %d",
		float64(daemon.kib)/1024, daemon.threads, 10*daemon.ticks, idleFor, float64(full.kib)/1024, full.threads,
		float64(small.kib)/1024, few, (large.kib-small.kib)/(many-few), many), errors.Join(err1, err2, err3)
}
