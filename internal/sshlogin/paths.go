package sshlogin

import (
	"path/filepath"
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
	return slices.ContainsFunc(p, func(pattern string) bool { return match(pattern, word) })
}

// settle corrects the paths in s, whose lists have been split at every space.
func (p spelledPaths) settle(s *settings, a account) {
	s.userKnownHosts, s.globalKnownHosts = p.join(s.userKnownHosts), p.join(s.globalKnownHosts)
	for i, path := range s.userKnownHosts {
		s.userKnownHosts[i] = p.rehome(path, a)
	}
	s.identityAgent = p.rehome(s.identityAgent, a)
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

// rehome corrects a path whose tilde ssh has expanded to another home than ours.
func (p spelledPaths) rehome(path string, a account) string {
	if rest, ok := strings.CutPrefix(path, filepath.Join(a.passwdHome, ".ssh")+"/"); ok && !p.has(path) {
		return filepath.Join(a.home, ".ssh", rest)
	}
	return path
}
