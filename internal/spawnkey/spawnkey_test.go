package spawnkey

import (
	"slices"
	"strings"
	"testing"
)

func read(info string) (k Keys, mapBy string, err error) {
	if k, err = k.With(strings.Fields(info)); err == nil {
		mapBy, _, err = k.MapBy()
	}
	return k, mapBy, err
}

func TestEverySpellingMeansTheSame(t *testing.T) {
	want := Place{Host: "a", HostFile: "b", AddHost: "c", AddHostFile: "d", BindTo: "e", mapBy: "node"}
	for _, info := range []string{
		"host=a hostfile=b add-host=c add-hostfile=d bind_to=e map_by=node",
		"hosts=a machinefile=b add_host=c add_hostfile=d bind-to=e map-by=node",
		"PMIX_HOST=a PMIX_HOSTFILE=b PMIX_ADD_HOST=c PMIX_ADD_HOSTFILE=d PMIX_BINDTO=e PMIX_MAPBY=node",
		"pmix.host=a pmix.hostfile=b pmix.addhost=c pmix.addhostfile=d pmix.bindto=e pmix.mapby=node pmix.mapby=node host=",
	} {
		if k, _, err := read(info); k.Place != want || len(k.Ignored) > 0 || err != nil {
			t.Errorf("%s gave %+v, %v", info, k, err)
		}
		if got := Files(strings.Fields(info)); !slices.Equal(got, []string{"b", "d"}) {
			t.Errorf("%s names the files %q", info, got)
		}
	}
}

func TestKeysAboutMappingBecomeOne(t *testing.T) {
	for info, want := range map[string]string{
		"":                                "slot",
		"map_by=:OVERSUBSCRIBE":           "slot:oversubscribe",
		"pmix.mapby=PPR:2:NODE":           "ppr:2:node",
		"pmix.ppr=2:n":                    "ppr:2:node",
		"ppr=2:socket mapper=ppr":         "ppr:2:socket",
		"npernode=3 map_by=slot:PE=2":     "ppr:3:node:pe=2",
		"pernode=true rank_by=slot":       "ppr:1:node",
		"pernode=false nolocal=0":         "slot",
		"rank_by=node":                    "slot:RANKBY=node",
		"map_by=socket:PE=2 npernode=2":   "socket:pe=2:ppn=2",
		"pmix.cpulist=0,2 pmix.nolocal=1": "slot:pe-list=0,2:nolocal",
		"map_by=node rank_by=node":        "node",
		"pmix.cpuperproc=2 pmix.noover=1": "slot:pe=2:nooversubscribe",
	} {
		if _, got, err := read(info); got != want || err != nil {
			t.Errorf("%s gave %q, %v; want %q", info, got, err, want)
		}
	}
}

func TestKeysAboutPlacementAreRefusedByName(t *testing.T) {
	for info, want := range map[string]string{
		"membind=interleave":          "membind is not supported",
		"arch=arm64":                  "arch is not supported",
		"rank_by=numa":                "rank_by cannot",
		"mapper=seq":                  "mapper cannot",
		"map_by=ppr:2:numa pernode=1": "map_by and pernode conflict",
		"npernode=2 ppr=1:socket":     "ppr and npernode conflict",
		"map_by=node map_by=slot":     "map_by is both",
		"env=A":                       "NAME=VALUE",
	} {
		if _, _, err := read(info); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%s gave %v, want an error with %q", info, err, want)
		}
	}
}

func TestOtherKeysAreLeftForAWarning(t *testing.T) {
	k, _, err := read("soft=0 pmix.stdin=0 pmix.preloadbin=1 hots=a pmix.stdin=none pmix.dispmap=0")
	var got []string
	for _, ignored := range k.Ignored {
		got = append(got, ignored.Key)
	}
	if want := []string{"soft", "ompi_stdin_target", "ompi_preload_binary", "hots"}; !slices.Equal(got, want) || err != nil {
		t.Errorf("got %q, %v; want %q", got, err, want)
	}
}

func TestAProgramsKeysOverrideTheJobs(t *testing.T) {
	shared, _, _ := read("bind_to=core host=a env=A=1")
	k, err := shared.With([]string{"bind_to=none", "env=B=2\nC=3"})
	if k.BindTo != "none" || k.Host != "a" || !slices.Equal(k.Env, []string{"A=1", "B=2", "C=3"}) || err != nil {
		t.Errorf("got %+v, %v", k, err)
	}
}
