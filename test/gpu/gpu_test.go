//go:build linux && gpu

// Package gpu runs golaunch on this host's first NVIDIA GPU, which must be idle
// and not split by MIG. It needs nvcc, gdb, and a python with torch and JAX for CUDA.
package gpu

import (
	"bytes"
	"context"
	"errors"
	"flag"
	"log"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/golaunch/golaunch/test/internal/tools"
)

var (
	static = flag.String("golaunch", "", "the ordinary build, for a host with no Go (default: build it)")
	nvml   = flag.String("golaunch-nvml", "", "the same for the nvml build")

	fail string // testdata/fail.cu, compiled
	uuid string // of the GPU
)

func TestMain(m *testing.M) {
	flag.Parse()
	if err := runSuite(m); err != nil {
		log.Fatal(err)
	}
}

func runSuite(m *testing.M) error {
	dir, err := os.MkdirTemp("", "golaunch-gpu")
	if err != nil {
		return err
	}
	defer os.RemoveAll(dir)
	fail = filepath.Join(dir, "fail")
	err = tools.Run(exec.Command("nvcc", "-g", "-arch=native", "-o", fail, "testdata/fail.cu"))
	if *static == "" {
		*static = filepath.Join(dir, "golaunch")
		err = errors.Join(err, tools.Build(*static, tools.Golaunch))
	}
	if *nvml == "" {
		*nvml = filepath.Join(dir, "golaunch-nvml")
		err = errors.Join(err, tools.Run(exec.Command("go", "build", "-tags", "nvml", "-o", *nvml, tools.Golaunch)))
	}
	if err != nil {
		return err
	}
	out, err := exec.Command(fail, "list").Output()
	if uuid, _, _ = strings.Cut(string(out), "\n"); uuid == "" {
		return errors.Join(errors.New("CUDA finds no GPU"), err)
	}
	if err := os.Setenv("CUDA_VISIBLE_DEVICES", uuid); err != nil {
		return err
	}
	m.Run()
	return nil
}

type result struct {
	t              *testing.T
	status         int
	stdout, stderr string
}

func run(t *testing.T, program, flags string, args ...string) result {
	t.Helper()
	ctx, cancel := context.WithTimeout(t.Context(), 3*time.Minute)
	defer cancel()
	var stdout, stderr bytes.Buffer
	cmd := exec.CommandContext(ctx, program, append(strings.Fields(flags), args...)...)
	cmd.Stdout, cmd.Stderr = &stdout, &stderr
	if err := cmd.Run(); cmd.ProcessState == nil {
		t.Fatal(err)
	}
	return result{t, cmd.ProcessState.ExitCode(), stdout.String(), stderr.String()}
}

// report returns golaunch's last word, without what the ranks have printed before it.
func (r result) report() string { return r.stderr[max(0, strings.LastIndex(r.stderr, "golaunch: ")):] }

// exits checks the status, and that the report has each fact.
func (r result) exits(status int, facts ...string) result {
	r.t.Helper()
	r.t.Log(r.stderr)
	if r.status != status {
		r.t.Fatalf("the status is %d, want %d; stderr:\n%s", r.status, status, r.stderr)
	}
	for _, fact := range facts {
		if !strings.Contains(r.report(), fact) {
			r.t.Errorf("the report lacks %q", fact)
		}
	}
	return r
}

func (r result) prints(n int, text string) {
	r.t.Helper()
	if got := strings.Count(r.stdout, text); got != n {
		r.t.Errorf("stdout has %q %d times, want %d:\n%s%s", text, got, n, r.stdout, r.stderr)
	}
}

func TestBothBuildsGiveARankTheGPUThatTheyName(t *testing.T) {
	for _, golaunch := range []string{*static, *nvml} {
		for flags, ranks := range map[string]int{"--ppn gpu": 1, "-n 1 --bind-to gpu": 1, "--map-by ppr:2:gpu --gpus-per-rank 1": 2} {
			run(t, golaunch, "--report-bindings "+flags, fail, "list").exits(0, uuid).prints(ranks, uuid)
		}
		run(t, golaunch, "-n 2 --gpus-per-rank 1", fail, "list").exits(125, "and 1 GPU ")
	}
}

func TestAnInheritedMaskShowsWhatItShowsToCUDA(t *testing.T) {
	for _, mask := range []string{
		"", "0", "-1", "all", "0,0", "0,00", "0,", ",0", "0,,0", "0,x,0", " 0", "0\r", "+0", "0x", "0.5", "0 ,0", `"0"`,
		"@", "@,@", "@\r", " @", "@, @", "@,0", "0,@", "@,0,@", "0,@,0", "GPU-", "GPU-x", "GPU-x,@",
		uuid[:7], uuid[:7] + " ", uuid[:39] + "x", uuid[4:], strings.ToUpper(uuid), strings.ToLower(uuid), uuid[:12] + uuid[13:],
	} {
		t.Setenv("CUDA_VISIBLE_DEVICES", strings.ReplaceAll(mask, "@", uuid))
		want := run(t, fail, "list").stdout
		for _, golaunch := range []string{*static, *nvml} {
			if got := run(t, golaunch, "-n 1 --gpus-per-rank 1", fail, "list"); got.stdout != want {
				t.Errorf("the mask %q shows %q, want %q; %s", mask, got.stdout, want, got.stderr)
			}
		}
	}
}

func TestAFaultInAKernelIsInTheReport(t *testing.T) {
	run(t, *nvml, "", fail, "address").exits(134, "std::runtime_error: an illegal memory access", "Xid 31 on "+uuid)
	run(t, *static, "", fail, "assert").exits(1, "assertion failed in a GPU kernel: threadIdx.x < n")
}

func TestTheNextProcessIsNotBlamedForAnEarlierXid(t *testing.T) {
	for _, flags := range []string{"--max-restarts 1", "--replace-ranks 1"} {
		const rank = `[ $GOLAUNCH_RESTART = 0 ] && exec "$0" address; exec "$0" assert`
		if r := run(t, *nvml, flags, "sh", "-c", rank, fail).exits(1, "Xid 43"); strings.Contains(r.report(), "Xid 31") {
			t.Errorf("with %s, the report has the first process's error", flags)
		}
	}
}

func TestTheNextProcessFindsTheGPUsMemoryFree(t *testing.T) {
	for _, flags := range []string{"--max-restarts 1", "--replace-ranks 1"} {
		run(t, *static, "--stacks "+flags, fail, "segv", "60").exits(139, "crash at fail.cu:").prints(2, "ready")
		// The rank leaves a child that holds the memory.
		const rank = `{ "$0" wait 60 & } | head -n 1; exit 3`
		run(t, *static, flags, "sh", "-c", rank, fail).exits(3).prints(2, "ready")
	}
}

func TestAProcessThatUsesTheGPUHasAStack(t *testing.T) {
	run(t, *static, "--stacks", fail, "throw").exits(134, "engine plan is for another device", "main at fail.cu:")
	run(t, *static, "--stacks --timeout 5", fail, "wait").exits(124, "main at fail.cu:")
	const crash = "import ctypes, torch; torch.ones(9).pin_memory().cuda(); ctypes.string_at(0)"
	run(t, *static, "--stacks", "python", "-c", crash).exits(139, "stack:", "ctypes")
}

func TestJAXRanksShareTheGPU(t *testing.T) {
	// See nccl.py for the host's id.
	const rank = "NCCL_HOSTID=host$RANK NCCL_SOCKET_IFNAME=lo XLA_PYTHON_CLIENT_PREALLOCATE=false JAX_PLATFORMS=cuda exec python ../testdata/jax_gather.py"
	run(t, *static, "--map-by ppr:2:gpu --gpus-per-rank 1", "sh", "-c", rank).exits(0).prints(2, "of 2: [0, 1]")
}

func TestTheRankThatFailsUnderNCCLIsBlamed(t *testing.T) {
	for how, want := range map[string]struct {
		status []int // torch's watchdog may abort a rank before it exits
		facts  []string
	}{
		"raise":  {[]int{1}, []string{"rank 3 on", "ValueError: loss is not a number"}},
		"memory": {[]int{1}, []string{"rank 3 on", "CUDA out of memory"}},
		"index":  {[]int{1, 134}, []string{"rank 3 on", "device-side assert triggered", "index out of bounds", `nccl.py", line`}},
		"kill":   {[]int{137}, []string{"rank 3 on", "SIGKILL"}},
		"leave":  {[]int{134}, []string{"rank 3 had exited with code 0"}},
		"hang":   {[]int{134}, []string{"collective operation timeout", "look first at rank 3, which"}},
	} {
		t.Run(how, func(t *testing.T) {
			t.Parallel()
			r := run(t, *static, "-n 4 python testdata/nccl.py", how)
			r.exits(want.status[max(0, slices.Index(want.status, r.status))], want.facts...)
		})
	}
}

func TestARestartedJobSumsOverNCCL(t *testing.T) {
	run(t, *static, "--max-restarts 1 -n 2 python testdata/nccl.py kill").exits(0).prints(2, "sum 2.0")
}
