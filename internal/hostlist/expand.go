package hostlist

import (
	"errors"
	"fmt"
	"strconv"
	"strings"
)

var errTooMany = fmt.Errorf("it names more than %d hosts; check the ends of its ranges", MaxHosts)

// Expand returns the names in a list with ranges, as Slurm writes it:
// "g[08-10,12],head". Order and repeats are kept.
func Expand(list string) ([]string, error) {
	var names []string
	for _, pattern := range splitList(list) {
		more, err := expand(pattern, MaxHosts-len(names))
		if err != nil {
			return nil, err
		}
		names = append(names, more...)
	}
	if len(names) == 0 {
		return nil, errNoHost
	}
	return names, nil
}

// A group is a pair of brackets, with the text that precedes it.
type group struct {
	prefix string
	spans  []span
}

// A span is a range of numbers, which are padded with zeros to a width.
type span struct{ first, last, width int }

// expand returns the names that one pattern stands for. It counts them first,
// so that a mistyped range fails before it takes any time or memory.
func expand(pattern string, most int) ([]string, error) {
	var groups []group
	rest, total := pattern, 1
	for {
		prefix, after, found := strings.Cut(rest, "[")
		if !found {
			break
		}
		inside, after, found := strings.Cut(after, "]")
		if !found {
			return nil, fmt.Errorf("%.80q lacks a closing bracket; write a range as in gpu[01-16]", pattern)
		}
		spans, n, err := parseSpans(inside)
		if err != nil {
			return nil, fmt.Errorf("%.80q: %w", pattern, err)
		}
		if n > most/total {
			return nil, fmt.Errorf("%.80q: %w", pattern, errTooMany)
		}
		groups, rest, total = append(groups, group{prefix, spans}), after, total*n
	}
	if total > most {
		return nil, errTooMany
	}

	names := make([]string, 0, total)
	var build func(name string, groups []group) error
	build = func(name string, groups []group) error {
		if len(groups) == 0 || len(name) > maxName {
			names = append(names, name+rest)
			return CheckName(name + rest)
		}
		for _, s := range groups[0].spans {
			for i := s.first; i <= s.last; i++ {
				if err := build(fmt.Sprintf("%s%s%0*d", name, groups[0].prefix, s.width, i), groups[1:]); err != nil {
					return err
				}
			}
		}
		return nil
	}
	if err := build("", groups); err != nil {
		return nil, err
	}
	return names, nil
}

// parseSpans reads a text such as "08-10,12", and counts its numbers.
func parseSpans(text string) (spans []span, count int, err error) {
	for item := range strings.SplitSeq(text, ",") {
		from, to, isRange := strings.Cut(strings.TrimSpace(item), "-")
		if !isRange {
			to = from
		}
		first, err1 := strconv.ParseUint(from, 10, strconv.IntSize-2)
		last, err2 := strconv.ParseUint(to, 10, strconv.IntSize-2)
		switch {
		case errors.Is(err2, strconv.ErrRange) && err1 == nil:
			return nil, 0, errTooMany
		case err1 != nil || err2 != nil:
			return nil, 0, fmt.Errorf("%.40q is neither a number nor a range of numbers, as in gpu[01-16,20]", item)
		case last < first:
			return nil, 0, fmt.Errorf("the range %s runs backwards; write %s-%s", item, to, from)
		}
		count += int(last-first) + 1
		if count > MaxHosts {
			return nil, 0, errTooMany
		}
		spans = append(spans, span{int(first), int(last), len(from)})
	}
	return spans, count, nil
}
