package launcher

import (
	"os"
	"slices"
	"strings"
	"testing"
)

func TestOnlySlurmBringsATransport(t *testing.T) {
	for _, pair := range os.Environ() { // the tests may run in a real allocation
		name, _, _ := strings.Cut(pair, "=")
		if family, _, _ := strings.Cut(name, "_"); slices.Contains([]string{"SLURM", "PBS", "LSB", "PE"}, family) {
			t.Setenv(name, "")
		}
	}
	want := func(hosts []Host, srun bool) Transport {
		t.Helper()
		got, transport, err := Allocation()
		if err != nil || !slices.Equal(got, hosts) || (got == nil) != (hosts == nil) || (transport != nil) != srun {
			t.Fatalf("got %v, %v, %v; want %v", got, transport, err, hosts)
		}
		return transport
	}
	want(nil, false)

	t.Setenv("LSB_MCPU_HOSTS", "ash 4")
	want([]Host{{Name: "ash", Slots: 4}}, false)

	t.Setenv("SLURM_JOB_ID", "7")
	t.Setenv("SLURM_JOB_NODELIST", "elm")
	transport := want([]Host{{Name: "elm", Slots: 1}}, true)
	if _, err := transport.Start(t.Context(), Host{Name: "elm", User: "kim"}, "true", nil); err == nil || !strings.Contains(err.Error(), "another user") {
		t.Errorf("got %v; want srun to refuse another user", err)
	}
}
