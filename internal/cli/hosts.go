package cli

import (
	"errors"
	"fmt"
	"io/fs"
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
		if named || o.torchrun.minNodes > 1 {
			return errors.New("--launcher fork runs every rank on this host; drop it, or the flag that asks for other hosts")
		}
		o.stayOnHead()
		return nil
	}
	// A broken allocation or default file is no obstacle to a job that names its hosts.
	granted, scheduler, err := launcher.Allocation()
	c := newChooser(o.bareSlots)
	defer c.names.Close()
	allocation := &candidates{hosts: granted}
	all := allocation
	if o.Session != nil { // a pool that is running has its hosts already
		all, err = &candidates{hosts: o.poolHosts()}, nil
	} else if o.defaultHostFile != "" {
		all = new(candidates)
		all.hosts, err = c.readHostFiles("default host file", o.defaultHostFile)
	}
	if err != nil && !named {
		return err
	}
	unread := err
	used, err := o.assignHosts(c, all)
	if err != nil {
		return err
	}
	if unread != nil && len(o.common.hostFiles) == 0 {
		o.Warnings = append(o.Warnings, "the named hosts get no slots or logins from elsewhere: "+unread.Error())
	}
	inPoolThere := o.PoolIsElsewhere && o.Pool != "" && len(used) == 0 // only the head can know its hosts
	if o.rankFile != "" {
		o.Job.Pins, err = launcher.ReadRankFile(o.rankFile, used)
		if _, unread := errors.AsType[*fs.PathError](err); unread || err != nil && !inPoolThere {
			return err
		}
		used = nil
		for _, pin := range o.Job.Pins {
			used = append(used, pin.Host)
		}
	}
	if o.Pool != "" && o.Session == nil {
		o.offer(o.Job.Hosts, used)
	}
	listed := o.Job.Hosts
	if len(listed) > 0 && o.Job.ReadHosts == nil && o.Job.MinHosts > 0 && o.torchrun.maxNodes > 0 {
		o.Job.ReadHosts = func() ([]launcher.Host, error) { return listed, nil } // those beyond --nnodes may get a place
	}
	o.Hooks.FewestHosts, o.Hooks.MaxHosts = o.torchrun.minNodes, o.torchrun.maxNodes
	if o.Job.Hosts, err = o.torchrun.chooseNodes(listed); err != nil && !inPoolThere { // only now, since a pool's later jobs may want more
		return err
	}
	o.BeyondNodes = listed[len(o.Job.Hosts):]
	// To tell may take look-ups, which are of no use if the user has chosen another way.
	a := o.access
	if scheduler != nil && a.shell == nil && (a.launcher == "" || a.launcher == "slurm") {
		if name := c.firstOutside(slices.Concat(used, o.Job.SpareHosts), allocation); name != "" && a.launcher == "slurm" {
			return fmt.Errorf("--launcher slurm cannot reach %s, which is outside the allocation or has a user or port; drop one of them", name)
		} else if name != "" {
			scheduler = nil
		}
	}
	if err := o.chooseTransport(scheduler); err != nil || o.Session == nil {
		return err
	}
	o.loginAsPool()
	return nil
}

// stayOnHead gives a job this host alone, with the slots that its pool or an allocation has here.
func (o *Options) stayOnHead() {
	if o.Session != nil { // there, no list would mean all of the pool's hosts
		o.Job.Hosts = []launcher.Host{{Name: "localhost"}}
		return
	}
	granted, _, err := launcher.Allocation()
	if err != nil {
		o.Warnings = append(o.Warnings, "this host gets no slots from elsewhere: "+err.Error())
	}
	names := hostname.New()
	defer names.Close()
	for _, h := range granted {
		if names.NamesHead(h.Name) {
			o.Job.Hosts = append(o.Job.Hosts, h)
		}
	}
	if o.Pool != "" {
		o.offer(o.Job.Hosts)
	}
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
	file, err := c.choose(segment{hostFiles: o.common.hostFiles}, all)
	if err == nil {
		all, err = c.choose(o.common, all)
	}
	if err != nil {
		return nil, err
	}
	if file.file != "" {
		c.completeLogins(o.Job.SpareHosts, file)
	}
	o.Job.Hosts = all.hosts
	if files := o.common.hostFiles; len(files) > 0 && !slices.ContainsFunc(files, func(path string) bool { return !hostlist.CanReadAgain(path) }) {
		o.Job.ReadHosts = o.readHostsAgain
	}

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

// readHostsAgain returns what the job's host files and lists choose now.
func (o *Options) readHostsAgain() ([]launcher.Host, error) {
	c := newChooser(o.bareSlots)
	defer c.names.Close()
	now, err := c.choose(o.common, nil)
	if err != nil {
		return nil, err
	}
	if _, err := o.torchrun.chooseNodes(now.hosts); err != nil {
		return nil, fmt.Errorf("it now has only %d host(s), and --nnodes asks for %d; --restart-delay gives others time to be listed", len(now.hosts), o.torchrun.minNodes)
	}
	return now.hosts, nil // only the run knows which of them are lost, and so take no place
}

func (s segment) namesHosts() bool { return len(s.hostLists)+len(s.hostFiles) > 0 }
