package rankenv

import (
	"crypto/sha256"
	"encoding/base64"
	"slices"
	"strings"
)

// givenVar lists a hash of each variable that srun was given. What else a task
// finds in its environment was set on its node, by Slurm or a prolog.
const givenVar = "GOLAUNCH_SRUN_ENV"

// scriptVar does so for the variables that the batch script began with. A task that
// has one of those has nothing to add: the head has it too, unless the user chose otherwise.
const scriptVar = "GOLAUNCH_SCRIPT_ENV"

// askpassVar is set for any program that starts daemons, srun too.
const askpassVar = "SSH_ASKPASS_REQUIRE"

func hash(pair string) string {
	sum := sha256.Sum256([]byte(pair))
	return base64.RawURLEncoding.EncodeToString(sum[:6])
}

// ForStep returns srun's environment with what [InStep] needs to compare it.
func ForStep(env, script []string) []string {
	return append(slices.Clone(env), givenVar+"="+hashAll(env), scriptVar+"="+hashAll(script))
}

func hashAll(env []string) string {
	hashes := make([]string, len(env))
	for i, pair := range env {
		hashes[i] = hash(pair)
	}
	return strings.Join(hashes, ",")
}

func hashesIn(env []string, name string) map[string]bool {
	list, _ := Lookup(env, name)
	hashes := make(map[string]bool)
	for h := range strings.SplitSeq(list, ",") {
		hashes[h] = true
	}
	return hashes
}

// InStep returns the head's environment with all that was set, changed or unset
// between srun and the task on a node. On the head's own node, the variables that
// describe a host are right already, and may be the user's choice.
func InStep(head, task []string, remote bool) []string {
	given, script := hashesIn(task, givenVar), hashesIn(task, scriptVar)
	task = slices.DeleteFunc(slices.Clone(task), func(pair string) bool { return nameOf(pair) == askpassVar })
	if remote {
		head = Relocate(head, task)
	}
	var own []string
	present, changed := make(map[string]bool), make(map[string]bool)
	for _, pair := range task {
		name := nameOf(pair)
		present[name] = true
		if h := hash(pair); given[h] || script[h] || !tellsOfNode(name) {
			continue
		}
		if DescribesHost(name) {
			if _, ok := Lookup(head, name); ok {
				continue
			}
		}
		own, changed[name] = append(own, pair), true
	}
	return append(slices.DeleteFunc(slices.Clone(head), func(pair string) bool {
		name := nameOf(pair)
		return changed[name] || !present[name] && given[hash(pair)] && tellsOfNode(name)
	}), own...)
}

// shellNames are changed by the shell that starts a task.
var shellNames = strings.Fields("_ PWD OLDPWD SHLVL IFS OPTIND PPID LINENO PS1 PS2 PS4 SHELLOPTS BASHOPTS")

// stepPrefixes start the names that describe golaunch's own step, with its one
// task a node. Ranks get what the job has under those names.
var stepPrefixes = strings.Fields(`
	SLURM_JOB_NAME SLURM_JOB_NUM_NODES SLURM_NNODES SLURM_NODELIST SLURM_JOB_NODELIST SLURM_JOB_CPUS_PER_NODE
	SLURM_TASKS_PER_NODE SLURM_NTASKS_ SLURM_CPUS_PER_TASK SLURM_TRES_ SLURM_GPUS_PER_ SLURM_DISTRIBUTION SLURM_CPU_BIND
	SLURM_SUBMIT_ SLURM_SRUN_COMM_ SLURM_LAUNCH_NODE_ SLURM_MPI_TYPE SLURM_LABELIO SLURM_EXPORT_ENV SLURM_OVERLAP SLURM_WHOLE
	SLURM_PTY_ SLURM_UMASK SLURM_PRIO_PROCESS SLURM_RLIMIT_ SRUN_`)

// tellsOfNode reports whether a difference in a variable says something of the node.
// Some shells drop or rewrite a variable whose name they cannot spell, such as a
// function that bash has exported.
func tellsOfNode(name string) bool {
	const letters = "ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz_"
	if name == "" || !strings.Contains(letters, name[:1]) || strings.Trim(name, letters+"0123456789") != "" {
		return false
	}
	return name != givenVar && name != scriptVar && name != askpassVar && !isIdentity(name) && !slices.Contains(shellNames, name) &&
		!slices.ContainsFunc(stepPrefixes, func(p string) bool { return strings.HasPrefix(name, p) })
}
