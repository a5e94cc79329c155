// Package hostlist reads lists of hosts as Open MPI, Hydra and their users
// write them.
package hostlist

import (
	"cmp"
	"errors"
	"fmt"
	"io"
	"strings"
)

// Limits on a list.
const (
	MaxHosts = 1_000_000
	MaxSlots = 1_000_000 // of one host

	maxName = 255 // bytes, as in DNS
)

var errNoHost = errors.New("it names no host")

// A Host is an entry of a list.
type Host struct {
	Name     string
	User     string
	Port     int
	Slots    int
	MaxSlots int // 0 for no ceiling
}

// A List collects hosts in order of first mention. Mentions of one host add up,
// but one with no slots cancels those before it.
type List struct {
	// BareSlots is the slots of a host that is mentioned once, without a
	// count. Zero means one.
	BareSlots int

	// RefuseIncrements makes a count such as +2 an error, for a list in which
	// Open MPI would add it to the slots that a host has.
	RefuseIncrements bool

	hosts    []Host
	bare     []bool
	index    map[Host]int   // by name, user and port
	logins   map[Host][]int // by name and port, the hosts that have a user
	mentions int
}

// Add adds h to the list. Negative slots mean that h has no count.
func (l *List) Add(h Host) error {
	if err := CheckName(h.Name); err != nil {
		return err
	}
	bare := h.Slots < 0
	if bare {
		h.Slots = 1
	}
	key := Host{Name: strings.ToLower(h.Name), User: h.User, Port: h.Port}
	i, ok := l.index[key]
	l.mentions++
	if l.mentions > maxLines || !ok && len(l.hosts) == MaxHosts {
		return errTooMany
	}
	if l.index == nil {
		l.index, l.logins = make(map[Host]int), make(map[Host][]int)
	}
	if !ok {
		i = len(l.hosts)
	}
	if machine := (Host{Name: key.Name, Port: key.Port}); h.Slots == 0 {
		l.cancel(machine)
	} else if h.User != "" {
		l.logins[machine] = append(l.logins[machine], i)
	}
	if !ok {
		l.index[key] = i
		l.hosts, l.bare = append(l.hosts, h), append(l.bare, bare)
		return nil
	} else if h.Slots == 0 {
		return nil
	}
	old := &l.hosts[i]
	if old.MaxSlots > 0 || h.MaxSlots > 0 {
		old.MaxSlots = max(old.MaxSlots, old.Slots) + max(h.MaxSlots, h.Slots)
	}
	old.Slots += h.Slots
	l.bare[i] = false
	return nil
}

// cancel takes the slots of a name and port, for all users.
func (l *List) cancel(machine Host) {
	mentions := l.logins[machine]
	if i, ok := l.index[machine]; ok {
		mentions = append(mentions, i)
	}
	for _, i := range mentions {
		l.hosts[i].Slots, l.hosts[i].MaxSlots, l.bare[i] = 0, 0, false
	}
	delete(l.logins, machine)
}

// AddList adds the hosts of a list such as "ash:4,kim@elm,gpu[01-16]".
func (l *List) AddList(list string) error {
	const advice = "write a list as in node1:2,node2:2"
	words := splitList(list)
	if len(words) == 0 {
		return fmt.Errorf("%w; %s", errNoHost, advice)
	}
	for _, word := range words {
		if strings.Trim(word, "0123456789") == "" {
			return fmt.Errorf("%.40q is a number, not a host; %s", word, advice)
		}
		if err := l.addEntry(word, nil); err != nil {
			return advise(err, advice)
		}
	}
	return nil
}

// AddFile adds the hosts of a host file. Its errors start with the line number.
func (l *List) AddFile(r io.Reader) error {
	const advice = `write one host a line, as in "node1 slots=4"`
	before := l.mentions
	err := Lines(r, func(words []string) error { return advise(l.addEntry(words[0], words[1:]), advice) })
	if err == nil && l.mentions == before {
		return fmt.Errorf("%w; %s", errNoHost, advice)
	}
	return err
}

func (l *List) addEntry(word string, settings []string) error {
	h, err := parseEntry(word, settings)
	if err != nil {
		return err
	}
	if l.RefuseIncrements && (strings.Contains(word, ":+") || strings.Contains(strings.Join(settings, " "), "=+")) {
		return fmt.Errorf("host %.80q: slots cannot be added with a plus sign; give their new total", h.Name)
	}
	names, err := expand(h.Name, MaxHosts)
	for i := 0; i < len(names) && err == nil; i++ {
		h.Name = names[i]
		err = l.Add(h)
	}
	return err
}

// Hosts returns the hosts that have slots.
func (l *List) Hosts() ([]Host, error) {
	var hosts []Host
	for i, h := range l.hosts {
		if l.bare[i] {
			h.Slots = max(1, l.BareSlots)
		}
		if h.Slots > 0 {
			hosts = append(hosts, h)
		}
	}
	switch {
	case len(l.hosts) == 0:
		return nil, errNoHost
	case len(hosts) == 0:
		return nil, errors.New("every host in it has 0 slots; give one at least 1")
	}
	return hosts, nil
}

// Entries is like Hosts, but accepts an empty list. Without BareSlots, a host
// that has no count gets -1.
func (l *List) Entries() (hosts []Host) {
	for i, h := range l.hosts {
		if l.bare[i] {
			h.Slots = cmp.Or(l.BareSlots, -1)
		}
		if h.Slots != 0 {
			hosts = append(hosts, h)
		}
	}
	return hosts
}

// Narrow completes the list's hosts with what a larger list says of them: their
// logins, their ceilings and, where the list has no count, their slots.
// It returns the names that the larger list lacks.
func (l *List) Narrow(larger *Index) (missing []string) {
	// Other names become the larger list's first, so that they add up as repeats do.
	hosts, bare := l.hosts, l.bare
	l.hosts, l.bare, l.index, l.mentions = nil, nil, nil, 0
	for i, h := range hosts {
		if p, ok := larger.Find(h.Name); ok && CheckName(p.Name) == nil {
			h.Name = p.Name
		}
		if bare[i] {
			h.Slots = -1
		}
		_ = l.Add(h) // both lists have passed its checks
	}
	for i := range l.hosts {
		h := &l.hosts[i]
		p, ok := larger.FindLogin(h.User, h.Name)
		if !ok {
			missing = append(missing, h.Name)
			continue
		}
		if l.bare[i] && p.Slots >= 0 {
			h.Slots, l.bare[i] = max(1, p.Slots), false
		}
		h.User, h.Port, h.MaxSlots = cmp.Or(h.User, p.User), p.Port, p.MaxSlots
		if h.MaxSlots > 0 {
			h.Slots = min(h.Slots, h.MaxSlots)
		}
	}
	return missing
}

// Choose returns the hosts of a list, as [List.Narrow] completes them.
func Choose(list string, from *Index) (hosts []Host, missing []string, err error) {
	var l List
	if err = l.AddList(list); err == nil {
		missing = l.Narrow(from)
		hosts, err = l.Hosts()
	}
	if err != nil {
		return nil, nil, fmt.Errorf("host list %.80q: %w", list, err)
	}
	return hosts, missing, nil
}

// Parse returns the hosts of one list.
func Parse(list string) ([]Host, error) {
	var l List
	if err := l.AddList(list); err != nil {
		return nil, err
	}
	return l.Hosts()
}

// Read returns the hosts of one host file.
func Read(r io.Reader) ([]Host, error) {
	var l List
	if err := l.AddFile(r); err != nil {
		return nil, err
	}
	return l.Hosts()
}
