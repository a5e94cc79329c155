package ship

import (
	"errors"
	"fmt"
	"maps"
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

// isOutsideGit reports whether git ignores a folder, or all in it but a placeholder.
// The user has named that to get all of it.
func isOutsideGit(dir string) bool {
	if hasGit(dir) {
		return false
	}
	from, name := dir, "."
	if exists(filepath.Join(dir, ".gitignore")) { // whose * with exceptions would match the folder itself
		from, name = filepath.Dir(dir), "./"+filepath.Base(dir)
	}
	if ignores(from, name) {
		return true
	}
	kept, err := exec.Command("git", "-C", dir, "ls-files", "-z", "--cached", "--others", "--exclude-standard").Output()
	return err == nil && !slices.ContainsFunc(strings.Split(string(kept), "\x00"), func(name string) bool { return name != "" && !isPlaceholder(name) })
}

func ignores(dir, name string) bool {
	return exec.Command("git", "-C", dir, "check-ignore", "-q", "--no-index", name).Run() == nil
}

// warnOfIgnored is for a named folder. It warns if that was likely named for what git ignores
// in it: it is listed already, or its own rules ignore all but a few files.
func (l *List) warnOfIgnored(dir string, ignored map[string]bool, listed bool) {
	left := slices.DeleteFunc(slices.Sorted(maps.Keys(ignored)), func(p string) bool { return slices.Contains(l.named, p) })
	if here, _ := resolve("."); len(left) > 0 && dir != here && !hasGit(dir) && (listed || ignores(dir, ".")) {
		l.warn(fmt.Sprintf("what git ignores in %s stays behind, such as %s; if the job needs it, name it too", dir, strings.TrimPrefix(left[0], dir+"/")))
	}
}

func isPlaceholder(name string) bool {
	return slices.Contains([]string{".gitignore", ".gitkeep", ".keep", "README", "README.md"}, filepath.Base(name))
}

// ignoredIn returns the paths under dir that git ignores.
func (l *List) ignoredIn(dir string) (map[string]bool, error) {
	out, err := exec.Command("git", "-C", dir, "ls-files", "-z", "--others", "--ignored", "--exclude-standard", "--directory").Output()
	if exit, ok := errors.AsType[*exec.ExitError](err); ok {
		complaint := strings.TrimSpace(string(exit.Stderr))
		if _, repository, distrusted := strings.Cut(complaint, "safe.directory"); distrusted {
			return nil, fmt.Errorf("git will not say what it ignores in %s, which may hold secrets, since the repository is another user's; "+
				"if you trust it, run git config --global --add safe.directory%s", dir, repository)
		}
		line, _, _ := strings.Cut(complaint, "\n")
		err = errors.New(line)
	}
	if err != nil {
		l.warn(fmt.Sprintf("all of %s but .git is shipped, since git cannot say what it ignores there: %v", dir, err))
	}
	ignored := make(map[string]bool)
	for name := range strings.SplitSeq(string(out), "\x00") {
		if name != "" {
			ignored[filepath.Join(dir, name)] = true
		}
	}
	return ignored, nil
}
