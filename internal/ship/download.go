package ship

import (
	"cmp"
	"context"
	"crypto/sha256"
	"io"
	"os"
	"slices"
	"sync"
	"time"

	"github.com/klauspost/compress/s2"
)

// A source is the head, or another host. Chunks come in the order in which they were asked for.
type source interface {
	ask(indexes []int) error
	next() ([]byte, error)
}

// A download brings a snapshot's chunks into a host's store.
type download struct {
	store    store
	sums     []byte
	progress func(have int64)
	onDisk   func(work func() error) error // runs what a hung file system could hold up

	size  int64 // of those that are there
	added []sum

	mu      sync.Mutex
	present map[sum]bool
	changed chan struct{} // closed and replaced when that grows
}

func (d *download) count() int        { return len(d.sums) / sha256.Size }
func (d *download) sum(index int) sum { return sum(d.sums[index*sha256.Size:]) }

func (d *download) has(index int) (ok bool, changed <-chan struct{}) {
	d.mu.Lock()
	defer d.mu.Unlock()
	return d.present[d.sum(index)], d.changed
}

func (d *download) found(index int, size int64) {
	d.mu.Lock()
	d.present[d.sum(index)] = true
	close(d.changed)
	d.changed = make(chan struct{})
	d.mu.Unlock()
	d.size += size
}

// await waits for a chunk, and meanwhile calls alive now and then.
func (d *download) await(ctx context.Context, index int, alive func() error) error {
	if index < 0 || index >= d.count() {
		return errNoChunk
	}
	ticker := time.NewTicker(peerSilence / 10)
	defer ticker.Stop()
	for {
		ok, changed := d.has(index)
		if ok {
			return nil
		}
		select {
		case <-changed:
		case <-ctx.Done():
			return ctx.Err()
		case <-ticker.C:
			if err := alive(); err != nil {
				return err
			}
		}
	}
}

// lookInStore finds what earlier jobs have left.
func (d *download) lookInStore() {
	for index := range d.count() {
		_ = d.onDisk(func() error { // a hang is reported as it happens
			if size, ok := d.store.touch(d.sum(index)); ok {
				d.found(index, size)
			}
			return nil
		})
	}
}

// missing returns the chunks that are not there, and of equal ones the first.
func (d *download) missing() (indexes []int) {
	seen := make(map[sum]bool)
	for index := range d.count() {
		if ok, _ := d.has(index); !ok && !seen[d.sum(index)] {
			seen[d.sum(index)], indexes = true, append(indexes, index)
		}
	}
	return indexes
}

// A storeError is one that no other source would mend.
type storeError struct{ error }

func (e storeError) Unwrap() error { return e.error }

// fetch gets some chunks, and stores them.
func (d *download) fetch(from source, indexes []int) error {
	batches := slices.Collect(slices.Chunk(indexes, batchSize))
	for n, asked := 0, 0; n < len(batches); n++ {
		for ; asked < min(n+2, len(batches)); asked++ {
			if err := from.ask(batches[asked]); err != nil {
				return err
			}
		}
		for _, index := range batches[n] {
			chunk, err := from.next()
			if err != nil {
				return err
			} else if sha256.Sum256(chunk) != d.sum(index) {
				return errDamaged
			} else if err := d.store.withRoom(d.sums, d.onDisk, func() error { return d.write(index, chunk) }); err != nil {
				return storeError{err}
			}
			d.added = append(d.added, d.sum(index))
			d.found(index, int64(len(chunk)))
			d.progress(d.size)
		}
	}
	return nil
}

func (d *download) write(index int, chunk []byte) error {
	return d.onDisk(func() error { return d.store.write(d.sum(index), chunk) })
}

// undo gives back the room that the download has taken.
func (d *download) undo() {
	for _, h := range d.added {
		_ = os.Remove(d.store.path(h)) // another job may have
	}
}

// An archiveReader joins the chunks of a download. It checks and decodes the next
// ones while its reader makes files of the last.
type archiveReader struct {
	ready, free chan []byte
	err         error // set before ready is closed

	current, unread []byte
}

const chunksAhead = 2

// archive returns a reader that turns to head for a chunk that has gone from the
// store, or is damaged. Once stop has returned, it uses neither.
func (d *download) archive(ctx context.Context, head source) (_ io.Reader, stop func()) {
	r := &archiveReader{ready: make(chan []byte, chunksAhead), free: make(chan []byte, chunksAhead)}
	for range chunksAhead {
		r.free <- nil
	}
	ctx, cancel := context.WithCancel(ctx)
	var loader sync.WaitGroup
	loader.Go(func() {
		r.err = cmp.Or(r.load(ctx, d, head), io.EOF)
		close(r.ready)
	})
	return r, func() {
		cancel()
		loader.Wait()
	}
}

func (r *archiveReader) load(ctx context.Context, d *download, head source) (err error) {
	var packed, raw []byte
	for index := 0; index < d.count() && ctx.Err() == nil; index++ {
		if packed, err = d.store.read(d.sum(index), packed); err != nil {
			if err = d.fetch(head, []int{index}); err == nil {
				packed, err = d.store.read(d.sum(index), packed)
			}
		}
		if err != nil {
			return err
		}
		select {
		case raw = <-r.free:
		case <-ctx.Done():
			return ctx.Err()
		}
		if raw, err = s2.Decode(grown(raw, chunkSize), packed); err != nil {
			return err
		}
		r.ready <- raw
	}
	return ctx.Err()
}

func (r *archiveReader) Read(p []byte) (int, error) {
	for len(r.unread) == 0 {
		if r.current != nil {
			r.free <- r.current
		}
		var ok bool
		if r.current, ok = <-r.ready; !ok {
			return 0, r.err
		}
		r.unread = r.current
	}
	n := copy(p, r.unread)
	r.unread = r.unread[n:]
	return n, nil
}
