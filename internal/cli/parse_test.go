package cli

import (
	"fmt"
	"math/rand/v2"
	"os"
	"reflect"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/golaunch/golaunch/internal/words"
	"github.com/golaunch/golaunch/launcher"
)

func TestMain(m *testing.M) {
	launcher.Init()
	// The suite may itself run inside an allocation.
	for _, pair := range os.Environ() {
		name, _, _ := strings.Cut(pair, "=")
		if family, _, _ := strings.Cut(name, "_"); slices.Contains([]string{"SLURM", "PBS", "LSB", "PE"}, family) {
			os.Unsetenv(name)
		}
	}
	m.Run()
}

// prepared reads a line in which variables come first, as in a shell.
func prepared(t *testing.T, line string) (*Options, error) {
	t.Helper()
	words, err := splitWords(line)
	if err != nil {
		t.Fatal(err)
	}
	n := 0
	for n < len(words) && words[n][0] != '-' && strings.Contains(words[n], "=") {
		n++
	}
	o, err := Parse(words[n:], words[:n])
	if err == nil {
		err = o.Prepare()
	}
	return o, err
}

func mustPrepare(t *testing.T, line string) *Options {
	t.Helper()
	o, err := prepared(t, line)
	if err != nil {
		t.Fatalf("%s: %v", line, err)
	}
	return o
}

// inFolder moves the test to a new folder that holds the files.
func inFolder(t *testing.T, files map[string]string) {
	t.Chdir(t.TempDir())
	for name, text := range files {
		if err := os.WriteFile(name, []byte(text), 0o644); err != nil {
			t.Fatal(err)
		}
	}
}

func TestRanksLandWhereTheFlagsSay(t *testing.T) {
	inFolder(t, map[string]string{
		"pool":  "ash slots=2\nelm slots=2\n",
		"bare":  "ash\nelm slots=1\n",
		"other": "oak\n",
		"but":   "n[1-3]\nn2 user=kim\nn2 slots=0\n",
		"ranks": "rank 1=+n0\nrank 0=elm\n",
		"app":   "\ufeff# two parts\r\n-n 1 -H elm a 'x y'\r\n\r\n\ufeff-n 2 \\\r\n  -H ash b :\r\n",
	})
	for line, want := range map[string]string{
		"--np=3 -H ash:2,elm:2 -- a":                              "ash ash elm",
		"-n 1 -c 2 -host ash,elm a -n 9":                          "ash elm",
		"-n 0 -H ash:2 a":                                         "ash ash",
		"-H ash -H elm,ash a":                                     "ash ash elm",
		"-host ash,elm -n 4 a":                                    "ash ash elm elm",
		"-N 2 -H ash,elm a":                                       "ash ash elm elm",
		"-ppn 1 -f pool a":                                        "ash elm",
		"-pernode -machinefile pool a":                            "ash elm",
		"-ppn 3 -map-by slot -n 4 -hosts ash,elm a":               "ash ash ash elm",
		"--map-by NODE -hostfile pool a":                          "ash elm ash elm",
		"-bynode --rank-by node -hostfile pool a":                 "ash elm ash elm",
		"-hostfile pool -n 6 --oversubscribe a":                   "ash ash ash elm elm elm",
		"-hostfile pool -H elm a":                                 "elm elm",
		"-hostfile pool -H ELM:1,ash,ash,ash a":                   "elm ash ash ash",
		"-hostfile pool -hostfile other a":                        "ash ash elm elm oak",
		"-H g[08-10]:1 a":                                         "g08 g09 g10",
		"-H ash,elm -n 1 a : -n 1 b :":                            "ash elm",
		"-n 1 a : -n 1 -hosts ash,elm b":                          "ash elm",
		"-H elm -n 1 a : -H ash:2 b":                              "elm ash ash",
		"-n 1 a : -H ash -n 1 b":                                  "ash ash",
		"-f pool -H elm -n 1 a : -n 1 b":                          "elm ash",
		"-f pool -n 1 a : -f other b":                             "ash oak",
		"-f pool --rankfile ranks a":                              "elm ash",
		"--app app":                                               "elm ash ash",
		"-f but a":                                                "n1 n3",
		"HYDRA_HOST_FILE=pool a":                                  "ash ash elm elm",
		"I_MPI_HYDRA_HOST_FILE=pool I_MPI_PERHOST=1 a":            "ash elm",
		"I_MPI_PERHOST=1 -map-by node -f pool a":                  "ash elm ash elm",
		"I_MPI_PERHOST=1 -ppn 2 -H ash a":                         "ash ash",
		"HYDRA_HOST_FILE=pool -f other a":                         "oak",
		"HYDRA_HOST_FILE=pool -H elm,oak a":                       "elm elm oak",
		"HYDRA_HOST_FILE=absent -H oak a":                         "oak",
		"OMPI_MCA_orte_set_default_slots=3 -f bare a":             "ash ash ash elm",
		"-mca rmaps_base_mapping_policy node -f pool a":           "ash elm ash elm",
		"HYDRA_HOST_FILE=pool -mca orte_default_hostfile other a": "oak",
	} {
		plan, err := mustPrepare(t, line).Job.Plan()
		var hosts []string
		for _, a := range plan {
			hosts = append(hosts, a.Host)
		}
		if got := strings.Join(hosts, " "); got != want || err != nil {
			t.Errorf("%s: ranks are on %q, %v; want %q", line, got, err, want)
		}
	}
}

func TestSpareIsLoggedInToAsItsLineSays(t *testing.T) {
	inFolder(t, map[string]string{"hosts": "ash\nelm user=kim port=2222\n"})
	spares := mustPrepare(t, "-f hosts -H ash --max-restarts 1 --spare-hosts elm,oak a").Job.SpareHosts
	if want := []launcher.Host{{Name: "elm", User: "kim", Port: 2222, Slots: 1}, {Name: "oak", Slots: 1}}; !slices.Equal(spares, want) {
		t.Errorf("the spares are %v, want %v", spares, want)
	}
}

func TestVariableThatBindsNothingLeavesARankfileItsSlots(t *testing.T) {
	inFolder(t, map[string]string{"ranks": "rank 0=ash slot=1\n"})
	if got := mustPrepare(t, "OMPI_MCA_hwloc_base_binding_policy=none --rankfile ranks a").Job.BindTo; got != "" {
		t.Errorf("BindTo is %q", got)
	}
}

func TestFlagsAndVariablesReachTheJob(t *testing.T) {
	type job = launcher.Job
	mapBy := func(j *job) any { return j.MapBy }
	bindTo := func(j *job) any { return j.BindTo }
	env := func(j *job) any { return strings.Join(slices.Concat(j.ForceEnv, j.Programs[0].ForceEnv), " ") }
	timeout := func(j *job) any { return j.Timeout }
	wait := func(j *job) any { return j.WaitForHosts }
	hasShell := func(j *job) any { return j.Transport != nil }
	for _, test := range []struct {
		line  string
		field func(*job) any
		want  any
	}{
		{"-ppn gpu a", mapBy, "ppr:1:gpu"},
		{"-N 2 --map-by slot:PE=4 a", mapBy, "ppr:2:node:pe=4"},
		{"-N 2 --map-by ppr:2:node a", mapBy, "ppr:2:node"},
		{"--map-by :OVERSUBSCRIBE a", mapBy, "slot:oversubscribe"},
		{"--cpus-per-proc 2 --nooversubscribe a", mapBy, "slot:PE=2:NOOVERSUBSCRIBE"},
		{"--use-hwthread-cpus a", bindTo, ""},
		{"--use-hwthread-cpus --map-by slot:PE=2 a", bindTo, "hwthread"},
		{"-npersocket 2 a", bindTo, "socket"},
		{"-bind-to none -npersocket 2 a", bindTo, "none"},
		{"-npersocket 1 --cpus-per-rank 4 a", bindTo, ""},
		{"-npersocket 1 --bind-to socket --cpus-per-rank 4 a", bindTo, "socket"},
		{"I_MPI_PIN_DOMAIN=numa a", bindTo, "numa"},
		{"I_MPI_PIN_DOMAIN=numa --map-by slot:PE=2 a", bindTo, ""},
		{"I_MPI_PIN=off -genv I_MPI_PIN_DOMAIN numa a", bindTo, ""},
		{"OMPI_MCA_hwloc_base_binding_policy=numa --bind-to-core a", bindTo, "core"},
		{"-g 2 a", func(j *job) any { return j.GPUsPerRank }, 2},
		{"A=1 -x A -x B=2=3 -x C -env D -4 -genv E=5 a", env, "E=5 A=1 B=2=3 D=-4"},
		{"NCCL_A=1 NCCL_B=2 C=3 -x NCCL_* a", env, "NCCL_A=1 NCCL_B=2"},
		{"--mca btl ^openib -pmixmca a b a", env, "OMPI_MCA_btl=^openib PMIX_MCA_a=b"},
		{"A=1 'OMPI_MCA_mca_base_env_list=A;B=2' a", env, "A=1 B=2"},
		{"PATH=/bin --prefix /opt a", env, "PATH=/opt/bin:/bin LD_LIBRARY_PATH=/opt/lib"},
		{"HYDRA_IFACE=ib0 FI_TCP_IFACE=x OMPI_MCA_btl_tcp_if_exclude=lo -x NCCL_SOCKET_IFNAME=y a", env,
			"MPIR_CVAR_NEMESIS_TCP_NETWORK_IFACE=ib0 FI_SOCKETS_IFACE=ib0 GLOO_SOCKET_IFNAME=ib0 NCCL_SOCKET_IFNAME=y"},
		{"A=1 B=2 PATH=/bin -genvlist A a", func(j *job) any { return j.Env }, []string{"PATH=/bin", "A=1"}},
		{"CUDA_VISIBLE_DEVICES=3 -genvlist CUDA_VISIBLE_DEVICES a", func(j *job) any { return j.ForceEnv }, []string{"CUDA_VISIBLE_DEVICES=3"}},
		{"PATH=/bin --prefix /p -x PATH a", func(j *job) any { return j.Programs[0].ForceEnv }, []string{"PATH=/bin", "PATH=/p/bin:/bin"}},
		{"'OMPI_MCA_mca_base_env_list=A=x; , B=1' OMPI_MCA_mca_base_env_list_delimiter=, -genv B 2 a",
			func(j *job) any { return j.ForceEnv }, []string{"A=x; ", "B=1", "B=2"}},
		{"A=1 PATH=/bin -genvnone -genvlist A a", func(j *job) any { return j.Env }, []string{"PATH=/bin", "A=1"}},
		{"A=1 PATH=/bin -genvlist A --login-env a", func(j *job) any { return j.Env }, []string{"A=1"}},
		{"PATH=/bin --login-env -genvlist PATH a", func(j *job) any { return j.Env }, []string{"PATH=/bin"}},
		{"MPIEXEC_TIMEOUT=90 a", timeout, 90 * time.Second},
		{"MPIEXEC_TIMEOUT=90 --timeout 1h a", timeout, time.Hour},
		{"MPIEXEC_TIMEOUT=-1 a", timeout, time.Duration(0)},
		{"-mca odls_base_sigkill_timeout 3 a", func(j *job) any { return j.Grace }, 3 * time.Second},
		{"--with-ft ulfm a", func(j *job) any { return j.FaultTolerant }, true},
		{"--with-ft mpi --with-ft no a", func(j *job) any { return j.FaultTolerant }, false},
		{"-mca orte_abort_on_non_zero_status 0 a", func(j *job) any { return j.KeepGoing }, true},
		{"MPIEXEC_UNIVERSE_SIZE=9 a", func(j *job) any { return j.Universe }, 9},
		{"-s all a", func(j *job) any { return j.StdinRank }, launcher.AllRanks},
		{"--listed-hosts-only a", func(j *job) any { return j.ListedHostsOnly }, true},
		{"--wait-for-hosts 5m a", wait, 5 * time.Minute},
		{"'HYDRA_LAUNCH_EXTRA_ARGS=-o ConnectionAttempts=10' a", wait, podWait},
		{`--remote-shell "ssh -o 'ConnectionAttempts 2'" a`, wait, podWait},
		{`--remote-shell "sh -c 'ssh -oConnectionAttempts=1 -q'" a`, wait, time.Duration(0)},
		{"'OMPI_MCA_plm_rsh_args=-o ConnectionAttempts=10' --wait-for-hosts 0 a", wait, time.Duration(0)},
		{"-bootstrap=ssh a", hasShell, false},
		{"HYDRA_BOOTSTRAP=slurm HYDRA_LAUNCHER_EXTRA_ARGS=--external-launcher a", hasShell, false},
		{"-bootstrap-exec-args -q a", hasShell, true},
		{"HYDRA_LAUNCHER_EXEC=/opt/kubexec a", hasShell, true},
	} {
		if got := test.field(mustPrepare(t, test.line).Job); !reflect.DeepEqual(got, test.want) {
			t.Errorf("%s: got %v, want %v", test.line, got, test.want)
		}
	}
}

func TestSchedulerStartsDaemonsOnlyOnItsOwnHosts(t *testing.T) {
	underSlurm(t, "g[1-2]", "4(x2)")
	_, srun, err := launcher.Allocation()
	if err != nil {
		t.Fatal(err)
	}
	for line, want := range map[string]string{
		"a":                          "true [g1:4 g2:4]",
		"-H g2 a":                    "true [g2:4]",
		"-bootstrap slurm -H g2:1 a": "true [g2:1]",
		"OMPI_MCA_plm_rsh_args=-q a": "true [g1:4 g2:4]",
		"-H g2,ash a":                "false [g2:4 ash:1]",
		"-H kim@g2 a":                "false [g2:4]",
		"-launcher ssh a":            "false [g1:4 g2:4]",
		"-mca plm rsh a":             "false [g1:4 g2:4]",
		"--remote-shell 'ssh -q' a":  "false [g1:4 g2:4]",
		"-mca plm_ssh_agent go a":    "true [g1:4 g2:4]",
		"-prtemca plm ssh a":         "false [g1:4 g2:4]",
		"-launcher fork a":           "false []",
		"-H g1 --spare-hosts g2 --max-restarts 1 a":  "true [g1:4]",
		"-H g1 --spare-hosts ash --max-restarts 1 a": "false [g1:4]",
	} {
		job := mustPrepare(t, line).Job
		var hosts []string
		for _, h := range job.Hosts {
			hosts = append(hosts, h.Name+":"+strconv.Itoa(h.Slots))
		}
		if got := fmt.Sprint(reflect.DeepEqual(job.Transport, srun), hosts); got != want {
			t.Errorf("%s: srun and hosts are %s, want %s", line, got, want)
		}
	}
}

func TestMistakesAreExplainedWithoutShowingSecrets(t *testing.T) {
	inFolder(t, map[string]string{
		"pool":   "ash\n",
		"a.d":    "",
		"typo":   "-n 1 a\n-x KEY=hunter2 -nq 1 b\n",
		"quote":  "-x 'KEY=hunter2 a\n",
		"nested": "--app nested\n",
		"spaces": "a \\ \nb\n",
		"joined": strings.Repeat(strings.Repeat("a", 1<<15)+"\\\n", 1<<10),
	})
	for line, want := range map[string]string{
		"--hostfiel pool a":           "did you mean --hostfile?",
		"--tag_output a":              "did you mean --tag-output?",
		"--oversub a":                 "did you mean --oversubscribe?",
		"-NP 2 a":                     "did you mean -np?",
		"-np4 a":                      "did you mean -np 4?",
		"-xKEY=hunter2 a":             "unknown flag -xKEY",
		"-x =hunter2 a":               "name is missing",
		"-x 'KEY hunter2' a":          "contains a space",
		"-membind interleave a":       "-membind is not supported: ",
		"--node_rank=1 a":             "torchrun",
		"-n":                          "-n needs a value",
		"--wdir -n 2 a":               "--wdir needs a value",
		"-H '' a":                     "-H needs a value",
		"-mca btl":                    "-mca needs a value",
		"-l=0 a":                      "takes no value",
		"-n 1 a : : b":                "missing before a colon",
		"a : -n 2":                    "have no program",
		"-n 2 --":                     "no program was named",
		"--hostfile ./a.out":          "the value of --hostfile",
		"-H -oProxy a":                "starts with a dash",
		"-H ./pool a":                 "use --hostfile",
		"-f pool -H elm a":            "has no slots on host elm",
		"-N 2 --map-by ppr:1:numa a":  "conflicts",
		"--rank-by numa a":            "--rank-by numa is not supported",
		"-launcher lsf a":             "--remote-shell",
		"-launcher slurm a":           "Slurm allocation",
		"-launcher fork -H ash a":     "on this host",
		"-launcher fork --nnodes 2 a": "on this host",
		"-prepend-pattern %p a":       "use %r, %h, %g, %t",
		"-outfile-pattern out% a":     "use %r, %h, %g,",
		"--output xml a":              `"xml" is not supported`,
		"MPIEXEC_TIMEOUT=soon a":      "MPIEXEC_TIMEOUT: ",
		"HYDRA_HOST_FILE=absent a":    "default host file absent: no such file",
		"--app typo":                  "app file typo: line 2: unknown flag -nq",
		"--app quote":                 "line 1: a quote is never closed",
		"--app spaces":                "line 1: spaces follow its last backslash",
		"--app joined":                "line 512: the lines that backslashes join",
		"--app nested":                "belong on the command line",
		"--app a.d":                   "does not end with a program",
		"--app typo a":                "from the command line",
	} {
		if _, err := prepared(t, line); err == nil || !strings.Contains(err.Error(), want) || strings.Contains(err.Error(), "hunter2") {
			t.Errorf("%s: the error is %v; want one that says %q", line, err, want)
		}
	}
}

func TestReportIsKnownPastABadFlagButNotPastTheProgram(t *testing.T) {
	for line, want := range map[string]string{
		"-n x --report r a":   "r",
		"--nope --report r a": "r",
		"--nope a --report r": "",
		"-n x a --report r":   "",
	} {
		if o, err := prepared(t, line); err == nil || o.Report != want {
			t.Errorf("%s: the report is %q, and the error %v; want %q", line, o.Report, err, want)
		}
	}
}

func TestEverySpellingOfAJobGivesTheSamePrograms(t *testing.T) {
	rng := rand.New(rand.NewPCG(1, 2))
	pick := func(choices ...string) string { return choices[rng.IntN(len(choices))] }
	spell := func(name, value string) []string {
		name = pick("-", "--") + name
		if rng.IntN(2) == 0 {
			return []string{name + "=" + value}
		}
		return []string{name, value}
	}
	odd := []string{"", "-n", "--", "--help", "a=b", "a b", "it's", `"\`, "::", "#", "é"}
	inFolder(t, nil)
	jobs := 500
	if testing.Short() {
		jobs = 50
	}
	for range jobs {
		var want []launcher.Program
		var args []string
		var file strings.Builder
		for range 1 + rng.IntN(4) {
			p := launcher.Program{Args: []string{pick("a", "./b c")}, Ranks: 1 + rng.IntN(99), Dir: pick("/tmp", "x=y")}
			for range rng.IntN(4) {
				p.Args = append(p.Args, pick(odd...))
			}
			value := pick(odd...)
			p.ForceEnv = []string{"V=" + value}
			flags := [][]string{
				spell(pick("n", "np", "c"), strconv.Itoa(p.Ranks)),
				spell(pick("wd", "wdir"), p.Dir),
				[][]string{spell(pick("x", "env"), "V="+value), append(spell("env", "V"), value)}[rng.IntN(2)],
				{pick("--allow-run-as-root", "-q", "-oversubscribe")},
			}
			rng.Shuffle(len(flags), func(i, j int) { flags[i], flags[j] = flags[j], flags[i] })
			line := slices.Concat(slices.Concat(flags...), strings.Fields(pick("", "--")), p.Args)
			want, args = append(want, p), append(append(args, line...), ":")
			file.WriteString(words.Command(line) + pick("\n", "\r\n", " # note\n\n"))
		}
		if err := os.WriteFile("app", []byte(file.String()), 0o644); err != nil {
			t.Fatal(err)
		}
		for _, args := range [][]string{args, args[:len(args)-1], {"--app", "app"}} {
			o, err := Parse(args, nil)
			if err == nil {
				err = o.Prepare()
			}
			if err != nil || !reflect.DeepEqual(o.Job.Programs, want) {
				t.Fatalf("%q gave %+v, %v; want %+v\napp file:\n%s", args, o.Job.Programs, err, want, &file)
			}
		}
	}
}

// The parser opens no files, so any words are safe to give it.
func FuzzProgramsGetTheirArgumentsUnchanged(f *testing.F) {
	f.Add("-np 2 -x A=1 --mca a b --pty a -n 1 : -env B 2 -- b :")
	f.Add("--prepend-pattern '%r%%' -outfile-pattern o%h --remote-shell 'a : b' -N 2 --map-by :PE=2 a")
	f.Fuzz(func(t *testing.T, line string) {
		args, err := splitWords(line)
		if err != nil {
			return
		}
		o, err := Parse(args, []string{"A=1"})
		if err != nil {
			return
		}
		for _, s := range o.segments {
			if len(s.Args) == 0 || s.Ranks < 0 || slices.Contains(s.Args, ":") ||
				!strings.Contains(strings.Join(args, "\x00"), strings.Join(s.Args, "\x00")) {
				t.Fatalf("%q gave the program %+v", args, s.Program)
			}
		}
		_ = o.resolveMapping()
		if o.Output.label != nil {
			o.Output.label(launcher.Source{})
		}
	})
}
