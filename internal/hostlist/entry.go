package hostlist

import (
	"errors"
	"fmt"
	"net/netip"
	"strconv"
	"strings"
	"unicode"

	"github.com/golaunch/golaunch/internal/setting"
)

// A nameError is about the form of a name, so the best advice depends on
// whether it stood in a list or in a file.
type nameError struct{ error }

// advise adds to an error about a name how such a name is written.
func advise(err error, advice string) error {
	if _, ok := errors.AsType[nameError](err); ok {
		return fmt.Errorf("%w; %s", err, advice)
	}
	return err
}

// CheckName refuses what cannot be a host's name, address or alias.
func CheckName(name string) error {
	odd := strings.IndexFunc(name, func(c rune) bool {
		return !unicode.IsLetter(c) && !unicode.IsDigit(c) && !strings.ContainsRune("._-+:%", c)
	})
	switch {
	case name == "":
		return nameError{errors.New("a host's name is missing")}
	case len(name) > maxName:
		return nameError{fmt.Errorf("host name %.40q... is longer than %d bytes", name, maxName)}
	case name[0] == '-':
		return nameError{fmt.Errorf("host name %q starts with a dash, as only a flag does", name)}
	case odd >= 0:
		return nameError{fmt.Errorf("host name %q contains %q", name, []rune(name[odd:])[0])}
	}
	return nil
}

func checkUser(user string) error {
	switch {
	case user == "":
		return errors.New("the user's name is empty; name one, or leave it out to log in as the ssh config says")
	case user[0] == '-':
		return fmt.Errorf("user name %.40q starts with a dash, as only a flag does; remove it", user)
	case strings.ContainsFunc(user, func(c rune) bool { return !unicode.IsPrint(c) || strings.ContainsRune(`,;:"'`, c) }):
		// The name is not shown, as what follows a colon may be a password.
		return errors.New("the user's name has a character that no login has; write one user and host, as in kim@node1")
	}
	return nil
}

// splitList splits at the commas and spaces that are outside brackets.
func splitList(list string) []string {
	inside := false
	return strings.FieldsFunc(list, func(c rune) bool {
		inside = c == '[' || inside && c != ']'
		return !inside && (c == ',' || unicode.IsSpace(c))
	})
}

// parseEntry reads [user@]pattern[:slots] with its key=value settings.
// Slots is negative if the entry does not say.
func parseEntry(word string, settings []string) (Host, error) {
	h := Host{Slots: -1}
	if i := strings.LastIndexByte(word, '@'); i >= 0 {
		h.User, word = word[:i], word[i+1:]
		if err := checkUser(h.User); err != nil {
			return h, fmt.Errorf("host %.80q: %w", word, err)
		}
	}
	name, slots, hasSlots := cutSlots(word)
	if hasSlots {
		settings = append([]string{"slots=" + slots}, settings...)
	}
	h.Name = name
	for _, s := range settings {
		if err := h.set(s); err != nil {
			return h, fmt.Errorf("host %.80q: %w", name, err)
		}
	}
	if h.Slots < 0 && h.MaxSlots > 0 {
		h.Slots = h.MaxSlots
	}
	if h.MaxSlots > 0 && h.MaxSlots < h.Slots {
		return h, fmt.Errorf("host %.80q: max_slots=%d is below its %d slots; raise it or remove it", name, h.MaxSlots, h.Slots)
	}
	return h, nil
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

func (h *Host) set(pair string) (err error) {
	key, value, ok := strings.Cut(pair, "=")
	if !ok {
		return fmt.Errorf("%.40q is not a setting; write one host a line, and its slots as slots=N", pair)
	}
	number := func(least, most int) int {
		n, convErr := strconv.Atoi(value)
		if convErr != nil || n < least || n > most {
			err = fmt.Errorf("%s must be a whole number from %d to %d, not %q", key, least, most, value)
		}
		return n
	}
	switch strings.ReplaceAll(strings.ToLower(key), "-", "_") {
	case "binding":
		return fmt.Errorf("the setting binding= is not supported; use %v, or a rankfile", setting.BindTo)
	case "slots", "cpu", "count":
		if h.Slots >= 0 {
			return errors.New("its slots are given twice; keep one count")
		}
		h.Slots = number(0, MaxSlots)
	case "max_slots":
		h.MaxSlots = number(1, MaxSlots)
	case "port":
		h.Port = number(1, 65535)
	case "user", "username":
		h.User, err = value, checkUser(value)
	default:
		return fmt.Errorf("the setting %.40q is not supported; use slots, max_slots, user or port", key)
	}
	return err
}
