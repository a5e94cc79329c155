package cli

import (
	"fmt"
	"reflect"
	"runtime"
	"strings"
	"testing"

	"github.com/golaunch/golaunch/internal/testenv"
	"github.com/golaunch/golaunch/launcher"
)

func init() { testenv.NoNameServer() }

func underSlurm(t *testing.T, nodes, tasks string) {
	t.Setenv("SLURM_JOB_ID", "7")
	t.Setenv("SLURM_JOB_NODELIST", nodes)
	t.Setenv("SLURM_TASKS_PER_NODE", tasks)
}

func TestForkKeepsTheSlotsThatAnAllocationHasOnThisHost(t *testing.T) {
	underSlurm(t, "g1,localhost", "4,3")
	job := mustPrepare(t, "--launcher fork a").Job
	if want := []launcher.Host{{Name: "localhost", Slots: 3}}; !reflect.DeepEqual(job.Hosts, want) || job.Transport != nil {
		t.Errorf("the hosts are %v, reached by %v; want %v and no transport", job.Hosts, job.Transport, want)
	}
}

func TestHostThatSrunCannotReachIsNamed(t *testing.T) {
	underSlurm(t, "g[1-2]", "4(x2)")
	if _, err := prepared(t, "--launcher slurm -H g1,ash a"); err == nil || !strings.Contains(err.Error(), "cannot reach ash") {
		t.Errorf("the error is %v; want one that names ash", err)
	}
}

func TestOtherNamesOfAllocatedNodesGoThroughSrun(t *testing.T) {
	underSlurm(t, "g[1-2]", "4(x2)")
	inFolder(t, map[string]string{"long": "g2.lab:2\ng1.lab", "mixed": "g1.lab\nash", "ranks": "rank 0=g2.lab\nrank 1=g1"})
	_, srun, err := launcher.Allocation()
	if err != nil {
		t.Fatal(err)
	}
	for line, want := range map[string]string{
		"-H g2.lab a":                       "true g2 g2 g2 g2",
		"-f long a":                         "true g2 g2 g1",
		"-n 1 -f long a : -H g1 b":          "true g2 g1",
		"-f long --rankfile ranks a":        "true g2 g1",
		"-f mixed a":                        "false g1.lab ash",
		"-f long -launcher ssh a":           "false g2.lab g2.lab g1.lab",
		"-f long --remote-shell 'ssh -q' a": "false g2.lab g2.lab g1.lab",
	} {
		job := mustPrepare(t, line).Job
		plan, err := job.Plan()
		got := fmt.Sprint(reflect.DeepEqual(job.Transport, srun))
		for _, a := range plan {
			got += " " + a.Host
		}
		if err != nil || got != want {
			t.Errorf("%s: srun and hosts are %s, %v; want %s", line, got, err, want)
		}
	}
}

// Work that is repeated for each line shows in the memory that it takes, which
// unlike time is the same on any machine.
func TestPlanningGrowsInProportionToItsInput(t *testing.T) {
	testenv.Long(t, "thousands of hosts to be planned")
	// In a file, the line is repeated n times, with # counting from 0. N is n less one.
	for name, test := range map[string]struct{ flags, file string }{
		"a list on each line":          {"-f hosts --app file", "-n 1 -H h# a"},
		"short names":                  {"-f long --app file", "-n 1 -H h# a"},
		"long names":                   {"-f hosts --app file", "-n 1 -H h#.lab a"},
		"lists within a list":          {"-H h[0-N] --app file", "-n 1 -H h# a"},
		"no host file":                 {"--app file", "-n 1 -H h# a"},
		"one host for all":             {"--app file", "-n 1 -H h0 a"},
		"a shared host file":           {"-f hosts --app file", "-n 1 -x A=# a"},
		"a host file on each line":     {"--app file", "-n 1 -f hosts -H h# a"},
		"all of a file on each line":   {"--app file", "-n 1 -f hosts a"},
		"a range on each line":         {"--app file", "-n 1 -H h[0-N] a"},
		"a continued line":             {"--app file", "-n 1 -H h# a : \\"},
		"a rankfile":                   {"-f long --rankfile file a", "rank #=h#"},
		"a rankfile of numbered hosts": {"-f hosts --rankfile file a", "rank #=+n#"},
		"a long list beside a file":    {"-f hosts -H h[0-N] a", ""},
		"spares":                       {"-f hosts --max-restarts 1 --spare-hosts s[0-N] a", ""},
	} {
		t.Run(name, func(t *testing.T) {
			cost := func(n int) uint64 {
				lines := func(format string) string {
					var b strings.Builder
					for i := range n {
						fmt.Fprintln(&b, strings.ReplaceAll(format, "#", fmt.Sprint(i)))
					}
					return b.String() + "\n"
				}
				last := strings.NewReplacer("N", fmt.Sprint(n-1))
				inFolder(t, map[string]string{"hosts": lines("h#"), "long": lines("h#.lab"), "file": lines(last.Replace(test.file))})
				var before, after runtime.MemStats
				runtime.ReadMemStats(&before)
				plan, err := mustPrepare(t, last.Replace(test.flags)).Job.Plan()
				runtime.ReadMemStats(&after)
				if err != nil || len(plan) != n {
					t.Fatalf("%d ranks are planned, want %d: %v", len(plan), n, err)
				}
				return after.TotalAlloc - before.TotalAlloc
			}
			if small, large := cost(100), cost(1000); large > 20*small {
				t.Errorf("10 times the input takes %d times the memory", large/small)
			}
		})
	}
}

func TestDefaultHostsThatCannotBeReadAreWarnedOfUnlessAFileReplacesThem(t *testing.T) {
	inFolder(t, map[string]string{"typo": "ash slot=2\n", "hosts": "ash\n"})
	if w := mustPrepare(t, "--default-hostfile typo -H ash true").Warnings; len(w) != 1 || !strings.Contains(w[0], "typo: line 1") {
		t.Errorf("with a list, the warnings are %q", w)
	}
	if w := mustPrepare(t, "--default-hostfile typo -f hosts -H ash true").Warnings; w != nil {
		t.Errorf("with a file, the warnings are %q", w)
	}
}

func TestHostThatIsListedForTwoUsersKeepsThePortAndSlotsOfEach(t *testing.T) {
	inFolder(t, map[string]string{"hosts": "kim@ash port=1 slots=2\nlee@ash port=2 slots=3\n", "ranks": "rank 0=lee@ash\n"})
	if h := mustPrepare(t, "-f hosts -H lee@ash true").Job.Hosts[0]; h.Port != 2 || h.Slots != 3 {
		t.Errorf("the list gives %+v", h)
	}
	if h := mustPrepare(t, "-f hosts --rankfile ranks true").Job.Pins[0].Host; h.Port != 2 {
		t.Errorf("the rankfile gives %+v", h)
	}
}
