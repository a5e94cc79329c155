package cli

import (
	"cmp"
	"errors"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/golaunch/golaunch/internal/cli/status"
	"github.com/golaunch/golaunch/internal/lease"
	"github.com/golaunch/golaunch/internal/words"
	"github.com/golaunch/golaunch/launcher"
)

const defaultPoolIdle = 10 * time.Minute

var poolFlags = []flag{
	{names: "pool", env: "GOLAUNCH_POOL", value: "NAME", help: "keep the hosts logged in, and share them with other jobs that name this pool",
		set: func(o *Options, v string) error { o.Pool = v; return checkPoolName(v, true) }},
	{names: "pool-idle", value: "TIME", help: "how long a pool that this job starts stays without a job (default: 10m)",
		set: (*Options).setPoolIdle},
	{names: "pool-stop", value: "NAME", help: "end a pool and its jobs, and wait",
		set: func(o *Options, v string) error {
			o.PoolStop = v
			return cmp.Or(checkPoolName(v, false), o.onCommandLine())
		}},
}

// Pooling is what those flags ask for.
type Pooling struct {
	Pool, PoolStop string
	poolIdle       time.Duration
	offered        []launcher.Host

	// Session is with the pool, if that was running when the job was prepared.
	Session *lease.Session

	// PoolIsElsewhere keeps Prepare from a pool of this host, for a job whose head
	// will be on another. There SentDaemons has the names that --daemon gave.
	PoolIsElsewhere bool
	SentDaemons     []string
}

// maxPoolName leaves room for a folder in the address of a socket.
const maxPoolName = 40

func checkPoolName(name string, mayBeEmpty bool) error {
	const allowed = "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789._-"
	if name == "" && !mayBeEmpty || len(name) > maxPoolName || strings.Trim(name, allowed) != "" || strings.HasPrefix(name, "-") {
		return fmt.Errorf("%.80q cannot name a pool; use up to %d letters, digits, dots, underscores and inner dashes", name, maxPoolName)
	}
	return nil
}

func (o *Options) setPoolIdle(v string) (err error) {
	if o.poolIdle, err = duration(v); err == nil && o.poolIdle < 100*time.Millisecond {
		return errors.New("the least is 100ms; end a pool at once with --pool-stop")
	}
	return err
}

// CheckPoolStop refuses what cannot go with --pool-stop.
func (o *Options) CheckPoolStop() error {
	if len(o.segments) > 0 || o.AsksAboutJob() || o.Detach {
		return errors.New("--pool-stop needs a command of its own; drop the rest")
	}
	if err := o.refuseJobFlags("--pool-stop"); err != nil { // a pool that is not stopped would be worse
		o.Warnings = append(o.Warnings, err.Error())
	}
	return nil
}

func (o *Options) findPool() (err error) {
	if o.Pool == "" && o.poolIdle != 0 {
		return errors.New("--pool-idle goes with --pool or GOLAUNCH_POOL; name the pool")
	} else if o.Pool != "" && !o.PoolIsElsewhere {
		o.Session, err = status.JoinPool(o.Pool, nil)
	}
	return err
}

func (o *Options) poolHosts() (hosts []launcher.Host) {
	for _, h := range o.Session.Hosts {
		hosts = append(hosts, launcher.Host(h.Host))
	}
	return hosts
}

// loginAsPool gives a job the pool's remote shell, unless it says how to log in.
// The job makes logins itself for --check, and to spares that the pool lacks.
func (o *Options) loginAsPool() {
	shell, _ := splitWords(o.Session.Settings["--remote-shell"]) // PoolSettings has quoted it
	if len(shell) > 0 && o.RemoteShell() == nil && o.access.launcher == "" {
		o.Job.Transport = launcher.RemoteShell(shell...)
	}
}

// A PoolSpec is what the process of a pool is told by the job that starts it.
type PoolSpec struct {
	Name        string
	Idle        time.Duration
	Settings    map[string]string // as in PoolSettings
	RemoteShell []string
	Scheduler   bool   // its transport is the allocation's
	Head        string // what the job's caller calls this host, if that is on another

	Hosts                                []launcher.Host
	FanOut                               int
	HostTimeout, Reconnect, WaitForHosts time.Duration
	Daemons                              []string
}

// PoolSpec describes a pool with the hosts of the prepared job, and its way of logging in.
func (o *Options) PoolSpec() *PoolSpec {
	j := o.Job
	return &PoolSpec{
		Name: o.Pool, Idle: cmp.Or(o.poolIdle, defaultPoolIdle), Settings: o.PoolSettings(), RemoteShell: o.RemoteShell(), Scheduler: o.access.byScheduler,
		Hosts: o.offered, FanOut: j.FanOut, HostTimeout: j.HostTimeout, Reconnect: j.Reconnect, WaitForHosts: j.WaitForHosts, Daemons: j.Daemons,
	}
}

// PoolSettings returns, by flag, the values that only the job that starts a pool can give it.
func (o *Options) PoolSettings() map[string]string {
	j, settings := o.Job, make(map[string]string)
	for flag, value := range map[string]time.Duration{"--pool-idle": o.poolIdle, "--reconnect": j.Reconnect, "--wait-for-hosts": j.WaitForHosts} {
		if value != 0 {
			settings[flag] = value.String()
		}
	}
	daemons := j.Daemons
	if o.SentDaemons != nil {
		daemons = o.SentDaemons
	}
	for flag, list := range map[string][]string{"--remote-shell": o.RemoteShell(), "--daemon": daemons} {
		if len(list) > 0 {
			settings[flag] = words.Command(list)
		}
	}
	if j.FanOut != 0 {
		settings["--fan-out"] = strconv.Itoa(j.FanOut)
	}
	if o.access.launcher == "ssh" {
		settings["--launcher"] = o.access.launcher
	}
	return settings
}

// offer records the hosts that a pool would have, were this job to start it: all
// that the job could use, with the slots of the first list that has each.
func (o *Options) offer(lists ...[]launcher.Host) {
	seen := make(map[launcher.Host]bool)
	for _, list := range lists {
		key := func(h launcher.Host) launcher.Host {
			return launcher.Host{Name: strings.ToLower(h.Name), User: h.User, Port: h.Port}
		}
		fresh := slices.DeleteFunc(slices.Clone(list), func(h launcher.Host) bool { return seen[key(h)] })
		for _, h := range fresh {
			seen[key(h)] = true
		}
		o.offered = append(o.offered, fresh...)
	}
}
