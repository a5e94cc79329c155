package wire

import (
	"fmt"
	"sync"
)

const (
	// maxQueued bounds the unsent messages of a link. It is large because the
	// data of a barrier can be, and that memory is shared by all links.
	maxQueued = 1 << 30

	// batchSize is how many bytes of small messages are joined into one write.
	batchSize = 32 << 10
)

// A sendQueue holds the frames that the link's writer has yet to take.
type sendQueue struct {
	mu     sync.Mutex
	frames [][]byte
	size   int
	ended  bool
	wake   chan struct{}
}

// Send queues a message and returns at once, so that one slow peer cannot
// stall the owner of many links. If the link is lost, Receive says so.
// Send may be called from any goroutine.
func (l *Link) Send(m Message) { l.enqueue(m.frame, false) }

// End queues the last message. Later ones are dropped; heartbeats continue.
func (l *Link) End() { l.enqueue(appendHeader(nil, 0, formEnd, 0), true) }

func (l *Link) enqueue(frame []byte, last bool) {
	q := &l.queue
	q.mu.Lock()
	defer q.mu.Unlock()
	if q.ended {
		return
	}
	q.ended = last
	q.size += len(frame)
	if q.size > maxQueued {
		q.ended = true
		go l.Fail(fmt.Errorf("the other end left %d MiB of messages unread", maxQueued>>20)) // closing may take a moment
		return
	}
	q.push(frame)
}

// heartbeat queues a heartbeat, unless other frames are waiting to be sent.
func (l *Link) heartbeat() {
	q := &l.queue
	q.mu.Lock()
	defer q.mu.Unlock()
	if len(q.frames) == 0 {
		q.push(appendHeader(nil, 0, formHeartbeat, 0))
	}
}

func (q *sendQueue) push(frame []byte) {
	q.frames = append(q.frames, frame)
	select {
	case q.wake <- struct{}{}:
	default:
	}
}

func (q *sendQueue) take() [][]byte {
	q.mu.Lock()
	defer q.mu.Unlock()
	frames := q.frames
	q.frames, q.size = nil, 0
	return frames
}

func (l *Link) writeQueue() {
	for {
		select {
		case <-l.queue.wake:
		case <-l.Done():
			return
		}
		for frames := l.queue.take(); len(frames) > 0; {
			batch := frames[0][:len(frames[0]):len(frames[0])] // appending must copy
			for frames = frames[1:]; len(frames) > 0 && len(batch)+len(frames[0]) <= batchSize; frames = frames[1:] {
				batch = append(batch, frames[0]...)
			}
			if l.control.write(batch) != nil {
				return
			}
		}
	}
}
