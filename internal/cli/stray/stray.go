// Package stray finds and ends the ranks of a job whose head was killed.
//
// While it runs, a head keeps a [Record] of where it has daemons. All that a
// daemon starts carries a mark made of the pool's id and the host's number, so
// a later login can find it with no secret and no help from the daemon.
package stray

import (
	"context"
	"slices"
	"sync"
	"time"

	"github.com/golaunch/golaunch/internal/cli/store"
	"github.com/golaunch/golaunch/internal/hook"
)

// A Record is part of the stored format of detached jobs.
type Record struct {
	Pool  string  `json:"pool"`
	Hosts []Host  `json:"hosts"`
	Grace float64 `json:"grace_seconds"`

	// How the hosts were reached, if not by the built-in SSH client.
	RemoteShell []string `json:"remote_shell,omitempty"`
	Dir         string   `json:"dir,omitempty"` // in which that ran
	SlurmJob    string   `json:"slurm_job,omitempty"`

	// Until is set once the head has ended without reaching these hosts. It is when
	// their ranks must have ended by themselves.
	Until time.Time `json:"until,omitzero"`
}

// RecordOf returns that of a detached job, or nil if no host can have its processes.
func RecordOf(j *store.Job) (*Record, error) {
	r := new(Record)
	if found, err := j.ReadHosts(r); !found || !r.Until.IsZero() && time.Now().After(r.Until) {
		return nil, err
	}
	return r, nil
}

// A Host is one on which a daemon was started.
type Host struct {
	Index int    `json:"index"`
	Name  string `json:"name"`
	User  string `json:"user,omitempty"`
	Port  int    `json:"port,omitempty"`
	Local bool   `json:"local,omitempty"` // it is the head's own
}

// GracePeriod returns the time from SIGTERM to SIGKILL.
func (r *Record) GracePeriod() time.Duration { return time.Duration(r.Grace * float64(time.Second)) }

// A Tracker makes a running job's record.
type Tracker struct {
	changed chan struct{}
	saving  sync.Mutex

	mu     sync.Mutex
	record Record
	known  map[int]bool
	until  map[string]time.Time // by unreachable host
}

// Track adds to a record the daemons of the job that has these hooks.
func Track(hooks *hook.Hooks, r Record) *Tracker {
	t := &Tracker{changed: make(chan struct{}, 1), record: r, known: make(map[int]bool), until: make(map[string]time.Time)}
	hooks.Dialing, hooks.Unreachable = t.add, t.lose
	return t
}

func (t *Tracker) lose(hosts []string, until time.Time) {
	t.mu.Lock()
	defer t.mu.Unlock()
	for _, name := range hosts {
		t.until[name] = until.Truncate(time.Second).Add(time.Second)
	}
}

// Left returns the record of the hosts on which a job that has ended may still
// have ranks, or nil.
func (t *Tracker) Left() *Record {
	t.mu.Lock()
	defer t.mu.Unlock()
	r := t.record
	r.Hosts = nil
	for _, h := range t.record.Hosts {
		if until := t.until[h.Name]; time.Now().Before(until) {
			r.Hosts = append(r.Hosts, h)
			if until.After(r.Until) {
				r.Until = until
			}
		}
	}
	if r.Hosts == nil {
		return nil
	}
	return &r
}

func (t *Tracker) add(d hook.Daemon) {
	t.mu.Lock()
	defer t.mu.Unlock()
	if t.known[d.Index] {
		return
	}
	t.known[d.Index], t.record.Pool = true, d.Pool
	t.record.Hosts = append(t.record.Hosts, Host{d.Index, d.Host.Name, d.Host.User, d.Host.Port, d.Local})
	t.SaveSoon()
}

// SaveSoon has Keep save the record.
func (t *Tracker) SaveSoon() {
	select {
	case t.changed <- struct{}{}:
	default:
	}
}

// Keep calls save whenever the record has grown, until ctx ends. It also does so
// now and then, for a disk that was full, or a cleaner of old files in /tmp.
func (t *Tracker) Keep(ctx context.Context, save func(Record) error) {
	var again <-chan time.Time
	for {
		select {
		case <-ctx.Done():
			return
		case <-t.changed:
		case <-again:
		}
		pause := time.Hour
		if t.Save(save) != nil {
			pause = 10 * time.Second
		}
		again = time.After(pause)
	}
}

// Save calls save with the record as it is now, unless that has no host yet.
// Calls never overlap, so an older record cannot replace a newer.
func (t *Tracker) Save(save func(Record) error) error {
	t.saving.Lock()
	defer t.saving.Unlock()
	t.mu.Lock()
	r := t.record
	r.Hosts = slices.Clone(r.Hosts)
	t.mu.Unlock()
	if len(r.Hosts) == 0 {
		return nil
	}
	return save(r)
}
