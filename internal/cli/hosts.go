package cli

import (
	"errors"
	"fmt"
	"io"
	"os"
	"slices"
	"strings"

	"github.com/golaunch/golaunch/internal/hostlist"
	"github.com/golaunch/golaunch/internal/words"
	"github.com/golaunch/golaunch/launcher"
)

// resolveHosts decides the hosts of the job and of each program, and how they
// are reached. A list narrows a host file, which replaces an allocation.
func (o *Options) resolveHosts() error {
	named := o.common.namesHosts() || o.rankFile != "" || slices.ContainsFunc(o.segments, segment.namesHosts)
	if o.access.launcher == "fork" {
		if named {
			return errors.New("--launcher fork runs every rank on this host; drop it, or the hosts")
		}
		return nil
	}
	// A broken allocation or default file is no obstacle to a job that names its hosts.
	granted, scheduler, err := launcher.Allocation()
	all := candidates{hosts: granted}
	if o.defaultHostFile != "" {
		all.hosts, err = o.readHostFiles("default host file", o.defaultHostFile)
	}
	if err != nil && !named {
		return err
	}
	used, err := o.assignHosts(all)
	if err != nil {
		return err
	}
	if o.rankFile != "" {
		o.Job.Pins, err = launcher.ReadRankFile(o.rankFile, used)
		if err != nil {
			return err
		}
		used = nil
		for _, pin := range o.Job.Pins {
			used = append(used, pin.Host)
		}
	}
	if !within(used, granted) {
		scheduler = nil
	}
	return o.chooseTransport(scheduler)
}

// assignHosts sets the hosts of the job and its programs, and returns them all.
func (o *Options) assignHosts(all candidates) (used []launcher.Host, err error) {
	// The first program's host file is the job's. So is its list, unless other
	// programs have somewhere else to run.
	first, others := &o.segments[0], o.segments[1:]
	elsewhere := len(all.hosts) > 0 || len(first.hostFiles) > 0 || o.common.namesHosts() || slices.ContainsFunc(others, segment.namesHosts)
	if len(o.common.hostLists) == 0 && (len(others) == 0 || !elsewhere) {
		o.common.hostLists, first.hostLists = first.hostLists, nil
	}
	if len(o.common.hostFiles) == 0 {
		o.common.hostFiles, first.hostFiles = first.hostFiles, nil
	}
	all, err = o.choose(o.common, all)
	if err != nil {
		return nil, err
	}
	o.Job.Hosts = all.hosts

	used = slices.Clone(o.Job.Hosts)
	someNameNone := false
	for i, s := range o.segments {
		if !s.namesHosts() {
			someNameNone = true
			continue
		}
		own, err := o.choose(s, all)
		if err != nil {
			return nil, err
		}
		o.segments[i].Hosts = own.hosts
		used = append(used, o.segments[i].Hosts...)
	}
	if someNameNone && o.Job.Hosts == nil {
		o.Job.Hosts = used // such a program joins the others, and not the head
	}
	return used, nil
}

func (s segment) namesHosts() bool { return len(s.hostLists)+len(s.hostFiles) > 0 }

// candidates are the hosts from which a list chooses.
type candidates struct {
	hosts []launcher.Host
	file  string // if set, a list may name no others
}

// choose returns the hosts that a segment's flags select.
func (o *Options) choose(s segment, from candidates) (_ candidates, err error) {
	if len(s.hostFiles) > 0 {
		from.file = strings.Join(s.hostFiles, " or ")
		from.hosts, err = o.readHostFiles("host file", s.hostFiles...)
		if err != nil {
			return from, err
		}
	}
	if len(s.hostLists) == 0 {
		return from, nil
	}
	text := strings.Join(s.hostLists, ",")
	hosts, missing, err := launcher.ChooseHosts(text, from.hosts)
	switch {
	case err != nil && exists(text):
		return from, fmt.Errorf("host list %.80q is the name of a file; use --hostfile", text)
	case len(missing) > 0 && from.file != "":
		return from, fmt.Errorf("host file %s has no slots on %s; a host list chooses from the file, so add to it or drop it", from.file, words.Hosts(missing))
	}
	return candidates{hosts, from.file}, err
}

func exists(path string) bool {
	_, err := os.Stat(path)
	return err == nil
}

// readHostFiles reads several files as one, with the slots that Open MPI's
// variables give to a bare name.
func (o *Options) readHostFiles(kind string, paths ...string) (hosts []launcher.Host, err error) {
	l := hostlist.List{BareSlots: o.bareSlots}
	for i, path := range paths {
		err := hostlist.ReadFile(kind, path, func(r io.Reader) error {
			if err := l.AddFile(r); err != nil || i < len(paths)-1 {
				return err
			}
			all, err := l.Hosts()
			for _, h := range all {
				hosts = append(hosts, launcher.Host(h))
			}
			return err
		})
		if err != nil {
			return nil, err
		}
	}
	return hosts, nil
}

// within reports whether a scheduler that granted some hosts can reach all of these.
func within(hosts, granted []launcher.Host) bool {
	names := map[string]bool{"localhost": true}
	for _, h := range granted {
		names[strings.ToLower(h.Name)] = true
	}
	return !slices.ContainsFunc(hosts, func(h launcher.Host) bool {
		return !names[strings.ToLower(h.Name)] || h.User != "" || h.Port != 0
	})
}
