//go:build linux

package test

import (
	"bytes"
	"os"
	"slices"
	"strings"
	"testing"
)

// typed prepares a shell's command line, for a user who has linked mpirun and
// mpiexec to golaunch. The files are pairs of a name and a text.
func typed(t *testing.T, line string, files ...string) *job {
	t.Helper()
	j := golaunch(t)
	for _, name := range []string{"mpirun", "mpiexec"} {
		check(t, os.Symlink(j.Path, j.path(name)))
	}
	for file := range slices.Chunk(files, 2) {
		j.write(file[0], file[1])
	}
	return j.within("PATH=$PWD:$PATH; " + line)
}

// A toolLine is a command line that some tool writes, and what must come of it.
// In line, RUN marks the start of a program, which a probe stands in for.
type toolLine struct {
	tool, line, pool string

	hosts string   // of the ranks in order
	label string   // what starts rank 0's line
	args  []string // of each rank, or one for all
	env   []string // likewise, as words NAME=VALUE; an empty value means unset
}

const (
	fourEach  = "node1 node1 node1 node1 node2 node2 node2 node2"
	eightEach = "node1 node1 node1 node1 node1 node1 node1 node1 node2 node2 node2 node2 node2 node2 node2 node2"
)

var toolLines = []toolLine{{
	tool: "Horovod with Open MPI",
	line: `mpirun --allow-run-as-root --tag-output -np 8 -H node1:4,node2:4 -bind-to none -map-by slot -mca pml ob1 -mca btl ^openib \
		-mca plm_rsh_args "-p 22" -mca plm_rsh_no_tree_spawn true -mca plm_rsh_num_concurrent 2 -x HOME -x PATH RUN python fit.py`,
	hosts: fourEach, label: "[1,0]<stdout>:", args: []string{"python fit.py"},
	env: []string{"OMPI_MCA_pml=ob1 OMPI_MCA_btl=^openib OMPI_COMM_WORLD_SIZE=8 OMPI_COMM_WORLD_LOCAL_SIZE=4"},
}, {
	tool: "Horovod with Hydra",
	line: `SEED=7 mpirun -l -np 8 -ppn 4 -hosts node1,node2 -bind-to none -map-by slot -bootstrap=ssh -bootstrap-exec-args "-p 22" \
		-iface eth0 -genv NCCL_SOCKET_IFNAME=ens5 RUN python fit.py`,
	hosts: fourEach, label: "[0] ", args: []string{"python fit.py"},
	env: []string{"SEED=7 NCCL_SOCKET_IFNAME=ens5 GLOO_SOCKET_IFNAME=eth0 MPIR_CVAR_NEMESIS_TCP_NETWORK_IFACE=eth0 PMI_SIZE=8"},
}, {
	tool:  "DeepSpeed with Open MPI",
	line:  `mpirun -n 16 -hostfile pool --mca btl ^openib --mca btl_tcp_if_include absent0 -x UCX_TLS=tcp RUN python -u fit.py`,
	pool:  "node1 slots=8\nnode2 slots=8\n",
	hosts: eightEach, args: []string{"python -u fit.py"}, env: []string{"UCX_TLS=tcp OMPI_MCA_btl_tcp_if_include=absent0"},
}, {
	tool:  "DeepSpeed with MPICH",
	line:  `mpirun -n 16 -ppn 8 -genv A=1 -genv MASTER_ADDR ash -genv MASTER_PORT 29500 -genv WORLD_SIZE 16 -hosts node1,node2 RUN python -u helper.py fit.py`,
	hosts: eightEach, args: []string{"python -u helper.py fit.py"}, env: []string{"A=1 MASTER_ADDR=ash MASTER_PORT=29500 WORLD_SIZE=16"},
}, {
	tool: "DeepSpeed with Intel MPI",
	line: `mpirun -ppn 2 -hosts node1,node2 -n 1 -env RANK 0 -env LOCAL_RANK 0 -env FIRST 1 RUN python fit.py : \
		-n 1 -env RANK 1 -env LOCAL_RANK 1 RUN python fit.py : -n 1 -env RANK 2 -env LOCAL_RANK 0 RUN python fit.py : \
		-n 1 -env RANK 3 -env LOCAL_RANK 7 RUN python fit.py`,
	hosts: "node1 node1 node2 node2", args: []string{"python fit.py"},
	env: []string{"RANK=0 LOCAL_RANK=0 FIRST=1", "RANK=1 LOCAL_RANK=1 FIRST=", "RANK=2 LOCAL_RANK=0", "RANK=3 LOCAL_RANK=7"},
}, {
	tool:  "DeepSpeed with MVAPICH",
	line:  `mpirun -np 16 -ppn 8 --hostfile pool -env MV2_USE_CUDA=1 RUN python -u fit.py`,
	pool:  "node1\nnode2\n",
	hosts: eightEach, args: []string{"python -u fit.py"}, env: []string{"MV2_USE_CUDA=1"},
}, {
	tool: "nccl-tests",
	line: `LD_LIBRARY_PATH=/opt/efa mpirun -x FI_PROVIDER=efa -x LD_LIBRARY_PATH --hostfile pool -n 16 -N 8 --mca pml ^cm --mca btl tcp,self \
		--mca btl_tcp_if_exclude lo,docker0 --bind-to none RUN all_reduce_perf -g 1 -n 50`,
	pool:  "node1\nnode2\n",
	hosts: eightEach, args: []string{"all_reduce_perf -g 1 -n 50"},
	env: []string{"FI_PROVIDER=efa LD_LIBRARY_PATH=/opt/efa OMPI_MCA_btl_tcp_if_exclude=lo,docker0 CUDA_VISIBLE_DEVICES="},
}, {
	tool:  "nccl-tests without -n",
	line:  `mpirun --hostfile pool -N 4 RUN all_reduce_perf -n 50`,
	pool:  "node1\nnode2\n",
	hosts: fourEach, args: []string{"all_reduce_perf -n 50"},
}, {
	tool:  "Triton",
	line:  `mpirun --allow-run-as-root -n 1 RUN server --id=0 : -n 1 RUN server --id=1 : & wait $!`,
	hosts: "head head", args: []string{"server --id=0", "server --id=1"}, env: []string{"OMPI_COMM_WORLD_SIZE=2"},
}, {
	tool: "Kubeflow",
	line: `OMPI_MCA_orte_default_hostfile=pool OMPI_MCA_plm_rsh_args="-o ConnectionAttempts=10" OMPI_MCA_orte_keep_fqdn_hostnames=true \
		OMPI_MCA_orte_set_default_slots=1 CUDA_VISIBLE_DEVICES=-1 \
		mpirun --allow-run-as-root -np 2 -bind-to none -map-by slot -x PATH -mca pml ob1 RUN python fit.py`,
	pool:  "node1 slots=1\nnode2 slots=1\n",
	hosts: "node1 node2", args: []string{"python fit.py"}, env: []string{"OMPI_MCA_pml=ob1 CUDA_VISIBLE_DEVICES="},
}, {
	tool: "SageMaker", // with few ranks, since each needs a core
	line: `AWS_SESSION_TOKEN=hunter2 mpirun --host node1:1,node2:1 -np 2 --allow-run-as-root --display-map --tag-output \
		-mca oob_tcp_if_include ens5 -mca orte_abort_on_non_zero_status 1 -bind-to socket -map-by slot -x LD_PRELOAD=libc.so.6 \
		-x AWS_SESSION_TOKEN RUN python -m mpi4py fit.py 2>map && grep -q '^1 *node2 *[0-9]' map && ! grep hunter2 map`,
	hosts: "node1 node2", label: "[1,0]<stdout>:", args: []string{"python -m mpi4py fit.py"},
	env: []string{"AWS_SESSION_TOKEN=hunter2 LD_PRELOAD=libc.so.6"},
}, {
	tool:  "CMake",
	line:  `mpiexec -n 4 --oversubscribe RUN ./unit --verbose`,
	hosts: "head head head head", args: []string{"./unit --verbose"},
}, {
	tool:  "OpenFOAM",
	line:  `FOAM_SETTINGS= mpirun -np 6 -hostfile pool -x FOAM_SETTINGS RUN foamExec solver -parallel > log 2>&1 & wait $! && cat log`,
	pool:  "node1 cpu=4\nnode2 cpu=2\n",
	hosts: "node1 node1 node1 node1 node2 node2", args: []string{"foamExec solver -parallel"},
}, {
	tool:  "LightGBM",
	line:  `mpiexec --machinefile pool RUN ./lightgbm config=fit.conf`,
	pool:  "node1\nnode2\nnode3\n",
	hosts: "node1 node2 node3", args: []string{"./lightgbm config=fit.conf"},
}}

func TestCommandLinesOfToolsRun(t *testing.T) {
	t.Parallel()
	for _, test := range toolLines {
		t.Run(test.tool, func(t *testing.T) {
			t.Parallel()
			needHosts(t)
			j := typed(t, strings.ReplaceAll(test.line, "RUN", "probe describe"), "pool", test.pool).succeeds()
			j.unlabel(test.label)
			hosts := strings.Fields(test.hosts)
			for rank, d := range j.describes(len(hosts)) {
				args := string(bytes.Join(d.Args, []byte(" ")))
				if want := forRank(test.args, rank); d.Host != hosts[rank] || d.Dir != j.Dir || args != want {
					t.Errorf("rank %d ran %q on %s in %s, want %q on %s in %s", rank, args, d.Host, d.Dir, want, hosts[rank], j.Dir)
				}
				for pair := range strings.FieldsSeq(forRank(test.env, rank)) {
					if name, want, _ := strings.Cut(pair, "="); d.getenv(name) != want {
						t.Errorf("rank %d has %s=%q, want %q", rank, name, d.getenv(name), want)
					}
				}
			}
		})
	}
}

func forRank(values []string, rank int) string {
	if len(values) == 0 {
		return ""
	}
	return values[rank%len(values)]
}

// unlabel checks that a description has the label, and removes those of all.
func (j *job) unlabel(label string) {
	j.t.Helper()
	lines := j.stdout.lines()
	if !slices.ContainsFunc(lines, func(line string) bool { return strings.HasPrefix(line, label+"{") }) {
		j.fatalf("no line starts with %q", label)
	}
	j.stdout.text.Reset()
	for _, line := range lines {
		_, description, _ := strings.Cut(line, "{")
		j.stdout.text.WriteString("{" + description + "\n")
	}
}

func TestVersionNamesADialectOnlyUnderAnotherLaunchersName(t *testing.T) {
	t.Parallel()
	const first = ` --version | grep -Eo 'Open MPI|OpenRTE|IBM Spectrum MPI|MPICH|HYDRA|Intel\(R\) MPI' | head -1; `
	typed(t, "set -o pipefail; mpirun"+first+"mpiexec"+first+"ln -s mpiexec mpiexec.hydra; mpiexec.hydra"+first+`"$1"`+first+"mpirun --version | grep -c ^golaunch").
		succeeds().prints("Open MPI", "Open MPI", "MPICH", "1")
}

func TestPETScFindsNoTraceOfTheOtherFamily(t *testing.T) {
	t.Parallel()
	typed(t, "mpiexec -help all | grep -o -m1 -e --oversubscribe").succeeds().prints("--oversubscribe")
	for family, want := range map[string][2]string{
		"pmi":  {"PMI_RANK=0", "OMPI_COMM_WORLD_SIZE"},
		"pmix": {"OMPI_COMM_WORLD_SIZE=1", "MPIR_CVAR_CH3"},
	} {
		j := typed(t, "GOLAUNCH_RANK_ENV="+family+" mpiexec -n 1 printenv").succeeds()
		if env := j.stdout.String(); !strings.Contains(env, want[0]) || strings.Contains(env, want[1]) {
			j.fatalf("want %s and no %s", want[0], want[1])
		}
	}
}

// The lines that spawn are also those of TensorRT-LLM's orchestrator.
func TestCommandLinesOfMPI4PyRun(t *testing.T) {
	each(t, []library{openmpi5}, func(t *testing.T, lib library) {
		needHosts(t)
		needFiles(t, lib.python)
		pool, err := os.ReadFile("testdata/pool.py")
		check(t, err)
		const raises = "from mpi4py import MPI\nif MPI.COMM_WORLD.rank == 1: raise KeyError('lr')\nMPI.COMM_WORLD.Barrier()\n"
		run := func(line string) *job {
			return typed(t, strings.Replace(line, "python", lib.python, 1), "pool.py", string(pool), "job.py", raises).setenv(quietUCX)
		}
		const squares = ": [0, 1, 4, 9, 16, 25]"
		run("mpiexec -n 2 python -m mpi4py job.py").exits(1).reports("rank 1", "KeyError")
		run("mpiexec -n 1 -usize 3 python pool.py").exits(0).prints("2 workers on head" + squares)
		run("mpiexec -n 1 -host node1:3 python pool.py").exits(0).prints("2 workers on node1" + squares)
		run("mpiexec -n 3 python -m mpi4py.futures pool.py").exits(0).prints("2 workers on head" + squares)
	})
}

func TestSegmentsHaveTheirOwnHostsFoldersAndVariables(t *testing.T) {
	t.Parallel()
	needHosts(t)
	const says = ` sh -c 'echo $RANK $(hostname) ${PWD##*/} $A$B'`
	first, second := "-n 1 -H node2 -wdir /usr -x A=a"+says, "-H node1:2"+says
	for _, line := range []string{first + " : " + second, "--app app"} {
		typed(t, "mpirun -genv B b -gwdir /etc "+line, "app", first+"\n"+second).
			succeeds().prints("0 node2 usr ab", "1 node1 etc b", "2 node1 etc b")
	}
}

func TestSecretsAppearInNothingThatGolaunchWrites(t *testing.T) {
	everywhere(t, func(t *testing.T, p place) {
		flags := "-v --display-map --report-bindings --report report -x TOKEN -x KEY=hunter2 -genv PASS hunter2 -mca key hunter2"
		j := p.golaunch(t, 2, with(flags, script("exit 3"))...).setenv("TOKEN=hunter2").exits(3)
		report, err := os.ReadFile(j.path("report"))
		check(t, err)
		if strings.Contains(j.stdout.String()+j.stderr.String()+string(report), "hunter2") {
			j.fatalf("a secret was shown; the report is %s", report)
		}
	})
}

func TestUsageErrorIsWrittenToTheReport(t *testing.T) {
	t.Parallel()
	typed(t, `mpirun --tag_output --report r true; echo $?; grep -o -m1 '"exit_code": 125' r`).
		exits(0).reports("did you mean --tag-output?").prints("125", `"exit_code": 125`)
}
