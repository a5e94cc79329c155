package rankenv

import (
	"slices"
	"strconv"
	"strings"

	"github.com/golaunch/golaunch/internal/proto"
)

// An Identity is what the ranks of one program on one host are all told.
type Identity struct {
	Families         []string
	Size, LocalSize  int
	HostIndex, Hosts int
	Run              string // the same in every job and attempt of a run
	JobID            string
	Apps             []proto.App
	App              int // the rank's own, among Apps
	SpawnErrors      string
	MasterAddr       string
	MasterPort       int

	Restart, MaxRestarts int
	Spawned              bool
	HostName             string // what the host calls itself
	HostAlias            string // what the user calls it
	PMIxPort             int
	TempDir              string
	ShmDir               string // a private folder in memory, if the host has one
	Crowded              bool   // the host has more ranks than CPUs
	Bound                bool
	GPUs                 int // how many the rank has to itself, if that is known
}

// Own is what each of those ranks is told of itself.
type Own struct {
	Rank, LocalRank   int
	HostRank          int // unique among the host's running ranks of all jobs
	Restart           int // the job's, and the rank's own
	ErrorFile, Socket string
}

func (o Own) rank() string      { return strconv.Itoa(o.Rank) }
func (o Own) localRank() string { return strconv.Itoa(o.LocalRank) }
func (o Own) hostRank() string  { return strconv.Itoa(o.HostRank) }
func (o Own) restart() string   { return strconv.Itoa(o.Restart) }
func (o Own) socket() string    { return o.Socket }
func (o Own) errorFile() string { return o.ErrorFile }

func (id *Identity) has(family string) bool { return slices.Contains(id.Families, family) }

// A Template is the environment of the ranks of one program on one host. To build
// it anew for each would be a twentieth of a launch.
type Template struct {
	env   []string
	index map[string]int // by name, into env
	own   []ownVariable
}

type ownVariable struct {
	name  string
	value func(Own) string
}

// For returns a rank's environment, in which forced has the last word.
// Each name appears once, since programs disagree about which of two wins.
func (t *Template) For(own Own, forced []string) []string {
	env := slices.Clone(t.env)
	for _, v := range t.own {
		env[t.index[v.name]] = v.name + "=" + v.value(own)
	}
	for _, pair := range forced {
		if i, ok := t.index[nameOf(pair)]; ok {
			env[i] = pair
		} else {
			env = append(env, pair)
		}
	}
	return env
}

// NewTemplate returns one of base, then the identity, then forced.
func NewTemplate(base []string, id *Identity, forced []string) *Template {
	const room = 96 // for the identity
	if id.Spawned {
		forced = slices.DeleteFunc(slices.Clone(forced), describesParent)
	}
	b := builder{Template: Template{index: make(map[string]int, len(base)+room), env: make([]string, 0, len(base)+room)}, forced: forced}
	for _, pair := range base {
		// It would be the same on every host, and Lightning may believe it before GROUP_RANK.
		if id.Hosts == 1 || !id.has("torch") || !strings.HasPrefix(pair, "NODE_RANK=") {
			b.add(pair)
		}
	}
	b.add("PWD=" + id.Apps[id.App].Dir)
	if id.has("own") {
		b.golaunch(id)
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
	return &b.Template
}

func (b *builder) golaunch(id *Identity) {
	b.forEach("GOLAUNCH_RANK", Own.rank)
	b.number("GOLAUNCH_SIZE", id.Size)
	b.forEach("GOLAUNCH_LOCAL_RANK", Own.localRank)
	b.number("GOLAUNCH_LOCAL_SIZE", id.LocalSize)
	b.number("GOLAUNCH_HOST_INDEX", id.HostIndex)
	b.forEach("GOLAUNCH_RESTART", Own.restart)
	b.add("GOLAUNCH_JOB_ID=" + id.JobID)
	b.forEach("GOLAUNCH_ERROR_FILE", Own.errorFile)
	b.forEach("GOLAUNCH_SOCKET", Own.socket)
	b.add("GOLAUNCH_SPAWN_ERRORS=" + id.SpawnErrors)
}

type builder struct {
	Template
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

// forEach adds a variable whose value is each rank's own.
func (b *builder) forEach(name string, value func(Own) string) {
	b.add(name + "=")
	if _, forced := Lookup(b.forced, name); !forced {
		b.own = append(b.own, ownVariable{name, value})
	}
}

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
