//go:build linux

package test

import (
	"encoding/json"
	"fmt"
	"maps"
	"os"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/golaunch/golaunch/test/internal/cluster"
	"github.com/golaunch/golaunch/test/internal/tools"
)

// onHost prepares a command that runs on a host as the common user, in place of golaunch.
func onHost(t *testing.T, host *cluster.Host, args ...string) *job {
	t.Helper()
	j := golaunch(t)
	id := strconv.Itoa(int(j.SysProcAttr.Credential.Uid))
	become := []string{"--reuid", id, "--regid", id, "--clear-groups", "env", "--chdir", j.Dir}
	enter := host.Command("setpriv", append(become, args...)...)
	j.Path, j.Args, j.SysProcAttr.Credential = enter.Path, enter.Args, nil
	return j
}

// variablesByRank waits for jobs of `probe describe`, and returns each rank's
// variables but for those that it inherited from its launcher.
func variablesByRank(t *testing.T, jobs ...*job) map[string]map[string]string {
	t.Helper()
	ranks := make(map[string]map[string]string)
	for _, j := range jobs {
		for _, line := range j.exits(0).stdout.lines() {
			var d description
			check(t, json.Unmarshal([]byte(line), &d))
			variables := make(map[string]string)
			for _, pair := range d.Env {
				if !slices.Contains(j.Env, string(pair)) {
					name, value, _ := strings.Cut(string(pair), "=")
					variables[name] = value
				}
			}
			delete(variables, "PWD") // each job has a folder of its own
			ranks[d.getenv("RANK")] = variables
		}
	}
	return ranks
}

// differencesFromTorchrun returns the variables that docs/frameworks.md lists,
// and for each whether it says that golaunch sets it.
func differencesFromTorchrun(t *testing.T) map[string]bool {
	t.Helper()
	text, err := os.ReadFile("../docs/frameworks.md")
	check(t, err)
	_, section, _ := strings.Cut(string(text), "### Differences from torchrun\n")
	section, _, _ = strings.Cut(section, "\n#")
	listed := make(map[string]bool)
	for line := range strings.Lines(section) {
		if cells := strings.Split(line, "|"); strings.HasPrefix(line, "| `") {
			listed[strings.Trim(cells[1], " `")] = strings.TrimSpace(cells[3]) != "not set"
		}
	}
	return listed
}

func TestRanksGetWhatTorchrunGives(t *testing.T) {
	everywhere(t, func(t *testing.T, p place) {
		torchrun := tools.Conda("torch") + "/bin/torchrun"
		needFiles(t, torchrun)
		args := with("--nproc-per-node 2 --max-restarts 3 --no-python", []string{"probe", "describe"})
		size := 2
		const locale = "LC_ALL=C" // or Python adds a variable of its own
		var agents []*job
		if p.remote {
			size = 4
			// Its port is fixed, so the first host must be this test's own.
			hosts := []*cluster.Host{newHost(t), needHosts(t)[0]}
			for i, host := range hosts {
				flags := fmt.Sprintf("%s --nnodes 2 --node-rank %d --master-addr %s", torchrun, i, hosts[0].Name)
				agents = append(agents, onHost(t, host, with(flags, args)...).setenv(locale).start())
			}
		} else {
			j := golaunch(t, with("--standalone --local-addr 127.0.0.1", args)...)
			j.Path, j.Args[0] = torchrun, torchrun
			agents = append(agents, j.setenv(locale, "TMPDIR="+j.Dir))
		}
		theirs := variablesByRank(t, agents...)
		ours := variablesByRank(t, p.golaunch(t, size, with("--max-restarts 3 --rank-env torch", []string{"probe", "describe"})...))
		if len(theirs) != size || len(ours) != size {
			t.Fatalf("torchrun ran %d ranks and golaunch %d, want %d", len(theirs), len(ours), size)
		}

		listed, differ := differencesFromTorchrun(t), make(map[string]bool)
		for rank, variables := range theirs {
			for name, want := range variables {
				got, set := ours[rank][name]
				if set && got == want {
					continue
				}
				differ[name] = set
				if _, ok := listed[name]; !ok {
					t.Errorf("rank %s: %s is %q (set: %v), and %q under torchrun", rank, name, got, set, want)
				}
			}
		}
		if !p.remote {
			differ["MASTER_ADDR"] = true // torchrun was given the address that golaunch chooses
		}
		if !maps.Equal(differ, listed) {
			t.Errorf("the variables that differ, and whether golaunch sets them, are\n%v\nbut docs/frameworks.md has\n%v", differ, listed)
		}
	})
}

func TestRunIDLastsThroughRestarts(t *testing.T) {
	everywhere(t, func(t *testing.T, p place) {
		// Only rank 1 fails, and only when it has printed.
		show := `echo $TORCHELASTIC_RESTART_COUNT/$TORCHELASTIC_MAX_RESTARTS $TORCHELASTIC_RUN_ID`
		j := p.golaunch(t, 2, with("--max-restarts 2", except(1, show+"; [ $GOLAUNCH_RESTART = 1 ]", "true"))...).exits(0)
		_, id, _ := strings.Cut(j.stdout.lines()[0], " ")
		j.prints("0/2 "+id, "1/2 "+id)
		if next := p.golaunch(t, 2, script(show)...).succeeds().stdout.String(); strings.Contains(next, id) {
			j.fatalf("the next run has the same id: %s", next)
		}
	})
}

func TestPythonThatPrintsOnceASecondDoesNotStall(t *testing.T) {
	t.Parallel()
	needFiles(t, systemPython)
	startWithLimit(t, 3*time.Second, func(limit time.Duration) (*job, bool) {
		program := fmt.Sprintf("import time\nfor step in range(%d):\n print(step)\n time.sleep(1)", limit/time.Second+2)
		j := golaunch(t, "--stall-timeout", limit.String(), systemPython, "-S", "-c", program).start()
		return j, j.reaches(1, "0")
	}).succeeds()
}

func TestKilledPythonHasLostNoLine(t *testing.T) {
	t.Parallel()
	needFiles(t, systemPython)
	const program = "import os\nprint('last words')\nos.kill(os.getpid(), 9)"
	golaunch(t, systemPython, "-S", "-c", program).exits(137).prints("last words")
	golaunch(t, systemPython, "-S", "-c", program).setenv("PYTHONUNBUFFERED=").exits(137).prints()
}

// frameworkJob prepares a script of testdata, with a rank on each of two hosts.
func frameworkJob(t *testing.T, environment, name string, args ...string) *job {
	t.Helper()
	python := tools.Conda(environment) + "/bin/python"
	needHosts(t)
	needFiles(t, python)
	source, err := os.ReadFile("testdata/" + name)
	check(t, err)
	return golaunch(t, append([]string{"-H", "node3,node4", python, name}, args...)...).write(name, string(source))
}

func TestJAXFindsItsPeersWithNoArguments(t *testing.T) {
	t.Parallel()
	j := frameworkJob(t, "jax", "jax_gather.py")
	// Even all that Slurm tells a task must not send JAX elsewhere.
	step := "-x SLURM_JOB_ID=7 -x SLURM_STEP_NODELIST=node1 -x SLURM_NTASKS=1 -x SLURM_PROCID=0 -x SLURM_LOCALID=0"
	j.Args = slices.Insert(j.Args, 1, strings.Fields(step)...)
	for rank := range 2 {
		if want := fmt.Sprintf("process %d of 2: [0, 1]", rank); !slices.Contains(j.exits(0).stdout.lines(), want) {
			j.fatalf("stdout lacks %q", want)
		}
	}
}

func TestLightningTrainsOnTwoHostsAndRaisesIfToldOfOne(t *testing.T) {
	t.Parallel()
	// One job for both, since importing Lightning is most of the work.
	frameworkJob(t, "torch", "lightning_fit.py", "2", "1").setenv("NODE_RANK=0").exits(1).
		reports("failed: ValueError: You set `devices=1` and `num_nodes=1`").
		prints("rank 0 of 2 on host 0: 3.0", "rank 1 of 2 on host 1: 3.0")
}
