package store

import "fmt"

// A Loss is the output of one stream that could not be written.
type Loss struct {
	Bytes   int64  `json:"bytes"`
	Gaps    int    `json:"gaps"`
	FirstAt int64  `json:"first_at"` // the stream's file is exact up to here
	Cause   string `json:"cause"`
}

// Losses are those of stdout and stderr.
type Losses [2]Loss

type lossesJSON struct {
	Stdout Loss `json:"stdout"`
	Stderr Loss `json:"stderr"`
}

// Losses returns what the job has lost so far.
func (j *Job) Losses() Losses {
	var all lossesJSON
	for range 3 { // the head may be writing over it
		if j.read(lostFile, &all) == nil {
			break
		}
	}
	return Losses{all.Stdout, all.Stderr}
}

// Describe returns a sentence for each stream that has lost something.
func (l Losses) Describe() (texts []string) {
	for i, loss := range l {
		if loss.Gaps > 0 {
			texts = append(texts, loss.describe(i))
		}
	}
	return texts
}

func (l Loss) describe(stream int) string {
	amount, where := fmt.Sprint(l.Bytes, " bytes"), fmt.Sprintf("after its first %d bytes", l.FirstAt)
	if l.Bytes == 0 {
		return fmt.Sprintf("some of the job's %s may have been lost (%s)", streams[stream], l.Cause)
	}
	if l.Gaps > 1 {
		where = fmt.Sprintf("in %d places, all %s", l.Gaps, where)
	}
	return fmt.Sprintf("%s of the job's %s were lost, %s (%s)", amount, streams[stream], where, l.Cause)
}
