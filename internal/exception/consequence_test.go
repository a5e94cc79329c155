package exception

import "testing"

const frames = traceback + "\n  File \"a.py\", line 1, in f\n"

// None of these was captured. NCCL needs GPUs, so its wording is taken from its
// source and from users' reports. So is that of MPICH and Intel MPI, which hang
// on loopback when a peer dies, and of Open MPI's box.
func TestLibrariesThatLostAPeerAreConsequences(t *testing.T) {
	const mpich = "Abort(1) on node 0 (rank 0 in comm 0): Fatal error in PMPI_Recv: Other MPI error, error stack:\nPMPI_Recv(1)...:\n"
	for _, stderr := range []string{
		frames + "torch.distributed.DistBackendError: NCCL error in: a.cpp:1, remote process exited or there was a network error\n",
		frames + "RuntimeError: NCCL error: internal error\nncclInternalError: …\nLast error:\nNet : Connection closed by remote peer node2<1>\n",
		"terminate called after throwing an instance of 'c10::DistBackendError'\n  what():  NCCL error: remote process exited or …\n",
		"node1:1:2 [0] misc/socket.cc:1 NCCL WARN socketProgress: Connection closed by remote peer node2<1>\n",
		frames + "RuntimeError: Gloo connectFullMesh failed with [pair.cc:1] connect: Connection refused\n",
		mpich + "MPIDI_OFI_handle_cq_error(1): OFI poll failed (default nic=eth0: Input/output error)\n",
		mpich + "MPIDI_OFI_handle_cq_error(1): OFI poll failed (Transport endpoint is not connected)\n",
		mpich + "MPIDI_UCX_send(1): returned failed request in UCX netmod(Connection reset by remote peer)\n",
		mpich + "dequeue_and_set_error(1): Communication error with rank 3\n",
		openMPIRule + "\nAn MPI communication peer process has unexpectedly disconnected.\n…\n…\n…\n" + openMPIRule + "\n",
	} {
		if e := Find(stderr); !IsConsequence(e, stderr) {
			t.Errorf("%q, from %q, is no consequence", e, stderr)
		}
	}
}

func TestOnlyWhatEndedTheRankDecidesWhetherItIsAConsequence(t *testing.T) {
	const reset = "recv: Connection reset by peer\n"
	const group = groupTraceback + "\n  | ExceptionGroup: tasks\n  +-+--\n    | BrokenPipeError: x\n    +--\n"
	for stderr, want := range map[string]bool{
		"":                                     false,
		reset + "giving up\n":                  true,
		reset + "a\nb\nc\nno such file\n":      false,
		reset + stderrOf(t, "python-key"):      false,
		stderrOf(t, "python-key") + reset:      false,
		reset + stderrOf(t, "mpich-rank"):      false,
		reset + stderrOf(t, "openmpi-segv"):    false,
		reset + stderrOf(t, "mpich-abort"):     true,
		reset + stderrOf(t, "openmpi-abort"):   true,
		"panic: read tcp 127.0.0.1:1: EOF\n":   true,
		"panic: unexpected EOF\n":              false,
		frames + "EOFError: Ran out\n":         false,
		frames + "ConnectionRefusedError\n":    false,
		frames + "OSError: process failed\n":   false,
		frames + "ConnectionResetError\n":      true,
		group:                                  true,
		group + "    | KeyError: 1\n    +--\n": false,
		frames + "BrokenPipeError\n\n" + pythonContext + "\n\n" + frames + "KeyError: 1\n": false,
	} {
		if got := IsConsequence(Find(stderr), stderr); got != want {
			t.Errorf("got %v for %q", got, stderr)
		}
	}
}
