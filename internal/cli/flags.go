package cli

import (
	"log/slog"
	"slices"
	"strings"
	"time"
)

// A flag is one row of the table that drives parsing, help, the manual and
// completion. Lists within a row are separated by spaces.
type flag struct {
	names string // each takes one dash or two; none if the row is only for env
	also  string // rarer spellings, left out of the synopsis
	env   string // variables that stand in if the flag is not given

	// value is what the help calls the flag's value, if it has one.
	// Two words make a pair, which reaches set as FIRST=SECOND.
	value   string
	hints   string   // values to complete
	choices []string // if set, the value is optional and defaults to the first

	basic bool // shown by plain --help
	help  string

	set     func(o *Options, value string) error // nil if the flag has no effect
	refusal string                               // why it cannot be honoured, and what to do
}

// A group is a section of the help.
type group struct {
	title string
	flags []flag
}

var groups = []group{
	{"Ranks and programs", []flag{
		{names: "n np", also: "c", value: "N", basic: true, help: "number of ranks (default: one per slot)",
			set: (*Options).setRanks},
		{names: "app", also: "configfile", value: "FILE", help: "read the programs from a file, one a line with its flags",
			set: text(func(o *Options) *string { return &o.appFile })},
		{names: "wdir", also: "wd", value: "DIR", help: "working directory of this program (default: ours); ~/ is each host's home",
			set: text(func(o *Options) *string { return &o.segment.Dir })},
		{names: "gwdir", value: "DIR", help: "working directory of every program",
			set: text(func(o *Options) *string { return &o.Job.Dir })},
		{names: "usize", env: "MPIEXEC_UNIVERSE_SIZE", value: "N", help: "MPI_UNIVERSE_SIZE (default: the number of slots)",
			set: (*Options).setUniverse},
	}},
	{"Hosts", []flag{
		{names: "H host", value: "LIST", basic: true, help: "hosts and their slots, as in node1:2,gpu[01-04]:8",
			set: list(func(o *Options) *[]string { return &o.segment.hostLists })},
		{names: "hosts", also: "hostlist hosts-group machines machinelist", value: "LIST", help: "like -H, for every program",
			set: list(func(o *Options) *[]string { return &o.common.hostLists })},
		{names: "hostfile", also: "machinefile f", value: "FILE", basic: true, help: `a file with lines such as "node1 slots=4"`,
			set: list(func(o *Options) *[]string { return &o.segment.hostFiles })},
		{names: "default-hostfile", value: "FILE", help: "the host file to use if no other is named",
			env: "OMPI_MCA_orte_default_hostfile PRTE_MCA_prte_default_hostfile HYDRA_HOST_FILE I_MPI_HYDRA_HOST_FILE",
			set: text(func(o *Options) *string { return &o.defaultHostFile })},
		{env: "OMPI_MCA_orte_set_default_slots PRTE_MCA_prte_set_default_slots", help: "slots of a host file's bare names (default: 1)",
			set: number(func(o *Options) *int { return &o.bareSlots })},
		{names: "listed-hosts-only", help: "refuse a spawn on a host that is not in the job's host list",
			set: on(func(o *Options) *bool { return &o.Job.ListedHostsOnly })},
		{names: "wait-for-hosts", env: "GOLAUNCH_WAIT_FOR_HOSTS", value: "TIME", help: "keep trying hosts that are not up yet, for this long",
			set: timeSpan(func(o *Options) *time.Duration { return &o.Job.WaitForHosts })},
		{names: "host-timeout", value: "TIME", help: "silence after which a host is lost (default: 30s)",
			set: (*Options).setHostTimeout},
		{names: "remote-shell", also: "launcher-exec bootstrap-exec", value: "COMMAND", help: "reach hosts with this command, which is called as ssh is",
			env: "GOLAUNCH_REMOTE_SHELL OMPI_MCA_plm_rsh_agent OMPI_MCA_orte_rsh_agent PRTE_MCA_plm_ssh_agent HYDRA_LAUNCHER_EXEC I_MPI_HYDRA_BOOTSTRAP_EXEC",
			set: (*Options).setShell},
		{names: "remote-shell-args", also: "bootstrap-exec-args launcher-exec-args", value: "OPTIONS", help: "options for that command, or else for the ssh program",
			env: "OMPI_MCA_plm_rsh_args PRTE_MCA_plm_ssh_args HYDRA_LAUNCHER_EXTRA_ARGS HYDRA_LAUNCH_EXTRA_ARGS I_MPI_HYDRA_BOOTSTRAP_EXEC_EXTRA_ARGS",
			set: (*Options).setShellArgs},
		{names: "launcher", also: "bootstrap", value: "HOW", hints: "ssh rsh slurm sge fork", help: "ssh, rsh, slurm, sge, or fork for this host alone",
			env: "OMPI_MCA_plm HYDRA_LAUNCHER HYDRA_BOOTSTRAP I_MPI_HYDRA_BOOTSTRAP",
			set: (*Options).setLauncher},
		{names: "fan-out", also: "tree-width branch-count", env: "GOLAUNCH_FAN_OUT", value: "N", help: "with more hosts than this, daemons log in to the rest (default: 128)",
			set: number(func(o *Options) *int { return &o.Job.FanOut })},
		{names: "daemon", value: "FILE", help: "a golaunch binary for hosts of another architecture",
			set: list(func(o *Options) *[]string { return &o.Job.Daemons })},
	}},
	{"Placement", placementFlags},
	{"Environment", []flag{
		{names: "x", value: "NAME[=VALUE]", basic: true, help: "set a variable for this program, or pass on ours",
			set: func(o *Options, v string) error { return o.export(&o.segment.ForceEnv, v) }},
		{names: "env", also: "set-env", value: "NAME VALUE", help: "set a variable for this program",
			set: func(o *Options, v string) error { return o.export(&o.segment.ForceEnv, v) }},
		{names: "genv", value: "NAME VALUE", help: "set a variable for every program", set: (*Options).setGlobal},
		{env: "OMPI_MCA_mca_base_env_list", help: "like -x for every program, with semicolons between variables",
			set: (*Options).exportList},
		{names: "genvlist", value: "LIST", help: "pass on only PATH and these variables of ours", set: (*Options).keepOnly},
		{names: "genvnone", help: "pass on only PATH", set: (*Options).keepOnly},
		{names: "mca", also: "gmca omca gomca", value: "KEY VALUE", help: "an Open MPI setting, which ranks get as OMPI_MCA_KEY", set: mca("OMPI_MCA_")},
		{names: "pmixmca", also: "gpmixmca", value: "KEY VALUE", help: "a PMIx setting, which ranks get as PMIX_MCA_KEY", set: mca("PMIX_MCA_")},
		{names: "prtemca", value: "KEY VALUE", help: "a setting of Open MPI 5's launcher, the same as PRTE_MCA_KEY", set: mca("PRTE_MCA_")},
		{names: "memory-alloc-kinds", value: "LIST", help: "kinds of memory that MPI is asked to support, as in cuda:device",
			set: libraryKey("mpi_memory_alloc_kinds")},
		{names: "initial-errhandler", value: "NAME", help: "Open MPI 5's error handler before MPI_Init", set: libraryKey("mpi_initial_errhandler")},
		{names: "stream-buffering", value: "0|1|2", help: "have Open MPI 5 buffer stdout not at all, by line or by block", set: libraryKey("ompi_stream_buffering")},
		{names: "display-comm", help: "have Open MPI 5 print its transports in MPI_Init", set: shortFor((*Options).displayTransports, "mpi_init")},
		{names: "display-comm-finalize", help: "the same, in MPI_Finalize", set: shortFor((*Options).displayTransports, "mpi_finalize")},
		{names: "noconf", help: "read none of the files in which other launchers keep their settings",
			set: on(func(o *Options) *bool { return &o.noConf })},
		{names: "iface", env: "HYDRA_IFACE I_MPI_HYDRA_IFACE", value: "NAME", help: "network interface for the TCP traffic of MPI, NCCL and Gloo",
			set: text(func(o *Options) *string { return &o.iface })},
		{names: "prefix", value: "DIR", help: "put DIR/bin first on PATH, and DIR/lib on LD_LIBRARY_PATH", set: text(func(o *Options) *string { return &o.prefix })},
		{names: "rank-env", env: "GOLAUNCH_RANK_ENV", value: "LIST", hints: "all none own pmi pmix torch",
			help: "which of own,pmi,pmix,torch variables ranks get (default: all)", set: (*Options).setRankEnv},
	}},
	{"Hosts with no shared folder", transferFlags},
	{"Input and output", []flag{
		{names: "l", also: "prepend-rank", basic: true, help: "start each line of output with its rank",
			set: func(o *Options, _ string) error { o.Output.label = rankLabel; return nil }},
		{names: "tag-output", help: "start each line as in [1,0]<stdout>:", set: shortFor((*Options).setOutput, "tag")},
		{names: "prepend-pattern", value: "PATTERN", help: "start each line with this; %r is the rank, %h the host, %g the job, %t the time",
			set: (*Options).setLabel},
		{names: "timestamp-output", also: "prepend-timestamp", help: "start each line with the time", set: shortFor((*Options).setOutput, "timestamp")},
		{names: "merge-stderr-to-stdout", help: "send the ranks' stderr to stdout", set: shortFor((*Options).setOutput, "merge")},
		{names: "output-filename", also: "output-directory", value: "DIR", help: "also write DIR/1/rank.N/stdout and stderr; DIR:nocopy prints nothing",
			set: (*Options).setOutputDir},
		{names: "outfile-pattern", also: "outfile", value: "PATTERN", help: "write stdout to files with such names, and do not print it",
			set: func(o *Options, v string) error { return o.Output.redirect(0, v) }},
		{names: "errfile-pattern", also: "errfile", value: "PATTERN", help: "write stderr to files with such names, and do not print it",
			set: func(o *Options, v string) error { return o.Output.redirect(1, v) }},
		{names: "output", value: "LIST", hints: "tag timestamp merge dir=", help: "tag, timestamp, merge or dir=DIR, as Open MPI 5 spells them",
			set: (*Options).setOutput},
		{names: "stdin", also: "s", value: "RANK|all|none", hints: "all none", help: "who gets stdin (default: rank 0)", set: (*Options).setStdin},
		{names: "pty", choices: []string{"always", "never", "auto"}, help: "give ranks a terminal for stdout (default: if ours is one, or they use Open MPI)",
			set: text(func(o *Options) *string { return &o.Pty })},
	}},
	{"Ending and failure", []flag{
		{names: "timeout", env: "MPIEXEC_TIMEOUT I_MPI_JOB_TIMEOUT", value: "TIME", basic: true, help: "end the job after this long, as in 90 or 2h30m",
			set: (*Options).setTimeout},
		{names: "grace", also: "shutdown-timeout shutdown_timeout", env: "OMPI_MCA_odls_base_sigkill_timeout", value: "TIME", help: "time from SIGTERM to SIGKILL (default: 10s)",
			set: (*Options).setGrace},
		{names: "keep-going", also: "disable-auto-cleanup dac", help: "let the other ranks run on when one fails",
			set: on(func(o *Options) *bool { return &o.Job.KeepGoing })},
		{env: "OMPI_MCA_orte_abort_on_non_zero_status", help: "0 means --keep-going",
			set: func(o *Options, v string) error { o.Job.KeepGoing = o.Job.KeepGoing || isOff(v); return nil }},
		{names: "with-ft", value: "MODE", help: "ulfm: tell Open MPI 5's other ranks of a death, and let them run on",
			set: (*Options).setFaultTolerance},
		{names: "allow-early-exit", help: "let a rank exit 0 without MPI_Finalize while others go on",
			set: on(func(o *Options) *bool { return &o.Job.AllowEarlyExit })},
		{names: "runtime-options", also: "rtos", value: "LIST", help: "timeout=TIME, get-stack-traces, donotlaunch or error-nonzero-status=false, as in Open MPI 5",
			set: (*Options).setRuntimeOptions},
		{names: "report", value: "FILE", help: "write how the job ended, as JSON",
			set: text(func(o *Options) *string { return &o.Report })},
	}},
	{"Long jobs", []flag{
		{names: "reconnect", value: "TIME", help: "let ranks run on for this long while a lost connection is restored",
			set: timeSpan(func(o *Options) *time.Duration { return &o.Job.Reconnect })},
		{names: "max-restarts", also: "max_restarts", value: "N", help: "start all ranks again after a failure, up to N times",
			set: (*Options).setMaxRestarts},
		{names: "restart-delay", value: "TIME", help: "wait this long before a restart, and twice as long if another soon follows",
			set: timeSpan(func(o *Options) *time.Duration { return &o.Job.RestartDelay })},
		{names: "min-hosts", value: "N", help: "let a restart go on without lost hosts while N remain",
			set: number(func(o *Options) *int { return &o.Job.MinHosts })},
		{names: "replace-ranks", value: "N", help: "start a failed rank again alone, up to N times each; not for ranks that use MPI",
			set: (*Options).setReplaceRanks},
		{names: "spare-hosts", value: "LIST", help: "hosts that take the places of lost ones, when ranks are restarted or replaced",
			set: (*Options).setSpares},
		{names: "stall-timeout", value: "TIME", help: "end the job when no rank has written anything for this long",
			set: timeSpan(func(o *Options) *time.Duration { return &o.Job.StallTimeout })},
		{names: "stacks", also: "get-stack-traces", help: "add the ranks' stacks, from gdb or py-spy, to the report of a crash or a timeout, or to --status",
			set: on(func(o *Options) *bool { return &o.Job.Stacks })},
		{names: "status", help: "list your jobs; with a job's number or name, show what its ranks are doing",
			set: on(func(o *Options) *bool { return &o.Status })},
		{names: "json", help: "print --status as JSON", set: on(func(o *Options) *bool { return &o.JSON })},
		{names: "check", help: "try the hosts, and the program if one is named, and run nothing",
			set: on(func(o *Options) *bool { return &o.Check })},
	}},
	{"torchrun", torchrunFlags},
	{"Pools", poolFlags},
	{"Detached jobs", detachFlags},
	{"Debugging", debugFlags},
	{"About golaunch", []flag{
		{names: "v verbose", basic: true, help: "log each step on stderr",
			set: func(o *Options, _ string) error { o.Level = slog.LevelDebug; return nil }},
		{names: "h help", choices: []string{"", "all", "settings"}, basic: true, help: "print the common flags, all, or keys and variables", set: asks("help")},
		{names: "version", also: "V info", help: "print the version", set: asks("version")},
		{names: "man", help: "print the manual page, for man -l -", set: asks("man")},
		{names: "completion", value: "SHELL", hints: "bash zsh fish", help: "print the completion script for bash, zsh or fish", set: asks("completion")},
	}},
	{"Accepted, with no effect", idleFlags},
	{"Refused", slices.Concat(refusedFlags, refusedTorchrunFlags)},
}

// allFlags yields the rows of every group.
func allFlags(yield func(*flag) bool) {
	for _, g := range groups {
		for i := range g.flags {
			if !yield(&g.flags[i]) {
				return
			}
		}
	}
}

// spellings returns all the names of a flag, without dashes.
func (f *flag) spellings() []string { return strings.Fields(f.names + " " + f.also) }

// dashed returns a name as the documents write it.
func dashed(name string) string {
	if len(name) <= 2 {
		return "-" + name
	}
	return "--" + name
}
