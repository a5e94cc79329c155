package cli

import "strconv"

// A peerSetting is a key or variable with which another launcher decides where
// ranks run, or how they are started and ended. The variables in the table of
// flags go their own way: a bad value of those is an error. Lists are separated by spaces.
type peerSetting struct {
	names string // in lower case, Open MPI 4's spelling of a key; else a variable

	// means is the flag or $VARIABLE that it stands for, with VALUE for its value.
	// Without VALUE it is a switch, which may be off.
	means string

	advice string // if it means no flag: why not, and what to do
	usual  string // values that ask for what golaunch does anyway; 0 is any way to say no, and 1 yes
	unless string // flags that override it, besides the one that it means

	// combines is for a mapping that goes with a count per host, and the reverse.
	// Otherwise a flag for either overrides a setting for the other.
	combines bool

	// defaultHosts is for hosts that count only outside an allocation, as in mpirun.
	defaultHosts bool

	// moot, if set, reports whether a warning would be needless for a job that is complete.
	moot func(o *Options, value string) bool
}

const (
	bindingFlags = "bind-to bind-to-core bind-to-socket rankfile"
	mappingFlags = "map-by bynode byslot bycore N ppn " + countFlags
	countFlags   = "pernode npersocket ppr rankfile"
	hostFlags    = "host hosts hostfile default-hostfile"
)

// placementSettings are followed if the job can be placed with them.
var placementSettings = []peerSetting{
	{names: "orte_default_hostfile", means: "--default-hostfile VALUE", defaultHosts: true},
	{names: "orte_default_dash_host", means: "--hosts VALUE", unless: hostFlags, defaultHosts: true},
	{names: "I_MPI_HYDRA_HOSTS_GROUP", means: "--hosts VALUE", unless: hostFlags},
	{names: "orte_set_default_slots", means: "$OMPI_MCA_orte_set_default_slots VALUE"},
	{names: "orte_rankfile rmaps_rank_file_path", means: "--rankfile VALUE", unless: mappingFlags},
	{names: "rmaps_base_no_schedule_local", means: "--nolocal"},
	{names: "rmaps_base_mapping_policy rmaps_base_schedule_policy rmaps_default_mapping_policy mapby map_by",
		means: "--map-by VALUE", usual: "slot slot:oversubscribe :oversubscribe", unless: mappingFlags},
	{names: "HYDRA_MAPPING", means: "--map-by VALUE", unless: "bynode byslot bycore ppr npersocket rankfile", combines: true},
	{names: "rmaps_base_bynode", means: "--map-by node", unless: mappingFlags},
	{names: "rmaps_base_byslot", means: "--map-by slot", usual: "1", unless: mappingFlags},
	{names: "rmaps_base_bycore", means: "--map-by core", unless: mappingFlags},
	{names: "rmaps_base_pattern rmaps_ppr_pattern", means: "--map-by ppr:VALUE", unless: mappingFlags},
	{names: "rmaps_base_pernode rmaps_ppr_pernode", means: "-N 1", unless: mappingFlags},
	{names: "rmaps_base_n_pernode rmaps_ppr_n_pernode", means: "-N VALUE", usual: "0", unless: "ppn " + countFlags, combines: true},
	{names: "HYDRA_PPN", means: "--ppn VALUE", unless: "N " + countFlags, combines: true},
	{names: "rmaps_base_n_persocket rmaps_ppr_n_persocket", means: "--npersocket VALUE", usual: "0", unless: mappingFlags},
	{names: "rmaps_base_cpus_per_proc rmaps_base_cpus_per_rank", means: "--cpus-per-rank VALUE", usual: "0"},
	{names: "rmaps_base_ranking_policy rmaps_default_ranking_policy rankby rank_by", means: "--rank-by VALUE"},
	{names: "rmaps_base_no_oversubscribe", means: "--nooversubscribe", unless: "oversubscribe"},
	{names: "rmaps_base_oversubscribe", means: "--oversubscribe", usual: "1", unless: "nooversubscribe"},
	{names: "hwloc_base_binding_policy hwloc_default_binding_policy bindto bind_to HYDRA_BINDING", means: "--bind-to VALUE", usual: "none", unless: bindingFlags},
	{names: "hwloc_base_bind_to_core", means: "--bind-to core", unless: bindingFlags},
	{names: "hwloc_base_bind_to_socket", means: "--bind-to socket", unless: bindingFlags},
	{names: "hwloc_base_cpu_list hwloc_base_cpu_set hwloc_base_slot_list hwloc_default_cpu_list", means: "--cpu-set VALUE"},
	{names: "hwloc_base_use_hwthreads_as_cpus", means: "--use-hwthread-cpus"},
}

// launchSettings are followed too. None can keep a job from being placed.
var launchSettings = []peerSetting{
	{names: "hwloc_base_report_bindings HYDRA_TOPO_DEBUG", means: "--report-bindings"},
	{names: "rmaps_base_display_map rmaps_base_display_devel_map rmaps_base_display_diffable_map rmaps_base_display_topo_with_map " +
		"orte_display_alloc orte_display_devel_alloc ras_base_display_alloc ras_base_display_devel_alloc", means: "--display-map"},
	{names: "display", means: "--display VALUE"},
	{names: "orte_do_not_launch", means: "--dry-run"},
	{names: "plm", means: "--launcher VALUE", usual: "slurm ^tm ^lsf"},
	{names: "plm_rsh_agent orte_rsh_agent orte_ssh_agent pls_ssh_agent HYDRA_BOOTSTRAP_EXEC", means: "--remote-shell VALUE", usual: "ssh rsh ssh:rsh"},
	{names: "plm_rsh_args", means: "--remote-shell-args VALUE"},
	{names: "plm_rsh_force_rsh plm_rsh_force_ssh", means: "--launcher ssh"},
	{names: "plm_rsh_no_tree_spawn", means: "--fan-out 1000000"},
	{names: "mca_base_env_list", means: "$OMPI_MCA_mca_base_env_list VALUE"},
	{names: "orte_tag_output iof_tag_output", means: "--tag-output", unless: "l prepend-pattern"},
	{names: "orte_timestamp_output iof_timestamp_output", means: "--timestamp-output"},
	{names: "iof_base_redirect_app_stderr_to_stdout", means: "--merge-stderr-to-stdout"},
	{names: "I_MPI_MPIEXEC_TIMEOUT", means: "--timeout VALUE"},
	{names: "odls_base_sigkill_timeout", means: "--grace VALUE"},
	{names: "orte_abort_on_non_zero_status state_base_error_non_zero_exit", means: "$OMPI_MCA_orte_abort_on_non_zero_status VALUE", usual: "1"},
	{names: "I_MPI_FAULT_CONTINUE I_MPI_FAULT_NODE_CONTINUE", means: "--keep-going"},
	{names: "orte_allowed_exit_without_sync", means: "--allow-early-exit"},
	{names: "rtos runtime_options", means: "--runtime-options VALUE"},
}

// warnedSettings are those that golaunch cannot follow.
var warnedSettings = []peerSetting{
	{names: "plm", advice: adviceLauncher, usual: "rsh ssh slurm ^slurm ^tm ^lsf", unless: "launcher remote-shell", moot: staysLocal},
	{names: "HYDRA_LAUNCHER HYDRA_BOOTSTRAP I_MPI_HYDRA_BOOTSTRAP", advice: adviceLauncher, usual: "ssh slurm srun", unless: "launcher remote-shell", moot: staysLocal},
	{names: "plm_slurm_args", advice: "golaunch chooses the options of srun; give yours to sbatch or salloc", usual: "--external-launcher"},
	{names: "ras HYDRA_RMK I_MPI_HYDRA_RMK", advice: adviceScheduler, usual: "slurm pbs tm lsf sge gridengine", unless: hostFlags},
	{names: "orte_allocation_required ras_slurm_enable_dyn_alloc ras_slurm_use_entire_allocation ras_pbs_smp I_MPI_YARN",
		advice: "golaunch takes the hosts of the allocation that it runs in, if any; name others with -H", usual: "0"},
	{names: "I_MPI_JOB_RESPECT_PROCESS_PLACEMENT", advice: "a count per host always overrides the scheduler's; leave out --ppn to keep that", usual: "0"},
	{names: "orte_max_vm_size orte_node_regex orte_soft_locations ras_testrm_hostfile ras_simulator_num_nodes",
		advice: "a job has the hosts that are named; choose them with -H or --hostfile", usual: "0 -1"},
	{names: "orte_set_default_slots_override", advice: "slots that are written out always count; replace them with --ppn", usual: "0"},
	{names: "ras_base_multiplier", advice: "each host counts once; raise its slots, or use --ppn", usual: "1"},
	{names: "orte_strip_prefix", advice: "hosts' names are used as they are written; give them an alias in the ssh config"},
	{names: "rmaps rmaps_dist_device rmaps_resilient_fault_grp_file", advice: "golaunch has one way to map ranks; steer it with --map-by or --rankfile", usual: "round_robin ppr rank_file"},
	{names: "rmaps_base_inherit rmaps_default_inherit", advice: "a spawned job is placed by its own info keys; set map_by and bind_to there", usual: "0"},
	{names: "rmaps_rank_file_physical", advice: "a rankfile's numbers are logical; convert them, and check with --dry-run", usual: "0"},
	{names: "hwloc_base_topo_file hwloc_base_use_topo_file hwloc_use_topo_file rmaps_base_topology",
		advice: "ranks are bound by their host's sysfs; choose their CPUs with --cpu-set or --rankfile"},
	{names: "hwloc_base_mem_alloc_policy hwloc_default_mem_alloc_policy HYDRA_MEMBIND I_MPI_HBW_POLICY I_MPI_HBM_POLICY I_MPI_BIND_NUMA I_MPI_BIND_ORDER",
		advice: "golaunch sets no memory policy; start the program with numactl", usual: "none"},
	{names: "I_MPI_PIN_PROCESSOR_EXCLUDE_LIST I_MPI_PIN_PROCS I_MPI_PIN_AFFINITY_LIST", advice: "choose the ranks' CPUs with --cpu-set, or bind them with --bind-to", unless: bindingFlags + " cpu-set", moot: unpinned},
	{names: "I_MPI_PIN_ORDER", advice: "choose the order of CPUs with --map-by", usual: "compact range", unless: mappingFlags, moot: unpinned},
	{names: "I_MPI_PIN_CELL I_MPI_PIN_UNIT I_MPI_PIN_DOM I_MPI_PIN_DOMAIN_SIZE I_MPI_PIN_GRAIN I_MPI_PIN_SHIFT I_MPI_PIN_OFFSET",
		advice: "size each rank's CPUs with --bind-to, or --map-by slot:PE=N", unless: bindingFlags, moot: unpinned},
	{names: "I_MPI_PIN_RESPECT_CPUSET", advice: "ranks keep to the CPUs that their host allows; ask the scheduler for more", usual: "1"},
	{names: "I_MPI_PIN_RESPECT_HCA", advice: "binding takes no account of network cards; use --cpu-set or --rankfile", usual: "0"},
	{names: "I_MPI_OFFLOAD_PIN I_MPI_OFFLOAD_CELL I_MPI_OFFLOAD_DOMAIN_SIZE", advice: adviceIntelGPUs, usual: "0"},
	{names: "I_MPI_OFFLOAD_DEVICES I_MPI_OFFLOAD_DEVICE_LIST I_MPI_OFFLOAD_CELL_LIST I_MPI_OFFLOAD_DOMAIN", advice: adviceIntelGPUs},
	{names: "orte_daemon_cores orte_progress_thread_cpus", advice: "golaunch does not bind its daemons; keep ranks off some CPUs with --cpu-set"},
	{names: "orte_launch_agent plm_rsh_pass_libpath plm_rsh_chdir", advice: adviceDaemon, usual: "orted prted"},
	{names: "orte_fork_agent odls_base_exec_agent I_MPI_GTOOL", advice: adviceTools},
	{names: "I_MPI_JOB_CHECK_LIBS I_MPI_JOB_TRACE_LIBS", advice: adviceTools, usual: "0"},
	{names: "plm_rsh_delay HYDRA_LAUNCHER_SSH_LIMIT HYDRA_LAUNCHER_SSH_LIMIT_TIME", advice: advicePace, usual: "0", unless: "fan-out"},
	{names: "plm_rsh_num_concurrent", advice: advicePace, usual: "128", unless: "fan-out", moot: coversHosts},
	{names: "routed_radix rml_base_radix I_MPI_HYDRA_BRANCH_COUNT", advice: "the width of the tree of logins is set with --fan-out", usual: "0 -1", unless: "fan-out", moot: coversHosts},
	{names: "orte_startup_timeout I_MPI_JOB_STARTUP_TIMEOUT I_MPI_JOB_IDLE_TIMEOUT", advice: adviceStartLimit, usual: "0 -1"},
	{names: "orte_tmpdir_base orte_local_tmpdir_base orte_remote_tmpdir_base orte_no_session_dirs", advice: adviceTempDir, usual: "/tmp"},
	{names: "orte_set_max_sys_limits opal_set_max_sys_limits", advice: "set limits with ulimit before golaunch: those on stack, core, locked memory and files follow the job", usual: "0"},
	{names: "HYDRA_ENV I_MPI_HYDRA_ENV", advice: "ranks inherit our environment; use --genvnone or --genvlist", usual: "all", unless: "genvnone genvlist"},
	{names: "mca_base_env_list_delimiter", advice: "it is not read from files; set it with --mca, or use semicolons", usual: ";",
		moot: func(o *Options, value string) bool { return o.listDelimiter() == value }},
	{names: "mca_base_envar_file_prefix", advice: "golaunch takes no variables or keys from that file; use -x and --mca"},
	{names: "ess_base_forward_signals ess_hnp_forward_signals", advice: adviceSignals, usual: "all usr1 usr2 sigusr1 sigusr2 sigusr1,sigusr2 sigalrm sigxcpu"},
	{names: "I_MPI_JOB_TIMEOUT_SIGNAL MPIEXEC_TIMEOUT_SIGNAL I_MPI_JOB_ABORT_SIGNAL", advice: adviceSignals, usual: "15"},
	{names: "odls_base_signal_direct_children_only", advice: "signals go to each rank's process group; start its children with setsid", usual: "0"},
	{names: "orte_enable_recovery orte_max_restarts state_base_recoverable state_base_max_restarts state_base_continuous state_base_autorestart state_base_notify_errors",
		advice: adviceRecovery, usual: "0", unless: "with-ft keep-going max-restarts replace-ranks"},
	{names: "orte_report_child_jobs_separately", advice: adviceChildJobs, usual: "0"},
	{names: "orte_server pmix_server_uri I_MPI_HYDRA_NAMESERVER", advice: adviceOneRun},
	{names: "orte_xterm", advice: adviceX11},
	{names: "orte_xml_output orte_xml_file iof_xml_output", advice: adviceXML, usual: "0"},
}

const (
	adviceLauncher  = "hosts are reached by SSH, or by srun under Slurm; use --launcher or --remote-shell"
	adviceIntelGPUs = "golaunch hands out no GPUs of Intel; for NVIDIA's, use --gpus-per-rank"
	advicePace      = "golaunch does not pace its logins; limit those from each host with --fan-out"
)

// coversHosts reports whether a limit on logins is one that the job cannot reach.
func coversHosts(o *Options, limit string) bool {
	n, err := strconv.Atoi(limit)
	return err == nil && n >= o.mostHosts()
}

// staysLocal reports whether a launcher is one for this host alone, and the job names no other.
func staysLocal(o *Options, launcher string) bool {
	return (launcher == "fork" || launcher == "isolated") && o.mostHosts()+len(o.Job.Pins) == 0
}

// mostHosts counts the entries of the job's host lists.
func (o *Options) mostHosts() int {
	hosts := len(o.Job.Hosts)
	for _, s := range o.segments {
		hosts += len(s.Hosts)
	}
	return hosts
}

// unpinned reports whether Intel's pinning is off.
func unpinned(o *Options, _ string) bool {
	_, pin := o.firstSet([]string{"I_MPI_PIN"})
	return isOff(pin)
}
