// Package rankenv decides which variables a rank sees.
//
// The head strips an outer launcher's identity from its own environment with
// [Inherit]. The rank's daemon, which alone knows the rest, calls [NewTemplate].
package rankenv

import (
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
)

// Families lists the sets of variables that tell a rank who it is.
var Families = []string{"own", "pmi", "pmix", "torch"}

// PMIFD is the descriptor on which a rank finds its PMI connection. Wrapper scripts count
// their own up from 3, or down from the 9 that flock(1) suggests. Dash can name none above that.
const PMIFD = 6

// defaultsVar lists, as NAME=VALUE words, what golaunch set only because the
// user had not. A nested golaunch must not take those for the user's choice.
const defaultsVar = "GOLAUNCH_DEFAULTS"

// identityNames describe an outer launcher, or a place in its job. Sites set
// I_MPI_PMI_LIBRARY for srun, and Intel MPI then speaks to Slurm alone.
var identityNames = strings.Fields(`
	GOLAUNCH_RANK GOLAUNCH_SIZE GOLAUNCH_LOCAL_RANK GOLAUNCH_LOCAL_SIZE GOLAUNCH_HOST_INDEX
	GOLAUNCH_JOB_ID GOLAUNCH_RESTART GOLAUNCH_ERROR_FILE GOLAUNCH_SOCKET GOLAUNCH_SPAWN_ERRORS GOLAUNCH_DEFAULTS GOLAUNCH_POOL
	PMI_FD PMI_RANK PMI_SIZE PMI_PORT PMI_ID PMI_SPAWNED PMI_JOBID PMI_HOSTNAME PMI_TOTALVIEW PMI_SUBVERSION
	MPI_LOCALRANKID MPI_LOCALNRANKS HYDRA_USER_PROVIDED_BINDING
	PMIX_NAMESPACE PMIX_RANK PMIX_ID PMIX_GDS_MODULE PMIX_BFROP_BUFFER_TYPE PMIX_SECURITY_MODE PMIX_VERSION
	PMIX_HOSTNAME PMIX_SYSTEM_TMPDIR PMIX_PTL_MODULE
	OMPI_UNIVERSE_SIZE OMPI_PARENT_PORT OMPI_MCA_orte_hnp_uri OMPI_MCA_orte_local_daemon_uri OMPI_MCA_orte_launch
	OMPI_COMMAND OMPI_ARGV OMPI_NUM_APP_CTX OMPI_APP_CTX_NUM_PROCS OMPI_FIRST_RANKS OMPI_FILE_LOCATION
	OMPI_MCA_initial_wdir OMPI_MCA_orte_ess_num_procs OMPI_MCA_num_procs OMPI_WORLD_SIZE OMPI_WORLD_LOCAL_SIZE
	I_MPI_PMI_LIBRARY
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

// DescribesHost reports whether the head's value would be wrong on another host.
func DescribesHost(name string) bool {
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
	return slices.DeleteFunc(withoutCrashHandler(slices.Clone(env)), func(pair string) bool {
		return isIdentity(nameOf(pair)) || slices.Contains(defaults, pair)
	})
}

// BeforeLogin returns as much of env as sshd, or Slurm, would give a shell.
func BeforeLogin(env []string) []string {
	env = slices.DeleteFunc(slices.Clone(env), func(pair string) bool {
		name := nameOf(pair)
		return !DescribesHost(name) && name != "SHELL" && !strings.HasPrefix(name, "SLURM_")
	})
	return append(env, "PATH=/usr/local/bin:/usr/bin:/bin")
}

// Relocate returns the head's environment with those variables that describe
// a host taken from the environment of a login on another.
func Relocate(head, login []string) []string {
	env := slices.DeleteFunc(slices.Clone(head), func(pair string) bool { return DescribesHost(nameOf(pair)) })
	for _, pair := range login {
		if DescribesHost(nameOf(pair)) {
			env = append(env, pair)
		}
	}
	return env
}

// LookPath is like [exec.LookPath] for a name without a slash, but searches the PATH of env if that has one.
func LookPath(name string, env []string) (string, error) {
	search, ok := Lookup(env, "PATH")
	if !ok {
		return exec.LookPath(name)
	}
	for _, dir := range filepath.SplitList(search) {
		if path, err := exec.LookPath(filepath.Join(dir, name)); err == nil && filepath.IsAbs(dir) {
			return path, nil
		}
	}
	return "", exec.ErrNotFound
}
