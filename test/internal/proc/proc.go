//go:build linux

// Package proc observes processes through /proc.
//
// A process can end between any two calls, so nothing here returns an error:
// one that is gone has zero values for everything.
package proc

import (
	"fmt"
	"os"
	"strconv"
	"strings"
)

// A Process is a process id, as the caller's PID namespace numbers it.
type Process int

// Find returns the processes for which match is true.
func Find(match func(Process) bool) []Process {
	entries, _ := os.ReadDir("/proc")
	var found []Process
	for _, entry := range entries {
		if pid, err := strconv.Atoi(entry.Name()); err == nil && match(Process(pid)) {
			found = append(found, Process(pid))
		}
	}
	return found
}

// Args returns the command line.
func (p Process) Args() []string { return p.list("cmdline") }

// Environ returns the environment that the program started with.
func (p Process) Environ() []string { return p.list("environ") }

// Parent returns the parent process.
func (p Process) Parent() Process {
	pid, _ := strconv.Atoi(p.status("PPid"))
	return Process(pid)
}

// Alive reports whether p exists and is no zombie.
func (p Process) Alive() bool {
	state := p.status("State")
	return state != "" && state != "Z" && state != "X"
}

// Stopped reports whether a signal has suspended p.
func (p Process) Stopped() bool { return p.status("State") == "T" }

// PeakMemory returns the largest resident size that p has had, in bytes.
func (p Process) PeakMemory() int {
	kiB, _ := strconv.Atoi(p.status("VmHWM"))
	return kiB << 10
}

// Namespace identifies p's namespace of the given kind, such as "net".
func (p Process) Namespace(kind string) string {
	id, _ := os.Readlink(p.Path("ns/" + kind))
	return id
}

// Path returns the path of a file in p's folder under /proc.
func (p Process) Path(name string) string { return fmt.Sprintf("/proc/%d/%s", int(p), name) }

func (p Process) String() string {
	// A program that sets its title pads the rest of its arguments with nothing.
	return fmt.Sprintf("%d %.200q", int(p), strings.TrimSpace(strings.Join(p.Args(), " ")))
}

func (p Process) list(name string) []string {
	data, _ := os.ReadFile(p.Path(name))
	if len(data) == 0 {
		return nil
	}
	return strings.Split(strings.TrimSuffix(string(data), "\x00"), "\x00")
}

// status returns the first word of a field in the status file.
func (p Process) status(field string) string {
	data, _ := os.ReadFile(p.Path("status"))
	for line := range strings.Lines(string(data)) {
		if words := strings.Fields(line); len(words) > 1 && words[0] == field+":" {
			return words[1]
		}
	}
	return ""
}
