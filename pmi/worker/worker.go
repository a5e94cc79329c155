// Package worker lets a Go program be a rank: learn its place in the job, and
// exchange small values with the other ranks.
//
//	func main() {
//		w, err := worker.Join()
//		if err != nil {
//			log.Fatal(err)
//		}
//		defer w.Finish(&err)
//		err = work(w)
//	}
//
// If work fails or panics, the program that launched the job learns the
// message and the stack, and the other ranks are stopped.
//
// It speaks PMI-1, so it works under golaunch and under MPICH's mpiexec.
// Started with no launcher, a program is rank 0 of 1.
//
// PMI is meant for finding peers, as by exchanging addresses. Bulk data
// belongs on connections that the ranks then make themselves.
package worker

import (
	"crypto/sha256"
	"encoding/base64"
	"errors"
	"fmt"
	"os"
	"strconv"
	"sync"
	"syscall"

	"github.com/golaunch/golaunch/internal/setting"
)

// ErrNotFound is the error of Get for a key that no rank has shared.
var ErrNotFound = errors.New("no such key; was there a barrier after its Put?")

// A Worker is this process's membership of a job. Its methods may be called
// from any goroutine, and run one at a time.
type Worker struct {
	rank, size int

	mu      sync.Mutex
	conn    *conn             // nil with no launcher
	own     map[string][]byte // the store when there is no launcher
	gathers int
	closed  bool
}

// Join connects to the launcher. A process calls it once.
func Join() (*Worker, error) {
	if os.Getenv("PMI_FD") == "" {
		// Otherwise every rank of a larger job would take itself for the only one.
		for _, name := range []string{"GOLAUNCH_SIZE", "PMI_SIZE", "OMPI_COMM_WORLD_SIZE", "WORLD_SIZE"} {
			if size := os.Getenv(name); size != "" && size != "1" {
				return nil, fmt.Errorf("cannot join the job, because %s is %s but PMI_FD is not set; start it with golaunch, with pmi in any %s", name, size, setting.RankEnv.Flag)
			}
		}
		return &Worker{size: 1, own: make(map[string][]byte)}, nil
	}
	var w Worker
	var fd int
	for name, n := range map[string]*int{"PMI_FD": &fd, "PMI_RANK": &w.rank, "PMI_SIZE": &w.size} {
		var err error
		*n, err = strconv.Atoi(os.Getenv(name))
		if err != nil || *n < 0 {
			return nil, fmt.Errorf("cannot join the job, because %s is %q and not a number", name, os.Getenv(name))
		}
	}
	// A child of a rank can inherit the variable without the descriptor, whose
	// number may then be that of one of its own files.
	var stat syscall.Stat_t
	if syscall.Fstat(fd, &stat) != nil || stat.Mode&syscall.S_IFMT != syscall.S_IFSOCK {
		return nil, fmt.Errorf("cannot join the job, because descriptor %d, which PMI_FD names, is not a socket; have the program that started this one pass it on", fd)
	}
	syscall.CloseOnExec(fd) // a child's requests would mix with ours
	var err error
	w.conn, err = handshake(os.NewFile(uintptr(fd), "PMI_FD"))
	if err != nil {
		return nil, w.failed("join the job", err)
	}
	return &w, nil
}

// Rank returns this process's number, from 0.
func (w *Worker) Rank() int { return w.rank }

// Size returns the number of ranks in the job.
func (w *Worker) Size() int { return w.size }

func (w *Worker) failed(what string, err error) error {
	if err == nil {
		return nil
	}
	return fmt.Errorf("rank %d cannot %s: %w", w.rank, what, err)
}

// Put shares a value, which other ranks can get after the next barrier.
// Both key and value may be any bytes. Put each key once, on one rank.
func (w *Worker) Put(key string, value []byte) error {
	w.mu.Lock()
	defer w.mu.Unlock()
	return w.failed("put "+strconv.Quote(key), w.put("u"+key, value))
}

// Get returns a value that a rank put before the last barrier.
func (w *Worker) Get(key string) ([]byte, error) {
	w.mu.Lock()
	defer w.mu.Unlock()
	value, err := w.get("u" + key)
	return value, w.failed("get "+strconv.Quote(key), err)
}

// Barrier waits until every rank has called it.
func (w *Worker) Barrier() error {
	w.mu.Lock()
	defer w.mu.Unlock()
	return w.failed("pass the barrier", w.barrier())
}

// Allgather gives every rank the values of all, in order of rank.
// Like Barrier, it waits until every rank has called it.
func (w *Worker) Allgather(value []byte) ([][]byte, error) {
	w.mu.Lock()
	defer w.mu.Unlock()
	w.gathers++
	key := func(rank int) string { return fmt.Sprintf("g%d.%d", w.gathers, rank) }
	err := w.put(key(w.rank), value)
	if err == nil {
		err = w.barrier()
	}
	all := make([][]byte, w.size)
	for rank := 0; rank < w.size && err == nil; rank++ {
		all[rank], err = w.get(key(rank))
	}
	if err != nil {
		return nil, w.failed("gather", err)
	}
	return all, nil
}

// Close tells the launcher that this rank is done with the job. A rank that
// exits without it, while others still work, counts as having failed.
// A second call does nothing.
func (w *Worker) Close() error {
	w.mu.Lock()
	defer w.mu.Unlock()
	if w.conn == nil || w.closed {
		return nil
	}
	w.closed = true
	_, err := w.conn.call("finalize")
	return w.failed("leave the job", errors.Join(err, w.conn.file.Close()))
}

func (w *Worker) barrier() error {
	if w.conn == nil {
		return nil
	}
	_, err := w.conn.call("barrier_in")
	return err
}

// PMI carries short words, so a value travels as base64, in numbered parts.
// Each part starts with a mark that says whether another follows.
const (
	morePart = '+'
	lastPart = '.'
)

func (w *Worker) put(key string, value []byte) error {
	if w.conn == nil {
		w.own[key] = append([]byte{}, value...)
		return nil
	}
	text := base64.RawURLEncoding.EncodeToString(value)
	for part := 0; ; part++ {
		n, mark := w.conn.maxValue-2, morePart
		if len(text) <= n {
			n, mark = len(text), lastPart
		}
		if err := w.conn.put(partKey(key, part), string(mark)+text[:n]); err != nil || mark == lastPart {
			return err
		}
		text = text[n:]
	}
}

func (w *Worker) get(key string) ([]byte, error) {
	if w.conn == nil {
		if value, ok := w.own[key]; ok {
			return append([]byte{}, value...), nil
		}
		return nil, ErrNotFound
	}
	var text []byte
	for part := 0; ; part++ {
		word, err := w.conn.get(partKey(key, part))
		if err != nil {
			return nil, err
		}
		text = append(text, word[1:]...)
		if word[0] != morePart {
			return base64.RawURLEncoding.AppendDecode([]byte{}, text)
		}
	}
}

// partKey makes any key short and free of spaces.
func partKey(key string, part int) string {
	sum := sha256.Sum256([]byte(key))
	return base64.RawURLEncoding.EncodeToString(sum[:18]) + "." + strconv.Itoa(part)
}
