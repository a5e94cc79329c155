package sshlogin

import (
	"fmt"
	"os"
	"slices"
	"strings"
)

// rules holds every way in which a config can tell one host from another.
// It does not say what the config means: two hosts that no pattern separates
// take the same path through it, whatever that path is. So noting a pattern
// too many is harmless, and anything doubtful makes the config opaque.
type rules struct {
	opaque    bool // each host must be asked about
	unread    bool // some of the config could not be scanned
	patterns  []string
	templates []string        // values of HostName that have %h, and the default
	literals  map[string]bool // its other values

	orders map[string][]string // by keyword, each list of algorithms that sets an order

	knownHosts, agents spelledPaths
}

// A class is a set of targets that get the same settings, but for the host name.
// Host is empty unless the class has that one member.
type class struct {
	Target
	matches string
}

func newRules() *rules {
	return &rules{templates: []string{"%h"}, literals: make(map[string]bool), orders: make(map[string][]string)}
}

// readRules scans the files that ssh read to give ans. Those include the ones
// under a Host that did not apply, since ssh checks their syntax too.
func readRules(ans *answer) *rules {
	r := newRules()
	r.unread = ans.err != nil || !ans.openSSH
	for _, file := range slices.Compact(slices.Sorted(slices.Values(ans.files))) {
		if info, err := os.Stat(file); err != nil || !info.Mode().IsRegular() && file != os.DevNull {
			r.unread = true
			break
		}
		text, err := os.ReadFile(file)
		r.unread = r.unread || err != nil
		r.scan(string(text))
	}
	r.opaque = r.opaque || r.unread
	return r
}

// markOrders finds the lists of algorithms in s whose order the config may have
// set, which ssh does not say. The config's lists may be for other hosts.
func (r *rules) markOrders(s *settings) {
	for keyword, l := range map[string]*algorithmList{
		"kexalgorithms": &s.keyExchanges, "ciphers": &s.ciphers, "macs": &s.macs, "hostkeyalgorithms": &s.hostKeyAlgorithms,
	} {
		l.ordered = l.names != nil && (r.unread || slices.ContainsFunc(r.orders[keyword], l.mayComeFrom))
	}
}

// mayComeFrom reports whether ssh could have made l of a list in its config.
func (l algorithmList) mayComeFrom(list string) bool {
	list, beforeDefaults := strings.CutPrefix(list, "^")
	patterns, names := strings.Split(list, ","), l.names
	if beforeDefaults {
		patterns, names = patterns[:1], names[:1]
	}
	return !slices.ContainsFunc(names, func(name string) bool {
		return !slices.ContainsFunc(patterns, func(pattern string) bool { return match(pattern, name) })
	})
}

func (r *rules) scan(config string) {
	for line := range strings.Lines(config) {
		words := strings.FieldsFunc(line, func(c rune) bool { return strings.ContainsRune(" \t\r\n\f=", c) })
		if i := slices.IndexFunc(words, func(w string) bool { return w[0] == '#' }); i >= 0 {
			words = words[:i]
		}
		if len(words) < 2 {
			continue
		}
		// Quotes around a whole word change nothing. Other quoting is left to ssh.
		tricky := strings.Count(line, "=") > 1 || strings.Contains(line, "=") && !assigns(line, words[0])
		for i, w := range words {
			if len(w) > 2 && w[0] == '"' && w[len(w)-1] == '"' {
				words[i] = w[1 : len(w)-1]
			}
			tricky = tricky || strings.ContainsAny(words[i], `"'\`)
		}
		r.note(strings.ToLower(strings.ReplaceAll(words[0], `"`, "")), words[1:], tricky)
	}
}

// assigns reports whether line has the form "keyword = ...".
func assigns(line, keyword string) bool {
	before, _, _ := strings.Cut(line, "=")
	return strings.TrimSpace(before) == keyword
}

func (r *rules) note(keyword string, args []string, tricky bool) {
	text := strings.Join(args, " ")
	if strings.HasSuffix(keyword, "knownhostsfile") {
		r.knownHosts.add(args)
	} else if keyword == "identityagent" {
		r.agents.add(args)
	}
	switch keyword {
	case "host":
		r.opaque = r.opaque || tricky
		r.addPatterns(args)
	case "match":
		r.opaque = r.opaque || tricky
		r.noteMatch(args)
	case "hostname":
		r.opaque = r.opaque || tricky
		if !strings.Contains(text, "%") {
			r.literals[strings.ToLower(text)] = true
		} else if !slices.Contains(r.templates, text) {
			r.templates = append(r.templates, text)
		}
	case "kexalgorithms", "ciphers", "macs", "hostkeyalgorithms":
		// These two signs only add to ssh's default list, or take from it.
		if list := strings.Trim(text, `"'`); !strings.HasPrefix(list, "+") && !strings.HasPrefix(list, "-") {
			r.orders[keyword] = append(r.orders[keyword], list)
		}
	case "canonicalizehostname": // depends on DNS
		r.opaque = r.opaque || !strings.EqualFold(text, "no")
	case "include", "user", "userknownhostsfile", "identityagent": // ssh -G expands tokens in these
		expandTokens(text, func(letter byte) (string, bool) {
			r.opaque = r.opaque || !strings.ContainsRune("diluL", rune(letter))
			return "", true
		})
	}
}

func (r *rules) noteMatch(args []string) {
	for len(args) > 0 {
		criterion := strings.ToLower(strings.TrimPrefix(args[0], "!"))
		args = args[1:]
		switch {
		case criterion == "all" || criterion == "final" || criterion == "canonical":
			continue
		case len(args) == 0:
			r.opaque = true
			return
		case criterion == "host" || criterion == "originalhost":
			r.addPatterns(strings.Split(strings.ToLower(args[0]), ","))
		case !slices.Contains([]string{"user", "localuser", "localnetwork", "tagged", "version"}, criterion):
			r.opaque = true // exec, above all
		}
		args = args[1:]
	}
}

func (r *rules) addPatterns(patterns []string) {
	for _, p := range patterns {
		r.patterns = append(r.patterns, strings.TrimPrefix(p, "!"))
	}
}

// hostNames returns what each template makes of host.
func (r *rules) hostNames(host string) []string {
	var names []string
	for _, t := range r.templates {
		names = append(names, strings.ToLower(expandTokens(t, func(letter byte) (string, bool) {
			return host, letter == 'h'
		})))
	}
	return names
}

func (r *rules) classOf(t Target) class {
	if r.opaque {
		return class{Target: t}
	}
	// Where two values of HostName agree, an answer does not show which applied.
	names := r.hostNames(t.Host)
	for i, name := range names {
		if r.literals[name] || slices.Contains(names[:i], name) {
			return class{Target: t}
		}
	}
	// "Match host", and the second pass of "Match final", see the substituted name.
	var matches []byte
	for i, name := range append(names, t.Host) {
		for j, pattern := range r.patterns {
			if match(pattern, name) {
				matches = fmt.Appendf(matches, "%d.%d ", i, j)
			}
		}
	}
	return class{Target{User: t.User, Port: t.Port}, string(matches)}
}

// transfer adapts ans to another member of its class, if it can.
func (r *rules) transfer(ans *answer, t Target) (settings, bool) {
	if ans.err != nil {
		return settings{}, false
	}
	s := ans.settings
	s.target = t
	name := strings.ToLower(s.hostName)
	if i := slices.Index(r.hostNames(ans.target.Host), name); i >= 0 {
		s.hostName = r.hostNames(t.Host)[i]
		// The zone of an IPv6 address keeps its case.
		return s, !strings.Contains(s.hostName, "%")
	}
	return s, r.literals[name]
}

// match reports whether name fits pattern, in which * stands for any bytes and
// ? for one. Unlike in path.Match, brackets and slashes are ordinary.
func match(pattern, name string) bool {
	p, n := 0, 0
	star, resume := -1, 0
	for n < len(name) {
		switch {
		case p < len(pattern) && pattern[p] == '*':
			star, resume = p, n
			p++
		case p < len(pattern) && (pattern[p] == '?' || pattern[p] == name[n]):
			p++
			n++
		case star >= 0:
			resume++
			p, n = star+1, resume
		default:
			return false
		}
	}
	return strings.Trim(pattern[p:], "*") == ""
}
