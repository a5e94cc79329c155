package control

import (
	"cmp"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strconv"
	"strings"

	"github.com/golaunch/golaunch/internal/hostlist"
	"github.com/golaunch/golaunch/internal/placement"
	"github.com/golaunch/golaunch/internal/proto"
	"github.com/golaunch/golaunch/internal/rankenv"
	"github.com/golaunch/golaunch/internal/setting"
	"github.com/golaunch/golaunch/internal/spawnkey"
	"github.com/golaunch/golaunch/internal/words"
)

// This file finds the hosts that a spawn's keys name.

// maxUnlisted bounds the hosts that spawns may add to a run.
const maxUnlisted = 1 << 16

// additions are what add-host and add-hostfile have done to the job's host list.
type additions struct {
	order []*host // those that the list lacked
	slots map[*host]placement.Host
}

// merge adds b's hosts to a's.
func (a *additions) merge(b additions) {
	slots := make(map[*host]placement.Host)
	for h, place := range b.slots { // some may have turned out to be one host since
		h = h.current()
		place.Index = h.index
		slots[h] = place.Plus(slots[h])
	}
	if a.slots == nil {
		a.slots = make(map[*host]placement.Host)
	}
	for _, h := range b.order {
		h = h.current()
		if _, known := a.slots[h]; !known && !h.listed {
			a.order, a.slots[h] = append(a.order, h), slots[h]
		}
	}
	maps.Copy(a.slots, slots)
}

// extraSlots returns how many more slots the list has for them.
func (a *additions) extraSlots() (n int) {
	for h, place := range a.slots {
		n += place.Slots
		if h.listed {
			n -= h.Slots
		}
	}
	return n
}

// A hostChoice chooses hosts for the programs of one spawn.
type hostChoice struct {
	run    *Run
	caller *Rank
	files  map[string]proto.HostFile // by name

	added additions // by this spawn
	all   additions // by it and by those before it
}

func (r *Run) newHostChoice(caller *Rank, files []proto.HostFile) (*hostChoice, error) {
	c := &hostChoice{run: r, caller: caller, files: make(map[string]proto.HostFile)}
	c.all.merge(r.attempt.spawned.added)
	for _, f := range files {
		if f.Err != "" {
			return nil, c.fileError(f, errors.New(f.Err))
		}
		c.files[f.Name] = f
	}
	return c, nil
}

func (c *hostChoice) fileError(f proto.HostFile, err error) error {
	return fmt.Errorf("host file %.1024s on %s: %w", f.Path, c.caller.host.Name, err)
}

// choose returns the hosts that host and hostfile name, or else those that
// add-host and add-hostfile do, or else all in the list that have not failed.
// It reports whether host or hostfile gives them counts.
func (c *hostChoice) choose(keys spawnkey.Place) (places []placement.Host, counted bool, err error) {
	var named, adding hostlist.List
	adding.RefuseIncrements = true
	if err := cmp.Or(c.addFiles(&adding, keys.AddHostFile), addList(&adding, "add-host", keys.AddHost)); err != nil {
		return nil, false, err
	}
	if err := c.name(&named, keys); err != nil {
		return nil, false, err
	}
	added, err := c.resolve(&adding)
	if err != nil {
		return nil, false, err
	}
	c.add(added)
	if chosen, err := c.resolve(&named); err != nil || len(chosen) > 0 {
		return chosen, slices.ContainsFunc(named.Entries(), func(h hostlist.Host) bool { return h.Slots > 0 }), err
	}
	if len(added) > 0 {
		return added, false, nil
	}
	for _, h := range slices.Concat(c.run.hosts.where(func(h *host) bool { return h.listed }), c.all.order) {
		if h.loss == nil && (!h.isHead || !c.run.Plan.AvoidsHead()) {
			places = append(places, c.slotsOf(h))
		}
	}
	return places, false, nil
}

// name fills l from host and hostfile. With both, the first chooses from the
// second, as -H does from --hostfile.
func (c *hostChoice) name(l *hostlist.List, keys spawnkey.Place) error {
	if keys.Host == "" {
		return c.addFiles(l, keys.HostFile)
	}
	if err := addList(l, "host", keys.Host); err != nil || keys.HostFile == "" {
		return err
	}
	var file hostlist.List
	if err := c.addFiles(&file, keys.HostFile); err != nil {
		return err
	}
	if missing := l.Narrow(hostlist.NewIndex(file.Entries(), nil)); len(missing) > 0 {
		return fmt.Errorf("host file %.1024s has no slots on %s; the key host chooses from the file, so add to it or drop it", keys.HostFile, words.Hosts(missing))
	}
	return nil
}

func addList(l *hostlist.List, key, list string) error {
	if list == "" {
		return nil
	}
	err := l.AddList(list)
	if err == nil {
		_, err = l.Hosts()
	}
	if err != nil {
		return fmt.Errorf("the key %s is %.80q: %w", key, list, err)
	}
	return nil
}

func (c *hostChoice) addFiles(l *hostlist.List, value string) error {
	names := spawnkey.Paths(value)
	if len(names) == 0 && value != "" {
		return fmt.Errorf("%.80q names no host file; give a path", value)
	}
	for i, name := range names {
		f, ok := c.files[name]
		if !ok {
			return fmt.Errorf("the request lacks the host file %.80q", name)
		}
		l.BareSlots = c.bareSlots()
		err := l.AddFile(strings.NewReader(f.Text))
		if err == nil && i == len(names)-1 {
			_, err = l.Hosts()
		}
		if err != nil {
			return c.fileError(f, err)
		}
	}
	return nil
}

// bareSlots returns the slots that Open MPI's variables give a host file's bare names, or 0.
func (c *hostChoice) bareSlots() int {
	spec := c.caller.world.spec
	env := slices.Concat(spec.Env, spec.Apps[c.caller.app].Env)
	four, _ := rankenv.Lookup(env, "OMPI_MCA_orte_set_default_slots")
	five, _ := rankenv.Lookup(env, "PRTE_MCA_prte_set_default_slots")
	n, _ := strconv.Atoi(cmp.Or(four, five))
	return min(max(n, 0), hostlist.MaxSlots)
}

// slotsOf returns the slots that h has where a key gives it no count.
func (c *hostChoice) slotsOf(h *host) placement.Host {
	if place, ok := c.all.slots[h]; ok {
		return place
	}
	return placement.Host{Index: h.index, Slots: h.Slots, MaxSlots: h.MaxSlots}
}

func (c *hostChoice) add(places []placement.Host) {
	if len(places) == 0 {
		return
	}
	more := additions{slots: make(map[*host]placement.Host)}
	for _, place := range places {
		h := c.run.hosts.all[place.Index]
		more.slots[h] = place
		if !h.listed {
			more.order = append(more.order, h)
		}
	}
	c.added.merge(more)
	c.all.merge(more)
}

// resolve returns the hosts of a list, each once. Those that are new join the run.
func (c *hostChoice) resolve(l *hostlist.List) (places []placement.Host, err error) {
	r, entries := c.run, l.Entries()
	if err := r.admit(entries); err != nil {
		return nil, err
	}
	at := make(map[*host]int)
	for _, want := range entries {
		h := r.findHost(want)
		if h == nil {
			// The counts are this spawn's, and must not reach a later one or the next attempt.
			bare := hostlist.Host{Name: want.Name, User: want.User, Port: want.Port, Slots: 1}
			h = r.hosts.add(Host{bare, r.IsLocal(want)})
			r.do(AddHost{h.Host})
		}
		place := c.slotsOf(h)
		if want.Slots > 0 {
			place.Slots = want.Slots
		}
		if want.MaxSlots > 0 && (place.MaxSlots == 0 || want.MaxSlots < place.MaxSlots) {
			place.MaxSlots = want.MaxSlots
		}
		i, again := at[h]
		if !again {
			i, at[h], places = len(places), len(places), append(places, place)
		} else if want.Slots > 0 { // under another of its names
			places[i].Slots += want.Slots
		}
		if place.MaxSlots > 0 {
			places[i].Slots = min(places[i].Slots, place.MaxSlots)
		}
	}
	return places, nil
}

// admit refuses a list whose new hosts may not all join the run.
func (r *Run) admit(entries []hostlist.Host) error {
	var unknown []string
	for _, want := range entries {
		if r.findHost(want) == nil {
			unknown = append(unknown, want.Name)
		}
	}
	switch {
	case len(unknown) > 0 && r.ListedHostsOnly:
		return fmt.Errorf("the job's host list lacks %s, and %v allows no other; add to the host list", words.Hosts(unknown), setting.ListedHostsOnly)
	case len(r.hosts.all)-r.hosts.named+len(unknown) > maxUnlisted:
		return fmt.Errorf("spawns may name only %d hosts that the job does not list; list them", maxUnlisted)
	}
	return nil
}

// findHost returns the host of the run that want names, or nil.
func (r *Run) findHost(want hostlist.Host) *host {
	h := r.hosts.byName[nameKey(want)]
	if h == nil && r.IsLocal(want) {
		h = r.hosts.local
	}
	if h == nil {
		return nil
	}
	return h.current()
}
