// Package scheduler reads the allocation that a batch scheduler describes in a
// job's variables, and knows how to start a step of a Slurm job.
package scheduler

import (
	"cmp"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"strconv"
	"strings"

	"github.com/golaunch/golaunch/internal/hostlist"
	"github.com/golaunch/golaunch/internal/setting"
)

// A parser adds the hosts that a variable's value stands for.
type parser func(l *hostlist.List, value string) error

// sources lists the variables of the schedulers other than Slurm. The first
// that is set counts.
var sources = []struct {
	variable string
	parse    parser
	id       string // the variables that name the job
}{
	{"PBS_NODEFILE", inFile(slotLine), "PBS_JOBID"},
	{"LSB_MCPU_HOSTS", pairs, "LSB_JOBID LSB_JOBINDEX"},
	{"LSB_DJOB_HOSTFILE", inFile(slotLine), "LSB_JOBID LSB_JOBINDEX"},
	{"LSB_HOSTS", slotWords, "LSB_JOBID LSB_JOBINDEX"},
	{"PE_HOSTFILE", inFile(queueLine), "JOB_ID SGE_TASK_ID"},
	{"COBALT_NODEFILE", inFile(slotLine), "COBALT_JOBID"},
}

// Identify returns the name of the allocation's job, or "" if there is none. If
// the scheduler keeps a file for as long as the job lasts, it returns that too.
func Identify(getenv func(string) string) (job, file string) {
	if nodeListVariable(getenv) != "" {
		return cmp.Or(getenv("SLURM_JOB_ID"), getenv("SLURM_JOBID")), ""
	}
	for _, s := range sources {
		if getenv(s.variable) == "" {
			continue
		}
		var parts []string
		for name := range strings.FieldsSeq(s.id) {
			parts = append(parts, getenv(name))
		}
		file = cmp.Or(getenv("PBS_NODEFILE"), getenv("LSB_DJOB_HOSTFILE"), getenv("PE_HOSTFILE"))
		return cmp.Or(strings.Trim(strings.Join(parts, "."), "."), file), file
	}
	if getenv("SGE_JOB_SPOOL_DIR") != "" { // with no parallel environment, as in most arrays
		return getenv("JOB_ID") + "." + getenv("SGE_TASK_ID"), ""
	}
	return "", ""
}

// HasHosts reports whether there is an allocation that names its hosts.
func HasHosts(getenv func(string) string) bool {
	for _, s := range sources {
		if getenv(s.variable) != "" {
			return true
		}
	}
	return nodeListVariable(getenv) != ""
}

// WarnsAll reports whether the scheduler may send its warnings, SIGUSR1 and SIGUSR2, to every process of the job.
func WarnsAll(getenv func(string) string) bool {
	job, _ := Identify(getenv)
	return job != "" && nodeListVariable(getenv) == ""
}

// Hosts returns the hosts of the allocation, or nil if there is none.
// Slurm comes first, because it can imitate the variables of PBS.
func Hosts(getenv func(string) string) ([]hostlist.Host, error) {
	if variable := nodeListVariable(getenv); variable != "" {
		return slurmHosts(variable, getenv)
	}
	for _, s := range sources {
		if value := getenv(s.variable); value != "" {
			return read(s.variable, value, s.parse)
		}
	}
	return nil, nil
}

func read(variable, value string, parse parser) (hosts []hostlist.Host, err error) {
	var l hostlist.List
	err = parse(&l, value)
	if err == nil {
		hosts, err = l.Hosts()
	}
	if err != nil {
		return nil, unreadable(variable, value, err)
	}
	return hosts, nil
}

func unreadable(variable, value string, err error) error {
	return fmt.Errorf("cannot read the allocation from %s=%.200q: %w; correct or unset that variable, or name the hosts with %v", variable, value, err, setting.HostList)
}

// inFile returns a parser for the name of a file with such lines.
func inFile(line func(l *hostlist.List, words []string) error) parser {
	return func(l *hostlist.List, path string) error {
		err := hostlist.WithFile(path, func(r io.Reader) error { return readLines(l, r, line) })
		if pathErr, ok := errors.AsType[*fs.PathError](err); ok {
			return pathErr.Err
		}
		return err
	}
}

func readLines(l *hostlist.List, r io.Reader, line func(*hostlist.List, []string) error) error {
	return hostlist.Lines(r, func(words []string) error { return line(l, words) })
}

// slotLine reads a host's name, which stands for one slot.
func slotLine(l *hostlist.List, words []string) error {
	if len(words) > 1 {
		return fmt.Errorf("%.40q follows the host's name", words[1])
	}
	return add(l, words[0], "1")
}

// queueLine reads Grid Engine's host, slots, queue and binding.
func queueLine(l *hostlist.List, words []string) error {
	if len(words) < 2 {
		return fmt.Errorf("host %.80q has no number of slots", words[0])
	}
	return add(l, words[0], words[1])
}

// slotWords reads "ash ash elm".
func slotWords(l *hostlist.List, value string) error {
	for name := range strings.FieldsSeq(value) {
		if err := add(l, name, "1"); err != nil {
			return err
		}
	}
	return nil
}

// pairs reads "ash 2 elm 1".
func pairs(l *hostlist.List, value string) error {
	words := strings.Fields(value)
	if len(words)%2 != 0 {
		return errors.New("it has an odd number of words, and not a name and a count for each host")
	}
	for ; len(words) > 0; words = words[2:] {
		if err := add(l, words[0], words[1]); err != nil {
			return err
		}
	}
	return nil
}

func add(l *hostlist.List, name, slots string) error {
	n, ok := number(slots, hostlist.MaxSlots)
	if !ok {
		return fmt.Errorf("the slots of host %.80q must be a whole number from 0 to %d, not %.40q", name, hostlist.MaxSlots, slots)
	}
	return l.Add(hostlist.Host{Name: name, Slots: n})
}

func number(text string, most int) (n int, ok bool) {
	n, err := strconv.Atoi(text)
	return n, err == nil && n >= 0 && n <= most
}
