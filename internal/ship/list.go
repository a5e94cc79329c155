package ship

import (
	"cmp"
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"os"
	"path"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"github.com/golaunch/golaunch/internal/setting"
	"github.com/golaunch/golaunch/internal/words"
)

// entryCost is what an entry counts for beside its content, so that the limit
// bounds their number too. It is the size of a tar header.
const entryCost = 512

// A List says which files make up a directory, and where each comes from.
type List struct {
	entries map[string]entry // by name, with slashes
	folders []string         // real paths of those whose contents are at the top
	named   []string         // real paths of all that the user has named
	size    int64

	limit  int64    // 0 for none
	except []string // real paths that stay behind
	useGit bool

	// unreadable, if set, takes the error of a folder that is then left empty.
	unreadable func(error) error

	Warnings []string
}

type entry struct {
	path string
	mode fs.FileMode
	size int64

	modified time.Time
	target   string // if a link is to have another
}

// NewList returns the list for some files, and for the contents of some folders.
// One that lies within another keeps its place there. Except are folders to leave out, unless named.
func NewList(paths []string, limit int64, except ...string) (*List, error) {
	l := &List{entries: make(map[string]entry), limit: limit, useGit: true}
	for _, p := range except {
		if p, err := resolve(p); err == nil { // it need not exist
			l.except = append(l.except, p)
		}
	}
	for _, p := range paths {
		if info, err := os.Stat(p); err != nil {
			return nil, err
		} else if found, err := resolve(p); err == nil {
			if l.named = append(l.named, found); info.IsDir() {
				l.folders = append(l.folders, found)
			}
		}
	}
	slices.SortStableFunc(l.folders, func(a, b string) int { return len(a) - len(b) })
	type placed struct{ name, path string }
	var later []placed // since they replace what the walk of a folder has made of them
	for _, p := range paths {
		if name := cmp.Or(l.placeOf(p), l.placeBehindLink(p)); name != "" {
			later = append(later, placed{name, p})
		} else if _, err := l.AddNamed(p); err != nil {
			return nil, err
		}
	}
	for _, p := range later {
		if err := l.Add(p.name, p.path); err != nil {
			return nil, err
		}
	}
	return l, nil
}

// resolve returns an absolute path without links.
func resolve(p string) (string, error) {
	if !filepath.IsAbs(p) {
		dir, err := os.Getwd()
		if err != nil {
			return "", err
		}
		p = dir + "/" + p // Join would take .. for the parent of a link in dir
	}
	return filepath.EvalSymlinks(p)
}

// nearest splits an absolute path into as much of it as exists, and the rest.
func nearest(p string) (found, rest string) {
	for found = p; !exists(found) && found != filepath.Dir(found); found = filepath.Dir(found) {
		rest = filepath.Join(filepath.Base(found), rest)
	}
	return found, rest
}

// resolveFuture is resolve for an absolute path that may be yet to be made.
func resolveFuture(p string) string {
	found, rest := nearest(p)
	if found, err := resolve(found); err == nil {
		return filepath.Join(found, rest)
	}
	return p
}

// placeOf returns the name of a path that lies within one of the folders, or "".
func (l *List) placeOf(p string) string {
	p = filepath.Clean(p)
	parent, _ := resolve(filepath.Dir(p)) // the caller has found it
	for _, folder := range l.folders {
		if name, err := filepath.Rel(folder, filepath.Join(parent, filepath.Base(p))); err == nil && name != "." && filepath.IsLocal(name) {
			return name
		}
	}
	return ""
}

// placeBehindLink is placeOf for a path that leaves one of the folders through a link.
func (l *List) placeBehindLink(p string) (name string) {
	p, _ = filepath.Abs(p) // the caller has found it
	for dir := filepath.Dir(p); ; dir = filepath.Dir(dir) {
		found, _ := resolve(dir) // likewise
		if rest, err := filepath.Rel(dir, p); err == nil && rest != "." && filepath.IsLocal(rest) && slices.Contains(l.folders, found) {
			name = rest
		}
		if dir == filepath.Dir(dir) {
			return name
		}
	}
}

// AddNamed adds a file, or a folder's contents, and returns its name in the list.
func (l *List) AddNamed(p string) (name string, err error) {
	name = l.placeOf(p)
	if info, err := os.Stat(p); name == "" && err == nil && info.IsDir() {
		name = "."
	}
	name = cmp.Or(name, filepath.Base(p))
	return name, l.Add(name, p)
}

// Add adds a file or folder under a name. If it is a link, it adds what that leads to.
func (l *List) Add(name, p string) error {
	p, err := resolve(p)
	if err != nil {
		return err
	}
	info, err := os.Stat(p)
	if err != nil {
		return err
	}
	for dir := path.Dir(name); dir != "."; dir = path.Dir(dir) {
		if !l.entries[dir].mode.IsDir() { // it is not there, or is a link that would lead elsewhere
			l.entries[dir] = entry{mode: fs.ModeDir | 0o755}
		}
	}
	var ignored map[string]bool
	if info.IsDir() && l.useGit && inWorkTree(p) && !isOutsideGit(p) {
		if ignored, err = l.ignoredIn(p); err != nil {
			return err
		}
		l.warnOfIgnored(p, ignored, l.entries[name].mode.IsDir())
	}
	return l.walk(name, p, info, ignored)
}

// Follow replaces a link that leads by a relative path to what is not in the list, and so to
// nothing on a host, with its target. It leaves any other entry as it is.
func (l *List) Follow(name string) error {
	e := l.entries[name]
	target, err := os.Readlink(e.path)
	if there := filepath.Join(path.Dir(name), target); err != nil || filepath.IsAbs(target) || filepath.IsLocal(there) && !l.Lacks(there) {
		return nil //nolint:nilerr // it is no link
	}
	if info, err := os.Stat(e.path); err != nil || !info.Mode().IsRegular() {
		return nil //nolint:nilerr // the hosts say what is wrong
	}
	return l.Add(name, e.path)
}

// HasAtTop reports whether a folder's contents are at the top of the list.
func (l *List) HasAtTop(folder string) bool {
	dir, err := resolve(folder)
	return err == nil && slices.Contains(l.folders, dir) && l.placeOf(dir) == ""
}

// Mode returns that of an entry, if the list has one of that name.
func (l *List) Mode(name string) (_ fs.FileMode, ok bool) {
	e, ok := l.entries[name]
	return e.mode, ok
}

// Lacks reports whether no host will have anything at a clean, relative path.
// What lies behind a link, or outside the directory, only a host can tell.
func (l *List) Lacks(name string) bool {
	if _, ok := l.entries[name]; ok || name == "." || !filepath.IsLocal(name) {
		return false
	}
	for dir := path.Dir(name); dir != "."; dir = path.Dir(dir) {
		if l.entries[dir].mode.Type() == fs.ModeSymlink {
			return false
		}
	}
	return true
}

func (l *List) walk(name, p string, info fs.FileInfo, ignored map[string]bool) error {
	if t := info.Mode().Type(); t != 0 && t != fs.ModeDir && t != fs.ModeSymlink {
		l.warn(p + " stays behind, since it is no file, folder or link")
		return nil
	}
	if err := l.put(name, p, info); err != nil || !info.IsDir() {
		return err
	}
	children, err := os.ReadDir(p)
	if err != nil && l.unreadable != nil {
		return l.unreadable(err)
	} else if err != nil {
		return err
	}
	for _, child := range children {
		from := filepath.Join(p, child.Name())
		if l.useGit && child.Name() == ".git" || isPartial(child.Name()) || ignored[from] || slices.Contains(l.except, from) {
			continue
		}
		info, err := child.Info()
		if errors.Is(err, fs.ErrNotExist) {
			continue
		} else if err != nil && l.unreadable != nil {
			return l.unreadable(err) // the folder cannot be searched
		} else if err != nil {
			return err
		}
		ignoredThere := ignored
		if l.useGit && info.IsDir() && hasGit(from) { // a submodule, or another repository
			if ignoredThere, err = l.ignoredIn(from); err != nil {
				return err
			}
		}
		if err := l.walk(path.Join(name, child.Name()), from, info, ignoredThere); err != nil {
			return err
		}
	}
	return nil
}

func (l *List) put(name, p string, info fs.FileInfo) error {
	e := entry{path: p, mode: info.Mode(), modified: info.ModTime()}
	if e.mode.IsRegular() {
		e.size = info.Size()
	}
	switch old, taken := l.entries[name]; {
	case name == "." || old.mode.IsDir() && e.mode.IsDir():
		return nil
	case taken && old.path != p && !leadsTo(old.path, info):
		return fmt.Errorf("%s and %s would both be %s; leave one out", cmp.Or(old.path, "a folder"), p, name)
	case taken:
		l.size -= old.size + entryCost
	}
	l.entries[name] = e
	l.size += e.size + entryCost
	if l.limit > 0 && int64(len(l.entries))*entryCost > l.limit {
		return l.CheckSize()
	}
	return nil
}

func leadsTo(link string, target fs.FileInfo) bool {
	info, err := os.Stat(link)
	return err == nil && os.SameFile(info, target)
}

func (l *List) warn(text string) {
	const most = 10
	if len(l.Warnings) < most && !slices.Contains(l.Warnings, text) {
		l.Warnings = append(l.Warnings, text)
	}
}

// CheckSize refuses a list that is over its limit.
func (l *List) CheckSize() error {
	if l.size <= l.limit {
		return nil
	}
	return fmt.Errorf("the files come to %s or more, over the limit of %s; the largest parts are %s; name fewer, have git ignore some, or raise %v",
		words.Size(l.size), words.Size(l.limit), l.largestParts(), setting.ShipLimit)
}

// largestParts names those at the top, but looks into a folder that is mostly one of its parts.
func (l *List) largestParts() string {
	sizes, largestChild := make(map[string]int64), make(map[string]string)
	for name, e := range l.entries {
		for ; name != "."; name = path.Dir(name) {
			sizes[name] += e.size + entryCost
		}
	}
	var top []string
	for _, name := range slices.Sorted(maps.Keys(sizes)) {
		if dir := path.Dir(name); dir == "." {
			top = append(top, name)
		} else if sizes[name] > sizes[dir]/10*9 {
			largestChild[dir] = name
		}
	}
	slices.SortStableFunc(top, func(a, b string) int { return cmp.Compare(sizes[b], sizes[a]) })
	top = top[:min(len(top), 3)]
	for i, name := range top {
		for largestChild[name] != "" {
			name = largestChild[name]
		}
		top[i] = fmt.Sprintf("%s (%s)", name, words.Size(sizes[name]))
	}
	return strings.Join(top, ", ")
}

// names returns them in order, with each folder's contents right behind it.
func (l *List) names() []string {
	keys := make([]string, 0, len(l.entries))
	for name := range l.entries {
		keys = append(keys, strings.ReplaceAll(name, "/", "\x00"))
	}
	slices.Sort(keys)
	for i, key := range keys {
		keys[i] = strings.ReplaceAll(key, "\x00", "/")
	}
	return keys
}
