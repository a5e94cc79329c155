package cli

import (
	"strings"
	"testing"
)

func TestEveryDialectChoosesHosts(t *testing.T) {
	inFolder(t, map[string]string{
		"pool":  "ash slots=2\nelm slots=2\noak slots=2\n",
		"Ranks": "rank 0=elm\nrank 1=ash\n",
		"app":   "-n 2 --map-by slot a\n-n 2 b\n",
	})
	for line, want := range map[string]string{
		"-f pool -ppn 1 -n 5 a":                                       "ash elm oak ash elm",
		"-hosts ash,elm -perhost 2 -n 3 a : -n 4 b":                   "ash ash elm elm ash ash elm",
		"I_MPI_PERHOST=1 -H ash,elm -n 3 a":                           "ash elm ash",
		"-H ash,elm -ppn 1 -map-by socket -n 3 a":                     "ash elm ash",
		"-H ash,elm -N 1 -n 3 a":                                      "room for 2",
		"-H ash -ppn 1 --nooversubscribe -n 2 a":                      "room for 1",
		"-f pool -N 2 --map-by node a":                                "ash elm oak ash elm oak",
		"-f pool -N 2 --map-by node -n 4 a":                           "ash elm ash elm",
		"-f pool -N 2 -bynode --rank-by slot -n 3 a":                  "ash ash elm",
		"-f pool --rank-by node -n 3 a":                               "ash elm ash",
		"-f pool --rank-by core:span -n 3 a":                          "ash ash elm",
		"-f pool -ppn 1 --rank-by slot -n 4 a":                        "ash ash elm oak",
		"-H localhost:2,ash --nolocal a":                              "ash",
		"-H localhost,ash -nolocal -n 2 a":                            "ash ash",
		"-H ash --nolocal --max-restarts 1 --spare-hosts localhost a": "cannot be a spare",
		"--nolocal a":                    "there is no other",
		"--map-by rankfile:file=Ranks a": "elm ash",

		// One flag is the job's, wherever it stands.
		"-f pool -n 2 --map-by node a : -n 2 b":   "ash elm oak ash",
		"-f pool -n 2 a : -n 2 --map-by node b":   "ash elm oak ash",
		"-f pool -N 1 -n 2 a : -ppn 1 -n 2 b":     "ash elm oak ash",
		"-f pool -ppn 1 -n 2 a : -ppn 1 -n 2 b":   "ash elm oak ash",
		"-f pool -bynode -byslot -n 2 a : -n 1 b": "ash ash elm",

		"-f pool -n 2 --map-by node a : -n 3 --map-by slot b":                     "ash elm ash elm oak",
		"-f pool -n 2 --map-by node a : -n 1 --map-by slot b : -n 2 c":            "ash elm ash elm oak",
		"-f pool -n 1 a : -n 1 --map-by slot b : -n 2 --map-by node c":            "ash ash elm oak",
		"-f pool -n 2 --map-by ppr:1:node a : -n 2 --map-by ppr:1:node b":         "ash elm ash elm",
		"-H ash,elm -N 1 a : -N 2 b":                                              "ash elm ash ash elm elm",
		"-f pool -ppn 1 -n 2 -map-by socket a : -n 2 -map-by numa b":              "ash elm oak ash",
		"I_MPI_PERHOST=1 -f pool -n 2 -map-by ppr:2:node a : -n 2 -map-by slot b": "ash ash elm elm",
		"-f pool --map-by node --app app":                                         "ash ash elm oak",
	} {
		plan, err := mustPrepare(t, line).Job.Plan()
		var hosts []string
		for _, a := range plan {
			hosts = append(hosts, a.Host)
		}
		if got := strings.Join(hosts, " "); got != want && (err == nil || !strings.Contains(err.Error(), want)) {
			t.Errorf("%s: ranks are on %q, %v; want %q", line, got, err, want)
		}
	}
}

func TestFlagsAboutCPUsReachTheirPrograms(t *testing.T) {
	// The job's MapBy/BindTo comes first, and then each program's.
	for line, want := range map[string]string{
		"--cpu-set '0, 2-3' --bind-to core a":                         "slot:PE-LIST=0,2-3/core /",
		"--cpu-list 1 --use-hwthread-cpus --mapby L3cache a":          "l3cache:PE-LIST=1:HWTCPUS/ /",
		"-ppn 2 -map-by core -bind-to socket a":                       "core:PPN=2:WRAP/socket /",
		"--map-by socket --rank-by core a":                            "socket:RANKBY=fill/ /",
		"--ppr 2:socket --map-by node a":                              "ppr:2:socket:RANKBY=node/ /",
		"--map-by ppr:1:gpu -n 4 a : --map-by ppr:1:gpu -n 4 b":       "ppr:1:gpu/ / /",
		"a : --bind-to core b":                                        "/core / /",
		"--bind-to core a : --bind-to core b":                         "/core / /",
		"--bind-to core a : --bind-to none b : c":                     "/ /core /none /core",
		"--cpu-set 0 a : --cpu-set 1 b":                               "/ slot:PE-LIST=0/ slot:PE-LIST=1/",
		"-bynode --cpus-per-rank 1 a : --cpus-per-rank 4 b":           "node/ node:PE=1/ node:PE=4/",
		"--nolocal --map-by slot:PE=2 a : --map-by numa b":            "slot:NOLOCAL/ slot:pe=2:NOLOCAL/ numa:NOLOCAL/",
		"--rank-by socket --map-by socket a : --map-by socket:PE=2 b": "/ socket/ socket:pe=2/",
	} {
		job := mustPrepare(t, line).Job
		got := job.MapBy + "/" + job.BindTo
		for _, p := range job.Programs {
			got += " " + p.MapBy + "/" + p.BindTo
		}
		if got != want {
			t.Errorf("%s: got %q, want %q", line, got, want)
		}
	}
}

func TestMistakesInPlacementNameTheirFlag(t *testing.T) {
	for line, want := range map[string]string{
		"--cpu-set 0:nolocal a":            "--cpu-set: ",
		"--cpu-set 0 --map-by pe-list=1 a": "both list the CPUs",
		"--ppr 2 a":                        "lacks a unit",
		"--map-by rankfile:file= a":        "name is missing",
		"-npersocket 1 --map-by numa a":    "conflicts",
	} {
		if _, err := prepared(t, line); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%s: the error is %v; want one that says %q", line, err, want)
		}
	}
}
