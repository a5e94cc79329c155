//go:build linux

package main

import (
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"time"

	"github.com/golaunch/golaunch/test/internal/cluster"
	"github.com/golaunch/golaunch/test/internal/tools"
)

// hang is how long a run may take before it counts as failed.
const hang = 30 * time.Second

// A site is where the launchers run: a cluster if there can be one, and
// otherwise the machine itself.
type site struct {
	head   string // the host name
	dir    string // for files that only the head needs
	shared string // for files that ranks need

	cluster      *cluster.Cluster
	whyNoCluster error
	user         *cluster.User
	hosts        []*cluster.Host
}

func newSite() (s *site, err error) {
	s = new(site)
	s.cluster, s.whyNoCluster = cluster.Enter()
	s.head, err = os.Hostname()
	if err != nil {
		return nil, err
	}
	switch {
	case s.whyNoCluster == nil:
		s.dir, s.shared = cluster.HeadOnly, cluster.Shared
		s.user, err = s.cluster.AddUser(cluster.Account{Files: map[string]string{".cache/.keep": ""}})
		// The peers' daemons connect back to the head.
		return s, errors.Join(err, s.cluster.AdmitInbound(true))
	case cluster.Inside():
		return nil, s.whyNoCluster
	default:
		s.dir, err = os.MkdirTemp("", "golaunch-bench")
		s.shared = s.dir
		return s, err
	}
}

func (s *site) close() {
	if s.cluster == nil {
		os.RemoveAll(s.dir)
	}
}

// hostNames returns the names of n hosts, and starts those that are new.
func (s *site) hostNames(n int) ([]string, error) {
	if n > len(s.hosts) {
		added, err := s.cluster.AddHosts(n - len(s.hosts))
		if err != nil {
			return nil, err
		}
		// With one cache for all, the first upload would spare later hosts theirs.
		for _, h := range added {
			options := fmt.Sprintf("mode=700,uid=%d,gid=%[1]d", s.user.ID)
			if err := tools.Run(h.Command("mount", "-t", "tmpfs", "-o", options, "tmpfs", s.cache())); err != nil {
				return nil, err
			}
		}
		s.hosts = append(s.hosts, added...)
	}
	var names []string
	for _, h := range s.hosts[:n] {
		names = append(names, h.Name)
	}
	return names, nil
}

func (s *site) cache() string { return s.user.Home + "/.cache" }

// emptyCaches removes the daemon from the first n hosts. It must be there:
// otherwise it is cached somewhere else, and the next run would upload nothing.
func (s *site) emptyCaches(n int) error {
	for _, h := range s.hosts[:n] {
		dir := filepath.Join(h.Path(s.cache()), "golaunch")
		if _, err := os.Stat(dir); err != nil {
			return fmt.Errorf("%s has no cached daemon: %w", h.Name, err)
		}
		if err := os.RemoveAll(dir); err != nil {
			return err
		}
	}
	return nil
}

// run times a command line that must succeed, and returns its stdout.
func (s *site) run(line []string) (time.Duration, *sink, error) {
	cmd := exec.Command(line[0], line[1:]...)
	if s.cluster != nil {
		cmd = s.user.Command(line[0], line[1:]...)
	}
	return timed(cmd, hang)
}

func timed(cmd *exec.Cmd, limit time.Duration) (time.Duration, *sink, error) {
	stdout, stderr := new(sink), new(sink)
	// Stdin stays open and silent, as a terminal's does.
	if _, err := cmd.StdinPipe(); err != nil {
		return 0, stdout, err
	}
	cmd.Stdout, cmd.Stderr = stdout, stderr
	cmd.WaitDelay = 10 * time.Second

	start := time.Now()
	if err := cmd.Start(); err != nil {
		return 0, stdout, err
	}
	defer time.AfterFunc(limit, func() { cmd.Process.Kill() }).Stop()
	if err := cmd.Wait(); err != nil {
		return 0, stdout, fmt.Errorf("%v: %w\n%s%s", cmd, err, stdout, stderr)
	}
	return time.Since(start), stdout, nil
}
