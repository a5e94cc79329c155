package hwloc

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/golaunch/golaunch/internal/rankenv"
)

// A Tool is an lstopo.
type Tool struct {
	Path string
	Own  bool // it was installed with the hwloc that the ranks use
}

// FindTool returns the lstopo that was installed with library, which is the path
// of a libhwloc or empty, or else one in the folders of search.
func FindTool(library, search string) (Tool, error) {
	if strings.Contains(filepath.Base(library), ".so.5") {
		return Tool{}, fmt.Errorf("%s is hwloc 1, which is too old", library)
	}
	var own []string
	if strings.HasPrefix(filepath.Base(library), "libhwloc.so") {
		lib := filepath.Dir(library)
		if strings.Contains(filepath.Base(lib), "-linux-") { // as in /usr/lib/x86_64-linux-gnu
			lib = filepath.Dir(lib)
		}
		own = []string{filepath.Join(filepath.Dir(lib), "bin")}
	}
	for i, dir := range slices.Concat(own, filepath.SplitList(search)) {
		for _, name := range []string{"lstopo-no-graphics", "lstopo"} { // the first loads fewer libraries
			path := filepath.Join(dir, name)
			if info, err := os.Stat(path); err == nil && filepath.IsAbs(path) && info.Mode().IsRegular() && info.Mode()&0o111 != 0 {
				return Tool{Path: path, Own: i < len(own)}, nil
			}
		}
	}
	return Tool{}, errors.New("lstopo is neither beside their hwloc nor on their PATH; install hwloc's programs on the host")
}

// Environment returns the variables for a tool: those of the job, and those of one
// of its processes that steer hwloc or the loader. The rest of what a wrapper script
// has set, such as a GPU mask, is for that rank alone.
func Environment(job, process []string) ([]string, error) {
	for _, name := range []string{"HWLOC_XMLFILE", "HWLOC_SYNTHETIC", "HWLOC_FSROOT", "HWLOC_CPUID_PATH"} {
		if _, ok := rankenv.Lookup(process, name); ok {
			return nil, fmt.Errorf("%s tells them where to find it", name)
		}
	}
	// The component gl connects to X displays, which can hang. PMIx leaves it out too.
	values := map[string]string{"HWLOC_COMPONENTS": "-gl"}
	for i, pair := range slices.Concat(job, process) {
		name, value, _ := strings.Cut(pair, "=")
		if i < len(job) || name == "LD_LIBRARY_PATH" || name == "PATH" || strings.HasPrefix(name, "HWLOC_") {
			values[name] = value
		}
	}
	delete(values, "LD_PRELOAD") // a profiler would take the tool for a rank
	var env []string
	for name, value := range values {
		env = append(env, name+"="+value)
	}
	return env, nil
}
