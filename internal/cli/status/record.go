package status

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/golaunch/golaunch/internal/cli/stray"
	"github.com/golaunch/golaunch/internal/proc"
)

// A Record lies beside the socket of a job that is not detached, and says where
// its ranks are in case the head is killed. Its name is PID.TIME.hosts, since the
// next head to have that process id must not replace it. A release that changes
// the meaning of a field must also change that suffix.
type Record struct {
	stray.Record
	Job   jobSummary `json:"job"`
	Birth string     `json:"birth,omitempty"` // of the head

	// Outlives is how many seconds the ranks may run on without their head.
	// Expires is that long after the head was first seen to be gone.
	Outlives float64   `json:"outlives_seconds"`
	Expires  time.Time `json:"expires,omitzero"`

	path string
}

const recordSuffix = ".hosts"

// treeLevels allows for a tree, whose every level gives up only after the one above.
const treeLevels = 4

// keepRecord returns when ctx has ended and the record is gone.
func (s *server) keepRecord(ctx context.Context, sock *socket) {
	r := &Record{path: fmt.Sprint(sock.path, ".", s.started.UnixNano(), recordSuffix)}
	r.Birth = proc.Birth(os.Getpid())
	defer r.Remove()
	sock.keepRecord(ctx, s.hosts, func(hosts stray.Record) error {
		r.Record, r.Job = hosts, s.summary()
		if s.job.Reconnect > 0 && hosts.SlurmJob == "" && slices.ContainsFunc(hosts.Hosts, func(h stray.Host) bool { return !h.Local }) {
			r.Outlives = treeLevels * (s.job.Reconnect.Seconds() + cmp.Or(s.job.HostTimeout, time.Minute).Seconds())
		}
		return r.save()
	})
}

func (r *Record) save() error { return saveJSON(r.path, r) }

func saveJSON(path string, record any) error {
	data, _ := json.Marshal(record) // strings, numbers and times cannot fail
	next := path + ".next"
	err := os.WriteFile(next, data, 0o600)
	if err == nil {
		err = os.Rename(next, path)
	}
	if err != nil {
		_ = os.Remove(next)
	}
	return err
}

// Remove removes the record, and the folder if nothing else is left in it.
func (r *Record) Remove() {
	_ = os.Remove(r.path)
	socketDir(filepath.Dir(r.path)).removeIfEmpty()
}

// HeadRuns reports whether the head lives, as one may whose socket has been removed.
func (r *Record) HeadRuns() bool { return proc.Runs(r.Job.Job, r.Birth) }

func (r *Record) summary() jobSummary {
	s := r.Job
	s.State, s.RanksRunning = killed, 0
	return s
}

// Records returns those of the jobs that have or had a number, or with 0 of all jobs.
func Records(number int) (records []*Record) {
	dir := userDir()
	if dir.verify() != nil {
		return nil
	}
	entries, _ := os.ReadDir(string(dir)) // it may have just been removed
	for _, e := range entries {
		if pid := recordsJob(e); pid > 0 && (number == 0 || pid == number) {
			if r, err := dir.readRecord(e); err == nil {
				records = append(records, r)
			}
		}
	}
	return records
}

// recordsJob returns the number of the job whose record e is or was to become, or 0.
func recordsJob(e fs.DirEntry) int {
	number, rest, _ := strings.Cut(strings.TrimSuffix(e.Name(), ".next"), ".")
	if pid, err := strconv.Atoi(number); err == nil && strings.HasSuffix(rest, recordSuffix) {
		return pid
	}
	return 0
}

var errUnfinished = errors.New("the record was never finished")

func (d socketDir) readRecord(e fs.DirEntry) (*Record, error) {
	r := &Record{path: filepath.Join(string(d), e.Name())}
	data, err := os.ReadFile(r.path)
	if err == nil && (!strings.HasSuffix(r.path, recordSuffix) || json.Unmarshal(data, r) != nil) {
		err = errUnfinished
	}
	return r, err
}

// expireRecords removes the records of killed heads whose ranks have ended by themselves.
func (d socketDir) expireRecords(entries []fs.DirEntry, running []int) {
	for _, e := range entries {
		if pid := recordsJob(e); pid == 0 || slices.Contains(running, pid) {
			continue
		} else if _, err := os.Lstat(d.socket(pid)); err == nil { // it came while the folder was being read
			continue
		}
		switch r, err := d.readRecord(e); {
		case err != nil && !errors.Is(err, errUnfinished), r.HeadRuns():
		case err == nil && r.Outlives > 0 && r.Expires.IsZero():
			r.Expires = time.Now().Add(time.Duration(min(r.Outlives, maxOutlives) * float64(time.Second)))
			_ = r.save() // the next job tries again
		case time.Now().After(r.Expires) || err != nil:
			_ = os.Remove(r.path)
		}
	}
}

// maxOutlives is ten years, which a Duration can hold.
const maxOutlives = 10 * 365 * 24 * 60 * 60
