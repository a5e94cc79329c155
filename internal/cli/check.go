package cli

import (
	"bytes"
	"cmp"
	"fmt"
	"io"
	"maps"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"text/tabwriter"
	"time"

	"github.com/golaunch/golaunch/internal/words"
	"github.com/golaunch/golaunch/launcher"
)

// Hosts of one make report slightly different amounts of memory, and a clock
// is read no better than the network allows. Less than this is no difference.
const (
	memorySlack = 0.03
	clockSlack  = time.Second
)

// PrintCheck tries the job's hosts and writes a row for each. The error says
// what is wrong with those that cannot be used.
func PrintCheck(w io.Writer, job *launcher.Job) error {
	hosts, unusable := job.Check()
	if hosts == nil {
		return unusable
	}
	if _, err := w.Write(checkTable(hosts)); err != nil {
		return cmp.Or(unusable, fmt.Errorf("cannot print the table: %w", err))
	}
	return unusable
}

// A column is one fact about the hosts.
type column struct {
	title string
	cell  func(launcher.HostInfo) string   // "" if it does not apply
	like  func(h launcher.HostInfo) string // equal for hosts that are alike; nil means cell
}

func checkTable(hosts []launcher.HostInfo) []byte {
	reached := slices.DeleteFunc(slices.Clone(hosts), func(h launcher.HostInfo) bool { return h.User == "" })
	rows := [][]string{{"HOST", "USABLE"}}
	for _, h := range hosts {
		usable := "yes"
		if h.Err != nil {
			usable = "NO"
		}
		rows = append(rows, []string{h.Host, usable})
	}
	legend := ""
	for i, c := range checkColumns(reached) {
		rows[0] = append(rows[0], c.title)
		if c.like == nil {
			c.like = c.cell
		}
		usual := commonest(reached, c.like)
		for n, h := range hosts {
			cell := "-"
			if h.User == "" && i == 0 {
				cell = "failed"
			} else if h.User != "" && c.cell(h) != "" {
				cell = c.cell(h)
				if c.like(h) != usual {
					cell, legend = cell+"*", "* differs from the other hosts\n"
				}
			}
			rows[n+1] = append(rows[n+1], cell)
		}
	}
	var b bytes.Buffer
	table := tabwriter.NewWriter(&b, 0, 0, 2, ' ', 0)
	for _, row := range rows {
		fmt.Fprintln(table, strings.Join(row, "\t"))
	}
	table.Flush()
	return append(b.Bytes(), legend...)
}

func checkColumns(hosts []launcher.HostInfo) []column {
	type info = launcher.HostInfo
	memory := func(h info) int64 { return h.Memory }
	clock := func(h info) int64 { return int64(h.ClockOffset) }
	columns := []column{
		{"LOGIN", func(h info) string { return h.User }, nil},
		{"ARCH", func(h info) string { return h.Arch }, nil},
		{"CPUS", func(h info) string { return strconv.Itoa(h.CPUs) }, nil},
		{"GPUS", func(h info) string { return gpuList(h.GPUs) }, nil},
		{"MEMORY", func(h info) string { return size(h.Memory) },
			near(hosts, memory, func(median int64) int64 { return int64(memorySlack * float64(median)) })},
		{"FILES", func(h info) string { return limit(h.OpenFiles) }, nil},
		{"MEMLOCK", func(h info) string { return size(h.LockedMemory) },
			// By default it is a share of the memory, on some systems.
			near(hosts, func(h info) int64 { return h.LockedMemory }, func(median int64) int64 { return max(0, int64(memorySlack*float64(median))) })},
		{"STACK", func(h info) string { return size(h.StackSize) }, nil},
		{"CLOCK", func(h info) string { return fmt.Sprintf("%+.3fs", float64(h.ClockOffset.Milliseconds())/1000) },
			near(hosts, clock, func(int64) int64 { return int64(clockSlack) })},
	}
	programs := make(map[string]bool)
	for _, h := range hosts {
		for name := range h.Digests {
			programs[name] = true
		}
	}
	for _, name := range slices.Sorted(maps.Keys(programs)) {
		title := "PROGRAM"
		if len(programs) > 1 {
			title = words.Command([]string{filepath.Base(name)})
		}
		columns = append(columns, column{title, func(h info) string { return programCell(h, name) }, nil})
	}
	return columns
}

// commonest returns the value that most hosts have, or of several the first.
func commonest(hosts []launcher.HostInfo, value func(launcher.HostInfo) string) (best string) {
	counts := make(map[string]int)
	for _, h := range hosts {
		if v := value(h); v != "" {
			counts[v]++
		}
	}
	for _, h := range hosts {
		if v := value(h); counts[v] > counts[best] {
			best = v
		}
	}
	return best
}

// near parts hosts into those whose value is within slack of the median, and the rest.
func near(hosts []launcher.HostInfo, value func(launcher.HostInfo) int64, slack func(median int64) int64) func(launcher.HostInfo) string {
	if len(hosts) == 0 {
		return nil
	}
	sorted := slices.SortedFunc(slices.Values(hosts), func(a, b launcher.HostInfo) int { return cmp.Compare(value(a), value(b)) })
	median := value(sorted[len(sorted)/2])
	return func(h launcher.HostInfo) string {
		if v := value(h); max(v-median, median-v) > slack(median) {
			return strconv.FormatInt(v, 10)
		}
		return "near"
	}
}

func programCell(h launcher.HostInfo, name string) string {
	digest, wanted := h.Digests[name]
	switch code := launcher.ExitCode(h.Err); {
	case !wanted:
		return ""
	case digest != "":
		return fmt.Sprintf("%.12s", digest)
	case code == 127:
		return "missing"
	case code == 126:
		return "not executable"
	}
	return "unread"
}

// gpuList returns a text such as "8 NVIDIA H100".
func gpuList(models []string) string {
	counts := make(map[string]int)
	for _, m := range models {
		counts[m]++
	}
	var parts []string
	for _, m := range slices.Sorted(maps.Keys(counts)) {
		parts = append(parts, strings.TrimSpace(fmt.Sprint(counts[m], " ", m)))
	}
	return cmp.Or(strings.Join(parts, " + "), "0")
}

func limit(n int64) string {
	if n < 0 {
		return "unlimited"
	}
	return strconv.FormatInt(n, 10)
}

func size(bytes int64) string {
	if bytes < 0 {
		return limit(bytes)
	}
	return words.Size(bytes)
}
