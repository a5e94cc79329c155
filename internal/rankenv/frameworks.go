package rankenv

import (
	"cmp"
	"net"
	"strconv"
	"strings"
)

// torch sets what torchrun does, but for OMP_NUM_THREADS=1, which would leave
// every MPI program that uses OpenMP with one thread.
func (b *builder) torch(id *Identity) {
	b.forEach("RANK", Own.rank)
	b.number("WORLD_SIZE", id.Size)
	b.forEach("LOCAL_RANK", Own.localRank)
	b.number("LOCAL_WORLD_SIZE", id.LocalSize)
	b.number("GROUP_RANK", id.HostIndex)
	b.number("GROUP_WORLD_SIZE", id.Hosts)
	b.forEach("ROLE_RANK", Own.rank)
	b.number("ROLE_WORLD_SIZE", id.Size)
	b.number("TORCHELASTIC_RESTART_COUNT", id.Restart)
	b.number("TORCHELASTIC_MAX_RESTARTS", id.MaxRestarts)
	b.forEach("TORCHELASTIC_ERROR_FILE", Own.errorFile)
	b.add(
		"ROLE_NAME=default",
		"TORCHELASTIC_USE_AGENT_STORE=False", // rank 0 serves the store
	)
	if id.Size > 1 { // with it, Lightning cannot start processes of its own, as a lone rank may want to
		b.add("TORCHELASTIC_RUN_ID=" + id.Run)
	}
	b.suggest("MASTER_ADDR="+id.MasterAddr, "MASTER_PORT="+strconv.Itoa(id.MasterPort))
	b.suggest("PYTHONUNBUFFERED=1") // torchrun passes -u
	// The new name would hide a choice that was made under the old one.
	if _, ok := b.chosen("NCCL_ASYNC_ERROR_HANDLING"); !ok {
		b.suggest("TORCH_NCCL_ASYNC_ERROR_HANDLING=1")
	}
}

// jax lets jax.distributed.initialize work with no arguments.
func (b *builder) jax(id *Identity) {
	// JAX reads OMPI_COMM_WORLD_* if this variable exists, and its value only
	// if it has no other address. To Open MPI 4 an empty one is none, whereas
	// an address would promise an mpirun that is not there.
	b.add("OMPI_MCA_orte_hnp_uri=")

	port, _ := b.chosen("JAX_COORDINATOR_PORT")
	port = cmp.Or(port, strconv.Itoa(CoordinatorPort(id.MasterPort)))
	host, _ := b.chosen("MASTER_ADDR")
	b.suggest("JAX_COORDINATOR_ADDRESS=" + net.JoinHostPort(cmp.Or(host, id.MasterAddr), port))

	// JAX would take the GPU with the number of its local rank, but a mask
	// numbers each rank's own from 0, and a rank that is alone is to have them all.
	if id.GPUs > 0 {
		devices := make([]string, id.GPUs)
		for i := range devices {
			devices[i] = strconv.Itoa(i)
		}
		b.suggest("JAX_LOCAL_DEVICE_IDS=" + strings.Join(devices, ","))
	}
}

// CoordinatorPort returns the port of JAX's coordinator in a job with the given
// MASTER_PORT, from which it differs since a program may use both. It lies in
// the range that JAX itself uses, above Linux's ports for outgoing connections.
func CoordinatorPort(masterPort int) int {
	const ports = 1 << 12
	return 1<<16 - ports + (masterPort+1)%ports
}
