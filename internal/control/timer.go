package control

import "time"

// after calls f, as the handler of a later event, when d has passed on the
// run's clock. That stands still while the run is suspended.
func (r *Run) after(d time.Duration, f func()) { r.setTimer(r.timers, SetTimer{After: d}, f) }

// afterInAttempt is like after, unless the attempt is replaced first.
func (r *Run) afterInAttempt(d time.Duration, f func()) {
	r.setTimer(r.attempt.timers, SetTimer{After: d}, f)
}

// afterRealTime is like after, whether or not the run is suspended.
func (r *Run) afterRealTime(d time.Duration, f func()) {
	r.setTimer(r.timers, SetTimer{After: d, WhileSuspended: true}, f)
}

func (r *Run) setTimer(table map[int]func(), t SetTimer, f func()) {
	r.lastID++
	t.ID, table[r.lastID] = r.lastID, f
	r.do(t)
}

func (r *Run) ring(t Timer) {
	r.output = t.Output
	for _, table := range []map[int]func(){r.timers, r.attempt.timers} {
		if f := table[t.ID]; f != nil {
			delete(table, t.ID)
			f()
		}
	}
}

// A quietWatch waits for a time in which no output is written or held up.
type quietWatch struct {
	limit     time.Duration
	wanted    func() bool // once it is not, the watch ends
	disturbed func() bool // if set, tells of other things that make the time begin again
	expire    func()
}

// watchQuiet samples the output, so it may be late by a tenth of the limit.
func (r *Run) watchQuiet(w quietWatch) {
	const samples = 10
	interval, last, quiet := max(w.limit/samples, time.Millisecond), r.output.Written, 0
	var sample func()
	sample = func() {
		if !w.wanted() {
			return
		}
		quiet++
		disturbed := w.disturbed != nil && w.disturbed()
		if disturbed || r.output.Busy || r.output.Written != last {
			last, quiet = r.output.Written, 0
		}
		if quiet < samples {
			r.after(interval, sample)
		} else {
			w.expire()
		}
	}
	r.after(interval, sample)
}
