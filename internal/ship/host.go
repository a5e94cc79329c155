package ship

import (
	"bufio"
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"log/slog"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"syscall"
	"time"

	"github.com/golaunch/golaunch/internal/setting"
)

// A Host is a daemon's end of the stream. Its methods are called in the order
// Ship, and then Collect or Leave.
type Host struct {
	Log     *slog.Logger
	Timeout time.Duration // for one step on a file system

	// Follows says that an earlier daemon of the run may have had ranks on this host.
	Follows bool

	// Hung is called if such a step outlasts that. It may go on for ever.
	Hung func()

	// Disposable is called with a folder that can be removed if the daemon dies.
	Disposable func(path string)

	order
	conn     io.ReadWriter
	r        *bufio.Reader
	work     *workDir // nil if nothing is shipped
	arrived  chan bool
	stopPeer func()
	ran      bool // a rank may have run in the directory
}

// Ship takes the head's order, and makes the working directory if there is to be one.
func (h *Host) Ship(ctx context.Context, conn io.ReadWriter) error {
	h.conn, h.r, h.arrived, h.stopPeer = conn, bufio.NewReader(conn), make(chan bool, 1), func() {}
	if err := receive(h.r, &h.order, maxOrder); err != nil {
		return fmt.Errorf("the head's list of files did not arrive: %w", err)
	}
	if len(h.Sums) == 0 {
		dir, _ := h.Resolve(h.Dir) // the job's checks will say what is wrong
		if err := cmp.Or(send(conn, report{Dir: []byte(dir)}), receive(h.r, new(peer), maxReport)); err != nil {
			return err
		}
	} else if err := h.receiveFiles(ctx); err != nil {
		return fmt.Errorf("cannot receive the job's files: %w", err)
	}
	go h.listen() // ends with the stream
	return send(conn, report{Ready: true})
}

func (h *Host) receiveFiles(ctx context.Context) error {
	var cache string
	err := h.onDisk(func() (err error) {
		if cache, err = cacheFolder(h.HasPrograms); err != nil {
			return err
		}
		err = storeIn(cache).withRoom(h.Sums, unwatched, func() (err error) {
			h.work, err = openWorkDir(cache, h.Name)
			return err
		})
		if err != nil {
			return err
		}
		h.ran = h.work.isWhole()
		return os.MkdirAll(string(storeIn(cache)), 0o700)
	})
	d := &download{
		store: storeIn(cache), sums: h.Sums, onDisk: h.onDisk, progress: h.progress(),
		present: make(map[sum]bool), changed: make(chan struct{}),
	}
	if err == nil {
		if len(h.order.Collect) == 0 && !h.Lasts {
			h.Disposable(h.work.path)
		}
		err = h.download(ctx, d)
	}
	if isFull(err) {
		d.undo()
		errno, _ := errors.AsType[syscall.Errno](err)
		advice := "set XDG_CACHE_HOME there"
		if h.HasPrograms {
			advice += " to a folder that is not mounted noexec"
		}
		return fmt.Errorf("the disk that holds %s is full (%w); it needs room for them twice, so make some, or %s", cmp.Or(cache, "the cache"), errno, advice)
	}
	return err
}

func (h *Host) download(ctx context.Context, d *download) error {
	hello, from := report{Dir: []byte(h.work.files()), Fresh: !h.ran, Abandoned: h.work.abandoned}, new(peer)
	aead, keyErr := newAEAD(h.Key)
	if keyErr == nil && !h.ran {
		if p, stop, err := servePeers(d, aead); err != nil {
			h.Log.Debug("cannot pass the job's files on", "error", err)
		} else {
			hello.Peer, h.stopPeer = p, sync.OnceFunc(stop)
		}
	}
	if err := send(h.conn, hello); err != nil {
		return err
	}
	if !h.ran {
		d.lookInStore()
	}
	if err := receive(h.r, from, maxReport); err != nil || h.ran {
		return err
	}
	if missing := d.missing(); len(missing) > 0 && len(from.Addrs) > 0 && keyErr == nil {
		conn, err := dialPeer(ctx, *from, aead)
		if err == nil {
			stop := context.AfterFunc(ctx, func() { conn.conn.Close() })
			err = d.fetch(conn, missing)
			stop()
			conn.conn.Close()
		}
		if _, ours := errors.AsType[storeError](err); ours {
			return err
		} else if err != nil {
			h.Log.Debug("another host cannot pass the job's files on, so the head will send them", "error", err)
		}
	}
	head := &headSource{h: h}
	if err := d.fetch(head, d.missing()); err != nil {
		return err
	}
	if err := d.store.withRoom(d.sums, h.onDisk, func() error { return h.fill(ctx, d, head) }); err != nil {
		return err
	}
	if len(d.added) > 0 {
		_ = h.onDisk(func() error { d.store.trim(storeLimit); return nil }) // always nil
	}
	if len(h.order.Collect) == 0 {
		return nil
	}
	return h.onDisk(func() error { return h.work.remember(h.resultPaths()) })
}

func (h *Host) fill(ctx context.Context, d *download, head source) error {
	archive, stopLoading := d.archive(ctx, head)
	archive, stopWatching := h.watchReader(archive)
	defer stopWatching()
	defer stopLoading()
	return h.work.fill(archive)
}

// A headSource is the head, as a source of chunks.
type headSource struct {
	h   *Host
	buf []byte
}

func (s *headSource) ask(indexes []int) error { return send(s.h.conn, report{Want: indexes}) }

func (s *headSource) next() (_ []byte, err error) {
	s.buf, err = readFrame(s.h.r, s.buf, maxChunk)
	return s.buf, err
}

func (h *Host) progress() func(int64) {
	var last time.Time
	return func(have int64) {
		if time.Since(last) > 100*time.Millisecond {
			last = time.Now()
			_ = send(h.conn, report{Have: have}) // the next read fails too
		}
	}
}

func (h *Host) onDisk(work func() error) error {
	defer time.AfterFunc(h.Timeout, h.Hung).Stop()
	return work()
}

// watchReader is like onDisk, for work that reads from r at each step.
func (h *Host) watchReader(r io.Reader) (_ io.Reader, stop func() bool) {
	timer := time.AfterFunc(h.Timeout, h.Hung)
	return readerFunc(func(p []byte) (int, error) {
		defer timer.Reset(h.Timeout)
		return r.Read(p)
	}), timer.Stop
}

type readerFunc func([]byte) (int, error)

func (f readerFunc) Read(p []byte) (int, error) { return f(p) }

// listen takes what the head says once the host is ready.
func (h *Host) listen() {
	for {
		said, err := h.r.ReadByte()
		h.stopPeer()
		if err != nil || said == sayArrived {
			h.arrived <- err == nil
			return
		}
	}
}

// InHome reports whether a directory is in each host's home.
func InHome(dir string) bool { return dir == "~" || strings.HasPrefix(dir, "~/") }

// Resolve returns where a job's directory is on this host. It may be absolute, be
// in the home, or else be within what was shipped.
func (h *Host) Resolve(dir string) (string, error) {
	switch {
	case filepath.IsAbs(dir):
		return dir, nil
	case InHome(dir):
		home, err := os.UserHomeDir()
		if err != nil {
			return "", fmt.Errorf("cannot find the working directory %s: %w; give its full path with %v", dir, err, setting.Dir)
		}
		return filepath.Join(home, dir[1:]), nil
	case h == nil || h.work == nil:
		return "", ErrNotShipped
	}
	return filepath.Join(h.work.files(), dir), nil
}

// Holds reports whether a path lies among the shipped files, and its name there.
func (h *Host) Holds(path string) (name string, ok bool) {
	if h == nil || h.work == nil {
		return "", false
	}
	return strings.CutPrefix(path, h.work.files()+"/")
}

// OwnPath returns the full path here of a file in the working directory of another host
// of the run, if that directory cannot be seen. It returns any other text as it is.
func (h *Host) OwnPath(text string) string {
	if h == nil || h.work == nil || !filepath.IsAbs(text) {
		return text
	}
	run := strings.TrimRight(h.Name, digits) // without the host's number
	_, rest, ofRun := strings.Cut(text, "/"+run)
	rest, inFiles := strings.CutPrefix(strings.TrimLeft(rest, digits), "/"+filesName)
	if theirs := strings.TrimSuffix(text, rest); ofRun && inFiles && !exists(theirs) {
		return h.work.files() + rest
	}
	return text
}

const digits = "0123456789"

// Collects reports whether a path lies among the results, and its name there.
func (h *Host) Collects(path string) (name string, ok bool) {
	if h == nil {
		return "", false
	}
	for i, from := range h.resultPaths() {
		if rest, err := filepath.Rel(from, path); err == nil && filepath.IsLocal(rest) {
			return filepath.Join(resultName(string(h.order.Collect[i])), rest), true
		}
	}
	return "", false
}

// ErrNotShipped is the error of [Host.Resolve] in a run that only tries its hosts.
var ErrNotShipped = errors.New("the job's files have not been shipped")

// Starting must be called before ranks start. From then on the directory may hold results.
func (h *Host) Starting() error {
	switch {
	case h == nil || h.work == nil:
	case len(h.order.Collect) > 0:
		return h.work.mark(hasResults)
	case h.Lasts:
		return h.work.mark(lasting)
	}
	return nil
}

// Collect sends the results, and removes the working directory if the head says that it may.
// Ran says whether this daemon has started ranks.
func (h *Host) Collect(ran bool) error {
	if len(h.order.Collect) > 0 {
		if err := h.sendResults(ran || h.ran); err != nil || !<-h.arrived {
			return errors.Join(err, h.Leave(ran))
		}
	} else if h.Lasts {
		if _, err := h.conn.Write([]byte{sayEnding}); err != nil || !<-h.arrived {
			return errors.Join(err, h.Leave(ran))
		}
	}
	h.stopPeer()
	if h.work == nil {
		return nil
	}
	return h.work.remove()
}

// Leave ends a host whose stream is broken. It keeps a directory that may yet be wanted.
func (h *Host) Leave(ran bool) error {
	h.stopPeer()
	if h.work == nil {
		return nil
	}
	if (ran || h.ran) && (len(h.order.Collect) > 0 || h.Lasts) {
		h.work.release()
		return nil
	}
	return h.work.remove()
}

// resultPaths returns where what is to be collected is on this host. One that is nowhere is empty.
func (h *Host) resultPaths() []string {
	var names []string
	for _, name := range h.order.Collect {
		names = append(names, string(name))
	}
	return h.pathsOf(h.Dir, names)
}

func (h *Host) pathsOf(start string, names []string) (paths []string) {
	for _, name := range names {
		dir := start
		if filepath.IsAbs(name) || InHome(name) {
			dir, name = name, ""
		}
		path, err := h.Resolve(dir)
		if err == nil {
			path = filepath.Join(path, name)
		}
		paths = append(paths, path)
	}
	return paths
}

func (h *Host) sendResults(ran bool) error {
	list, first, last := &List{entries: make(map[string]entry)}, report{Results: true}, report{Last: true}
	problem := func(err error) error {
		last.Problem = cmp.Or(last.Problem, fmt.Sprintf("%.1000v", err))
		return nil
	}
	list.unreadable = problem
	if exists(string(h.Marker)) {
		list.except = []string{resolveFuture(string(h.CollectTo))}
	}
	paths := h.resultPaths()
	var present []int
	for i, from := range paths {
		// A directory that has been shipped anew holds nothing of those earlier ranks.
		written := ran || h.Follows && (h.work == nil || !within(h.work.files(), from))
		if _, err := os.Stat(from); !written || errors.Is(err, fs.ErrNotExist) {
			first.Missing = append(first.Missing, i)
		} else {
			present = append(present, i)
		}
	}
	// A folder comes before the paths within it, which replace any link on their way.
	name := func(i int) string { return resultName(string(h.order.Collect[i])) }
	slices.SortStableFunc(present, func(i, j int) int { return cmp.Compare(filepath.Join("/", name(i)), filepath.Join("/", name(j))) })
	for _, i := range present {
		if err := list.Add(name(i), paths[i]); err != nil {
			_ = problem(err)
		}
	}
	if h.work != nil {
		h.work.relink(list)
	}
	for _, text := range list.Warnings {
		h.Log.Warn(text)
	}
	if ran && h.work != nil && len(first.Missing) > 0 && !exists(h.work.files()) {
		first.Removed = true
	} else if ran && h.work != nil {
		first.Untouched = h.work.untouched(paths)
		first.Linked = h.work.linksBeyond(list, paths)
		first.Changed = (len(first.Missing)+len(first.Untouched) > 0 || first.Linked) && h.work.hasChanged(paths)
	}
	w := bufio.NewWriterSize(h.conn, copySize)
	if err := cmp.Or(send(w, first), w.Flush(), packer{w: w, unreadable: problem, log: h.Log}.pack(list)); err != nil {
		return err
	}
	return cmp.Or(send(w, last), w.Flush())
}

// resultName returns where a path goes within its host's folder on the head.
func resultName(p string) string {
	if InHome(p) {
		p = p[1:]
	}
	return filepath.Join(".", filepath.Clean("/"+p))
}
