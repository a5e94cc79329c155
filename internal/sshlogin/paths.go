package sshlogin

import (
	"slices"
	"strings"
)

// This file recovers what "ssh -G" does not tell of the paths that it prints:
// where one ends in a list, and whether it was written with a tilde.

// spelledPaths holds a pattern for the first word of each path that a config
// spells out, and does not take from the home folder.
type spelledPaths []string

// add takes the arguments of a keyword, which have been split at every space.
func (p *spelledPaths) add(words []string) {
	quoted, escaped := false, false
	for _, word := range words {
		path := strings.Fields(expandVariables(strings.Trim(word, `"'\`)))
		if !quoted && !escaped && len(path) > 0 && path[0][0] != '~' && !strings.HasPrefix(path[0], "%d") {
			*p = append(*p, expandTokens(path[0], func(byte) (string, bool) { return "*", true }))
		}
		quoted = quoted != ((strings.Count(word, `"`)+strings.Count(word, "'"))%2 == 1)
		escaped = strings.HasSuffix(word, `\`)
	}
}

func (p spelledPaths) has(path string) bool {
	word, _, _ := strings.Cut(path, " ")
	return slices.ContainsFunc(p, func(pattern string) bool {
		return match(pattern, word) && strings.Count(pattern, "/") == strings.Count(word, "/") // no token brings one
	})
}

// settlePaths corrects those in s, whose lists have been split at every space.
func (r *rules) settlePaths(s *settings, a account) {
	s.globalKnownHosts = r.knownHosts.join(s.globalKnownHosts)
	if !r.agents.has(s.identityAgent) {
		s.identityAgent = a.rehome(s.identityAgent)
	}

	// The line that spells a path out may be for another host. So both files
	// are read then, since to miss one would let a changed key pass as new.
	var files, doubtful []string
	for _, path := range r.knownHosts.join(s.userKnownHosts) {
		if moved := a.rehome(path); moved != path && r.knownHosts.has(path) {
			files, doubtful = append(files, path), append(doubtful, moved)
		} else {
			files = append(files, moved)
		}
	}
	s.userKnownHosts = append(files, doubtful...)
}

// join adds each word that starts no path to the one before it.
func (p spelledPaths) join(words []string) (paths []string) {
	for _, word := range words {
		if len(paths) == 0 || word[0] == '/' || word[0] == '~' || p.has(word) {
			paths = append(paths, word)
		} else {
			paths[len(paths)-1] += " " + word
		}
	}
	return paths
}
