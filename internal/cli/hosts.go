package cli

import (
	"errors"
	"slices"

	"github.com/golaunch/golaunch/internal/hostlist"
	"github.com/golaunch/golaunch/internal/hostname"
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
	c := newChooser(o.bareSlots)
	defer c.names.Close()
	allocation := &candidates{hosts: granted}
	all := allocation
	if o.defaultHostFile != "" {
		all = new(candidates)
		all.hosts, err = c.readHostFiles("default host file", o.defaultHostFile)
	}
	if err != nil && !named {
		return err
	}
	used, err := o.assignHosts(c, all)
	if err != nil {
		return err
	}
	if o.rankFile != "" {
		o.Job.Pins, err = launcher.ReadRankFile(o.rankFile, used)
		if err != nil {
			return err
		}
	}
	if a := o.access; scheduler != nil && a.shell == nil && (a.launcher == "" || a.launcher == "slurm") {
		if !o.nameNodes(c.index(allocation), c.names) {
			scheduler = nil
		}
	}
	return o.chooseTransport(scheduler)
}

// assignHosts sets the hosts of the job and its programs, and returns them all.
func (o *Options) assignHosts(c *chooser, all *candidates) (used []launcher.Host, err error) {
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
	all, err = c.choose(o.common, all)
	if err != nil {
		return nil, err
	}
	o.Job.Hosts = all.hosts

	used = slices.Clone(o.Job.Hosts)
	someNameNone := false
	var lists []*candidates
	uses := make(map[*candidates]int)
	for i, s := range o.segments {
		if !s.namesHosts() {
			someNameNone = true
			continue
		}
		own, err := c.choose(s, all)
		if err != nil {
			return nil, err
		}
		o.segments[i].Hosts = own.hosts
		if uses[own] == 0 {
			lists = append(lists, own)
		}
		uses[own]++
	}
	for _, list := range lists {
		for _, h := range list.hosts { // as if each program's were there
			h.Slots, h.MaxSlots = min(h.Slots*uses[list], hostlist.MaxSlots), h.MaxSlots*uses[list]
			used = append(used, h)
		}
	}
	if someNameNone && o.Job.Hosts == nil {
		o.Job.Hosts = used // such a program joins the others, and not the head
	}
	return used, nil
}

func (s segment) namesHosts() bool { return len(s.hostLists)+len(s.hostFiles) > 0 }

// nameNodes reports whether a scheduler that granted some nodes can reach all of
// the job's hosts. If so, it gives them the names that the scheduler knows.
func (o *Options) nameNodes(nodes *hostlist.Index, names *hostname.Resolver) bool {
	hosts := o.usedHosts()
	for _, h := range hosts {
		if h.User != "" || h.Port != 0 {
			return false
		}
		if _, ok := nodes.Find(h.Name); !ok && !names.NamesHead(h.Name) {
			return false
		}
	}
	for i := range o.Job.SpareHosts {
		hosts = append(hosts, &o.Job.SpareHosts[i])
	}
	for _, h := range hosts {
		if node, ok := nodes.Find(h.Name); ok {
			h.Name = node.Name
		}
	}
	return true
}

// usedHosts returns the entries that may get ranks. A list that programs share comes once.
func (o *Options) usedHosts() (hosts []*launcher.Host) {
	for i := range o.Job.Pins {
		hosts = append(hosts, &o.Job.Pins[i].Host)
	}
	if hosts != nil {
		return hosts
	}
	seen := make(map[*launcher.Host]bool)
	add := func(list []launcher.Host) {
		if len(list) > 0 && !seen[&list[0]] {
			seen[&list[0]] = true
			for i := range list {
				hosts = append(hosts, &list[i])
			}
		}
	}
	add(o.Job.Hosts)
	for _, s := range o.segments {
		add(s.Hosts)
	}
	return hosts
}
