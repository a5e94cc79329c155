package rankenv

import (
	"slices"
	"strconv"
	"strings"

	"github.com/golaunch/golaunch/internal/proto"
)

// An Identity is what a rank is told about itself.
type Identity struct {
	Families             []string
	Rank, Size           int
	LocalRank, LocalSize int
	HostIndex, Hosts     int
	Run                  string // the same in every job and attempt of a run
	JobID                string
	Apps                 []proto.App
	App                  int // the rank's own, among Apps
	ErrorFile            string
	SpawnErrors          string
	MasterAddr           string
	MasterPort           int

	Restart, MaxRestarts int
	Spawned              bool
	HostRank             int    // unique among the host's running ranks of all jobs
	HostName             string // what the host calls itself
	HostAlias            string // what the user calls it
	PMIxPort             int
	TempDir              string
	ShmDir               string // a private folder in memory, if the host has one
	Crowded              bool   // the host has more ranks than CPUs
	Bound                bool
	GPUs                 int // how many the rank has to itself, if that is known
}

func (id *Identity) has(family string) bool { return slices.Contains(id.Families, family) }

// Build returns a rank's environment: base, then its identity, then forced.
// Each name appears once, since programs disagree about which of two wins.
func Build(base []string, id *Identity, forced []string) []string {
	const room = 96 // for the identity
	if id.Spawned {
		forced = slices.DeleteFunc(slices.Clone(forced), describesParent)
	}
	b := builder{index: make(map[string]int, len(base)+room), env: make([]string, 0, len(base)+room), forced: forced}
	for _, pair := range base {
		// It would be the same on every host, and Lightning may believe it before GROUP_RANK.
		if id.Hosts == 1 || !id.has("torch") || !strings.HasPrefix(pair, "NODE_RANK=") {
			b.add(pair)
		}
	}
	b.add("PWD=" + id.Apps[id.App].Dir)
	if id.has("own") {
		b.own(id)
	}
	if id.has("pmi") {
		b.pmi(id)
	}
	if id.has("pmix") {
		b.pmix(id)
		b.openMPI(id)
	}
	if id.has("torch") {
		b.torch(id)
	}
	if id.has("pmix") && id.has("torch") {
		b.jax(id)
	}
	if len(b.defaults) > 0 {
		b.add(defaultsVar + "=" + strings.Join(b.defaults, " "))
	}
	b.add(forced...)
	return b.env
}

func (b *builder) own(id *Identity) {
	b.number("GOLAUNCH_RANK", id.Rank)
	b.number("GOLAUNCH_SIZE", id.Size)
	b.number("GOLAUNCH_LOCAL_RANK", id.LocalRank)
	b.number("GOLAUNCH_LOCAL_SIZE", id.LocalSize)
	b.number("GOLAUNCH_HOST_INDEX", id.HostIndex)
	b.number("GOLAUNCH_RESTART", id.Restart)
	b.add("GOLAUNCH_JOB_ID="+id.JobID, "GOLAUNCH_ERROR_FILE="+id.ErrorFile)
	b.add("GOLAUNCH_SPAWN_ERRORS=" + id.SpawnErrors)
}

type builder struct {
	env      []string
	index    map[string]int // by name, into env
	defaults []string
	forced   []string // to be added last
}

func (b *builder) add(pairs ...string) {
	for _, pair := range pairs {
		name := nameOf(pair)
		if i, ok := b.index[name]; ok {
			b.env[i] = pair
		} else {
			b.index[name] = len(b.env)
			b.env = append(b.env, pair)
		}
	}
}

func (b *builder) number(name string, n int) { b.add(name + "=" + strconv.Itoa(n)) }

// chosen returns the value that the user gave a variable that is not one of ours.
func (b *builder) chosen(name string) (value string, ok bool) {
	if value, ok := Lookup(b.forced, name); ok {
		return value, true
	}
	return Lookup(b.env, name)
}

// suggest adds the pairs whose names the user has not set.
func (b *builder) suggest(pairs ...string) {
	for _, pair := range pairs {
		if _, ok := b.index[nameOf(pair)]; !ok {
			b.add(pair)
			b.defaults = append(b.defaults, pair)
		}
	}
}
