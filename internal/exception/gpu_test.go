package exception

import (
	"strings"
	"testing"
)

// The main thread raises at the moment when the watchdog throws.
func TestTheWatchdogsErrorIsFoundWhereverTheMainThreadRaises(t *testing.T) {
	const raised = frames + "torch.distributed.DistBackendError: NCCL communicator was aborted on rank 0.\n"
	for _, name := range []string{"nccl-timeout", "nccl-peer"} {
		stderr := stderrOf(t, name)
		for _, before := range []string{"[rank0]:[E102 08:3", libstdcxx, "  what():"} {
			i := strings.LastIndex(stderr, before)
			check(t, stderr[:i]+raised+stderr[i:], captured[name])
		}
		check(t, stderr+raised, captured[name])

		want := captured[name]
		want.stack = pythonStack
		check(t, strings.Replace(stderr, collectiveStack, "no stack", 1)+raised, want)
	}
	check(t, raised, outcome{"torch.distributed.DistBackendError", "NCCL communicator was aborted on rank 0.", pythonStack, false})
}

func TestTheProgramsTracebackOfAGPUErrorIsKeptWhereverTheWatchdogThrows(t *testing.T) {
	stderr := stderrOf(t, "nccl-assert")
	start, end := strings.Index(stderr, "[rank1]: "+traceback), strings.Index(stderr, "[rank1]:[E")
	raised, stderr := stderr[start:end], stderr[:start]+stderr[end:]
	for _, i := range []int{strings.Index(stderr, libstdcxx), strings.Index(stderr, "  what():"), len(stderr)} {
		check(t, stderr[:i]+raised+stderr[i:], captured["nccl-assert"])
	}
}

func TestARankThatIsStoppedAfterItsTimeoutHasTheSameException(t *testing.T) {
	stderr := stderrOf(t, "nccl-timeout")
	logged, _, _ := strings.Cut(stderr, "Some NCCL operations have failed")
	deep := strings.Replace(logged, "#2 ", strings.Repeat("#2 forward from model.py:7\n", 2*maxStray)+"#2 ", 1)
	busy := logged + strings.Repeat("\nmonitor: 71 degrees", 2*maxStray)
	for _, text := range []string{logged, deep, busy, " 40%|####      | 4/10" + logged} {
		if e := Find(text); !IsCollectiveTimeout(e) || !Same(e, Find(stderr)) {
			t.Errorf("got %q", e)
		}
	}
}

func TestAKernelsAssertionIsNamedHoweverManyThreadsPrintIt(t *testing.T) {
	flood := strings.Repeat(stderrOf(t, "cuda-assert"), 300)[len("fail"):]
	check(t, flood, captured["cuda-assert"])

	const thrown = "terminate called after throwing an instance of 'E'\n  what():  device-side assert triggered\n"
	want := outcome{"E", "device-side assert triggered\n" + kernelAssertion + ": threadIdx.x < n (fail.cu:11)", "", false}
	check(t, flood+thrown, want)
	check(t, thrown+stderrOf(t, "cuda-assert"), want)
	check(t, flood+strings.Repeat("step done\n", 2*maxStray)+stderrOf(t, "python-key"), captured["python-key"])
}

func TestAnErrorFileGetsWhatOnlyStderrTells(t *testing.T) {
	timeout, asserted := Find(stderrOf(t, "nccl-timeout")), Find(stderrOf(t, "cuda-assert"))
	aborted, own := Exception{"DistBackendError", watchdogAborted, frames}, Exception{"BadShard", "empty", ""}
	for _, c := range []struct{ reported, found, want Exception }{
		{aborted, timeout, timeout},
		{aborted, Exception{}, aborted},
		{own, timeout, own},
		{own, asserted, own},
		{Exception{"E", "CUDA error\nmore", frames}, asserted, Exception{"E", "CUDA error\n" + kernelAssertion + ": " + asserted.Message + "\nmore", frames}},
	} {
		if got := Merge(c.reported, c.found); got != c.want {
			t.Errorf("got %q, want %q", got, c.want)
		}
	}
}
