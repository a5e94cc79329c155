// Package proc starts, watches and ends the processes of a host, for a daemon
// and its keeper. It knows nothing of jobs.
//
// Its caller must be a subreaper in a process of its own, because [Reap] and
// [Sweep] take every child.
package proc

import (
	"io/fs"
	"os"
	"strconv"
	"strings"
	"time"
)

// tick is the unit of CPU time in /proc, on every architecture that Go runs on.
const tick = 10 * time.Millisecond

var procFS = os.DirFS("/proc")

// A stat is one reading of /proc/PID/stat.
type stat struct {
	pid, parent, group, session int
	name                        string
	state                       byte
	cpu                         time.Duration // with that of the children that it has reaped
	threadCount, flags          int
	began                       int    // in ticks since boot; tells it from a later owner of its id
	caught                      uint64 // the signals that have a handler, from the lowest bit up
	hidden                      bool   // only its id, parent and group are known
}

// readStat reads the process or thread that has the folder dir within proc.
func readStat(proc fs.FS, dir string) (s stat, ok bool) {
	data, _ := fs.ReadFile(proc, dir+"/stat") // it may have just ended
	// The name, in parentheses, can hold anything.
	pid, rest, _ := strings.Cut(string(data), " (")
	end := strings.LastIndexByte(rest, ')')
	fields := strings.Fields(rest[end+1:])
	if end < 0 || len(fields) < 20 {
		return s, false
	}
	number := func(s string) int {
		n, _ := strconv.Atoi(s)
		return n
	}
	s = stat{
		pid: number(pid), name: rest[:end], state: fields[0][0], parent: number(fields[1]), group: number(fields[2]),
		session: number(fields[3]), flags: number(fields[6]),
		threadCount: number(fields[17]), began: number(fields[19]),
	}
	if len(fields) > 31 {
		s.caught, _ = strconv.ParseUint(fields[31], 10, 64)
	}
	for _, ticks := range fields[11:15] {
		s.cpu += time.Duration(number(ticks)) * tick
	}
	return s, true
}

// ended reports whether nothing is left but an exit status. A process whose
// first thread has ended shows as a zombie too.
func (s stat) ended() bool { return (s.state == 'Z' || s.state == 'X') && s.threadCount <= 1 }

// readChildren returns every process, by the id of its parent. The /proc of another
// PID namespace gives none, since a signal to its ids would hit other processes.
func readChildren(proc fs.FS) (map[int][]stat, error) {
	children := make(map[int][]stat)
	if self, err := fs.ReadLink(proc, "self"); err == nil && self != strconv.Itoa(os.Getpid()) {
		return children, nil
	}
	entries, err := fs.ReadDir(proc, ".")
	for _, e := range entries {
		if c := e.Name()[0]; c < '0' || c > '9' {
			continue
		}
		if s, ok := readStat(proc, e.Name()); ok {
			children[s.parent] = append(children[s.parent], s)
		}
	}
	return children, err
}

// SoftLimit returns one by its name in /proc, or "" if the process has ended.
// prlimit would refuse a process that has changed its group, as under sg.
func SoftLimit(pid int, name string) string {
	limits, _ := fs.ReadFile(procFS, strconv.Itoa(pid)+"/limits")
	_, row, _ := strings.Cut(string(limits), name)
	soft, _, _ := strings.Cut(strings.TrimSpace(row), " ")
	return soft
}

// kill sends SIGKILL to the process, unless its id has passed to another.
func (s stat) kill() {
	kill, release := pin(s.pid)
	defer release()
	if now, ok := readStat(procFS, strconv.Itoa(s.pid)); ok && now.began == s.began {
		kill()
	}
}
