// Package hostlist reads lists of hosts as Open MPI, Hydra and their users
// write them.
package hostlist

import (
	"bufio"
	"errors"
	"fmt"
	"io"
	"net/netip"
	"strconv"
	"strings"
	"unicode"

	"golang.org/x/text/encoding"
	textunicode "golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"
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

// A List collects hosts in order of first mention. Mentions of one host add up.
type List struct {
	hosts []Host
	index map[Host]int // by name, user and port
}

// Add adds h to the list.
func (l *List) Add(h Host) error {
	if err := CheckName(h.Name); err != nil {
		return err
	}
	key := Host{Name: strings.ToLower(h.Name), User: h.User, Port: h.Port}
	i, ok := l.index[key]
	if !ok {
		if len(l.hosts) == MaxHosts {
			return fmt.Errorf("there are more than %d hosts", MaxHosts)
		}
		if l.index == nil {
			l.index = make(map[Host]int)
		}
		l.index[key] = len(l.hosts)
		l.hosts = append(l.hosts, h)
		return nil
	}
	old := &l.hosts[i]
	if old.MaxSlots > 0 || h.MaxSlots > 0 {
		old.MaxSlots = max(old.MaxSlots, old.Slots) + max(h.MaxSlots, h.Slots)
	}
	old.Slots += h.Slots
	return nil
}

// Hosts returns the hosts that have slots.
func (l *List) Hosts() ([]Host, error) {
	var hosts []Host
	for _, h := range l.hosts {
		if h.Slots > 0 {
			hosts = append(hosts, h)
		}
	}
	switch {
	case len(l.hosts) == 0:
		return nil, errNoHost
	case len(hosts) == 0:
		return nil, errors.New("every host in it has 0 slots")
	}
	return hosts, nil
}

// CheckName refuses what cannot be a host's name, address or alias.
func CheckName(name string) error {
	odd := strings.IndexFunc(name, func(c rune) bool {
		return !unicode.IsLetter(c) && !unicode.IsDigit(c) && !strings.ContainsRune("._-+:%", c)
	})
	switch {
	case name == "":
		return errors.New("a host's name is missing")
	case len(name) > maxName:
		return fmt.Errorf("host name %.40q... is longer than %d bytes", name, maxName)
	case name[0] == '-':
		return fmt.Errorf("host name %q starts with a dash, as only a flag does", name)
	case odd >= 0:
		return fmt.Errorf("host name %q contains %q", name, []rune(name[odd:])[0])
	}
	return nil
}

// Parse reads a list such as "ash:4,kim@elm".
func Parse(list string) ([]Host, error) {
	var l List
	for _, word := range splitList(list) {
		if err := l.addEntry(word, nil); err != nil {
			return nil, err
		}
	}
	return l.Hosts()
}

// splitList splits at the commas and spaces that are outside brackets.
func splitList(list string) []string {
	inside := false
	return strings.FieldsFunc(list, func(c rune) bool {
		inside = c == '[' || inside && c != ']'
		return !inside && (c == ',' || unicode.IsSpace(c))
	})
}

// Read reads a host file. Its errors start with the line number.
func Read(r io.Reader) ([]Host, error) {
	var l List
	if err := Lines(r, func(words []string) error { return l.addEntry(words[0], words[1:]) }); err != nil {
		return nil, err
	}
	return l.Hosts()
}

// maxLines makes an endless file a quick error.
const maxLines = 4 * MaxHosts

// Lines calls each with the words of every line that has any, after removing
// comments and the spaces around equals signs.
func Lines(r io.Reader, each func(words []string) error) error {
	lines := bufio.NewScanner(transform.NewReader(r, textunicode.BOMOverride(encoding.Nop.NewDecoder())))
	n, inComment := 0, false
	for lines.Scan() {
		if n++; n > maxLines {
			return fmt.Errorf("it has more than %d lines", maxLines)
		}
		var text string
		text, inComment = uncomment(lines.Text(), inComment)
		text = strings.Join(strings.Fields(text), " ")
		text = strings.ReplaceAll(strings.ReplaceAll(text, " =", "="), "= ", "=")
		if text == "" {
			continue
		}
		if err := each(strings.Split(text, " ")); err != nil {
			return fmt.Errorf("line %d: %w", n, err)
		}
	}
	if errors.Is(lines.Err(), bufio.ErrTooLong) {
		return fmt.Errorf("line %d is longer than %d KiB; is this the right file?", n+1, bufio.MaxScanTokenSize>>10)
	} else if lines.Err() == nil && inComment {
		return errors.New("a /* comment is never closed")
	}
	return lines.Err()
}

// uncomment removes the comments of Open MPI's files: #, // and /* */.
func uncomment(line string, inComment bool) (string, bool) {
	var text strings.Builder
	for i := 0; i < len(line); i++ {
		switch rest := line[i:]; {
		case inComment && strings.HasPrefix(rest, "*/"), !inComment && strings.HasPrefix(rest, "/*"):
			inComment = !inComment
			text.WriteByte(' ')
			i++
		case inComment:
		case rest[0] == '#' || strings.HasPrefix(rest, "//"):
			return text.String(), false
		default:
			text.WriteByte(rest[0])
		}
	}
	return text.String(), inComment
}

// addEntry adds [user@]name[:slots] with its key=value settings.
func (l *List) addEntry(word string, settings []string) error {
	h := Host{Slots: -1}
	if i := strings.LastIndexByte(word, '@'); i >= 0 {
		h.User, word = word[:i], word[i+1:]
	}
	name, slots, hasSlots := cutSlots(word)
	if hasSlots {
		settings = append([]string{"slots=" + slots}, settings...)
	}
	for _, s := range settings {
		if err := h.set(s); err != nil {
			return fmt.Errorf("host %q: %w", name, err)
		}
	}
	if h.Slots < 0 {
		h.Slots = max(1, h.MaxSlots)
	}
	if h.MaxSlots > 0 && h.MaxSlots < h.Slots {
		return fmt.Errorf("host %q: max_slots=%d is below its %d slots", name, h.MaxSlots, h.Slots)
	}
	h.Name = name
	return l.Add(h)
}

// cutSlots splits name:slots. An IPv6 address needs brackets to have slots.
func cutSlots(word string) (name, slots string, found bool) {
	if _, err := netip.ParseAddr(word); err == nil {
		return word, "", false
	}
	if inside, rest, ok := strings.Cut(strings.TrimPrefix(word, "["), "]"); ok && (rest == "" || rest[0] == ':') {
		if _, err := netip.ParseAddr(inside); err == nil {
			return inside, strings.TrimPrefix(rest, ":"), rest != ""
		}
	}
	return strings.Cut(word, ":")
}

func (h *Host) set(setting string) (err error) {
	key, value, ok := strings.Cut(setting, "=")
	if !ok {
		return fmt.Errorf("%q is not a setting; write one host a line, and its slots as slots=N", setting)
	}
	number := func(least, most int) int {
		n, convErr := strconv.Atoi(value)
		if convErr != nil || n < least || n > most {
			err = fmt.Errorf("%s must be a whole number from %d to %d, not %q", key, least, most, value)
		}
		return n
	}
	switch strings.ReplaceAll(strings.ToLower(key), "-", "_") {
	case "slots", "cpu", "count":
		if h.Slots >= 0 {
			return errors.New("its slots are given twice")
		}
		h.Slots = number(0, MaxSlots)
	case "max_slots":
		h.MaxSlots = number(1, MaxSlots)
	case "port":
		h.Port = number(1, 65535)
	case "user", "username":
		h.User = value
	default:
		return fmt.Errorf("the setting %q is not supported; use slots, max_slots, user or port", key)
	}
	return err
}
