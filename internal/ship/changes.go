package ship

import (
	"bytes"
	"fmt"
	"hash/fnv"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"
)

// This file tells whether a working directory holds something that its results miss.

const fingerprintSize = 16

// fingerprint changes when a file at or under root is made, written or removed, other than
// within some paths. Python's caches do not count, or nearly every job would have made some.
func fingerprint(root string, except []string) []byte {
	sum := fnv.New128a()
	_ = filepath.WalkDir(root, func(p string, e fs.DirEntry, err error) error {
		switch {
		case os.IsNotExist(err):
		case err != nil:
			fmt.Fprintln(sum, err)
		case e.Name() == "__pycache__" && p != root || slices.Contains(except, p):
			if e.IsDir() {
				return fs.SkipDir
			}
		case !e.IsDir():
			if info, err := e.Info(); err == nil {
				fmt.Fprintln(sum, p, info.Size(), info.ModTime().UnixNano())
			}
		}
		return nil
	})
	return sum.Sum(nil)
}

func within(dir, p string) bool {
	name, err := filepath.Rel(dir, p)
	return err == nil && filepath.IsLocal(name)
}

// find returns where a path leads, if that is within the directory, or else "".
func (w *workDir) find(p string) string {
	top, _ := resolve(w.files())
	if target, err := resolve(p); err == nil && p != "" && within(top, target) {
		return target
	}
	return ""
}

// remember keeps the fingerprints, of the other files and then of each result,
// where a later daemon finds them too.
func (w *workDir) remember(results []string) error {
	sums := fingerprint(w.files(), results)
	for _, p := range results {
		sums = append(sums, fingerprint(w.find(p), nil)...)
	}
	return os.WriteFile(filepath.Join(w.path, shippedName), sums, 0o600)
}

// isAsShipped compares a fingerprint with the nth that was remembered.
func (w *workDir) isAsShipped(n int, sum []byte) bool {
	shipped, _ := os.ReadFile(filepath.Join(w.path, shippedName)) // without it, anything may have changed
	return bytes.HasPrefix(shipped[min(n*fingerprintSize, len(shipped)):], sum)
}

// hasChanged reports whether ranks have made or changed files other than the results.
func (w *workDir) hasChanged(results []string) bool {
	return !w.isAsShipped(0, fingerprint(w.files(), results))
}

// untouched returns the places of those results in the directory that hold only what was shipped, or no file.
func (w *workDir) untouched(results []string) (places []int) {
	for i, p := range results {
		if p = w.find(p); p == "" {
			continue
		}
		if sum := fingerprint(p, nil); w.isAsShipped(1+i, sum) || bytes.Equal(sum, fnv.New128a().Sum(nil)) {
			places = append(places, i)
		}
	}
	return places
}

// relink makes the links relative that lead to other results by the directory's full path, which is about to go.
func (w *workDir) relink(results *List) {
	top, _ := resolve(w.files())
	for name, e := range results.entries {
		if e.mode.Type() != fs.ModeSymlink {
			continue
		}
		target, _ := os.Readlink(e.path) // packing it tells of any error
		for _, dir := range []string{w.files(), top} {
			if rest, ok := strings.CutPrefix(target, dir+"/"); ok && within(top, e.path) {
				e.target, _ = filepath.Rel(filepath.Dir(e.path), filepath.Join(top, rest)) // both are absolute
			}
		}
		if _, ok := results.entries[filepath.Join(filepath.Dir(name), e.target)]; ok && e.target != "" {
			results.entries[name] = e
		}
	}
}

// linksBeyond reports whether a link in the list of results leads to another part of the directory.
func (w *workDir) linksBeyond(l *List, results []string) bool {
	var collected []string
	for _, p := range results {
		if p = w.find(p); p != "" {
			collected = append(collected, p)
		}
	}
	for _, e := range l.entries {
		if e.mode.Type() != fs.ModeSymlink {
			continue
		}
		if target := w.find(e.path); target != "" && !slices.ContainsFunc(collected, func(dir string) bool { return within(dir, target) }) {
			return true
		}
	}
	return false
}
