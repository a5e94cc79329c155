package tools

import (
	"os"
	"path/filepath"
	"regexp"
	"strings"
)

// Traced returns a command that runs program, and notes in a new file in dir which
// files it opens. [SysfsOpens] reads those.
func Traced(dir string, program ...string) []string {
	// With -y, strace names a file that is opened by way of a folder's descriptor.
	const script = `exec strace -f -y -qq --seccomp-bpf -e trace=open,openat -o "$0/trace-$$" "$@"`
	return append([]string{"sh", "-c", script, dir}, program...)
}

var sysfsPath = regexp.MustCompile(`open.*["<]/?sys/`)

// SysfsOpens returns how often each [Traced] command has tried to open something in sysfs.
func SysfsOpens(dir string) ([]int, error) {
	files, err := filepath.Glob(dir + "/trace-*")
	if err != nil {
		return nil, err
	}
	counts := make([]int, len(files))
	for i, file := range files {
		trace, err := os.ReadFile(file)
		if err != nil {
			return nil, err
		}
		for line := range strings.Lines(string(trace)) {
			if sysfsPath.MatchString(line) {
				counts[i]++
			}
		}
	}
	return counts, nil
}
