package rankenv

import (
	"slices"
	"strings"
	"testing"

	"github.com/golaunch/golaunch/internal/jobmap"
	"github.com/golaunch/golaunch/internal/proto"
)

func identity(families ...string) *Identity {
	return &Identity{
		Families: families, Size: 8, LocalSize: 4, HostIndex: 2,
		Hosts: 3, Run: "run", Apps: []proto.App{{Ranks: 3, Args: []string{"first"}}, {Ranks: 5, Args: []string{"/bin/second", "-v"}, Dir: "/dir"}}, App: 1,
		JobID: "job", MasterAddr: "10.0.0.1", MasterPort: 29500,
	}
}

// build returns the environment of rank 5.
func build(base []string, id *Identity, forced []string) []string {
	return NewTemplate(base, id, forced).For(Own{Rank: 5, LocalRank: 1, ErrorFile: "/error"}, nil)
}

func TestRanksOfOneTemplateDifferOnlyInWhatIsTheirOwn(t *testing.T) {
	template := NewTemplate([]string{"RANK=9", "MASK=all"}, identity(Families...), []string{"LOCAL_RANK=7"})
	first := template.For(Own{Rank: 1, LocalRank: 1, ErrorFile: "/1"}, []string{"MASK=0", "EXTRA=1"})
	second := template.For(Own{Rank: 2, LocalRank: 2, HostRank: 3, ErrorFile: "/2"}, nil)
	checkHas(t, first, "RANK=1 PMI_RANK=1 LOCAL_RANK=7 TORCHELASTIC_ERROR_FILE=/1 MASK=0 EXTRA=1")
	checkHas(t, second, "RANK=2 PMIX_RANK=2 LOCAL_RANK=7 MPI_LOCALRANKID=2 OMPI_COMM_WORLD_NODE_RANK=3 GOLAUNCH_ERROR_FILE=/2 MASK=all")
	if len(first) != len(second)+1 {
		t.Errorf("got %q and %q", first, second)
	}
}

func checkHas(t *testing.T, env []string, pairs string) {
	t.Helper()
	for pair := range strings.FieldsSeq(pairs) {
		if !slices.Contains(env, pair) {
			t.Errorf("%s is missing from %q", pair, env)
		}
	}
}

func TestEachFamilySetsItsOwnVariablesOnly(t *testing.T) {
	promised := map[string]string{
		"own": `GOLAUNCH_RANK=5 GOLAUNCH_SIZE=8 GOLAUNCH_LOCAL_RANK=1 GOLAUNCH_LOCAL_SIZE=4
			GOLAUNCH_HOST_INDEX=2 GOLAUNCH_JOB_ID=job GOLAUNCH_RESTART=0 GOLAUNCH_ERROR_FILE=/error`,
		"pmi":  "PMI_FD=6 PMI_RANK=5 PMI_SIZE=8 MPI_LOCALRANKID=1 MPI_LOCALNRANKS=4",
		"pmix": "PMIX_RANK=5 OMPI_COMM_WORLD_RANK=5 OMPI_NUM_APP_CTX=2 OMPI_COMMAND=second OMPI_ARGV=-v OMPI_MCA_initial_wdir=/dir",
		"torch": `GROUP_WORLD_SIZE=3 ROLE_RANK=5 TORCHELASTIC_RUN_ID=run PYTHONUNBUFFERED=1 RANK=5 WORLD_SIZE=8 LOCAL_RANK=1 LOCAL_WORLD_SIZE=4 GROUP_RANK=2
			MASTER_ADDR=10.0.0.1 MASTER_PORT=29500 TORCHELASTIC_ERROR_FILE=/error`,
	}
	for family, pairs := range promised {
		checkHas(t, build(nil, identity(family), nil), pairs)
		others := slices.DeleteFunc(slices.Clone(Families), func(f string) bool { return f == family })
		for _, pair := range build(nil, identity(others...), nil) {
			if slices.Contains(strings.Fields(pairs), pair) {
				t.Errorf("%s is set without the family %s", pair, family)
			}
		}
	}
}

func TestForcedBeatsIdentityWhichBeatsInherited(t *testing.T) {
	base := []string{"A=1", "A=2", "PWD=/old", "RANK=9", "MASTER_PORT=1234", "B=\xff\n=", "EMPTY="}
	env := build(base, identity(Families...), []string{"WORLD_SIZE=1", "MASTER_ADDR=ash"})
	checkHas(t, env, "A=2 PWD=/dir RANK=5 MASTER_PORT=1234 WORLD_SIZE=1 MASTER_ADDR=ash EMPTY=")
	if got, _ := Lookup(env, "B"); got != "\xff\n=" {
		t.Errorf("B is %q", got)
	}
	seen := make(map[string]bool)
	for _, pair := range env {
		if seen[nameOf(pair)] {
			t.Errorf("%s appears twice", nameOf(pair))
		}
		seen[nameOf(pair)] = true
	}
}

func TestANestedLauncherInheritsOnlyWhatTheUserSet(t *testing.T) {
	for _, c := range []struct{ base, forced []string }{
		{base: []string{"A=1"}},
		{base: []string{"MASTER_ADDR=ash", "MASTER_PORT=1234"}},
		{forced: []string{"MASTER_PORT=1234"}},
	} {
		got := slices.Sorted(slices.Values(Inherit(build(c.base, identity(Families...), c.forced))))
		if want := slices.Concat(c.base, c.forced, []string{"PWD=/dir"}); !slices.Equal(got, want) {
			t.Errorf("it inherits %q, want %q", got, want)
		}
	}
}

func TestOtherLaunchersIdentitiesGoAndTheirSettingsStay(t *testing.T) {
	settings := []string{"SLURM_JOB_ID=7", "OMPI_MCA_btl=tcp", "PMIX_MCA_gds=hash", "RANKING=1"}
	env := append(strings.Fields("SLURM_PROCID=3 SLURM_STEP_ID=0 OMPI_COMM_WORLD_RANK=3 PMIX_SERVER_URI4=x PMI_PORT=h:1"), settings...)
	before := slices.Clone(env)
	if got := Inherit(env); !slices.Equal(got, settings) {
		t.Errorf("got %q, want %q", got, settings)
	}
	if !slices.Equal(env, before) {
		t.Error("the caller's slice was changed")
	}
}

func TestDefaultsYieldToTheUser(t *testing.T) {
	for _, c := range []struct{ user, name, want string }{
		{"PYTHONUNBUFFERED=", "PYTHONUNBUFFERED", ""},
		{"NCCL_ASYNC_ERROR_HANDLING=0", "TORCH_NCCL_ASYNC_ERROR_HANDLING", ""},
		{"JAX_COORDINATOR_PORT=1234", "JAX_COORDINATOR_ADDRESS", "10.0.0.1:1234"},
		{"JAX_COORDINATOR_ADDRESS=ash:1", "JAX_COORDINATOR_ADDRESS", "ash:1"},
		{"OMPI_MCA_orte_precondition_transports=key", "OMPI_MCA_orte_precondition_transports", "key"},
	} {
		id, user := identity(Families...), []string{c.user}
		for _, env := range [][]string{build(user, id, nil), build(nil, id, user)} {
			if got, _ := Lookup(env, c.name); got != c.want {
				t.Errorf("with %s, %s is %q, want %q", c.user, c.name, got, c.want)
			}
		}
	}
}

func TestJAXIsToldOfItsCoordinatorAndOfAMask(t *testing.T) {
	id := identity(Families...)
	id.MasterAddr, id.GPUs = "fd00::1", 2
	checkHas(t, build(nil, id, nil), "JAX_COORDINATOR_ADDRESS=[fd00::1]:62269 JAX_LOCAL_DEVICE_IDS=0,1")
	for master := range 1 << 16 {
		if port := CoordinatorPort(master); port == master || port < 61440 || port > 65535 {
			t.Fatalf("MASTER_PORT %d gives %d", master, port)
		}
	}
}

func TestOnlyAnAddressInTheHostListChoosesMPICHsNetwork(t *testing.T) {
	for alias, want := range map[string]string{"10.1.0.7": "10.1.0.7", "127.0.0.1": "ash", "localhost": "ash", "gpu-box": "ash"} {
		id := identity("pmi")
		id.HostName, id.HostAlias = "ash", alias
		checkHas(t, build(nil, id, nil), "PMI_HOSTNAME="+want)
	}
}

func TestSpawnedJobKeepsItsRunsKeyButNotItsParentsDescription(t *testing.T) {
	id := identity(Families...)
	id.Spawned = true
	key := "OMPI_MCA_orte_precondition_transports=" + fabricKey(id.Run)
	env := build(nil, id, []string{key, "OMPI_MCA_initial_wdir=/parent", "OMPI_MCA_orte_ess_num_procs=1"})
	checkHas(t, env, key+" OMPI_MCA_initial_wdir=/dir")
	if got, ok := Lookup(env, "OMPI_MCA_orte_ess_num_procs"); ok {
		t.Errorf("it has its parent's size, %s", got)
	}
	if got := Inherit(env); !slices.Equal(got, []string{"PWD=/dir"}) {
		t.Errorf("a nested launcher inherits %q", got)
	}
}

func TestRemoteRanksKeepWhatDescribesTheirOwnLogin(t *testing.T) {
	head := strings.Fields("PATH=/head HOME=/head DISPLAY=:0 SSH_AUTH_SOCK=/head CUDA_VISIBLE_DEVICES=0")
	login := strings.Fields("PATH=/login HOME=/login SSH_CLIENT=login OTHER=login")
	if got, want := Relocate(head, login), strings.Fields("PATH=/head HOME=/login SSH_CLIENT=login"); !slices.Equal(got, want) {
		t.Errorf("got %q, want %q", got, want)
	}
}

func TestLookupTakesTheLastEntryOfExactlyThatName(t *testing.T) {
	env := []string{"A=1", "A=2=3", "AB=4", "BARE"}
	for name, want := range map[string]string{"A": "2=3", "BARE": ""} {
		if got, ok := Lookup(env, name); !ok || got != want {
			t.Errorf("%s is %q, %v; want %q", name, got, ok, want)
		}
	}
	if got, ok := Lookup(env, "B"); ok {
		t.Errorf("B is %q", got)
	}
}

func TestOnlyAJobTooLargeToDescribeDoesWithoutReordering(t *testing.T) {
	for size, want := range map[int]string{jobmap.MaxDescribed: "", jobmap.MaxDescribed + 1: "^treematch"} {
		id := identity("pmix")
		id.Size = size
		if got, _ := Lookup(build(nil, id, nil), "OMPI_MCA_topo"); got != want {
			t.Errorf("with %d ranks, OMPI_MCA_topo is %q, want %q", size, got, want)
		}
	}
}

func TestOnlyTorchOnSeveralHostsLosesAnInheritedNodeRank(t *testing.T) {
	alone := identity("torch")
	alone.Hosts = 1
	for id, want := range map[*Identity]bool{identity("torch"): false, identity("own"): true, alone: true} {
		if _, got := Lookup(build([]string{"NODE_RANK=1"}, id, nil), "NODE_RANK"); got != want {
			t.Errorf("with %v on %d hosts, it is kept: %v", id.Families, id.Hosts, got)
		}
	}
}

func TestLoneRankHasNoRunID(t *testing.T) {
	id := identity("torch")
	id.Size = 1
	if _, ok := Lookup(build(nil, id, nil), "TORCHELASTIC_RUN_ID"); ok {
		t.Error("Lightning would not start its own processes")
	}
}

func TestJAXMeetsAtTheUsersMasterAddress(t *testing.T) {
	checkHas(t, build([]string{"MASTER_ADDR=fast0"}, identity("pmix", "torch"), nil), "JAX_COORDINATOR_ADDRESS=fast0:62269")
}
