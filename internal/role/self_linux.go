package role

import (
	"os"
	"strings"
)

// Self returns a path that runs this program, even if its file has since been
// rebuilt or removed.
func Self() (string, error) {
	if strings.Contains(os.Getenv("LD_PRELOAD"), "vgpreload") { // there that path runs valgrind's tool
		return os.Executable()
	}
	return "/proc/self/exe", nil
}
