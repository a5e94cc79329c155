package proc

import (
	"fmt"
	"io/fs"
	"strconv"
	"strings"
)

// Birth returns a text that tells a process from any other that has had or will
// have its id, or "" if it has ended.
func Birth(pid int) string {
	s, ok := readStat(procFS, strconv.Itoa(pid))
	if !ok || s.ended() {
		return ""
	}
	boot, _ := fs.ReadFile(procFS, "sys/kernel/random/boot_id") // the ticks alone nearly do
	return fmt.Sprintf("%s/%d", strings.TrimSpace(string(boot)), s.began)
}
