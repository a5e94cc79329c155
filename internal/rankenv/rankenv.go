// Package rankenv decides which variables a rank sees.
//
// The head strips an outer launcher's identity from its own environment with
// [Inherit]. The rank's daemon, which alone knows the rest, calls [Build].
package rankenv

import (
	"slices"
	"strconv"
	"strings"
)

// Families lists the sets of variables that tell a rank who it is.
var Families = []string{"own", "pmi", "pmix", "torch"}

// PMIFD is the descriptor on which a rank finds its PMI connection.
const PMIFD = 3

// defaultsVar lists, as NAME=VALUE words, what golaunch set only because the
// user had not. A nested golaunch must not take those for the user's choice.
const defaultsVar = "GOLAUNCH_DEFAULTS"

var identityNames = strings.Fields(`
	GOLAUNCH_RANK GOLAUNCH_SIZE GOLAUNCH_LOCAL_RANK GOLAUNCH_LOCAL_SIZE GOLAUNCH_HOST_INDEX
	GOLAUNCH_JOB_ID GOLAUNCH_RESTART GOLAUNCH_ERROR_FILE GOLAUNCH_SPAWN_ERRORS GOLAUNCH_DEFAULTS
	PMI_FD PMI_RANK PMI_SIZE PMI_PORT PMI_ID PMI_SPAWNED PMI_JOBID PMI_HOSTNAME PMI_TOTALVIEW PMI_SUBVERSION
	MPI_LOCALRANKID MPI_LOCALNRANKS
	PMIX_NAMESPACE PMIX_RANK PMIX_ID PMIX_GDS_MODULE PMIX_BFROP_BUFFER_TYPE PMIX_SECURITY_MODE PMIX_VERSION
	PMIX_HOSTNAME PMIX_SYSTEM_TMPDIR PMIX_PTL_MODULE
	OMPI_UNIVERSE_SIZE OMPI_PARENT_PORT OMPI_MCA_orte_hnp_uri OMPI_MCA_orte_local_daemon_uri OMPI_MCA_orte_launch
	RANK WORLD_SIZE LOCAL_RANK LOCAL_WORLD_SIZE GROUP_RANK GROUP_WORLD_SIZE ROLE_RANK ROLE_WORLD_SIZE ROLE_NAME
	TORCHELASTIC_ERROR_FILE TORCHELASTIC_RUN_ID TORCHELASTIC_RESTART_COUNT TORCHELASTIC_MAX_RESTARTS
	TORCHELASTIC_USE_AGENT_STORE
	SLURM_PROCID SLURM_LOCALID SLURM_NODEID SLURM_NTASKS SLURM_NPROCS SLURM_GTIDS SLURM_TASK_PID SLURM_STEPID`)

var identityPrefixes = []string{
	"OMPI_COMM_WORLD_", "OMPI_MCA_ess", "MV2_COMM_WORLD_", "PMIX_SERVER_", "PMIX_DSTORE_", "SLURM_STEP_", "SLURM_PMIX_",
}

func isIdentity(name string) bool {
	return slices.Contains(identityNames, name) ||
		slices.ContainsFunc(identityPrefixes, func(p string) bool { return strings.HasPrefix(name, p) })
}

// describesHost reports whether the head's value would be wrong on another host.
func describesHost(name string) bool {
	switch name {
	case "HOME", "USER", "LOGNAME", "HOSTNAME", "DISPLAY", "XDG_RUNTIME_DIR", "CUDA_VISIBLE_DEVICES",
		"ROCR_VISIBLE_DEVICES", "GPU_DEVICE_ORDINAL",
		"SLURMD_NODENAME", "SLURM_CPUS_ON_NODE", "SLURM_GPUS_ON_NODE", "SLURM_TOPOLOGY_ADDR":
		return true
	}
	return strings.HasPrefix(name, "SSH_")
}

func nameOf(pair string) string {
	name, _, _ := strings.Cut(pair, "=")
	return name
}

// Lookup returns the value of a variable in env. The last entry wins.
func Lookup(env []string, name string) (value string, ok bool) {
	for _, pair := range slices.Backward(env) {
		if nameOf(pair) == name {
			return pair[min(len(name)+1, len(pair)):], true
		}
	}
	return "", false
}

// Inherit returns env without what an outer launcher put there.
func Inherit(env []string) []string {
	list, _ := Lookup(env, defaultsVar)
	defaults := strings.Fields(list)
	return slices.DeleteFunc(slices.Clone(env), func(pair string) bool {
		return isIdentity(nameOf(pair)) || slices.Contains(defaults, pair)
	})
}

// Relocate returns the head's environment with those variables that describe
// a host taken from the environment of a login on another.
func Relocate(head, login []string) []string {
	env := slices.DeleteFunc(slices.Clone(head), func(pair string) bool { return describesHost(nameOf(pair)) })
	for _, pair := range login {
		if describesHost(nameOf(pair)) {
			env = append(env, pair)
		}
	}
	return env
}

// An Identity is what a rank is told about itself.
type Identity struct {
	Families             []string
	Rank, Size           int
	LocalRank, LocalSize int
	HostIndex            int
	JobID                string
	Dir                  string
	ErrorFile            string
	SpawnErrors          string
	MasterAddr           string
	MasterPort           int

	Restart  int
	Spawned  bool
	HostRank int // unique among the host's running ranks of all jobs
	HostName string
	PMIxPort int
	ShmDir   string // a private folder in memory, if the host has one
	Crowded  bool   // the host has more ranks than CPUs
}

// Build returns a rank's environment: base, then its identity, then forced.
// Each name appears once, since programs disagree about which of two wins.
func Build(base []string, id *Identity, forced []string) []string {
	b := builder{index: make(map[string]int, len(base)+64), env: make([]string, 0, len(base)+64)}
	b.add(base...)
	b.add("PWD=" + id.Dir)
	if slices.Contains(id.Families, "own") {
		b.number("GOLAUNCH_RANK", id.Rank)
		b.number("GOLAUNCH_SIZE", id.Size)
		b.number("GOLAUNCH_LOCAL_RANK", id.LocalRank)
		b.number("GOLAUNCH_LOCAL_SIZE", id.LocalSize)
		b.number("GOLAUNCH_HOST_INDEX", id.HostIndex)
		b.number("GOLAUNCH_RESTART", id.Restart)
		b.add("GOLAUNCH_JOB_ID="+id.JobID, "GOLAUNCH_ERROR_FILE="+id.ErrorFile)
		b.add("GOLAUNCH_SPAWN_ERRORS=" + id.SpawnErrors)
	}
	if slices.Contains(id.Families, "pmi") {
		b.number("PMI_FD", PMIFD)
		b.number("PMI_RANK", id.Rank)
		b.number("PMI_SIZE", id.Size)
		b.number("MPI_LOCALRANKID", id.LocalRank)
		b.number("MPI_LOCALNRANKS", id.LocalSize)
		if id.Spawned {
			b.add("PMI_SPAWNED=1")
		}
		// Otherwise a Fortran rank's output waits in its buffer, and dies with it.
		b.suggest("GFORTRAN_UNBUFFERED_PRECONNECTED=y")
		if id.Crowded {
			b.suggest("MPIR_CVAR_ENABLE_HEAVY_YIELD=1", "I_MPI_THREAD_YIELD=3", "I_MPI_THREAD_SLEEP=1")
		}
	}
	if slices.Contains(id.Families, "pmix") {
		b.pmix(id)
	}
	if slices.Contains(id.Families, "torch") {
		b.number("RANK", id.Rank)
		b.number("WORLD_SIZE", id.Size)
		b.number("LOCAL_RANK", id.LocalRank)
		b.number("LOCAL_WORLD_SIZE", id.LocalSize)
		b.number("GROUP_RANK", id.HostIndex)
		b.add("TORCHELASTIC_ERROR_FILE=" + id.ErrorFile)
		b.suggest("MASTER_ADDR="+id.MasterAddr, "MASTER_PORT="+strconv.Itoa(id.MasterPort))
	}
	if len(b.defaults) > 0 {
		b.add(defaultsVar + "=" + strings.Join(b.defaults, " "))
	}
	b.add(forced...)
	return b.env
}

func (b *builder) pmix(id *Identity) {
	b.number("PMIX_RANK", id.Rank)
	b.add(
		"PMIX_NAMESPACE="+id.JobID,
		"PMIX_SERVER_URI3=golaunch.0;tcp4://127.0.0.1:"+strconv.Itoa(id.PMIxPort),
		"PMIX_GDS_MODULE=hash",
		"PMIX_BFROP_BUFFER_TYPE=PMIX_BFROP_BUFFER_NON_DESC",
		"PMIX_SECURITY_MODE=native",
		"PMIX_VERSION=4.2.0",
		"PMIX_HOSTNAME="+id.HostName,
	)
	b.number("OMPI_COMM_WORLD_RANK", id.Rank)
	b.number("OMPI_COMM_WORLD_SIZE", id.Size)
	b.number("OMPI_COMM_WORLD_LOCAL_RANK", id.LocalRank)
	b.number("OMPI_COMM_WORLD_LOCAL_SIZE", id.LocalSize)
	b.number("OMPI_COMM_WORLD_NODE_RANK", id.HostRank)

	// Without the first, Open MPI 4 runs each rank alone, and exits 0.
	// Without the second, it may bind ranks that the user did not want bound.
	b.suggest("OMPI_MCA_schizo=ompi", "OMPI_MCA_orte_bound_at_launch=1")
	if slices.Contains(id.Families, "pmi") {
		b.suggest("MPIR_CVAR_PMI_VERSION=1") // or MPICH 5 refuses to choose
	}
	if id.Crowded {
		b.suggest("OMPI_MCA_mpi_yield_when_idle=1")
	}
	if id.ShmDir != "" {
		// A rank can be killed before it has registered its files for removal.
		for _, part := range []string{"btl_vader", "btl_sm", "osc_sm", "osc_rdma"} {
			b.suggest("OMPI_MCA_" + part + "_backing_directory=" + id.ShmDir)
		}
	}
}

type builder struct {
	env      []string
	index    map[string]int // by name, into env
	defaults []string
}

func (b *builder) add(pairs ...string) {
	for _, pair := range pairs {
		name := nameOf(pair)
		if i, ok := b.index[name]; ok {
			b.env[i] = pair
		} else {
			b.index[name] = len(b.env)
			b.env = append(b.env, pair)
		}
	}
}

func (b *builder) number(name string, n int) { b.add(name + "=" + strconv.Itoa(n)) }

// suggest adds the pairs whose names the user has not set.
func (b *builder) suggest(pairs ...string) {
	for _, pair := range pairs {
		if _, ok := b.index[nameOf(pair)]; !ok {
			b.add(pair)
			b.defaults = append(b.defaults, pair)
		}
	}
}
