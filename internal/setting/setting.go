// Package setting names a job's settings in messages, in the words of whoever
// reads them: as flags for a user of the command, and as fields for a Go program.
package setting

import (
	"fmt"
	"strings"
	"sync/atomic"
)

// One process has one kind of user, so this is the one global of the library.
var asFlags atomic.Bool

// UseFlags makes settings print as flags. The command calls it as it starts,
// and a daemon does if its head has.
func UseFlags() { asFlags.Store(true) }

// UsesFlags reports whether [UseFlags] has been called.
func UsesFlags() bool { return asFlags.Load() }

// A Name is what a setting is called on the command line, and in Go.
type Name struct{ Flag, Field string }

// The settings that messages give advice about.
var (
	AllowEarlyExit  = Name{"--allow-early-exit", "Job.AllowEarlyExit"}
	BindTo          = Name{"--bind-to", "Job.BindTo"}
	Collect         = Name{"--collect", "Job.Collect"}
	CollectTo       = Name{"--collect-to", "Job.CollectTo"}
	CPUSet          = Name{"--cpu-set", "PE-LIST in Job.MapBy"}
	Daemons         = Name{"--daemon", "Job.Daemons"}
	Dir             = Name{"-wdir", "Job.Dir"}
	FaultTolerant   = Name{"--with-ft", "Job.FaultTolerant"}
	ForceEnv        = Name{"-x", "Job.ForceEnv"}
	GPUsPerRank     = Name{"--gpus-per-rank", "Job.GPUsPerRank"}
	Grace           = Name{"--grace", "Job.Grace"}
	HostList        = Name{"-H", "Job.Hosts"}
	Hosts           = Name{"-H or --hostfile", "Job.Hosts"}
	HostTimeout     = Name{"--host-timeout", "Job.HostTimeout"}
	ListedHostsOnly = Name{"--listed-hosts-only", "Job.ListedHostsOnly"}
	LoginEnv        = Name{"--login-env", "Job.LoginEnv"}
	MapBy           = Name{"--map-by", "Job.MapBy"}
	Mapping         = Name{"--map-by, -N and -ppn", "Job.MapBy"}
	MaxRestarts     = Name{"--max-restarts", "Job.MaxRestarts"}
	MinHosts        = Name{"--min-hosts", "Job.MinHosts"}
	NoLocal         = Name{"--nolocal", "NOLOCAL in Job.MapBy"}
	NoTerminal      = Name{"--pty=never", "a nil Job.Terminal"}
	PoolStop        = Name{"--pool-stop", "Pool.Close"}
	RankEnv         = Name{"--rank-env", "Job.RankEnv"}
	RankFile        = Name{"--rankfile", "Job.Pins"}
	Ranks           = Name{"-np", "Program.Ranks"}
	Reconnect       = Name{"--reconnect", "Job.Reconnect"}
	RemoteShellSSH  = Name{"--remote-shell ssh", `Job.Transport = RemoteShell("ssh")`}
	ReplaceRanks    = Name{"--replace-ranks", "Job.ReplaceRanks"}
	Report          = Name{"--report", "Report.Failures"}
	RestartDelay    = Name{"--restart-delay", "Job.RestartDelay"}
	Ship            = Name{"--ship", "Job.Ship"}
	ShipLimit       = Name{"--ship-limit", "Job.ShipLimit"}
	SpareHosts      = Name{"--spare-hosts", "Job.SpareHosts"}
	Stacks          = Name{"--stacks", "Job.Stacks"}
	StallTimeout    = Name{"--stall-timeout", "Job.StallTimeout"}
	Timeout         = Name{"--timeout", "Job.Timeout"}
	Universe        = Name{"--usize", "Job.Universe"}
)

func (n Name) String() string {
	if UsesFlags() {
		return n.Flag
	}
	return n.Field
}

// OfPool returns a message about a pool's own login, with the pool's fields in place of a job's.
func OfPool(text string) string {
	for _, field := range []string{"Daemons", "HostTimeout", "Reconnect", "Transport"} {
		text = strings.ReplaceAll(text, "Job."+field, "Pool."+field)
	}
	return text
}

// With returns the setting with a value, as in --bind-to none.
func (n Name) With(value string) string {
	if UsesFlags() {
		return n.Flag + " " + value
	}
	return fmt.Sprintf("%s = %q", n.Field, value)
}
