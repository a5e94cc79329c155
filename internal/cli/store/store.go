// Package store keeps the output and the outcome of detached jobs on disk.
//
// Every later release must open what this one writes, so docs/detaching.md
// specifies the format, and testdata holds a sample of each version.
//
// Several hosts may share the folder over NFS, so nothing depends on a lock. A
// job's files have one writer, its head. Each appears whole by a rename, or only
// grows, so a head may be killed at any moment.
package store

import (
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"sync"
	"syscall"
	"time"

	"github.com/golaunch/golaunch/internal/proc"
)

// Version changes only if a file or field is removed, or changes its meaning.
const Version = 1

// RetentionDays is how long a job is kept after its end.
const RetentionDays = 14

// The files of a job's folder.
const (
	jobFile     = "job.json"
	lostFile    = "lost.json"
	hostsFile   = "hosts.json"
	reportFile  = "report.json"
	outcomeFile = "outcome.json"
	reserveFile = "outcome.reserve"
)

// streams are the files of output, by descriptor less one.
var streams = [2]string{"stdout", "stderr"}

// A Store is a folder with a folder for each job. It need not exist.
type Store string

// ErrNoHome is the error for a user who can have no store.
var ErrNoHome = errors.New("detached jobs are kept under XDG_STATE_HOME or HOME, and neither names a folder; set one to a full path")

// Open returns the user's store.
func Open() (Store, error) {
	state := os.Getenv("XDG_STATE_HOME")
	if !filepath.IsAbs(state) { // the specification says to ignore a relative one
		home := os.Getenv("HOME")
		if !filepath.IsAbs(home) {
			return "", ErrNoHome
		}
		state = filepath.Join(home, ".local", "state")
	}
	s := Store(filepath.Join(state, "golaunch", "jobs"))
	if err := s.verify(); err != nil && !isAbsent(err) {
		return "", err
	}
	return s, nil
}

// isAbsent also takes in a home that is none, as daemons and containers have.
func isAbsent(err error) bool {
	return errors.Is(err, fs.ErrNotExist) || errors.Is(err, syscall.ENOTDIR) || errors.Is(err, fs.ErrPermission)
}

// verify makes sure that nobody else can read a job, or make one up.
func (s Store) verify() error {
	info, err := os.Stat(string(s))
	if err != nil {
		return err
	}
	if owner := int(info.Sys().(*syscall.Stat_t).Uid); owner != os.Geteuid() {
		return fmt.Errorf("%s is not a folder that only you can open, since it belongs to user %d; set XDG_STATE_HOME to another place, or use sudo -H", s, owner)
	} else if !info.IsDir() || info.Mode().Perm()&0o077 != 0 {
		return fmt.Errorf("%s is not a folder that only you can open; close it with chmod 700, or set XDG_STATE_HOME to another place", s)
	}
	return nil
}

var namePattern = sync.OnceValue(func() *regexp.Regexp { return regexp.MustCompile(`^[a-z0-9_]{1,20}-[a-z2-7]{6}$`) })

// IsName reports whether text has the form of a job's name.
func IsName(text string) bool { return namePattern().MatchString(text) }

// ErrNoJob is the error for a name that the store does not have.
var ErrNoJob = errors.New("no such job is kept here")

// Job opens the job of a name.
func (s Store) Job(name string) (*Job, error) {
	j := &Job{Name: name, dir: filepath.Join(string(s), name)}
	var version struct{ Version int } // alone, since a later one may give fields other types
	err := j.read(jobFile, &version)
	switch {
	case errors.Is(err, fs.ErrNotExist) || errors.Is(err, syscall.ENOTDIR):
		return nil, ErrNoJob
	case err != nil:
		return nil, err
	case version.Version > Version:
		return nil, fmt.Errorf("%s was written by a newer golaunch, in version %d of the format, and this one reads up to %d; use that release", j.dir, version.Version, Version)
	case version.Version < 1:
		return nil, j.damaged(jobFile, errors.New("it has no version"))
	}
	if err := j.read(jobFile, &j.Info); err != nil {
		return nil, err
	}
	return j, nil
}

// Jobs returns all jobs, oldest first, and why any are left out.
func (s Store) Jobs() (jobs []*Job, problems []error) {
	entries, err := os.ReadDir(string(s))
	if err != nil && !isAbsent(err) {
		problems = append(problems, err)
	}
	for _, e := range entries {
		if !IsName(e.Name()) {
			continue
		}
		if j, err := s.Job(e.Name()); err == nil {
			jobs = append(jobs, j)
		} else if !errors.Is(err, ErrNoJob) {
			problems = append(problems, err)
		}
	}
	slices.SortStableFunc(jobs, func(a, b *Job) int { return a.Started.Compare(b.Started) })
	return jobs, problems
}

// JobOf returns the job without an outcome whose head is the process that has an
// id on this host or, if none has, was the last to have it. It may return nil.
func (s Store) JobOf(pid int) *Job {
	jobs, _ := s.Jobs() // the listing tells of the others
	for _, j := range slices.Backward(jobs) {
		if j.Pid != pid || !j.IsHere() {
			continue
		}
		if state, _, _ := j.Look(); state == Running || state == Killed && proc.Birth(pid) == "" {
			return j
		}
	}
	return nil
}

// Prune removes the jobs that ended longer ago than RetentionDays. What it cannot
// read or remove is left for another time, or another release.
func (s Store) Prune() {
	entries, _ := os.ReadDir(string(s))
	for _, e := range entries {
		// The outcome's arrival is the last change to a folder.
		if info, err := e.Info(); err != nil || !IsName(e.Name()) || time.Since(info.ModTime()) < RetentionDays*24*time.Hour {
			continue
		}
		j, err := s.Job(e.Name())
		if errors.Is(err, ErrNoJob) { // half made, or half removed
			_ = os.RemoveAll(filepath.Join(string(s), e.Name()))
		}
		if err != nil {
			continue
		}
		switch state, _, err := j.Look(); {
		case err != nil:
		case state == Ended:
			_ = j.Remove()
		case state == Killed: // nobody knows when, so its time begins now
			_ = j.MarkKilled()
		}
	}
}

func (j *Job) read(file string, v any) error {
	data, err := os.ReadFile(j.Path(file))
	if err != nil {
		return err
	}
	if err := json.Unmarshal(data, v); err != nil {
		return j.damaged(file, err)
	}
	return nil
}

func (j *Job) damaged(file string, err error) error {
	return fmt.Errorf("%s is damaged: %w; the job's output is in the files beside it", j.Path(file), err)
}

// replace makes a file appear whole, also after a power failure.
func (j *Job) replace(file string, data []byte) error {
	f, err := os.CreateTemp(j.dir, file+".*")
	if err != nil {
		return err
	}
	if err = overwrite(f, data); err == nil {
		err = os.Rename(f.Name(), j.Path(file))
	}
	if err != nil {
		_ = os.Remove(f.Name())
	}
	return err
}

// overwrite makes data all of f, in the blocks that f has, and closes it.
func overwrite(f *os.File, data []byte) error {
	_, err := f.WriteAt(data, 0)
	return cmp.Or(err, f.Truncate(int64(len(data))), f.Sync(), f.Close())
}

func encode(v any) []byte {
	data, _ := json.MarshalIndent(v, "", "  ") // strings, numbers and times cannot fail
	return append(data, '\n')
}
