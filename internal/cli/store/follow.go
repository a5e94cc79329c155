package store

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"time"
)

const (
	// maxPause is how long a follower may lag behind a job that has been quiet.
	maxPause = 200 * time.Millisecond

	// lineWait is how long an unfinished line is held back. A file's size grows
	// during a write, and the other stream must not land in the middle of a line.
	lineWait = 250 * time.Millisecond

	// maxLine is the longest line that is kept whole, as in printed output.
	maxLine = 1 << 20
)

// Follow copies the job's stdout and stderr from their start, for as long as it
// is Running, and then returns as Look does. It calls lost when it learns that a
// stream has begun to lose output.
func (j *Job) Follow(to [2]io.Writer, lost func(text string)) (State, *Outcome, error) {
	var followers [2]follower
	for i, name := range streams {
		f, err := os.Open(j.Path(name))
		if errors.Is(err, fs.ErrNotExist) && !j.isRemoved() { // as by somebody who needed the room
			lost(fmt.Sprintf("the job's %s cannot be shown, since %s has been removed", name, j.Path(name)))
			f, err = os.Open(os.DevNull)
		}
		if err != nil {
			return "", nil, fmt.Errorf("cannot read the job's %s: %w", name, err)
		}
		defer f.Close()
		followers[i] = follower{file: f, to: to[i]}
	}
	var told [2]bool
	for pause := time.Millisecond; ; pause = min(2*pause, maxPause) {
		state, outcome, err := j.Look() // first, so that all that came before an outcome is copied
		for i := range followers {
			n, err := followers[i].copyNew(state == Running)
			if err != nil {
				return "", nil, fmt.Errorf("cannot copy the job's %s: %w", streams[i], err)
			} else if n > 0 {
				pause = time.Millisecond
			}
		}
		if state == Ended && outcome.State != string(Killed) { // its message tells of any loss
			return state, outcome, nil
		}
		for i, loss := range j.Losses() {
			if loss.Gaps > 0 && !told[i] {
				told[i] = true
				lost(loss.describe(i))
			}
		}
		if state != Running {
			return state, outcome, err
		}
		time.Sleep(pause)
	}
}

// Copy copies the job's stdout and stderr as they are now.
func (j *Job) Copy(to [2]io.Writer) error {
	var errs []error
	for i, name := range streams {
		f, err := os.Open(j.Path(name))
		if err == nil {
			_, err = (&follower{file: f, to: to[i]}).copyNew(false)
			f.Close()
		}
		errs = append(errs, err)
	}
	return errors.Join(errs...)
}

// A follower copies one stream.
type follower struct {
	file   *os.File
	to     io.Writer
	copied int64
	held   time.Time // since when all that is new has been part of one line
}

// copyNew stops at the size that the file has now, so that a flood on one stream
// does not keep the other waiting.
func (f *follower) copyNew(growing bool) (int64, error) {
	info, err := f.file.Stat()
	if err == nil && info.Size() < f.copied { // it was emptied to make room
		f.copied = 0
	}
	if err != nil || info.Size() == f.copied {
		return 0, err
	}
	end := info.Size()
	if growing {
		if f.held.IsZero() {
			f.held = time.Now()
		}
		if whole := f.endOfLines(end); whole > f.copied {
			end = whole
		} else if time.Since(f.held) < lineWait {
			return 0, nil
		}
	}
	size := end - f.copied
	n, err := io.CopyBuffer(struct{ io.Writer }{f.to}, io.NewSectionReader(f.file, f.copied, size), make([]byte, min(size, 256<<10)))
	f.copied, f.held = f.copied+n, time.Time{}
	return n, err
}

// endOfLines returns where the last new line ends. That is size if it is too long
// to wait for, or cannot be read.
func (f *follower) endOfLines(size int64) int64 {
	block := make([]byte, 4<<10)
	for end := size; end > f.copied; {
		start := max(end-int64(len(block)), f.copied)
		if _, err := f.file.ReadAt(block[:end-start], start); err != nil || size-end > maxLine {
			return size
		}
		if i := bytes.LastIndexByte(block[:end-start], '\n'); i >= 0 {
			return start + int64(i) + 1
		}
		end = start
	}
	return f.copied
}
