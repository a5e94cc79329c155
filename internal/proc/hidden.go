package proc

import (
	"io/fs"
	"os"
	"strconv"
	"syscall"

	"golang.org/x/sys/unix"
)

// This file is about a /proc that is mounted with hidepid. It leaves out even our
// own children, if they are set-user-ID or their program cannot be read.

// hiddenName stands for that of such a process.
const hiddenName = "hidden"

// readAllChildren is like [readChildren], with what is known of our hidden children.
// Only a caller that keeps them from being reaped may signal those.
func readAllChildren(proc fs.FS) (map[int][]stat, error) {
	children, err := readChildren(proc)
	self := os.Getpid()
	if name, _ := fs.ReadLink(proc, "self"); name != strconv.Itoa(self) { // its ids would not be ours
		return children, err
	}
	for _, dir := range childrenOf("self") {
		if _, visible := readStat(proc, dir); visible {
			continue
		}
		pid, _ := strconv.Atoi(dir)
		if group, err := unix.Getpgid(pid); err == nil && pid > 0 {
			children[self] = append(children[self], stat{pid: pid, parent: self, group: group, name: hiddenName, hidden: true})
		}
	}
	return children, err
}

// killChild is for a child that nothing can reap meanwhile.
func (s stat) killChild() {
	if s.hidden {
		syscall.Kill(s.pid, syscall.SIGKILL)
	} else {
		s.kill()
	}
}
