package proc

import (
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
)

// This file is about a process whose files are no longer under the names that it has
// used, as after a rebuild. Gdb opens them by name, and would find new ones or none.

const (
	deletedSuffix = " (deleted)" // in /proc
	replacedNote  = ", which has been rebuilt or removed since the process loaded it"
)

// Program returns the path from which a process was started, or "" if it may not
// be known, and whether that file has since been removed or replaced.
func Program(pid int) (path string, deleted bool) {
	path, _ = os.Readlink(fmt.Sprintf("/proc/%d/exe", pid))
	return strings.CutSuffix(path, deletedSuffix)
}

// A replacedLibrary is code that a process has mapped from a file which has since lost its name.
type replacedLibrary struct {
	from, to uint64
	name     string
}

// replacedLibraries leaves out the program.
func replacedLibraries(pid int, program string) (found []replacedLibrary) {
	maps, _ := fs.ReadFile(procFS, strconv.Itoa(pid)+"/maps") // if that is refused, gdb will say why
	for line := range strings.Lines(string(maps)) {
		path := line[max(0, strings.Index(line, "/")):]
		name, deleted := strings.CutSuffix(path, deletedSuffix+"\n")
		if !deleted || name == program || strings.HasPrefix(path, "/memfd:") || strings.HasPrefix(path, "/dev/zero") { // those never were files
			continue
		}
		l, mode := replacedLibrary{name: filepath.Base(name)}, ""
		if _, err := fmt.Sscanf(line, "%x-%x %s", &l.from, &l.to, &mode); err == nil && strings.Contains(mode, "x") {
			found = append(found, l)
		}
	}
	return found
}

// codeFolders returns those from which a process has mapped code.
func codeFolders(pid int) (folders []string) {
	maps, _ := fs.ReadFile(procFS, strconv.Itoa(pid)+"/maps") // if that is refused, gdb will say why
	for line := range strings.Lines(string(maps)) {
		start, path, isFile := strings.Cut(line, " /")
		folder := filepath.Dir("/" + path)
		if isFile && strings.Contains(start, "xp ") && !strings.Contains(folder, ":") && !slices.Contains(folders, folder) {
			folders = append(folders, folder)
		}
	}
	return folders
}

// With the command listAddresses, gdb prints a backtrace with a line after each frame that starts with addressMark.
const (
	addressMark   = "golaunch-address "
	listAddresses = `frame apply %d printf "` + addressMark + `%%lx\n", $pc`
)

// cutAtReplaced ends gdb's backtrace with the first frame that lies in one of the
// libraries, since neither its name nor the frames beyond it can be trusted.
func cutAtReplaced(out string, libraries []replacedLibrary) string {
	before, backtrace, _ := strings.Cut(out, gdbMark)
	for frame, text := range strings.Split(backtrace, addressMark)[1:] {
		var pc uint64
		_, _ = fmt.Sscanf(text, "%x", &pc) // 0 is in no library
		i := slices.IndexFunc(libraries, func(l replacedLibrary) bool { return l.from <= pc && pc < l.to })
		if i < 0 {
			continue
		}
		number := fmt.Sprintf("\n#%d ", frame)
		backtrace, _, _ = strings.Cut(backtrace, number)
		return before + gdbMark + backtrace + number + "?? in " + libraries[i].name + replacedNote + "\n"
	}
	return out
}
