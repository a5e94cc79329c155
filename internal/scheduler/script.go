package scheduler

import (
	"os"
	"strings"
	"syscall"
)

// This file looks at the process that Slurm has started and this one descends
// from, which is mostly the batch script.

// ScriptEnv returns the variables that the script began with, or nil.
func (j *SlurmJob) ScriptEnv() []string {
	if j.script == "" {
		return nil
	}
	data, _ := os.ReadFile("/proc/" + j.script + "/environ") // it may be hidden from a container
	return strings.FieldsFunc(string(data), func(r rune) bool { return r == 0 })
}

// Enclosed reports whether this process has other mounts or another group than
// the script, as in a container or under sg. A step's tasks would have the script's.
func (j *SlurmJob) Enclosed() bool {
	if j.script == "" {
		return false
	}
	own, err := os.Readlink("/proc/self/ns/mnt")
	if err != nil {
		return false
	}
	if its, _ := os.Readlink("/proc/" + j.script + "/ns/mnt"); its != own {
		return true
	}
	info, err := os.Stat("/proc/" + j.script)
	return err == nil && int(info.Sys().(*syscall.Stat_t).Gid) != os.Getegid()
}
