package store

import (
	"bytes"
	"cmp"
	"crypto/rand"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"syscall"

	"github.com/golaunch/golaunch/internal/proc"
)

// Room is set aside at the start for what must be said when the disk is full.
const (
	lostSize    = 1 << 10
	hostsRoom   = 16 << 10
	reserveSize = 64 << 10
	maxMessage  = reserveSize / 8 // in the reserve, where JSON may make six bytes of one
)

// A Writer is the head's hold on its job.
type Writer struct {
	*Job
	output [2]*os.File

	mu     sync.Mutex
	lost   *os.File
	size   [2]int64
	losses Losses
	inGap  [2]bool
}

// Create adds a job whose head is this process. Its name begins as that of program does.
func (s Store) Create(program, command, head string) (*Writer, error) {
	w := &Writer{Job: &Job{Info: Info{Version: Version, Command: command, Started: now(), Head: head, Pid: os.Getpid()}}}
	w.Host, _ = os.Hostname()
	w.Birth = proc.Birth(w.Pid)
	err := os.MkdirAll(string(s), 0o700)
	if err == nil {
		if err := s.verify(); err != nil {
			return nil, err
		}
		for err = fs.ErrExist; errors.Is(err, fs.ErrExist); err = os.Mkdir(w.dir, 0o700) {
			w.Name = newName(program)
			w.dir = filepath.Join(string(s), w.Name)
		}
	}
	if err == nil {
		if err = w.createFiles(); err != nil {
			_ = w.Close()
			_ = os.RemoveAll(w.dir)
		}
	}
	if err != nil {
		remedy := "make room there"
		if errors.Is(err, fs.ErrPermission) {
			remedy = "make that folder yours, which sudo -E may have left to root"
		}
		return nil, fmt.Errorf("cannot keep a detached job's output on %s: %w; %s, or set XDG_STATE_HOME to another place", w.Host, err, remedy)
	}
	return w, nil
}

func newName(program string) string {
	stem, _, _ := strings.Cut(strings.ToLower(filepath.Base(program)), ".")
	stem = strings.Map(func(c rune) rune {
		if c >= 'a' && c <= 'z' || c >= '0' && c <= '9' {
			return c
		}
		return '_'
	}, stem)
	return fmt.Sprintf("%.20s-%.6s", cmp.Or(strings.Trim(stem, "_"), "job"), strings.ToLower(rand.Text()))
}

func (w *Writer) createFiles() (err error) {
	for i, name := range streams {
		if w.output[i], err = os.OpenFile(w.Path(name), os.O_WRONLY|os.O_CREATE|os.O_APPEND, 0o600); err != nil {
			return err
		}
	}
	if w.lost, err = os.OpenFile(w.Path(lostFile), os.O_WRONLY|os.O_CREATE, 0o600); err != nil {
		return err
	}
	_ = syscall.Flock(int(w.lost.Fd()), syscall.LOCK_EX|syscall.LOCK_NB) // see isLocked; some file systems have no locks
	if err := cmp.Or(w.saveLosses(), w.replace(reserveFile, bytes.Repeat([]byte{' '}, reserveSize))); err != nil {
		return err
	}
	return w.replace(jobFile, encode(w.Info)) // last, since it makes the folder a job
}

// Stream returns the writer for stdout (0) or stderr (1). It never fails, since
// a full disk is no reason to end a job: what does not fit is counted as lost.
func (w *Writer) Stream(i int) io.Writer { return &stream{w, i} }

type stream struct {
	*Writer
	i int
}

func (s *stream) Write(p []byte) (int, error) {
	n, err := s.output[s.i].Write(p)
	s.mu.Lock()
	defer s.mu.Unlock()
	s.size[s.i] += int64(n)
	s.inGap[s.i] = s.inGap[s.i] && n == 0
	if err != nil {
		s.lose(s.i, int64(len(p)-n), err)
	}
	return len(p), nil
}

// CrashFile returns the file for the last words of the head.
func (w *Writer) CrashFile() *os.File { return w.output[1] }

func (w *Writer) lose(i int, n int64, err error) {
	loss := &w.losses[i]
	if loss.Gaps == 0 {
		if e, ok := errors.AsType[*fs.PathError](err); ok {
			err = e.Err
		}
		loss.FirstAt, loss.Cause = w.size[i], fmt.Sprintf("%.80s", err)
	}
	if !w.inGap[i] {
		loss.Gaps++
	}
	loss.Bytes += n
	w.inGap[i] = true
	_ = w.saveLosses() // the outcome tells of them too
}

// saveLosses writes over the file's one block, which needs no further room.
func (w *Writer) saveLosses() error {
	_, err := w.lost.WriteAt(fmt.Appendf(nil, "%-*s\n", lostSize-1, encode(lossesJSON{w.losses[0], w.losses[1]})), 0)
	return err
}

// Flush puts the output on disk, and returns what of it was lost, if anything was.
func (w *Writer) Flush() error {
	for i, f := range w.output {
		err := f.Sync() // NFS may tell of a full disk only now
		w.mu.Lock()
		if err != nil {
			missing := int64(0)
			if info, err := f.Stat(); err == nil && info.Size() < w.size[i] {
				missing, w.size[i] = w.size[i]-info.Size(), info.Size()
			}
			w.lose(i, missing, err)
		}
		w.mu.Unlock()
	}
	w.mu.Lock()
	defer w.mu.Unlock()
	if text := strings.Join(w.losses.Describe(), ", and "); text != "" {
		return fmt.Errorf("%s; make room in %s on %s, or set XDG_STATE_HOME to another place", text, filepath.Dir(w.dir), w.Host)
	}
	return nil
}

// End records how the job has ended. The report is in the format of --report.
func (w *Writer) End(outcome Outcome, report []byte) error {
	outcome.Ended = now()
	return w.end(&outcome, report)
}

func (j *Job) end(outcome *Outcome, report []byte) error {
	write := func() error {
		f, err := os.OpenFile(j.Path(reserveFile), os.O_WRONLY|os.O_CREATE, 0o600)
		if err != nil {
			return err
		}
		return overwrite(f, encode(outcome))
	}
	err := write()
	if err != nil && len(outcome.Message) > maxMessage {
		outcome.Message = strings.ToValidUTF8(outcome.Message[:maxMessage], "") + "\ngolaunch: the rest of this report did not fit on the disk\n"
		err = write()
	}
	if err != nil {
		return err
	}
	if report != nil {
		_ = j.replace(reportFile, report) // whoever asks for it is told that it is missing
	}
	return os.Rename(j.Path(reserveFile), j.Path(outcomeFile))
}

// Close closes the files. Later output is dropped.
func (w *Writer) Close() error {
	return errors.Join(w.output[0].Close(), w.output[1].Close(), w.lost.Close())
}
