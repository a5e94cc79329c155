//go:build linux

package test

import (
	"context"
	"os"
	"os/exec"
	"path"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/golaunch/golaunch/internal/testenv"
	"github.com/golaunch/golaunch/test/internal/tools"
)

// peerSays returns what one of the other launchers' programs prints.
func peerSays(t *testing.T, program string, args ...string) string {
	t.Helper()
	needFiles(t, program)
	ctx, cancel := context.WithTimeout(t.Context(), *patience)
	defer cancel()
	cmd := exec.CommandContext(ctx, program, args...)
	cmd.Env = []string{"PATH=/usr/bin:/bin", "HOME=" + t.TempDir(), "OMPI_ALLOW_RUN_AS_ROOT=1", "OMPI_ALLOW_RUN_AS_ROOT_CONFIRM=1"}
	out, _ := cmd.CombinedOutput() // some fail after their help; namesIn notices if it is missing
	return string(out)
}

// namesIn returns the words in the first group of each match, of which there must be so many.
func namesIn(t *testing.T, text, pattern string, least int) (names []string) {
	t.Helper()
	for _, match := range regexp.MustCompile(pattern).FindAllStringSubmatch(text, -1) {
		names = append(names, strings.FieldsFunc(match[1], func(c rune) bool { return c == '|' || c == '/' })...)
	}
	if len(names) < least {
		t.Fatalf("found only %q in:\n%.2000s", names, text)
	}
	return slices.Compact(slices.Sorted(slices.Values(names)))
}

// ownHelp returns the words of golaunch's full help.
func ownHelp(t *testing.T) []string {
	t.Helper()
	return strings.Fields(strings.NewReplacer(",", " ", "$", "").Replace(golaunch(t, "--help", "all").succeeds().stdout.String()))
}

// firstColumn returns the first cell of each row of the tables in a help text of PRRTE, which wrap within words.
func firstColumn(text string) string {
	var b strings.Builder
	for line := range strings.Lines(text) {
		if cell, ok := strings.CutPrefix(line, "| "); ok {
			cell, _, _ = strings.Cut(strings.ReplaceAll(cell, `" | "`, `" "`), " | ")
			b.WriteString(strings.TrimSpace(cell))
		} else {
			b.WriteString("\n")
		}
	}
	return b.String()
}

// These flags are in no help text that is installed, and were found in the
// launchers' sources, manuals or binaries.
const unlistedFlags = `-amca -arch -bindto -display-comm -display-comm-finalize -file -fwd-environment -gomca -initial-errhandler -mapby
	-no-aggregate-help -parseable -rankby -rtos -soft -stream-buffering -terminate -with-ft
	-binding -enable-auto-cleanup -gpu-subdevs-per-proc -machine -machinelist -machines -output-from -port
	-branch-count -check_mpi -dac -gdba -gpath -grr -noconf -ordered-output -perhost -pmi-connect -rr -trace -tree-width -use-app-topology`

func TestNoFlagOfAnotherLauncherIsUnknown(t *testing.T) {
	t.Parallel()
	testenv.Long(t, "other launchers")
	const atLineStart = `(?m)^ {0,5}(-[\w|/-]+)`
	known := ownHelp(t)
	for peer, flags := range map[string][]string{
		"mpirun 4":  namesIn(t, peerSays(t, "/usr/bin/mpirun.openmpi", "--help", "all"), atLineStart, 150),
		"mpirun 5":  namesIn(t, firstColumn(peerSays(t, tools.Conda("openmpi")+"/bin/prterun", "--help")), `"(-[\w-]+)`, 60),
		"Hydra 4":   namesIn(t, peerSays(t, "/usr/bin/mpiexec.hydra", "-help"), atLineStart, 35),
		"Hydra 5":   namesIn(t, peerSays(t, tools.Conda("mpich")+"/bin/mpiexec", "-help"), atLineStart, 35),
		"Intel MPI": namesIn(t, peerSays(t, tools.Conda("impi")+"/bin/mpiexec.hydra", "-help"), atLineStart, 35),
		"a peer":    strings.Fields(unlistedFlags),
	} {
		t.Logf("%s has %d spellings", peer, len(flags))
		for _, flag := range flags {
			if name := strings.TrimLeft(flag, "-"); !slices.Contains(known, "-"+name) && !slices.Contains(known, "--"+name) {
				t.Errorf("golaunch does not know %s of %s", flag, peer)
			}
		}
	}
}

// harmlessSettings has patterns for the settings that golaunch may pass over, by reason.
var harmlessSettings = map[string]string{
	"the ranks' library obeys them": `mca_*component_* mca_base_abort_on_load_error mca_base_suppress_override_warning orte_base_help_aggregate
		ess_base_stream_buffering ess_singleton_* hwloc_base_mem_bind_failure_action I_MPI_ASYNC_*`,
	"golaunch reads the files that they name": `mca_param_files mca_base_param_file* mca_base_override_param_file HYDRA_CONFIG_FILE`,
	"they are a launcher's own diagnostics": `*_verbose orte_debug* orte_*_debug orte_output_debugger_proctable orte_base_user_debugger orte_daemon_spin
		orte_daemon_fail* orte_execute_quiet orte_report_silent_errors orte_report_events orte_report_launch_progress orte_show_resolved_nodenames
		orte_leave_session_attached orte_map_stddiag_* orte_stat_history_size orte_timeout_for_stack_trace orte_signal orte_stacktrace_output
		orte_silence_shared_fs state_base_check_fds state_base_show_launch_progress plm_slurm_warning ras_gridengine_show_jobid ras_simulator_*
		schizo_* HYDRA_DEBUG HYDRA_USE_DDD HYDRA_USE_STRACE HYDRA_USE_VALGRIND HYDRA_LAUNCHER_SSH_ENABLE_WARNINGS I_MPI_HYDRA_DEBUG I_MPI_HYDRA_GDB_*
		I_MPI_PIN_SHOW_REAL_MASK I_MPI_PIN_UNFOLD_MASK`,
	"they choose or tune the parts of its daemons": `*_priority errmgr ess filem grpcomm hwloc iof odls regx rml routed rtc schizo state
		ess_tool_* filem_* grpcomm_* regx_* rtc_hwloc_vmhole *_output_limit odls_base_*_threads odls_base_cutoff odls_default_maxfd
		prtebacktrace prtedl prtedl_* prtereachable pmix_* orte_no_vm state_novm_select orte_hetero_nodes orte_enable_instant_on_support
		orte_bind_progress_thread_reqd orte_*_session_dir orte_create_session_dirs ras_base_launch_orted_on_hn plm_base_node_regex_threshold
		HYDRA_TOPOLIB I_MPI_HYDRA_TOPOLIB I_MPI_HYDRA_DEMUX I_MPI_HYDRA_PMI_* I_MPI_HYDRA_PROXY_WAIT I_MPI_HYDRA_BSTRAP_KEEP_ALIVE`,
	"they are about the connections that its daemons make back to it": `oob oob_* rml_base_max_retries orte_*_transports orte_fwd_mpirun_port orte_if_*
		orte_net_private_ipv4 MPIEXEC_PORT*RANGE HYDRA_PROXY_RETRY_COUNT HYDRA_HOSTNAME_PROPAGATION HYDRA_USE_LOCALHOST I_MPI_HYDRA_SERVICE_PORT`,
	"they work round what golaunch's logins do not do": `*_assume_same_shell plm_rsh_*_qrsh plm_rsh_*_llspawn
		plm_rsh_pass_environ_mca_params orte_keep_fqdn_hostnames orte_retain_aliases orte_hostname_* orte_do_not_resolve orte_fwd_environment
		*_AUTOFORK I_MPI_JOB_SIGNAL_PROPAGATION`,
	"they serve a setting that gets a warning": `ras_slurm_dyn_allocate_timeout ras_slurm_config_file ras_slurm_enable_rolling_alloc`,
	"a launcher sets them itself":              `orte_ess_* ess_base_nspace ess_base_vpid ess_base_num_procs HYDRA_LAUNCH HYDRA_LAUNCH_END HYDRA_USER_PROVIDED_BINDING`,
}

func isHarmless(name string) bool {
	for _, patterns := range harmlessSettings {
		for pattern := range strings.FieldsSeq(patterns) {
			if matches, _ := path.Match(pattern, name); matches {
				return true
			}
		}
	}
	return false
}

func TestNoSettingOfAnotherLauncherIsPassedOver(t *testing.T) {
	t.Parallel()
	testenv.Long(t, "other launchers")
	inBinary := func(file string) []string {
		needFiles(t, file)
		data, err := os.ReadFile(file)
		check(t, err)
		return namesIn(t, string(data), `\x00((?:HYDRA|MPIEXEC)_[A-Z_]+)\b`, 15)
	}
	// The frameworks that mpirun runs, and not the library.
	const frameworks = "errmgr|ess|filem|grpcomm|hwloc|iof|mca|odls|oob|orte|plm|ras|regx|rmaps|rml|routed|rtc|schizo|state"
	variables := ownHelp(t)
	settings := namesIn(t, golaunch(t, "--help", "settings").succeeds().stdout.String(), `(?m)^  (\w+)$`, 100)
	for _, peer := range []struct {
		name, prefix string
		settings     []string
	}{
		{"mpirun 4", "OMPI_MCA_", namesIn(t, peerSays(t, "/usr/bin/ompi_info", "--all", "--parsable"), `(?m)^mca:(?:`+frameworks+`):\w+:param:(\w+):value:`, 200)},
		{"mpirun 5", "PRTE_MCA_", namesIn(t, peerSays(t, tools.Conda("openmpi")+"/bin/prte_info", "--all"), `"(\w+)"\s+\(current\s+value`, 150)},
		{"Hydra 4", "", inBinary("/usr/bin/mpiexec.hydra")},
		{"Hydra 5", "", inBinary(tools.Conda("mpich") + "/bin/mpiexec.hydra")},
		{"Intel MPI", "", namesIn(t, peerSays(t, tools.Conda("impi")+"/bin/impi_info", "-a"), `(?m)^(I_MPI_(?:HYDRA|JOB|PIN|PERHOST|OFFLOAD_(?:PIN|CELL|DOMAIN|DEVICE))\w*)`, 35)},
	} {
		harmless := 0
		for _, name := range peer.settings {
			older := strings.NewReplacer("prte_", "orte_", "plm_ssh_", "plm_rsh_").Replace(name)
			switch {
			case slices.Contains(variables, peer.prefix+name) || slices.Contains(settings, older):
			case isHarmless(older):
				harmless++
			default:
				t.Errorf("golaunch neither follows nor warns of %s of %s", name, peer.name)
			}
		}
		t.Logf("%s has %d settings, of which %d are harmless", peer.name, len(peer.settings), harmless)
	}
}

func TestSettingsOfOtherLaunchersAreFollowedOrWarnedOf(t *testing.T) {
	t.Parallel()
	j := golaunch(t, with("-v --mca plm_slurm_args --mem=1G", script("echo $GOLAUNCH_RANK"))...)
	j.write("keys", "rmaps_base_n_pernode = 3\norte_tag_output = 1\n").setenv("OMPI_MCA_mca_base_param_files=keys").
		exits(0).prints("[1,0]<stdout>:0", "[1,1]<stdout>:1", "[1,2]<stdout>:2").
		warns("rmaps_base_n_pernode in line 1 of keys stands for -N").warns("OMPI_MCA_plm_slurm_args has no effect", "sbatch")
}

func TestJobThatFailsByAnotherLaunchersSettingNamesIt(t *testing.T) {
	t.Parallel()
	needHosts(t)
	golaunch(t, "-np", "2", "true").write("keys", "orte_default_hostfile = old\n").write("old", "gone.invalid slots=2\n").
		setenv("OMPI_MCA_mca_base_param_files=keys").exits(125).reports("gone.invalid", "orte_default_hostfile in line 1 of keys")
	golaunch(t, "no-such-program").setenv("OMPI_MCA_orte_default_dash_host=node1").exits(127).reports("orte_default_dash_host stands for")
	golaunch(t, "-np", "2", "true").setenv("OMPI_MCA_rmaps_base_mapping_policy=ppr:1:node").exits(125).reports("rmaps_base_mapping_policy stands for --map-by")
	golaunch(t, "-v", "--dry-run", "true").setenv("I_MPI_PERHOST=2", "MPIEXEC_TIMEOUT=60").exits(0).
		reports("I_MPI_PERHOST gives the default of --ppn", "MPIEXEC_TIMEOUT gives the default of --timeout")
	golaunch(t, "-H", "localhost", "no-such-program").setenv("OMPI_MCA_orte_default_hostfile=absent").exits(127).omits("stands for")
	golaunch(t, "-np", "1", "sleep", "60").setenv("I_MPI_MPIEXEC_TIMEOUT=1").exits(124).reports("I_MPI_MPIEXEC_TIMEOUT stands for --timeout")
	golaunch(t, with("-np 1", script("exit 125"))...).setenv("I_MPI_MPIEXEC_TIMEOUT=600").exits(125).omits("I_MPI_MPIEXEC_TIMEOUT")
}
