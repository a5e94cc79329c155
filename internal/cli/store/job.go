package store

import (
	"bytes"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"time"

	"github.com/golaunch/golaunch/internal/proc"
	"github.com/golaunch/golaunch/internal/proto"
)

// A Job is one folder of a store.
type Job struct {
	Name string
	Info
	dir string
}

// Info is what is known of a job from its start.
type Info struct {
	Version int       `json:"version"`
	Command string    `json:"command"`
	Started time.Time `json:"started"`
	Head    string    `json:"head,omitempty"` // as the user named it, if at all

	// The head's process.
	Host  string `json:"host"`
	Pid   int    `json:"pid"`
	Birth string `json:"birth"`
}

// An Outcome is how a job has ended.
type Outcome struct {
	State    string    `json:"state"` // succeeded, failed, stopped or killed
	Ended    time.Time `json:"ended"`
	ExitCode int       `json:"exit_code"`
	Message  string    `json:"message"` // what the command would have printed
	Restarts int       `json:"restarts"`
	Hosts    int       `json:"hosts"`
	Ranks    int       `json:"ranks"`
}

// A State is what can be told of a job from here.
type State string

// The states.
const (
	Running   State = "running"
	Elsewhere State = "elsewhere" // it has no outcome, and its head is a process of another host or container
	Killed    State = "killed"    // it has no outcome, and its head is gone
	Ended     State = "ended"
)

// FullName returns the name that --detach printed.
func (j *Job) FullName() string { return strings.TrimSuffix(j.Name+"@"+j.Head, "@") }

// Path returns the name of a file in the job's folder, or with "" of the folder.
func (j *Job) Path(file string) string { return filepath.Join(j.dir, file) }

// IsHere reports whether the job's head is, or was, a process of this host.
func (j *Job) IsHere() bool {
	host, _ := os.Hostname()
	return j.Host == host
}

// HeadRuns reports whether the job's head is a process of this host now.
func (j *Job) HeadRuns() bool { return j.IsHere() && proc.Runs(j.Pid, j.Birth) }

// Look returns the job's state, and its outcome if it is Ended or Killed.
func (j *Job) Look() (State, *Outcome, error) {
	state := Elsewhere // first, since a head writes the outcome and then ends
	if j.HeadRuns() {
		state = Running
	} else if j.IsHere() && !j.isLocked() {
		state = Killed
	}
	outcome := new(Outcome)
	switch err := j.read(outcomeFile, outcome); {
	case err == nil && outcome.State == "": // which must not pass for a status of 0
		return "", nil, j.damaged(outcomeFile, errors.New("it has no state"))
	case err == nil:
		return Ended, outcome, nil
	case !errors.Is(err, fs.ErrNotExist):
		return "", nil, err
	case state == Killed && j.isRemoved():
		return "", nil, fmt.Errorf("job %s is no longer kept: it has ended before its ranks had started, as its --detach has reported, or its folder was removed", j.FullName())
	case state == Killed:
		return Killed, j.killed(), nil
	}
	return state, nil, nil
}

// isLocked finds a head that lives among other process ids than ours, as in a container.
func (j *Job) isLocked() bool {
	f, err := os.Open(j.Path(lostFile))
	if err != nil {
		return false
	}
	defer f.Close()
	return errors.Is(syscall.Flock(int(f.Fd()), syscall.LOCK_SH|syscall.LOCK_NB), syscall.EWOULDBLOCK)
}

func (j *Job) isRemoved() bool {
	_, err := os.Stat(j.Path(jobFile))
	return errors.Is(err, fs.ErrNotExist)
}

func (j *Job) killed() *Outcome {
	return &Outcome{State: string(Killed), ExitCode: proto.CodeLauncher, Message: fmt.Sprintf(
		"golaunch: the head of job %s, process %d on %s, ended without recording a result: it was killed, its host went down, or its disk failed; the output may be cut short\n",
		j.FullName(), j.Pid, j.Host)}
}

// MarkKilled writes the outcome that a killed head could not.
func (j *Job) MarkKilled() error {
	outcome := j.killed()
	outcome.Ended = now()
	return j.end(outcome, nil)
}

func now() time.Time { return time.Now().Truncate(time.Second) }

// Report returns the job's report, in the format of --report.
func (j *Job) Report() ([]byte, error) { return os.ReadFile(j.Path(reportFile)) }

// SaveHosts records where the job has daemons.
// The file has room to grow, so that a spare is recorded even when the output has filled the disk.
func (j *Job) SaveHosts(v any) error {
	data := encode(v)
	padded := func(size int) []byte { return append(data, bytes.Repeat([]byte{' '}, size-len(data))...) }
	if j.replace(hostsFile, padded(2*len(data)+hostsRoom)) == nil {
		return nil
	}
	info, err := os.Stat(j.Path(hostsFile))
	if err != nil || info.Size() < int64(len(data)) {
		return j.replace(hostsFile, data)
	}
	f, err := os.OpenFile(j.Path(hostsFile), os.O_WRONLY, 0)
	if err != nil {
		return err
	}
	return overwrite(f, padded(int(info.Size())))
}

// ReadHosts reads that record, and reports whether there is one. There is for as
// long as the hosts may have processes of the job.
func (j *Job) ReadHosts(v any) (bool, error) {
	err := j.read(hostsFile, v)
	if errors.Is(err, fs.ErrNotExist) {
		return false, nil
	}
	return err == nil, err
}

// ForgetHosts removes that record.
func (j *Job) ForgetHosts() { _ = os.Remove(j.Path(hostsFile)) } // a stale one costs only logins

// Remove removes the job, which is gone at once even if that is cut short.
func (j *Job) Remove() error {
	return errors.Join(os.Remove(j.Path(jobFile)), os.RemoveAll(j.dir))
}
