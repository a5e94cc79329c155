package cpulist

import (
	"fmt"
	"io/fs"
	"strconv"
	"strings"
)

// Dir returns the folder of a CPU in sysfs, with a final slash.
func Dir(cpu int) string { return fmt.Sprintf("sys/devices/system/cpu/cpu%d/", cpu) }

// CacheFiles returns, by the level of each data cache, the file in a CPU's folder
// that lists the CPUs that share it. All CPUs list their caches in the same
// order, so only one is asked.
func CacheFiles(root fs.FS, cpu int) map[int]string {
	files := make(map[int]string)
	for i := 0; ; i++ {
		dir := fmt.Sprintf("cache/index%d/", i)
		text, err := fs.ReadFile(root, Dir(cpu)+dir+"level")
		if err != nil {
			return files
		}
		kind, _ := fs.ReadFile(root, Dir(cpu)+dir+"type")
		level, err := strconv.Atoi(strings.TrimSpace(string(text)))
		if err == nil && !strings.HasPrefix(string(kind), "Instruction") {
			files[level] = dir + "shared_cpu_list"
		}
	}
}
