package cli

// idleFlags are those of other launchers that ask for what golaunch does anyway,
// or that concern only those launchers' own workings.
var idleFlags = []flag{
	{names: "allow-run-as-root", help: "root needs no permission"},
	{names: "genvall envall", also: "fwd-environment", help: "ranks get our environment anyway",
		set: on(func(o *Options) *bool { return &o.envAll })},
	{names: "q quiet", also: "silent-abort no-aggregate-help no-ready-msg", help: "golaunch is silent unless something fails"},
	{names: "noprefix", also: "no-app-prefix disable-x disable-hostname-propagation disable-recovery do-not-resolve novm",
		help: "these turn off what golaunch does not do"},
	{names: "enable-hostname-propagation", also: "leave-session-attached fwd-mpirun-port use-regexp enable-instant-on-support pmi-aggregate pmi-noaggregate",
		help: "a matter of other launchers' daemons"},
	{names: "demux", also: "topolib pmi-connect personality monitor-interval monitor_interval", value: "NAME", help: "the same, with a value"},
	{names: "hetero-nodes", also: "hybrid-hosts", help: "each host has its own topology and PATH anyway"},
	{names: "cleanup", also: "enable-auto-cleanup print-all-exitcodes", help: "hosts are always cleaned, and failures always reported"},
	{names: "report-state-on-timeout", also: "show-progress", help: "timeouts and slow launches are always explained"},
}

// refusedFlags are those of other launchers that golaunch cannot honour.
var refusedFlags = []flag{
	{names: "machine", refusal: "it names a list of hosts in MPICH, and a file in Intel MPI; use --hosts or --hostfile"},
	{names: "add-host", also: "add-hostfile max-vm-size", refusal: "a job has the hosts that are named; choose them with -H or --hostfile"},
	{names: "order-nodes", refusal: "hosts are filled in the order of their list; sort that"},
	{names: "rankmap", also: "cf cartofile use-app-topology", refusal: "to place each rank by hand, use --rankfile"},
	{names: "cpu-bind", refusal: "use --bind-to, or --rankfile for each rank's own CPUs"},
	{names: "slot-list", also: "binding", refusal: "it has no meaning that launchers agree on; use --cpu-set, --bind-to or --rankfile"},
	{names: "membind", refusal: "golaunch sets no memory policy; start the program through numactl"},
	{names: "soft", also: "arch file pset", refusal: "a program has only the ranks and hosts that are named; use -n, -H or --app"},
	{names: "gpu-subdevs-per-proc", refusal: "golaunch hands out NVIDIA's GPUs and MIG devices alone; use --gpus-per-rank"},
	{names: "gpu-support", refusal: "golaunch does not tell MPI whether to use GPUs; try --memory-alloc-kinds"},
	{names: "envlist", also: "envnone envexcl genvexcl", refusal: "all programs inherit one environment; use --genvlist or --genvnone, and --env"},
	{names: "unset-env", also: "prepend-env append-env", refusal: "golaunch sets whole values; use -x NAME=VALUE, or start the program with env"},
	{names: "path", also: "gpath", refusal: "programs are looked up on the ranks' PATH; set it with -x, or give the program's full name"},
	{names: "pmix-prefix", also: "app-pmix-prefix", refusal: "golaunch has its own PMIx server; use --prefix or -x for the ranks' libraries"},
	{names: "set-cwd-to-session-dir", refusal: "ranks start in our working directory; name another with --wdir"},
	{names: "tmpdir", refusal: adviceTempDir},
	{names: "index-argv-by-rank", refusal: "a program's name is passed on as it is; ranks find their number in GOLAUNCH_RANK"},
	{names: "launch-agent", also: "prefork", refusal: adviceDaemon},
	{names: "localhost", also: "pmi-port port pmi_args", refusal: "daemons find the head by themselves, and ranks inherit their connection for PMI; drop it"},
	{names: "forward-signals", refusal: adviceSignals},
	{names: "spawn-timeout", refusal: adviceStartLimit},
	{names: "report-child-jobs-separately", refusal: adviceChildJobs},
	{names: "tune", also: "am amca", refusal: "golaunch reads no such files of settings; use --mca and -x"},
	{names: "xterm", also: "enable-x", refusal: adviceX11},
	{names: "debug", also: "debugger tv tva gdb gdba gdb-ia gdb-args idb stop-on-exec stop-in-init stop-in-app output-proctable",
		refusal: "golaunch has no debugger interface; run the debugger as the program, with --interactive, or attach one with --enter"},
	{names: "gtool", also: "gtoolfile aps mps trace trace-pt2pt trace-collectives trace-imbalance trace_imbalance check-mpi check_mpi", refusal: adviceTools},
	{names: "debug-daemons", also: "d debug-devel debug-daemons-file profile report-events", refusal: "use -v for a log of the launcher and its daemons"},
	{names: "display-devel-map", also: "display-diffable-map display-devel-allocation display-topo prot", refusal: "use --display-map, or --report-bindings"},
	{names: "xml", also: "xml-file p parseable parsable", refusal: adviceXML},
	{names: "ordered-output", also: "output-from", refusal: "every rank's lines are printed whole, as they come; sort or choose them with -l or --output-filename"},
	{names: "report-pid", also: "set-sid keepalive", refusal: "leave that to the shell, with $! or setsid; golaunch --status lists your jobs"},
	{names: "ompi-server", also: "nameserver hnp dvm report-uri system-server singleton terminate", refusal: adviceOneRun},
	{names: "enable-recovery", also: "continuous", refusal: adviceRecovery},
	{names: "rmk", refusal: adviceScheduler},
}

// refusedTorchrunFlags are the same of torchrun.
var refusedTorchrunFlags = []flag{
	{names: "node-rank", also: "node_rank rdzv-endpoint rdzv_endpoint rdzv-backend rdzv_backend rdzv-id rdzv_id rdzv-conf rdzv_conf local-addr local_addr",
		refusal: "it is for one torchrun on each host; run golaunch once, as in golaunch -H node1,node2 --nproc-per-node gpu fit.py"},
	{names: "role", also: "run-path run_path start-method start_method local-ranks-filter local_ranks_filter numa-binding numa_binding " +
		"event-log-handler event_log_handler log-line-prefix-template log_line_prefix_template logs-specs logs_specs " +
		"duplicate-stdout-filters duplicate_stdout_filters duplicate-stderr-filters duplicate_stderr_filters " +
		"signals-to-handle signals_to_handle virtual-local-rank virtual_local_rank print-completion print_completion",
		refusal: "it is a flag of torchrun that golaunch lacks; see -l, --bind-to and docs/migrating.md"},
	{names: "master-addr", also: "master_addr master-port master_port", refusal: "it is a flag of torchrun; golaunch chooses both, unless -x sets MASTER_ADDR or MASTER_PORT"},
}

// What a refused flag has in common with a setting that gets a warning.
const (
	adviceChildJobs  = "a spawned job's failure is the run's; see --keep-going, and --report for each job's result"
	adviceDaemon     = "golaunch brings its own daemon; see --daemon and --remote-shell"
	adviceOneRun     = "separate runs cannot meet; start the programs in one, with : between them"
	adviceRecovery   = "see --replace-ranks, --with-ft, --keep-going and --max-restarts"
	adviceScheduler  = "the scheduler is recognised by its variables; name hosts with -H to override it"
	adviceSignals    = "USR1, USR2, ALRM and XCPU are always passed on, and a job is ended with TERM and then KILL; see --grace"
	adviceStartLimit = "the launch has no time limit of its own; use --timeout, --stall-timeout or --host-timeout"
	adviceTempDir    = "a job's files go where golaunch's own TMPDIR says, and on other hosts that of a login; set those"
	adviceTools      = "golaunch wraps no tool round the ranks; put it before the program, or set LD_PRELOAD with -x"
	adviceX11        = "golaunch forwards no X11 display; try --output-filename for each rank's output, or --interactive for a debugger"
	adviceXML        = "golaunch writes no XML; use --tag-output and --report"
)
