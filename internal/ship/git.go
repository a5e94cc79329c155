package ship

import (
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
)

func hasGit(dir string) bool {
	_, err := os.Lstat(filepath.Join(dir, ".git"))
	return err == nil
}

func inWorkTree(dir string) bool {
	for ; !hasGit(dir); dir = filepath.Dir(dir) {
		if dir == filepath.Dir(dir) {
			return false
		}
	}
	return true
}

// isNamedForAll reports whether the user has named a folder to get what git ignores
// there too: it would be shipped anyway, or git has no use for it.
func (l *List) isNamedForAll(dir string) bool {
	if hasGit(dir) {
		return false
	} else if slices.ContainsFunc(l.folders, func(outer string) bool { return outer != dir && within(outer, dir) }) {
		return true
	}
	from, name := dir, "."
	if here, _ := resolve("."); dir == here { // whose own rules, such as * with exceptions, are meant to hold
		from, name = filepath.Split(dir)
		name = "./" + name
	}
	return exec.Command("git", "-C", from, "check-ignore", "-q", "--no-index", name).Run() == nil
}

// ignoredIn returns the paths under dir that git ignores, or none if that would be all.
func (l *List) ignoredIn(dir string) map[string]bool {
	out, err := exec.Command("git", "-C", dir, "ls-files", "-z", "--others", "--ignored", "--exclude-standard", "--directory").Output()
	if exit, ok := errors.AsType[*exec.ExitError](err); ok {
		line, _, _ := strings.Cut(string(exit.Stderr), "\n")
		err = errors.New(line)
	}
	if err != nil {
		l.warn(fmt.Sprintf("all of %s but .git is shipped, since git cannot say what it ignores there: %v", dir, err))
	}
	ignored := make(map[string]bool)
	for name := range strings.SplitSeq(string(out), "\x00") {
		if name == "./" {
			return nil
		}
		ignored[filepath.Join(dir, name)] = true
	}
	return ignored
}
