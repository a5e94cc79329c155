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

// A codeMapping is a part of a file that a process may execute.
type codeMapping struct {
	from, to        uint64
	path            string
	deleted, shared bool
}

func readCode(pid int) (code []codeMapping) {
	maps, _ := fs.ReadFile(procFS, strconv.Itoa(pid)+"/maps") // if that is refused, gdb will say why
	for line := range strings.Lines(string(maps)) {
		var m codeMapping
		var mode string
		_, path, isFile := strings.Cut(line, " /")
		if !isFile {
			continue
		}
		if _, err := fmt.Sscanf(line, "%x-%x %s", &m.from, &m.to, &mode); err != nil || !strings.Contains(mode, "x") {
			continue
		}
		m.path, m.deleted = strings.CutSuffix("/"+strings.TrimSuffix(path, "\n"), deletedSuffix)
		m.shared = strings.HasSuffix(mode, "s")
		code = append(code, m)
	}
	return code
}

// replacedLibraries returns the code whose files have since lost their names. It leaves out the program.
func replacedLibraries(code []codeMapping, program string) (found []codeMapping) {
	for _, m := range code {
		wasFile := !strings.HasPrefix(m.path, "/memfd:") && !strings.HasPrefix(m.path, "/dev/zero")
		if m.deleted && wasFile && m.path != program {
			found = append(found, m)
		}
	}
	return found
}

// codeFolders returns those from which the loader has mapped code.
func codeFolders(code []codeMapping) (folders []string) {
	for _, m := range code {
		if folder := filepath.Dir(m.path); !m.shared && !strings.Contains(folder, ":") && !slices.Contains(folders, folder) {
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
func cutAtReplaced(out string, libraries []codeMapping) string {
	before, backtrace, _ := strings.Cut(out, gdbMark)
	for frame, text := range strings.Split(backtrace, addressMark)[1:] {
		var pc uint64
		_, _ = fmt.Sscanf(text, "%x", &pc) // 0 is in no library
		i := slices.IndexFunc(libraries, func(l codeMapping) bool { return l.from <= pc && pc < l.to })
		if i < 0 {
			continue
		}
		number := fmt.Sprintf("\n#%d ", frame)
		backtrace, _, _ = strings.Cut(backtrace, number)
		return before + gdbMark + backtrace + number + "?? in " + filepath.Base(libraries[i].path) + replacedNote + "\n"
	}
	return out
}
