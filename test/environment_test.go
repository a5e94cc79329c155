//go:build linux

package test

import (
	"fmt"
	"slices"
	"strconv"
	"strings"
	"testing"
)

var awkward = []string{
	"", " ", "two words", `'single' "double"`, "$HOME `id` $(id)", "line\nbreak\n", `back\\slash\`,
	"\xff\xfe not UTF-8", "*", "!!", "a=b=c", ";#&|", "-np", "--", strings.Repeat("long", 10_000),
}

func TestArgumentsArriveUnchanged(t *testing.T) {
	everywhere(t, func(t *testing.T, p place) {
		for rank, d := range p.golaunch(t, 2, append([]string{"probe", "describe"}, awkward...)...).describes(2) {
			if !slices.EqualFunc(d.Args, awkward, func(got []byte, want string) bool { return string(got) == want }) {
				t.Errorf("rank %d got %.40q, want %.40q", rank, d.Args, awkward)
			}
		}
	})
}

func TestVariablesArriveUnchanged(t *testing.T) {
	everywhere(t, func(t *testing.T, p place) {
		var flags, inherited []string
		want := make(map[string]string)
		for i, value := range awkward {
			n := strconv.Itoa(i)
			want["INHERITED"+n], want["NAMED"+n], want["GIVEN"+n] = value, value, value
			inherited = append(inherited, "INHERITED"+n+"="+value, "NAMED"+n+"="+value)
			flags = append(flags, "-x", "NAMED"+n, "-x", "GIVEN"+n+"="+value)
		}
		for _, d := range p.golaunch(t, 2, append(flags, "probe", "describe")...).setenv(inherited...).describes(2) {
			wantVariables(t, d, want)
		}
	})
}

func TestRanksAreToldWhoTheyAre(t *testing.T) {
	everywhere(t, func(t *testing.T, p place) {
		perHost := 4
		if p.remote {
			perHost = 2
		}
		j := p.golaunch(t, 4, "probe", "describe")
		ranks := j.describes(4)
		for rank, d := range ranks {
			want := map[string]string{"GOLAUNCH_RESTART": "0"}
			for names, value := range map[string]int{
				"GOLAUNCH_RANK PMI_RANK PMIX_RANK OMPI_COMM_WORLD_RANK RANK":                      rank,
				"GOLAUNCH_SIZE PMI_SIZE OMPI_COMM_WORLD_SIZE WORLD_SIZE":                          4,
				"GOLAUNCH_LOCAL_RANK MPI_LOCALRANKID OMPI_COMM_WORLD_LOCAL_RANK LOCAL_RANK":       rank % perHost,
				"GOLAUNCH_LOCAL_SIZE MPI_LOCALNRANKS OMPI_COMM_WORLD_LOCAL_SIZE LOCAL_WORLD_SIZE": perHost,
				"GOLAUNCH_HOST_INDEX GROUP_RANK":                                                  rank / perHost,
			} {
				for name := range strings.FieldsSeq(names) {
					want[name] = strconv.Itoa(value)
				}
			}
			for _, name := range []string{"GOLAUNCH_JOB_ID", "PMIX_NAMESPACE", "MASTER_ADDR", "MASTER_PORT"} {
				want[name] = ranks[0].getenv(name)
				if want[name] == "" {
					t.Errorf("rank 0 has no %s", name)
				}
			}
			wantVariables(t, d, want)
			if d.Dir != j.Dir {
				t.Errorf("rank %d runs in %s, want %s", rank, d.Dir, j.Dir)
			}
		}
		next := p.golaunch(t, 1, "probe", "describe").describes(1)[0]
		if id := next.getenv("GOLAUNCH_JOB_ID"); id == ranks[0].getenv("GOLAUNCH_JOB_ID") {
			t.Errorf("two jobs have the id %q", id)
		}
	})
}

var families = map[string]string{
	"own":   "GOLAUNCH_RANK GOLAUNCH_SIZE GOLAUNCH_LOCAL_RANK GOLAUNCH_LOCAL_SIZE GOLAUNCH_HOST_INDEX GOLAUNCH_JOB_ID GOLAUNCH_RESTART GOLAUNCH_ERROR_FILE GOLAUNCH_SOCKET",
	"pmi":   "PMI_FD PMI_RANK PMI_SIZE PMI_HOSTNAME MPI_LOCALRANKID MPI_LOCALNRANKS",
	"pmix":  "PMIX_NAMESPACE PMIX_RANK PMIX_SERVER_URI3 PMIX_HOSTNAME OMPI_COMM_WORLD_RANK OMPI_COMM_WORLD_SIZE OMPI_COMM_WORLD_LOCAL_RANK OMPI_COMM_WORLD_LOCAL_SIZE OMPI_MCA_schizo OMPI_COMMAND OMPI_MCA_orte_precondition_transports",
	"torch": "RANK WORLD_SIZE LOCAL_RANK LOCAL_WORLD_SIZE GROUP_RANK MASTER_ADDR MASTER_PORT TORCHELASTIC_ERROR_FILE TORCHELASTIC_RUN_ID PYTHONUNBUFFERED",
}

func TestFamiliesOfVariablesCanBeNarrowed(t *testing.T) {
	t.Parallel()
	for _, test := range []struct{ flags, variable, want string }{
		{"", "", "own pmi pmix torch"},
		{"--rank-env pmix", "", "pmix"},
		{"--rank-env own", "", "own"},
		{"--rank-env pmi,torch", "", "pmi torch"},
		{"", "own,pmi", "own pmi"},
		{"--rank-env torch", "pmi", "torch"},
	} {
		t.Run(fmt.Sprintf("flags=%s,variable=%s", test.flags, test.variable), func(t *testing.T) {
			j := golaunch(t, strings.Fields(test.flags+" -np 2 probe describe")...)
			if test.variable != "" {
				j.setenv("GOLAUNCH_RANK_ENV=" + test.variable)
			}
			d := j.describes(2)[0]
			for family, names := range families {
				for name := range strings.FieldsSeq(names) {
					if _, got := d.lookup(name); got != slices.Contains(strings.Fields(test.want), family) {
						t.Errorf("%s is set: %v; want the families %s", name, got, test.want)
					}
				}
			}
		})
	}
}

func TestOuterLaunchersIdentityIsRemoved(t *testing.T) {
	everywhere(t, func(t *testing.T, p place) {
		outer := strings.Fields("PMI_FD PMI_RANK PMI_SPAWNED PMIX_NAMESPACE PMIX_RANK OMPI_COMM_WORLD_RANK SLURM_PROCID RANK WORLD_SIZE GOLAUNCH_RANK")
		j := p.golaunch(t, 2, "--rank-env", "own", "probe", "describe")
		for _, name := range outer {
			j.setenv(name + "=77")
		}
		for rank, d := range j.describes(2) {
			for _, name := range outer {
				if d.getenv(name) == "77" {
					t.Errorf("rank %d inherited %s", rank, name)
				}
			}
		}
	})
}

func TestFlagOverridesAnyVariable(t *testing.T) {
	everywhere(t, func(t *testing.T, p place) {
		j := p.golaunch(t, 2, strings.Fields("-x WORLD_SIZE=9 -x HOME=/elsewhere -x COLOUR=red -x DISPLAY probe describe")...)
		for _, d := range j.setenv("COLOUR=blue", "DISPLAY=:7").describes(2) {
			wantVariables(t, d, map[string]string{"WORLD_SIZE": "9", "HOME": "/elsewhere", "COLOUR": "red", "DISPLAY": ":7"})
		}
	})
}

func TestUsersRendezvousIsKept(t *testing.T) {
	everywhere(t, func(t *testing.T, p place) {
		j := p.golaunch(t, 2, "probe", "describe").setenv("MASTER_ADDR=chosen", "MASTER_PORT=1234", "MPIR_CVAR_PMI_VERSION=2")
		for _, d := range j.describes(2) {
			wantVariables(t, d, map[string]string{"MASTER_ADDR": "chosen", "MASTER_PORT": "1234", "MPIR_CVAR_PMI_VERSION": "2"})
		}
	})
}

func TestNestedJobHasItsOwnIdentity(t *testing.T) {
	t.Parallel()
	// Of a family that is off, the inner ranks could only have the outer job's.
	inner := []string{built(t).checked, "-np", "3", "--rank-env", "own,pmi", "probe", "describe"}
	for rank, d := range golaunch(t, with("-np 1", inner)...).describes(3) {
		wantVariables(t, d, map[string]string{"GOLAUNCH_SIZE": "3", "PMI_RANK": strconv.Itoa(rank)})
		for name := range strings.FieldsSeq(families["torch"] + " " + families["pmix"]) {
			if value, ok := d.lookup(name); ok {
				t.Errorf("rank %d has the outer job's %s=%s", rank, name, value)
			}
		}
	}
}

func TestOnlyRemoteRanksKeepTheirLoginsVariables(t *testing.T) {
	everywhere(t, func(t *testing.T, p place) {
		names := strings.Fields("USER HOSTNAME DISPLAY SSH_CONNECTION SSH_TTY XDG_RUNTIME_DIR CUDA_VISIBLE_DEVICES")
		j := p.golaunch(t, 2, "probe", "describe")
		for _, name := range names {
			j.setenv(name + "=head's")
		}
		for rank, d := range j.describes(2) {
			for _, name := range names {
				if got := d.getenv(name); (got == "head's") == p.remote {
					t.Errorf("rank %d has %s=%q", rank, name, got)
				}
			}
			if p.remote {
				user, err := commonUser()
				check(t, err)
				wantVariables(t, d, map[string]string{"USER": user.Name, "HOME": user.Home})
			}
		}
	})
}

func wantVariables(t *testing.T, d description, want map[string]string) {
	t.Helper()
	for name, value := range want {
		if got, ok := d.lookup(name); !ok || got != value {
			t.Errorf("rank %s: %s is %.60q (set: %v), want %.60q", d.getenv("GOLAUNCH_RANK"), name, got, ok, value)
		}
	}
}

func TestProgramIsFoundInAnEmptyEnvironment(t *testing.T) {
	t.Parallel()
	golaunch(t, "echo", "found").within(`unset PATH; exec "$@"`).succeeds().prints("found")
}
