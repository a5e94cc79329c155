package cli

import (
	"fmt"
	"strings"
)

// unknownFlag returns the error for a word that spells no flag.
func unknownFlag(word string) error {
	if name := strings.TrimRight(word, "0123456789"); name != word {
		if f := lookup(name); f != nil && f.value != "" {
			return fmt.Errorf("unknown flag %s; did you mean %s %s?", word, name, word[len(name):])
		}
	}
	if name := map[string]string{"-r": "--redirects", "-t": "--tee"}[word]; name != "" {
		return fmt.Errorf("unknown flag %s; if that is torchrun's, write %s", word, name)
	}
	if name, ok := map[string]string{"--ntasks": "-n", "--ntasks-per-node": "-ppn"}[word]; ok {
		return fmt.Errorf("unknown flag %s; if that is srun's, write %s", word, name)
	}
	if name := closestFlag(strings.TrimLeft(word, "-")); name != "" {
		return fmt.Errorf("unknown flag %.80s; did you mean %s?", word, dashed(name))
	}
	return fmt.Errorf("unknown flag %.80s; see golaunch --help all, and put a program's own flags after its name", word)
}

// closestFlag returns the name that typed most likely stands for, if any.
func closestFlag(typed string) (best string) {
	typed = strings.ReplaceAll(strings.ToLower(typed), "_", "-")
	least := min(len(typed)/3, 3) + 1
	for f := range allFlags {
		if f.refusal != "" {
			continue
		}
		for _, name := range f.spellings() {
			d := distance(typed, strings.ToLower(name))
			if len(typed) >= 3 && strings.HasPrefix(name, typed) {
				d = min(d, 1)
			}
			if d < least {
				best, least = name, d
			}
		}
	}
	return best
}

// distance counts the insertions, deletions, changes and swaps that turn a into b.
func distance(a, b string) int {
	older, old, row := make([]int, len(b)+1), make([]int, len(b)+1), make([]int, len(b)+1)
	for j := range row {
		row[j] = j
	}
	for i := range len(a) {
		older, old, row = old, row, older
		row[0] = i + 1
		for j := range len(b) {
			change := old[j]
			if a[i] != b[j] {
				change++
			}
			row[j+1] = min(change, old[j+1]+1, row[j]+1)
			if i > 0 && j > 0 && a[i] == b[j-1] && a[i-1] == b[j] {
				row[j+1] = min(row[j+1], older[j-1]+1)
			}
		}
	}
	return row[len(b)]
}
