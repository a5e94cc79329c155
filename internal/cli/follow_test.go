package cli

import (
	"cmp"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"testing"
)

// summary describes what a line has made of the job, warnings aside.
func summary(t *testing.T, line string) string {
	t.Helper()
	o := mustPrepare(t, line)
	j := o.Job
	var chosen []string
	for _, pair := range j.ForceEnv {
		if !strings.Contains(pair, "_MCA_") {
			chosen = append(chosen, pair)
		}
	}
	return fmt.Sprint(j.Hosts, j.Pins, j.MapBy, "|", j.BindTo, j.Transport, j.Timeout, j.Grace, j.KeepGoing, j.AllowEarlyExit, j.Stacks, j.FanOut, chosen,
		o.DryRun, o.DisplayMap, o.ReportBindings, o.Output.label != nil, o.Output.timestamp, o.Output.Merge)
}

func TestSettingsOfOtherLaunchersDoWhatTheirFlagsDo(t *testing.T) {
	inFolder(t, map[string]string{"pool": "ash\nelm\n", "ranks": "rank 0=elm\n", "mine.conf": "rmaps_base_bynode=1"})
	for line, flags := range map[string]string{
		"--get-stack-traces":   "--stacks",
		"-hosts-group g[1-2]":  "-H g1,g2",
		"-branch-count 8 -dac": "--fan-out 8 --keep-going",
		"--rtos timeout=5,GET-STACK-TRACES,error-nonzero-status=false,show-progress": "--timeout 5 --stacks --keep-going",
		"PRTE_MCA_rtos=donotlaunch":                                                  "--dry-run",
		"--prtemca rmaps_default_mapping_policy node":                                "--map-by node",
		"--mca rmaps_base_n_pernode 2 -H ash":                                        "-N 2 -H ash",
		"OMPI_MCA_rmaps_base_pernode=true -H ash:2":                                  "-N 1 -H ash:2",
		"OMPI_MCA_rmaps_base_no_schedule_local=1 -H localhost,ash":                   "--nolocal -H localhost,ash",
		"HYDRA_BINDING=hwthread HYDRA_MAPPING=socket":                                "--bind-to hwthread --map-by socket",
		"I_MPI_PIN_DOMAIN=cache3":                                                    "--bind-to l3cache",
		"HYDRA_MAPPING=socket -ppn 2":                                                "--map-by socket -ppn 2",
		"--mca rmaps_base_n_pernode 2 --map-by node -H ash,elm":                      "-N 2 --map-by node -H ash,elm",
		"I_MPI_PIN_DOMAIN=node":                                                      "",
		"--mca hwloc_base_cpu_list 0":                                                "--cpu-set 0",
		"OMPI_MCA_rmaps_ppr_pattern=3:node":                                          "--map-by ppr:3:node",
		"PRTE_MCA_prte_default_dash_host=ash,elm":                                    "-H ash,elm",
		"PRTE_MCA_prte_default_dash_host=ash -H elm":                                 "-H elm",
		"--mca prte_default_hostfile pool --mca prte_set_default_slots 2":            "-H ash:2,elm:2",
		"--mca orte_rankfile ranks":                                                  "--rankfile ranks",
		"--mca plm_ssh_agent 'go there'":                                             "--remote-shell 'go there'",
		"--mca orte_tag_output 1 --mca orte_timestamp_output yes":                    "--tag-output --timestamp-output",
		"OMPI_MCA_orte_allowed_exit_without_sync=1 I_MPI_MPIEXEC_TIMEOUT=9":          "--allow-early-exit --timeout 9",
		"PRTE_MCA_state_base_error_non_zero_exit=0":                                  "--keep-going",
		"OMPI_MCA_mca_base_param_files=absent,mine.conf":                             "--map-by node",
		"OMPI_MCA_rmaps_base_bynode=0 OMPI_MCA_rmaps_base_n_pernode=0 display=map":   "",
		"OMPI_MCA_orte_tag_output=f OMPI_MCA_orte_timestamp_output=2":                "--timestamp-output",
		"OMPI_MCA_plm_rsh_agent=absent:env":                                          "--remote-shell env",
		"OMPI_MCA_rmaps_base_bynode=1 --map-by slot":                                 "--map-by slot",
		"OMPI_MCA_rmaps_base_bynode=1 --mca rmaps_base_bynode 0":                     "",
		"OMPI_MCA_rmaps_base_mapping_policy=node --prtemca mapby ppr:2:node":         "--map-by ppr:2:node",
		"PRTE_MCA_mapby=ppr:2:node --mca rmaps_base_mapping_policy node":             "--map-by node",
		"OMPI_MCA_plm_rsh_agent=inherited --mca plm_ssh_agent typed":                 "--remote-shell typed",
		"OMPI_MCA_hwloc_base_bind_to_core=1 --mca hwloc_default_binding_policy none": "",
	} {
		if got, want := summary(t, line+" true"), summary(t, flags+" true"); got != want {
			t.Errorf("%s gives\n%s, want as for %q:\n%s", line, got, flags, want)
		}
		if w := mustPrepare(t, line+" true").Warnings; w != nil {
			t.Errorf("%s is warned of: %q", line, w)
		}
	}
}

func spelled(name string) string {
	if name == strings.ToUpper(name) {
		return name
	}
	return "PRTE_MCA_" + name
}

func TestEverySettingIsFollowedOrNamedAndNoneRefusesAJob(t *testing.T) {
	inFolder(t, nil)
	for _, s := range slices.Concat(placementSettings, launchSettings, warnedSettings) {
		for flag := range strings.FieldsSeq(s.unless) {
			if lookup("-"+flag) == nil {
				t.Errorf("%s is overridden by %s, which is no flag", s.names, flag)
			}
		}
		for name := range strings.FieldsSeq(s.names) {
			name = spelled(name)
			if flagOfVariable(name) != nil && s.means != "" {
				name = strings.Replace(name, "PRTE", "OMPI", 1)
				name = strings.Replace(name, "_orte_", "_prte_", 1)
			}
			o := mustPrepare(t, name+"=hunter2 -n 1 true")
			said := strings.Join(slices.Concat(o.Warnings, o.Followed), "\n")
			if flagOfVariable(name) == nil && !strings.Contains(said, name) || s.means == "" && (o.Warnings == nil || strings.Contains(said, "hunter2")) {
				t.Errorf("of %s, golaunch says %q", name, said)
			}
		}
	}
}

func TestSettingThatWouldStopAJobGetsAWarningInstead(t *testing.T) {
	inFolder(t, nil)
	for setting, cause := range map[string]string{
		"OMPI_MCA_rmaps_base_no_oversubscribe=1":    "room for 1",
		"'OMPI_MCA_orte_do_not_launch=0 # off'":     "neither yes nor no",
		"HYDRA_BINDING=ib0":                         "cannot bind to",
		"OMPI_MCA_rmaps_base_cpus_per_rank=100000":  "100000 cores",
		"OMPI_MCA_plm_rsh_num_concurrent=few":       "--fan-out",
		"OMPI_MCA_orte_rankfile=absent":             "no such file",
		"I_MPI_MPIEXEC_TIMEOUT=soon":                "is not a time",
		"PRTE_MCA_rmaps_default_mapping_policy=seq": "not supported",
	} {
		line := setting + " OMPI_MCA_orte_tag_output=1 -n 2 true"
		if got, want := summary(t, line), summary(t, "--tag-output -n 2 true"); got != want {
			t.Errorf("%s gives\n%s, want\n%s", line, got, want)
		}
		name, _, _ := strings.Cut(strings.Trim(setting, "'"), "=")
		if w := mustPrepare(t, line).Warnings; len(w) != 1 || !strings.Contains(w[0], name) || !strings.Contains(w[0], cause) {
			t.Errorf("%s: the warnings are %q, want one that says %q", line, w, cause)
		}
	}
}

func TestJobThatGoesOnWithoutASettingStillHasFilesThatWerePipes(t *testing.T) {
	for flag, text := range map[string]string{"--hostfile": "ash\n", "--rankfile": "rank 0=ash\n", "--app": "-H ash true\n"} {
		r, w, err := os.Pipe()
		if err != nil {
			t.Fatal(err)
		}
		t.Cleanup(func() { r.Close() })
		fmt.Fprint(w, text)
		w.Close()
		line := fmt.Sprintf("HYDRA_MAPPING=seq OMPI_MCA_hwloc_base_cpu_list=0 OMPI_MCA_rmaps_base_ranking_policy=node %s /dev/fd/%d", flag, r.Fd())
		if flag != "--app" {
			line += " true"
		}
		o := mustPrepare(t, line)
		if plan, err := o.Job.Plan(); err != nil || len(plan) != 1 || plan[0].Host != "ash" || len(o.Warnings) != 1 {
			t.Errorf("%s: the plan is %v, %v, and the warnings are %q", line, plan, err, o.Warnings)
		}
	}
}

func TestSettingIsNotBlamedForAHostThatIsDownOrAMissingProgram(t *testing.T) {
	for _, flags := range []string{"--remote-shell false -H ash true", "./absent", "--check"} {
		o := mustPrepare(t, "HYDRA_BINDING=hwthread "+flags)
		if o.Job.BindTo != "hwthread" || o.Warnings != nil {
			t.Errorf("%s: ranks are bound to %q, and the warnings are %q", flags, o.Job.BindTo, o.Warnings)
		}
	}
}

func TestOnlyTheHeadOfADetachedJobLogsInToTryASetting(t *testing.T) {
	inFolder(t, nil)
	o, err := Parse([]string{"--detach", "--remote-shell", "sh -c 'touch login'", "-H", "ash", "true"}, []string{"HYDRA_BINDING=core"})
	if err := cmp.Or(err, o.PrepareForHead()); err != nil || exists("login") {
		t.Errorf("the error is %v, and a login was tried: %v", err, exists("login"))
	}
}

func TestDefaultHostsOfAKeyYieldToAnAllocation(t *testing.T) {
	inFolder(t, map[string]string{"pool": "ash\n", "mine.conf": "orte_default_hostfile = pool"})
	var allocation string
	for name, value := range map[string]string{"SLURM_JOB_ID": "7", "SLURM_JOB_NODELIST": "g1", "SLURM_TASKS_PER_NODE": "1"} {
		t.Setenv(name, value)
		allocation += name + "=" + value + " "
	}
	for _, setting := range []string{"OMPI_MCA_mca_base_param_files=mine.conf", "PRTE_MCA_prte_default_dash_host=ash"} {
		o := mustPrepare(t, allocation+setting+" true")
		if hosts := o.Job.Hosts; len(hosts) != 1 || hosts[0].Name != "g1" || o.Warnings != nil {
			t.Errorf("%s: the hosts are %v, and the warnings %q", setting, hosts, o.Warnings)
		}
	}
}

func TestEnvallThatCannotUndoGenvnoneGetsAWarning(t *testing.T) {
	for line, want := range map[string]int{"-genvnone a : -envall b": 1, "-genvall a": 0} {
		if got := mustPrepare(t, line).Warnings; len(got) != want {
			t.Errorf("%s: the warnings are %q", line, got)
		}
	}
}

func TestBindingThatIsNotFollowedGetsAWarning(t *testing.T) {
	for line, want := range map[string]int{
		"-env I_MPI_PIN_DOMAIN socket a":                    1,
		"-env I_MPI_PIN_DOMAIN socket --bind-to socket a":   0,
		"I_MPI_PIN_DOMAIN=socket -x I_MPI_PIN_DOMAIN a":     0,
		"-mca rmaps_base_mapping_policy socket:PE=4 -N 2 a": 1,
	} {
		if got := mustPrepare(t, line).Warnings; len(got) != want {
			t.Errorf("%s: the warnings are %q", line, got)
		}
	}
}

func TestNoWarningForWhatGolaunchDoesAnywayOrSchedulersSet(t *testing.T) {
	for _, line := range []string{
		// Slurm's, Kubeflow's and Horovod's
		"OMPI_MCA_plm_slurm_args=--external-launcher PRTE_MCA_plm_slurm_args=--external-launcher HYDRA_BOOTSTRAP=slurm I_MPI_HYDRA_BOOTSTRAP=slurm " +
			"HYDRA_LAUNCHER_EXTRA_ARGS=--external-launcher I_MPI_HYDRA_BOOTSTRAP_EXEC_EXTRA_ARGS=--external-launcher",
		"OMPI_MCA_orte_keep_fqdn_hostnames=true OMPI_MCA_orte_set_default_slots=2 I_MPI_PERHOST=2 'OMPI_MCA_plm_rsh_args=-o ConnectionAttempts=10'",
		"-mca plm_rsh_no_tree_spawn true -mca plm_rsh_num_concurrent 64 -mca oob_tcp_if_include eth0",
		"OMPI_MCA_rmaps_base_oversubscribe=true PRTE_MCA_rmaps_default_mapping_policy=:oversubscribe HYDRA_BINDING=none HYDRA_MEMBIND=none HYDRA_ENV=all",
		"OMPI_MCA_orte_enable_recovery=false I_MPI_PIN_RESPECT_CPUSET=on OMPI_MCA_plm=^tm I_MPI_PIN=off I_MPI_PIN_ORDER=scatter",
		"I_MPI_PIN_CELL=core --bind-to none",
		"HYDRA_LAUNCHER=fork OMPI_MCA_plm=isolated",
	} {
		if w := mustPrepare(t, line+" true").Warnings; w != nil {
			t.Errorf("%s is warned of: %q", line, w)
		}
	}
}

func TestParameterFilesOfTheUserAreFollowedAndOthersNamed(t *testing.T) {
	inFolder(t, nil)
	dir, _ := os.Getwd()
	dir, _ = filepath.EvalSymlinks(dir)
	for name, text := range map[string]string{
		"kim/.openmpi/mca-params.conf":    "\ufeff# mine\r\nrmaps_base_mapping_policy = slot\r\nrmaps_base_mapping_policy = \"node\"\r\nbtl = ^openib\r\nmca_base_env_list=A=1;B=2",
		"lee/.prte/mca-params.conf":       "\nplm_slurm_args = --mem=1G\n",
		"liv/.openmpi/mca-params.conf":    "-x A=1\n--mca btl self -mca rmaps_base_mapping_policy 'node'\n",
		"mia/.openmpi/mca-params.conf":    "/* no more:\norte_do_not_launch = 1\n*/ /**/ orte_tag_output = 1\npath = /*\norte_default_hostfile = ~/hosts\n",
		"mia/hosts":                       "ash\n",
		"max/.mpiexec.hydra.conf":         "-ppn 2\n",
		"ned/.mpiexec.conf":               "# nothing\n",
		"mpi/bin/ompi_info":               "",
		"mpi/etc/openmpi-mca-params.conf": "rmaps_base_oversubscribe = 1\nhwloc_base_binding_policy = none\nrmaps_base_mapping_policy = ppr:2:node\n",
		"old/etc/prte-default-hostfile":   "ash\n",
	} {
		if err := os.MkdirAll(filepath.Dir(name), 0o755); err != nil {
			t.Fatal(err)
		}
		if err := os.WriteFile(name, []byte(text), 0o644); err != nil {
			t.Fatal(err)
		}
	}
	if err := syscall.Mkfifo("mpiexec.conf", 0o644); err != nil {
		t.Fatal(err)
	}
	path := "PATH=/absent:" + dir + "/mpi/bin"
	for _, test := range []struct{ line, flags, warning string }{
		{"HOME=kim", "--map-by node -genv A=1 -genv B=2", ""},
		{"HOME=kim PRTE_MCA_mapby=ppr:3:node", "--map-by ppr:3:node -genv A=1 -genv B=2", ""},
		{"HOME=kim --noconf", "", ""},
		{"HOME=lee", "", "plm_slurm_args in line 2 of lee/.prte/mca-params.conf has no effect"},
		{"HOME=liv", "--map-by node", "-x in line 1 of liv/.openmpi/mca-params.conf has no effect"},
		{"HOME=mia", "--tag-output -H ash", ""},
		{"HOME=max", "", "max/.mpiexec.hydra.conf has no effect"},
		{"HOME=ned", "", ""},
		{path, "", "line 3 of " + dir + "/mpi/etc/openmpi-mca-params.conf has no effect"},
		{path + " -N 2", "-N 2", ""},
		{path + " HOME=kim", "--map-by node -genv A=1 -genv B=2", ""},
		{"OPAL_PREFIX=old", "", "old/etc/prte-default-hostfile has no effect"},
		{"OPAL_PREFIX=old -H elm", "-H elm", ""},
	} {
		if got, want := summary(t, test.line+" /bin/sh"), summary(t, test.flags+" /bin/sh"); got != want {
			t.Errorf("%s gives\n%s, want\n%s", test.line, got, want)
		}
		w := mustPrepare(t, test.line+" /bin/sh").Warnings
		if len(w) != min(1, len(test.warning)) || !strings.Contains(strings.Join(w, ""), test.warning) {
			t.Errorf("%s: the warnings are %q, want %q", test.line, w, test.warning)
		}
	}
}

func FuzzParameterFileRefusesNoJob(f *testing.F) {
	f.Add("# a\r\norte_tag_output = '1'\nodls_base_sigkill_timeout=\"\nrtos=timeout\n=\nmca_base_env_list=-;\n--mca rtos -x")
	f.Fuzz(func(t *testing.T, text string) {
		inFolder(t, map[string]string{"f": text})
		o, _ := Parse(nil, []string{"OMPI_MCA_mca_base_param_files=f"})
		if err := o.applySettings(); err != nil { // which reaches no host
			t.Fatal(err)
		}
	})
}
