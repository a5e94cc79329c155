//go:build linux

package test

import (
	"fmt"
	"os"
	"regexp"
	"slices"
	"strings"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/golaunch/golaunch/internal/testenv"
)

// spawnProgram returns the step of probe pmi that spawns some ranks with some
// info keys, each KEY=VALUE.
func spawnProgram(ranks int, keys string, command ...string) string {
	request := fmt.Sprintf("ask=mcmd=spawn\nnprocs=%d\nexecname=%s\ntotspawns=1\nspawnssofar=1\n", ranks, command[0])
	for i, arg := range command[1:] {
		request += fmt.Sprintf("arg%d=%s\n", i+1, arg)
	}
	for i, pair := range strings.Fields(keys) {
		key, value, _ := strings.Cut(pair, "=")
		request += fmt.Sprintf("info_key_%d=%s\ninfo_val_%[1]d=%[3]s\n", i, key, value)
	}
	return request + "endcmd"
}

// spawnWith returns the step that spawns ranks which describe themselves as those
// of spawnkeys.c do, and stay until the file "end" exists.
func spawnWith(call, ranks int, keys string) string {
	const describe = `echo "call $0 rank $PMI_RANK: host $(uname -n) cpus $(grep Cpus_allowed_list /proc/self/status | cut -f2) value $VALUE"`
	return spawnProgram(ranks, keys, "sh", "-c", describe+"; exec probe pmi init await=end finalize", fmt.Sprint(call))
}

// spawner returns a command that takes the steps, and then lets its children end.
func spawner(steps ...string) []string {
	return slices.Concat(script(`probe pmi init "$@" finalize && touch end`), []string{"sh"}, steps)
}

// children checks one fact about every child, in order of call and rank.
func (j *job) children(fact, want string) *job {
	j.t.Helper()
	if got := j.childFacts(fact); !slices.Equal(got, strings.Fields(want)) {
		j.fatalf("the children's %s: got %q, want %s", fact, got, want)
	}
	return j
}

func (j *job) childFacts(fact string) (values []string) {
	pattern := regexp.MustCompile(`^call \d+ rank \d+:.* ` + fact + ` (\S*)`)
	for _, line := range slices.Sorted(slices.Values(j.stdout.lines())) {
		if m := pattern.FindStringSubmatch(line); m != nil {
			values = append(values, m[1])
		}
	}
	return values
}

// onTwoCPUs confines a job to two CPUs, and returns their numbers.
func (j *job) onTwoCPUs() (first, second string) {
	var set unix.CPUSet
	check(j.t, unix.SchedGetaffinity(0, &set))
	var cpus []string
	for cpu := 0; len(cpus) < min(2, set.Count()); cpu++ {
		if set.IsSet(cpu) {
			cpus = append(cpus, fmt.Sprint(cpu))
		}
	}
	if len(cpus) < 2 {
		testenv.Missing(j.t, "a second CPU")
	}
	j.within("exec taskset -c " + strings.Join(cpus, ",") + ` "$@"`)
	return cpus[0], cpus[1]
}

func TestLibrariesPassOnTheirSpawnKeys(t *testing.T) {
	test := func(t *testing.T, lib library, variables ...string) {
		needHosts(t)
		const calls = "1 add-host=node2 and 1 hostfile=hosts then 2 map_by=node bind_to=hwthread then 1 add-hostfile=hosts then 1 hostfile=absent"
		j := golaunch(t, append(with("-np 1 -H node1:3", []string{lib.program(t, "spawnkeys")}), strings.Fields(calls)...)...)
		j.write("hosts", "node3 slots=2\n").setenv(append(variables, quietUCX)...).exits(0).await(1, "call 4 failed")
		j.children("host", "node2 node3 node1 node1 node3").children("universe", "4 4 4 4 6").omits("has no effect")
		if bound := j.childFacts("cpus")[2:4]; strings.Contains(bound[0]+bound[1], ",") || bound[0] == bound[1] {
			j.fatalf("the bound children have the CPUs %q", bound)
		}
	}
	each(t, []library{mpich5, mvapich, intel, openmpi4, openmpi5}, func(t *testing.T, lib library) {
		switch lib {
		case mvapich:
			test(t, lib, "MPIR_CVAR_PMI_VERSION=2")
		case intel:
			// On some processors it reads the network once in 10,000 calls of
			// MPI_Test, and the program sleeps between its calls.
			test(t, lib, "I_MPI_SHM_SPIN_RATIO=1")
		default:
			test(t, lib)
		}
	})
}

func TestChildrenRunWhereTheirLibrarysLauncherPutsThem(t *testing.T) {
	t.Parallel()
	// The other launchers leave files behind, which other tests would find.
	first, second := newHost(t), newHost(t)
	file := golaunch(t).write("hosts", second.Name+":2\n"+first.Name+":1\n").path("hosts")
	// Open MPI 5's mpirun is left out, since spawns across hosts crash under it now and then.
	commands := map[string]string{
		"mpirun 4": "-np 1 -H FIRST:3,SECOND:3 PROGRAM 2 map_by=node bind_to=none",
		"Hydra":    "-np 1 -hosts FIRST:2 PROGRAM 3 hostfile=" + file + " then 1",
	}
	for _, l := range ownLaunchers {
		if commands[l.name] == "" {
			continue
		}
		t.Run(l.lib.name, func(t *testing.T) {
			needFiles(t, l.path, l.lib.Header, l.lib.File)
			spinning.Lock()
			defer spinning.Unlock()
			names := strings.NewReplacer("FIRST", first.Name, "SECOND", second.Name, "PROGRAM", l.lib.program(t, "spawnkeys"))
			args := strings.Fields(names.Replace(commands[l.name]))
			theirs, ours := l.run(t, first, args), launchFrom(t, first, "./golaunch", args).exits(0)
			facts := []string{"host", "universe"}
			if l.isHydra() { // which sets no universe
				facts = facts[:1]
			}
			for _, fact := range facts {
				want := theirs.childFacts(fact)
				if len(want) < 2 {
					theirs.fatalf("%s lost its children's output", l.name)
				}
				ours.children(fact, strings.Join(want, " "))
			}
		})
	}
}

func TestRefusedKeyDoesNotHangOpenMPI4(t *testing.T) {
	each(t, []library{openmpi4}, func(t *testing.T, lib library) {
		golaunch(t, "-np", "2", lib.program(t, "spawnkeys"), "1", "hostfile=absent").exits(125).reports("would hang", "absent")
	})
}

func TestSpawnKeysChooseTheHosts(t *testing.T) {
	type call struct {
		ranks int
		keys  string
	}
	type test struct {
		hosts string
		calls []call
		want  string
	}
	eachCase(t, map[string]test{
		"a file's slots":      {"node1:9,node2:9,node3:9", []call{{3, "hostfile=hosts"}}, "node2 node3 node3"},
		"a file adds nothing": {"node1:1", []call{{1, "hostfile=hosts"}, {2, ""}}, "node2 node1 node1"},
		"host within a file":  {"node1:1", []call{{2, "hostfile=hosts host=node3"}}, "node3 node3"},
		"counts in host":      {"node1:9,node2:9", []call{{3, "host=node2:1,node1:3"}}, "node2 node1 node1"},
		"busy slots go last":  {"node1:1", []call{{1, "host=node1:1,node2:1"}, {2, "host=node3:1,node1:1"}, {3, "host=node3:1,node4:1"}}, "node2 node3 node1 node3 node4 node4"},
		"added hosts stay":    {"node1:2", []call{{1, "add-hostfile=hosts"}, {3, ""}}, "node2 node1 node3 node3"},
		"adding and choosing": {"node1:1", []call{{1, "add-host=node2:2 host=node1"}, {2, ""}}, "node1 node2 node2"},
		"by node":             {"node1:3,node2:3", []call{{3, "map_by=node"}}, "node1 node2 node1"},
		"a count for each":    {"node1:1,node2:9", []call{{3, "npernode=2"}, {2, "pernode=1"}}, "node1 node1 node2 node1 node2"},
	}, func(t *testing.T, c test) {
		needHosts(t)
		var steps []string
		for i, call := range c.calls {
			steps = append(steps, spawnWith(i, call.ranks, call.keys))
		}
		golaunch(t, with("-np 1 -H "+c.hosts, spawner(steps...))...).write("hosts", "node2:1\r\nnode3 slots=2 # two\r\n").succeeds().children("host", c.want)
	})
}

func TestBoundChildrenTakeFreeCPUsFirst(t *testing.T) {
	t.Parallel()
	j := golaunch(t, with("-np 1 --bind-to hwthread", spawner(spawnWith(1, 1, "bind_to=hwthread"), spawnWith(2, 2, "bind_to=hwthread")))...)
	first, second := j.onTwoCPUs()
	j.succeeds().children("cpus", second+" "+first+" "+second)
}

func TestKeyThatCannotBeObeyedFailsTheCall(t *testing.T) {
	eachCase(t, map[string][]string{
		"hostfile=absent":        {"/absent on ", "no such file"},
		"hostfile=bad":           {"/bad on ", "line 2", "slots must be"},
		"hostfile=,":             {"names no host file"},
		"hostfile=pipe":          {"not a regular file"},
		"add-hostfile=large":     {"limit of 4 MiB"},
		"hostfile=good host=far": {"no slots on host far"},
		"add-host=localhost:+2":  {"add-host", "plus sign"},
		"host=n[0-99999]":        {"65536"},
		"map_by=shelf":           {"map_by", "shelf", "choose"},
		"map_by=slot:pe=99999":   {"map_by", "99999 cores"},
		"bind_to=shelf":          {"bind_to", "shelf", "choose"},
		"npernode=many":          {"npernode", "many"},
		"cpu-list=9999":          {"CPU list 9999"},
		"nolocal=1":              {"nolocal", "no host but the head"},
	}, func(t *testing.T, facts []string) {
		_, keys, _ := strings.Cut(t.Name(), "/")
		j := golaunch(t, spawner(spawnWith(1, 1, strings.Replace(keys, "_host=", " host=", 1)), spawnWith(2, 1, ""))...)
		j.write("good", "localhost\n").write("bad", "localhost\nlocalhost slots=x\n").write("large", "")
		check(t, os.Truncate(j.path("large"), 1<<30))
		check(t, unix.Mkfifo(j.path("pipe"), 0o644))
		j.exits(0).spawned(false, true).warns(facts...)
	})
}

func TestOtherKeysAreObeyedOrNamedOnce(t *testing.T) {
	t.Parallel()
	j := golaunch(t, spawner(spawnWith(1, 1, "soft=1:2 env=VALUE=7"), spawnProgram(1, "soft=1 ompi_non_mpi=true", "true"))...)
	j.exits(0).spawned(true, true).children("value", "7").warns(`"soft" has no effect`)
	if n := len(j.stderr.lines()); n != 1 {
		j.fatalf("stderr has %d lines, want one", n)
	}
}

func TestSoftKeyThatAllowsAllRanksGetsNoWarning(t *testing.T) {
	t.Parallel()
	golaunch(t, spawner(spawnWith(1, 2, "soft=1:2"))...).succeeds().spawned(true)
}

func TestSpawnBeyondTheSlotsOfAJobThatKeepsToThemIsNamed(t *testing.T) {
	t.Parallel()
	const flags = "-H localhost:2 -np 1 --nooversubscribe"
	golaunch(t, with(flags, spawner(spawnWith(1, 1, "")))...).succeeds().spawned(true)
	golaunch(t, with(flags, spawner(spawnWith(1, 2, "")))...).exits(0).spawned(true).warns("free slots")
	golaunch(t, with(flags, spawner(spawnWith(1, 2, "map_by=slot:NOOVERSUBSCRIBE")))...).exits(0).spawned(false)
}

func TestListedHostsOnlyHoldsForEveryKey(t *testing.T) {
	t.Parallel()
	needHosts(t)
	var steps []string
	for i, keys := range []string{"hostfile=hosts", "add-hostfile=hosts", "add-host=node2", "add-host=node2 host=node1", "hostfile=port", "add-host=node1:2"} {
		steps = append(steps, spawnWith(i, 1, keys))
	}
	j := golaunch(t, with("--listed-hosts-only -H node1", spawner(steps...))...).write("hosts", "node1:9\nnode2\n").write("port", "node1 port=2222\n")
	j.exits(0).spawned(false, false, false, false, false, true).children("host", "node1").reports("node2", "--listed-hosts-only")
}

func TestAddedHostsLastForOneAttemptAndNotAfterAFailedCall(t *testing.T) {
	t.Parallel()
	needHosts(t)
	work := script(`if [ $GOLAUNCH_RESTART = 0 ]; then probe pmi init "$1" finalize; exit 1; fi
		probe pmi init "$2" "$3" finalize && touch end`)
	work = append(work, "sh", spawnWith(1, 1, "add-host=node2:9"), spawnProgram(1, "add-host=node3:9", "./absent"), spawnWith(2, 2, ""))
	golaunch(t, with("--max-restarts 1 -H node1", work)...).exits(0).spawned(true, false, true).children("host", "node2 node1 node1")
}

func TestHostFileThatHangsFailsOnlyTheCall(t *testing.T) {
	testenv.Long(t, "a time limit")
	t.Parallel()
	j := golaunch(t, with("--host-timeout 5s", spawner(spawnWith(1, 1, "hostfile=hosts")))...).write("hosts", "localhost\n")
	j.lease("hosts")
	j.exits(0).spawned(false).warns("hosts", "hung file system")
}
