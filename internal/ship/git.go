package ship

import (
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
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

// ignoredIn returns the paths under dir that git ignores. If it ignores dir itself,
// the user has named that to get all of it.
func (l *List) ignoredIn(dir string) map[string]bool {
	if exec.Command("git", "-C", dir, "check-ignore", "-q", "--no-index", ".").Run() == nil && !hasGit(dir) {
		return nil
	}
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
		ignored[filepath.Join(dir, name)] = true
	}
	return ignored
}
