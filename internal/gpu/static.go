//go:build !nvml

package gpu

import (
	"io/fs"
	"time"
)

func discover(root fs.FS) (cards []card, knowsMIG bool, err error) {
	cards, err = readProc(root)
	return cards, false, err
}

// A Watcher collects Xid errors. They come only through NVML, so in this build
// it does nothing.
type Watcher struct{}

// Watch starts to collect Xid errors.
func Watch() *Watcher { return new(Watcher) }

// Errors returns the errors that may concern a process that began at the given time.
func (w *Watcher) Errors(began time.Time) []Xid { return nil }

// Close stops the collection.
func (w *Watcher) Close() {}
