//go:build nvml

package gpu

import (
	"math"
	"slices"
	"sync"
	"time"

	"github.com/NVIDIA/go-nvml/pkg/nvml"
)

const (
	// maxErrors bounds the report. The first errors are the ones that tell.
	maxErrors = 64

	// maxEvents bounds one drain, since a broken GPU can raise errors without end.
	maxEvents = 4096

	// noInstance is the GPU instance of an event that concerns a whole GPU.
	noInstance = math.MaxUint32
)

// A Watcher collects Xid errors. Its methods may be called concurrently.
//
// The driver queues events, so they are read only when asked for. A call into
// NVML can hang for good on a broken GPU, just when a job has to end; so one
// goroutine makes them all, and nobody waits for it for long.
type Watcher struct {
	patience time.Duration
	asks     chan chan struct{} // each is closed once the queue is drained
	stop     func()
	done     chan struct{}

	mu     sync.Mutex
	errors []Xid
	read   map[Xid]time.Time // when each was last in the queue
	stuck  bool              // the goroutine has overrun patience, and not been heard from since
}

// Watch starts to collect Xid errors. It does not wait for NVML to start, which
// can take seconds, as it does for the ranks.
func Watch() *Watcher { return watch(library(), 2*time.Second) }

func watch(lib nvml.Interface, patience time.Duration) *Watcher {
	stop := make(chan struct{})
	w := &Watcher{
		patience: patience,
		asks:     make(chan chan struct{}),
		stop:     sync.OnceFunc(func() { close(stop) }),
		done:     make(chan struct{}),
		read:     make(map[Xid]time.Time),
	}
	go w.run(lib, stop)
	return w
}

// Errors returns the errors that may concern a process that began at the given time,
// oldest first and each once. Events carry no time, so it leaves out only those
// that had been read by then, as for the process that this one replaces.
func (w *Watcher) Errors(began time.Time) []Xid {
	if !w.isStuck() {
		w.refresh()
	}
	w.mu.Lock()
	defer w.mu.Unlock()
	return slices.DeleteFunc(slices.Clone(w.errors), func(x Xid) bool { return !x.lasting && w.read[x].Before(began) })
}

// Close stops the collection.
func (w *Watcher) Close() {
	w.stop()
	if w.isStuck() {
		return
	}
	select {
	case <-w.done:
	case <-time.After(w.patience):
	}
}

// refresh has the goroutine drain the queue.
func (w *Watcher) refresh() {
	asks, drained := w.asks, make(chan struct{})
	timeout := time.After(w.patience)
	for {
		select {
		case asks <- drained:
			asks = nil
		case <-drained:
			return
		case <-w.done:
			return
		case <-timeout:
			w.setStuck(true)
			return
		}
	}
}

func (w *Watcher) isStuck() bool {
	w.mu.Lock()
	defer w.mu.Unlock()
	return w.stuck
}

func (w *Watcher) setStuck(stuck bool) {
	w.mu.Lock()
	defer w.mu.Unlock()
	w.stuck = stuck
}

func (w *Watcher) run(lib nvml.Interface, stop <-chan struct{}) {
	defer close(w.done)
	if lib.Init() != nvml.SUCCESS {
		return
	}
	defer func() { _ = lib.Shutdown() }()
	events, ret := lib.EventSetCreate()
	if ret != nvml.SUCCESS {
		return
	}
	defer func() { _ = events.Free() }()

	// A GPU that has left the bus answers no question, so each is described now.
	cards := make(map[nvml.Device]card)
	handles, _ := openAll(lib)
	for _, handle := range handles {
		c, err := describe(lib, handle)
		if err == nil && handle.RegisterEvents(nvml.EventTypeXidCriticalError, events) == nvml.SUCCESS {
			cards[handle] = c
		}
	}
	for len(cards) > 0 {
		w.setStuck(false)
		select {
		case drained := <-w.asks:
			w.drain(events, cards)
			close(drained)
		case <-stop:
			return
		}
	}
}

func (w *Watcher) drain(events nvml.EventSet, cards map[nvml.Device]card) {
	for range maxEvents {
		event, ret := events.Wait(1) // millisecond
		if ret != nvml.SUCCESS {
			return
		}
		if c, ok := cards[event.Device]; ok && event.EventType == nvml.EventTypeXidCriticalError {
			for _, d := range affected(c, event.GpuInstanceId) {
				w.add(newXid(event.EventData, d))
			}
		}
	}
}

// affected returns the devices of c that an event concerns.
func affected(c card, gpuInstance uint32) []Device {
	if !c.split {
		return c.devices()
	}
	var devices []Device
	for _, in := range c.instances {
		if gpuInstance == noInstance || uint32(in.gpuInstance) == gpuInstance {
			devices = append(devices, in.Device)
		}
	}
	return devices
}

func (w *Watcher) add(x Xid) {
	w.mu.Lock()
	defer w.mu.Unlock()
	if _, known := w.read[x]; !known {
		if len(w.errors) == maxErrors {
			return
		}
		w.errors = append(w.errors, x)
	}
	w.read[x] = time.Now()
}
