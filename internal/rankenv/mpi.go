package rankenv

import (
	"crypto/sha256"
	"fmt"
	"net/netip"
	"path"
	"strconv"
	"strings"

	"github.com/golaunch/golaunch/internal/jobmap"
)

// maxDescription bounds a variable that only describes the command line. The
// kernel counts variables and arguments together, so a long copy could keep a
// rank from starting. Open MPI's info values end at 256 bytes.
const maxDescription = 4096

// pmi sets what Hydra does.
func (b *builder) pmi(id *Identity) {
	b.number("PMI_FD", PMIFD)
	b.forEach("PMI_RANK", Own.rank)
	b.number("PMI_SIZE", id.Size)
	b.forEach("MPI_LOCALRANKID", Own.localRank)
	b.number("MPI_LOCALNRANKS", id.LocalSize)
	b.add("PMI_HOSTNAME=" + pmiHostName(id))
	if id.Spawned {
		b.add("PMI_SPAWNED=1")
	}
	if id.Bound { // only then does MPICH shape its collectives by the topology
		b.add("HYDRA_USER_PROVIDED_BINDING=1")
	}
	// Otherwise a Fortran rank's output waits in its buffer, and dies with it.
	b.suggest("GFORTRAN_UNBUFFERED_PRECONNECTED=y")
	if id.Crowded {
		b.suggest("MPIR_CVAR_ENABLE_HEAVY_YIELD=1", "I_MPI_THREAD_YIELD=3", "I_MPI_THREAD_SLEEP=1")
	}
}

// pmiHostName returns the name by which MPICH 5 chooses a network. An address in
// the host list says which is meant. A name there may be known to SSH alone.
func pmiHostName(id *Identity) string {
	if addr, err := netip.ParseAddr(id.HostAlias); err == nil && addr.IsGlobalUnicast() {
		return addr.String()
	}
	return id.HostName
}

// pmix leads libpmix to the daemon.
func (b *builder) pmix(id *Identity) {
	b.forEach("PMIX_RANK", Own.rank)
	b.add(
		"PMIX_NAMESPACE="+id.JobID,
		"PMIX_SERVER_URI3=golaunch.0;tcp4://127.0.0.1:"+strconv.Itoa(id.PMIxPort),
		"PMIX_GDS_MODULE=hash",
		"PMIX_BFROP_BUFFER_TYPE=PMIX_BFROP_BUFFER_NON_DESC",
		"PMIX_SECURITY_MODE=native",
		"PMIX_VERSION=4.2.0",
		"PMIX_HOSTNAME="+id.HostName,
	)
	if id.has("pmi") {
		b.suggest("MPIR_CVAR_PMI_VERSION=1") // or MPICH 5 refuses to choose
	}
}

// openMPI sets what Open MPI's mpirun does.
func (b *builder) openMPI(id *Identity) {
	b.forEach("OMPI_COMM_WORLD_RANK", Own.rank)
	b.number("OMPI_COMM_WORLD_SIZE", id.Size)
	b.forEach("OMPI_COMM_WORLD_LOCAL_RANK", Own.localRank)
	b.number("OMPI_COMM_WORLD_LOCAL_SIZE", id.LocalSize)
	b.forEach("OMPI_COMM_WORLD_NODE_RANK", Own.hostRank)
	b.number("OMPI_WORLD_SIZE", id.Size)
	b.number("OMPI_WORLD_LOCAL_SIZE", id.LocalSize)
	// OMPI_UNIVERSE_SIZE is left out, since under it a rank could not run Open MPI 4's mpirun.
	b.infoEnv(id)

	// Without the first, Open MPI 4 runs each rank alone, and exits 0.
	// Without the second, it may bind ranks that the user did not want bound.
	b.suggest("OMPI_MCA_schizo=ompi", "OMPI_MCA_orte_bound_at_launch=1")
	b.suggest("OMPI_MCA_orte_precondition_transports=" + fabricKey(id.Run))
	if id.Crowded {
		b.suggest("OMPI_MCA_mpi_yield_when_idle=1")
	}
	if id.Size > jobmap.MaxDescribed {
		// It reorders the ranks of a graph, and aborts unless it knows the host of each.
		b.suggest("OMPI_MCA_topo=^treematch")
	}
	if id.ShmDir != "" {
		// A rank can be killed before it has registered its files for removal.
		for _, part := range []string{"btl_vader", "btl_sm", "osc_sm", "osc_rdma"} {
			b.suggest("OMPI_MCA_" + part + "_backing_directory=" + id.ShmDir)
		}
	}
}

// infoEnv sets the variables from which Open MPI 4 fills MPI_INFO_ENV.
// Version 5 asks PMIx instead, but its mpirun sets them too.
func (b *builder) infoEnv(id *Identity) {
	app := id.Apps[id.App]
	b.add("OMPI_COMMAND="+path.Base(app.Args[0]), "OMPI_MCA_initial_wdir="+app.Dir, "OMPI_FILE_LOCATION="+id.TempDir)
	b.describe("OMPI_ARGV", app.Args[1:])

	var sizes, firsts []string
	first := 0
	for _, app := range id.Apps {
		sizes, firsts = append(sizes, strconv.Itoa(app.Ranks)), append(firsts, strconv.Itoa(first))
		first += app.Ranks
	}
	b.number("OMPI_NUM_APP_CTX", len(id.Apps))
	b.describe("OMPI_APP_CTX_NUM_PROCS", sizes)
	b.describe("OMPI_FIRST_RANKS", firsts)
}

// describe sets a variable to a list of words, unless there are none or too many.
func (b *builder) describe(name string, words []string) {
	if text := strings.Join(words, " "); len(words) > 0 && len(text) <= maxDescription {
		b.add(name + "=" + text)
	}
}

// describesParent reports whether a variable is wrong for a spawned job, to
// which Open MPI passes all of its parent's OMPI_MCA_ variables.
func describesParent(pair string) bool {
	name := nameOf(pair)
	return name == "OMPI_MCA_initial_wdir" || name == "OMPI_MCA_orte_ess_num_procs"
}

// fabricKey returns the key by which Omni-Path tells a run's packets from those
// of others. Every host arrives at the same one without asking.
func fabricKey(run string) string {
	sum := sha256.Sum256([]byte(run))
	return fmt.Sprintf("%x-%x", sum[:8], sum[8:16])
}
