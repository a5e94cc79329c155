package topology

import (
	"os"
	"os/exec"
	"runtime"
	"slices"
	"strings"
	"testing"
)

func TestChildInheritsTheThreadsBinding(t *testing.T) {
	runtime.LockOSThread() // for good, so that a failure leaves no confined thread
	allowed, err := Allowed()
	if err != nil {
		t.Fatal(err)
	}
	for _, want := range [][]int{allowed[len(allowed)-1:], allowed} {
		if err := Bind(want); err != nil {
			t.Fatal(err)
		}
		if got, err := Allowed(); err != nil || !slices.Equal(got, want) {
			t.Errorf("allowed %v, %v; want %v", got, err, want)
		}
		status, err := exec.Command("cat", "/proc/self/status").Output()
		if err != nil || !strings.Contains(string(status), "Cpus_allowed_list:\t"+Format(want)+"\n") {
			t.Errorf("want a child on %v; got %v and\n%s", want, err, status)
		}
	}
}

func TestBindingToNoRealCPUFails(t *testing.T) {
	runtime.LockOSThread()
	for _, cpus := range [][]int{nil, {-1}, {60000}, {1 << 30}} {
		if Bind(cpus) == nil {
			t.Errorf("bound to %v", cpus)
		}
	}
}

func TestThisMachineCanBeRead(t *testing.T) {
	allowed, err := Allowed()
	if err != nil {
		t.Fatal(err)
	}
	h, err := Read(os.DirFS("/"), allowed, nil)
	if err != nil {
		t.Fatal(err)
	}
	if !slices.Equal(union(h.cpus), allowed) {
		t.Errorf("got %v, want CPUs %v", h, allowed)
	}
}
