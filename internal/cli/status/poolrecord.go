package status

import (
	"context"
	"encoding/json"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"time"

	"github.com/golaunch/golaunch/internal/cli/stray"
	"github.com/golaunch/golaunch/internal/proc"
)

// A PoolRecord says where a pool has daemons that would outlive its process, as
// they do with --reconnect. Its name is that of the socket, a plus and the process id.
type PoolRecord struct {
	stray.Record
	Pid   int    `json:"pid"`
	Birth string `json:"birth"`

	// These are as in a job's [Record].
	Outlives float64   `json:"outlives_seconds"`
	Expires  time.Time `json:"expires,omitzero"`

	path string
}

// KeepRecord keeps that of this process's pool, until stop is called. Each daemon
// waits so long for a parent that has gone.
func (p *PoolListener) KeepRecord(hosts *stray.Tracker, wait time.Duration) (stop func()) {
	pid := os.Getpid()
	r := &PoolRecord{Pid: pid, Birth: proc.Birth(pid), Outlives: treeLevels * wait.Seconds(), path: fmt.Sprint(p.path, "+", pid)}
	ctx, cancel := context.WithCancel(context.Background())
	done := make(chan struct{})
	go func() {
		defer close(done)
		defer r.Remove()
		p.keepRecord(ctx, hosts, func(hosts stray.Record) error {
			r.Record = hosts
			return saveJSON(r.path, r)
		})
	}()
	return func() {
		cancel()
		<-done
	}
}

// Remove removes the record, and the folder if nothing else is left in it.
func (r *PoolRecord) Remove() {
	_ = os.Remove(r.path)
	socketDir(filepath.Dir(r.path)).removeIfEmpty()
}

// killedPool returns the record that e is, if its pool's process is gone. Otherwise it returns nil.
func (d socketDir) killedPool(e fs.DirEntry) *PoolRecord {
	if !e.Type().IsRegular() || !strings.HasPrefix(e.Name(), poolPrefix) {
		return nil
	}
	r := &PoolRecord{path: filepath.Join(string(d), e.Name())}
	if data, err := os.ReadFile(r.path); err != nil || json.Unmarshal(data, r) != nil || proc.Birth(r.Pid) == r.Birth {
		return nil
	}
	return r
}

// expire removes the record once the daemons have ended by themselves.
func (r *PoolRecord) expire() {
	if r.Expires.IsZero() {
		r.Expires = time.Now().Add(time.Duration(min(r.Outlives, maxOutlives) * float64(time.Second)))
		_ = saveJSON(r.path, r) // the next job tries again
	} else if time.Now().After(r.Expires) {
		_ = os.Remove(r.path)
	}
}

// KilledPools returns the records of the killed pools that [StopPool] would have ended.
func KilledPools(name string) (records []*PoolRecord) {
	dir := userDir()
	if dir.verify() != nil {
		return nil
	}
	entries, _ := os.ReadDir(string(dir)) // it may have just been removed
	for _, e := range entries {
		socket, _, _ := strings.Cut(e.Name(), "+")
		if r := dir.killedPool(e); r != nil && dir.namesPool(name, filepath.Join(string(dir), socket)) {
			records = append(records, r)
		}
	}
	return records
}
