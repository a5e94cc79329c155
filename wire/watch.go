package wire

import (
	"fmt"
	"sync"
	"time"
)

// maxBeatGap keeps a firewall from forgetting a link that has a long timeout.
const maxBeatGap = 30 * time.Second

// beatsPer returns how many heartbeats must be missed before a peer is lost, and the time between two.
func beatsPer(timeout time.Duration) (beats int, gap time.Duration) {
	beats = max(8, int((timeout-1)/maxBeatGap)+1)
	return beats, timeout / time.Duration(beats)
}

// A SilenceError says that the peer was not heard for this long, the timeout of [Link.Watch].
type SilenceError time.Duration

func (e SilenceError) Error() string {
	return fmt.Sprintf("the connection was silent for %v", time.Duration(e))
}

// A watch sends heartbeats and judges silence.
//
// It counts timer firings, not elapsed time. A process that was stopped for
// an hour sees one firing when it continues, and so does not blame its peer.
type watch struct {
	mu            sync.Mutex
	timer         *time.Timer
	timeout       time.Duration
	missed        int
	ignoreSilence bool
	stopped       bool
}

// Watch starts heartbeats, and gives up on the connection when the peer has been
// silent for timeout. Both ends must use the same timeout. A later call replaces it.
func (l *Link) Watch(timeout time.Duration) {
	w := &l.watch
	w.mu.Lock()
	defer w.mu.Unlock()
	w.timeout, w.missed = timeout, 0
	if _, gap := beatsPer(timeout); w.timer == nil {
		w.timer = time.AfterFunc(gap, l.beat)
	} else {
		w.timer.Reset(gap)
	}
}

// SetPatient says whether to put up with any length of silence, as is right
// for a peer that has announced that it is about to be suspended.
func (l *Link) SetPatient(patient bool) {
	l.watch.mu.Lock()
	defer l.watch.mu.Unlock()
	l.watch.ignoreSilence = patient
}

func (l *Link) beat() {
	w := &l.watch
	w.mu.Lock()
	defer w.mu.Unlock()
	if w.stopped {
		return
	}
	w.missed++
	if l.conn.heard.Swap(false) || w.ignoreSilence {
		w.missed = 0
	}
	beats, gap := beatsPer(w.timeout)
	if w.missed == beats {
		silence := SilenceError(w.timeout)
		if l.conn.resumable == nil {
			go l.Fail(silence) // closing may take a moment
			return
		}
		l.conn.resumable.cut(silence)
		w.missed = 0
	}
	l.heartbeat()
	w.timer.Reset(gap)
}

func (w *watch) stop() {
	w.mu.Lock()
	defer w.mu.Unlock()
	w.stopped = true
	if w.timer != nil {
		w.timer.Stop()
	}
}
