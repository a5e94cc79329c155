//go:build linux

package test

import (
	"fmt"
	"os"
	"testing"

	"github.com/golaunch/golaunch/test/internal/tools"
)

// torchJob prepares testdata/torch_allreduce.py, with nothing but a host list.
func torchJob(t *testing.T, hosts string, args ...string) *job {
	t.Helper()
	python := tools.Conda("torch") + "/bin/python"
	needFiles(t, python)
	source, err := os.ReadFile("testdata/torch_allreduce.py")
	check(t, err)
	return golaunch(t, append([]string{"-H", hosts, python, "fit.py"}, args...)...).write("fit.py", string(source))
}

// The other ranks must connect to rank 0, and the head's firewall is the whole
// suite's, so this test runs alone.
func TestTorchMeetsAtRankZeroOnTheHead(t *testing.T) {
	needHosts(t)
	j := torchJob(t, "localhost,node1")
	check(t, site.AdmitInbound(true))
	defer func() { check(t, site.AdmitInbound(false)) }()
	j.exits(0).prints("rank 0 on head: sum 3, met at 10.200.0.254", "rank 1 on node1: sum 3, met at 10.200.0.254")
}

func TestTorchSumsAcrossHostsAndItsFirstExceptionIsTheCause(t *testing.T) {
	t.Parallel()
	master := needHosts(t)[1]
	// One job for both, since importing torch is most of the work.
	torchJob(t, "node2,node1:2", "2").exits(1).
		reports("golaunch: rank 2 on node1 failed: KeyError: 'learning_rate'", "[rank0]: RuntimeError", "[rank1]: RuntimeError").
		prints(
			fmt.Sprint("rank 0 on node2: sum 6, met at ", master.Address),
			fmt.Sprint("rank 1 on node1: sum 6, met at ", master.Address),
			fmt.Sprint("rank 2 on node1: sum 6, met at ", master.Address),
		)
}
