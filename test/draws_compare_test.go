//go:build linux

package test

import (
	"flag"
	"fmt"
	"maps"
	"os"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"sync"
	"syscall"
	"testing"
	"time"

	"github.com/golaunch/golaunch/internal/testenv"
	"github.com/golaunch/golaunch/internal/topology/cpulist"
	"github.com/golaunch/golaunch/test/internal/cluster"
	"github.com/golaunch/golaunch/test/internal/tools"
)

var (
	drawCount = flag.Int("draws", 36, "how many random placements to compare with other launchers")
	firstDraw = flag.Int("first-draw", 0, "the number of the first of them, which is its seed")
)

// hwloc would otherwise correct the made-up hardware with what the real CPU says.
const onlySysfs = "HWLOC_COMPONENTS=-x86"

func TestRandomPlacementsEqualThoseOfMpirunAndHydra(t *testing.T) {
	t.Parallel()
	needHosts(t)
	testenv.Program(t, "taskset")
	for _, l := range ownLaunchers {
		needFiles(t, l.path)
	}
	var sites [][]*cluster.Host
	for _, m := range drawnMachines {
		sites = append(sites, wideHosts(t, m))
	}
	var mu sync.Mutex
	tally := make(map[string]int)
	t.Cleanup(func() {
		for _, verdict := range slices.Sorted(maps.Keys(tally)) {
			t.Logf("%4d %s", tally[verdict], verdict)
		}
	})
	for number := *firstDraw; number < *firstDraw+*drawCount; number++ {
		t.Run(strconv.Itoa(number), func(t *testing.T) {
			t.Parallel()
			d := newDraw(number)
			check(t, drawnMachines[d.machine].ImitateAffinity())
			verdict, entries := comparison{t, sites[d.machine]}.judge(d)
			mu.Lock()
			defer mu.Unlock()
			tally[d.peer.name+": "+verdict]++
			for _, entry := range entries {
				tally["listed: "+entry]++
			}
		})
	}
}

// wideHosts returns hosts on which a login can be bound to any CPU of m.
func wideHosts(t *testing.T, m cluster.Machine) (hosts []*cluster.Host) {
	t.Helper()
	for range drawnHosts + otherHost {
		host := newHost(t)
		check(t, host.Imitate(m))
		check(t, host.StopSSH())
		started := make(chan error)
		go func() {
			err := m.ImitateAffinity()
			if err == nil {
				err = host.StartSSH(raceVariable(), onlySysfs)
			}
			started <- err
		}()
		check(t, <-started)
		hosts = append(hosts, host)
	}
	return hosts
}

// An outcome has each rank's host and CPUs, as in "a:0-3". It is nil if the launcher refused.
type outcome []string

func (o outcome) String() string {
	if o == nil {
		return "refused"
	}
	return strings.Join(o, " ")
}

// matches allows for a star in place of a rank's CPUs in o.
func (o outcome) matches(other outcome) bool {
	return slices.EqualFunc(o, other, func(a, b string) bool { return a == b || a == b[:2]+"*" })
}

// hosts returns the host of each rank, as in "aab".
func (o outcome) hosts() (names string) {
	for _, place := range o {
		names += place[:1]
	}
	return names
}

// A comparison runs draws on its hosts.
type comparison struct {
	t     *testing.T
	hosts []*cluster.Host
}

// judge returns how the results compare, and the listed differences that had a part in that.
func (c comparison) judge(d draw) (verdict string, entries []string) {
	now := dispute{draw: d}
	now.ours, now.weSaid = c.ours(d)
	now.theirs, now.theySaid = c.theirs(d)
	if now.settled() {
		return "equal", nil
	}
	// Two refusals may have different causes, so the peer gets its other lines then too.
	bothRefused := now.ours == nil && now.theirs == nil
	story := fmt.Sprintf("%+v\n%v", drawnMachines[d.machine], now.account())
	for left := slices.Clone(excuses); !now.settled(); {
		var next dispute
		i := slices.IndexFunc(left, func(e excuse) bool {
			next = now
			next.draw = now.clone()
			return strings.Contains(e.peers, now.peer.name) && e.rewrite(&next) && next.String() != now.String()
		})
		if i < 0 {
			break
		}
		e := left[i]
		left = slices.Delete(left, i, i+1)
		if e.overloads {
			d.bindTo = next.bindTo
			if next.ours, next.weSaid = c.ours(d); next.ours != nil && !d.isOverloaded(next.ours) {
				c.t.Errorf("golaunch refuses what fits as %v, on %s", next.ours, story)
			} else if next.ours != nil && now.theirs == nil {
				now.ours = nil // and with good cause
				break
			}
		}
		next.theirs, next.theySaid = c.theirs(next.draw)
		if e.overloads || !slices.Equal(next.theirs, now.theirs) || cause(next.theySaid) != cause(now.theySaid) {
			entries = append(entries, e.entry)
		}
		now = next
		story += fmt.Sprintf("\nallowing for %q: %v", e.entry, now.account())
	}
	if !now.settled() && (now.ours != nil || now.theirs != nil) {
		c.t.Errorf("%s lists no such difference, on %s", migratingPage, story)
		return "differ otherwise", nil
	}
	c.t.Logf("as listed, on %s", story)
	if bothRefused {
		return "both refuse", nil
	}
	return "differ as listed", entries
}

// A dispute is a draw with two results, and the messages of those who refused.
type dispute struct {
	draw
	ours, theirs     outcome
	weSaid, theySaid string
}

func (d dispute) settled() bool { return d.theirs != nil && d.theirs.matches(d.ours) }

func (d dispute) account() string {
	return fmt.Sprintf("%v\n\tgolaunch: %v %s\n\tthe peer: %v %s", d.draw, d.ours, d.weSaid, d.theirs, d.theySaid)
}

// cause returns enough of a message to tell it from one of another kind.
func cause(said string) string { return said[:min(len(said), 50)] }

func (c comparison) ours(d draw) (_ outcome, said string) {
	j := c.prepare(d, "./golaunch")
	if j.wait() == 125 && j.stdout.String() == "" {
		return nil, gist(j)
	}
	o := c.read(j.exits(0))
	if o == nil {
		j.fatalf("not every rank has said where it runs")
	}
	return o, ""
}

// mpirun 5 hangs for good after it has printed this.
const brokenLaunch = "PMIX_ERR_UNPACK"

// theirs tries again when the launcher hangs, or first fails with ranks under way.
// To do that twice is how mpirun 4 refuses a binding on another host.
func (c comparison) theirs(d draw) (_ outcome, said string) {
	if d.oneByOne {
		return c.oneByOne(d)
	}
	if d.peer.isHydra() { // which needs no permission
		d.bindTo = strings.TrimSuffix(d.bindTo, ":overload-allowed")
	}
	failed := false
	for limit := *patience / 8; ; limit *= 2 {
		j := c.prepare(d, d.peer.path).start()
		broken := func() bool { return strings.Contains(j.stderr.String(), brokenLaunch) }
		for deadline := time.Now().Add(limit); !j.hasExited() && !broken() && time.Now().Before(deadline); {
			time.Sleep(10 * time.Millisecond)
		}
		ended := j.hasExited()
		for _, p := range j.processes() {
			syscall.Kill(int(p), syscall.SIGKILL)
		}
		switch o := c.read(j); {
		case ended && j.ProcessState.Success() && o != nil:
			return o, ""
		case broken() || ended && !j.ProcessState.Success() && (failed || !printedAffinity.MatchString(j.stdout.String())):
			return nil, gist(j)
		case limit >= *patience:
			j.fatalf("the peer neither runs nor refuses %v", d)
		}
		failed = ended
		c.t.Logf("the peer hung, or lost a rank: %v %s", d, gist(j))
	}
}

// oneByOne has the peer place the first program, and then the second on the
// slots that are left. On a host with both, nothing is known of the second's CPUs.
func (c comparison) oneByOne(d draw) (_ outcome, said string) {
	first, said := c.theirs(d.alone(d.programs[0], ""))
	if first == nil {
		return nil, said
	}
	second, said := c.theirs(d.alone(d.programs[1], first.hosts()))
	if second == nil {
		return nil, said
	}
	for i, place := range second {
		if d.bindTo != "none" && strings.Contains(first.hosts(), place[:1]) {
			second[i] = place[:2] + "*"
		}
	}
	return slices.Concat(first, second), ""
}

// gist returns a launcher's message in one line.
func gist(j *job) string {
	lines := slices.DeleteFunc(j.stderr.lines(), func(line string) bool {
		return strings.HasPrefix(line, "---") || strings.Contains(line, "Warning: setpgid")
	})
	return fmt.Sprintf("(%.900s)", strings.Join(strings.Fields(strings.Join(lines, " ")), " "))
}

const printAffinity = `read host </proc/sys/kernel/hostname; echo "rank ${OMPI_COMM_WORLD_RANK:-$PMI_RANK} $host $(taskset -cp $$)"`

var printedAffinity = regexp.MustCompile(`rank (\d+) (\w+) .* affinity list: (\S+)`)

func (c comparison) prepare(d draw, launcher string) *job {
	var pairs []string
	for i, h := range c.hosts[:len(drawnHosts)] {
		pairs = append(pairs, "{"+drawnHosts[i:i+1]+"}", h.Name)
	}
	names := strings.NewReplacer(pairs...)
	args, files := d.line("sh", "where")
	for i := range args {
		args[i] = names.Replace(args[i])
	}
	head := c.hosts[0]
	if d.outside {
		head = c.hosts[len(drawnHosts)]
	}
	j := launchFrom(c.t, head, launcher, args).setenv(onlySysfs).write("where", printAffinity)
	c.t.Cleanup(func() { os.RemoveAll(j.Dir) }) // each holds a copy of golaunch, in memory
	for name, text := range files {
		j.write(name, names.Replace(text))
	}
	if d.onlyCores != "" {
		cores, err := cpulist.Parse(d.onlyCores)
		check(c.t, err)
		mask := 0
		for _, core := range cores {
			mask |= 0x101 << core // with its second thread, if it has one
		}
		check(c.t, tools.Run(head.Command("env", onlySysfs, testenv.Program(c.t, "lstopo-no-graphics"), "--no-io",
			"--restrict", fmt.Sprintf("%#x", mask), "--restrict-flags", "1", j.path("cores.xml"))))
		fewer := []string{"HWLOC_XMLFILE=" + j.path("cores.xml"), "HWLOC_THISSYSTEM=1", "HWLOC_COMPONENTS=xml"}
		j.setenv(fewer...).setenv("OMPI_MCA_orte_launch_agent=env " + strings.Join(fewer, " ") + " orted")
	}
	// These make ssh's logins cheap, and keep simultaneous mpiruns out of each other's folders.
	const quick = "-o KexAlgorithms=curve25519-sha256"
	if launcher == d.peer.path {
		j.setenv("OMPI_MCA_plm_rsh_args="+quick, "PRTE_MCA_plm_ssh_args="+quick, "HYDRA_LAUNCHER_EXTRA_ARGS="+quick,
			"OMPI_MCA_orte_tmpdir_base="+j.Dir, "PRTE_MCA_prte_tmpdir_base="+j.Dir, "PRTE_MCA_prte_silence_shared_fs=1")
	}
	return j
}

// read returns nil if a rank is missing.
func (c comparison) read(j *job) outcome {
	lines := printedAffinity.FindAllStringSubmatch(j.stdout.String(), -1)
	if lines == nil {
		return nil
	}
	o := make(outcome, len(lines))
	for _, line := range lines {
		rank, _ := strconv.Atoi(line[1])
		host := slices.IndexFunc(c.hosts, func(h *cluster.Host) bool { return h.Name == line[2] })
		if rank >= len(o) || o[rank] != "" || host < 0 {
			return nil
		}
		o[rank] = (drawnHosts + otherHost)[host:host+1] + ":" + line[3]
	}
	return o
}
