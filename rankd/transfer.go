package rankd

import (
	"context"
	"errors"
	"path/filepath"
	"slices"
	"sync"

	"github.com/golaunch/golaunch/internal/proc"
	"github.com/golaunch/golaunch/internal/proto"
	"github.com/golaunch/golaunch/internal/ship"
	"github.com/golaunch/golaunch/wire"
)

// A transfer is the daemon's part in shipping files and collecting results.
// If Setup has announced one, no job is prepared until its files are there.
type transfer struct {
	d *daemon

	shipped chan struct{} // closed when the next two are set
	host    *ship.Host    // nil if there is none, or it has failed
	err     error
	settle  sync.Once

	ending  context.Context // done when the daemon has no more ranks, for good
	end     context.CancelFunc
	ran     bool          // ranks have been started; under daemon.mu
	serving chan struct{} // nil until the head has opened the stream, and closed at its end; likewise
}

func newTransfer(d *daemon) *transfer {
	t := &transfer{d: d, shipped: make(chan struct{})}
	t.ending, t.end = context.WithCancel(context.Background())
	if !d.Transfers {
		t.setResult(nil, nil)
	}
	return t
}

func (t *transfer) setResult(host *ship.Host, err error) {
	t.settle.Do(func() {
		t.host, t.err = host, err
		close(t.shipped)
	})
}

// serve is the service of the head's stream.
func (t *transfer) serve(linked context.Context, conn *wire.Conn) error {
	d, served := t.d, make(chan struct{})
	defer close(served)
	<-d.lender.begun
	var clean <-chan struct{} // the last daemon may still hold the directory
	d.locked(func() {
		if t.serving == nil && t.ending.Err() == nil {
			t.serving, clean = served, d.clean
		}
	})
	if clean == nil {
		return errors.New("its daemon expects no files now")
	}
	<-clean
	host := &ship.Host{
		Log: d.log, Timeout: d.Timeout, Follows: d.Generation > 0,
		Hung:       func() { t.setResult(nil, errors.New(hung("the job's files could not be stored", d.Timeout).Text)) },
		Disposable: func(path string) { d.keeper.tell(noteFolder, path) },
	}
	stop := context.AfterFunc(t.ending, func() { _ = conn.Close() })
	undo := proc.LimitGC(25) // the heap is a few large buffers, cheap to collect, and would double
	err := host.Ship(t.ending, conn)
	undo()
	if !stop() || err != nil {
		err = errors.Join(err, t.ending.Err(), host.Leave(false)) // first, so that a full disk is free when the head hears of it
		t.setResult(nil, err)
		return err
	}
	t.setResult(host, nil)

	<-t.ending.Done()
	var ran bool
	d.locked(func() { ran = t.ran })
	if linked.Err() != nil || d.linked.Err() != nil {
		err = host.Leave(ran)
	} else {
		err = host.Collect(ran)
	}
	if err != nil {
		d.log.Debug("could not clean up", "error", err)
	}
	return err
}

// finish sends the results if there is a head to take them, and removes what it may.
// No rank is left, and the caller does not hold daemon.mu.
func (t *transfer) finish() {
	var serving chan struct{}
	t.d.locked(func() {
		t.end()
		serving = t.serving
	})
	t.setResult(nil, context.Canceled)
	if serving != nil {
		<-serving
	}
}

// finishEarly is finish for a daemon whose session goes on, as that of a relay must.
func (t *transfer) finishEarly() {
	d := t.d
	if !d.Transfers {
		return
	}
	var attempts []*attempt
	d.locked(func() {
		for _, s := range d.sessions {
			attempts = append(attempts, s.attempt)
		}
	})
	for _, a := range attempts {
		var how ending
		d.locked(func() { how = a.ending() })
		a.awaitChildren(how, lingerBriefly)
	}
	_ = d.sweep() // what the ranks have left may be writing; the session's end names any that survive
	t.finish()
}

// resolve returns where a job's directory is on this host, once the files have come.
func (t *transfer) resolve(dir string) (string, error) {
	<-t.shipped
	if t.err != nil {
		return "", t.err
	}
	return t.host.Resolve(dir)
}

// rootOf returns the folder that stands on this host for a job's directory in the
// home, or for all the shipped files. For a directory in full it returns "".
func (t *transfer) rootOf(dir string) string {
	if filepath.IsAbs(dir) {
		return ""
	} else if !ship.InHome(dir) {
		dir = "."
	}
	root, _ := t.resolve(dir) // locateApp reports that
	return root
}

// ownPaths returns a spawned app with this host's shipped files in place of another's.
func (t *transfer) ownPaths(app proto.App) proto.App {
	<-t.shipped
	app.Dir, app.Args = t.host.OwnPath(app.Dir), slices.Clone(app.Args)
	for i, arg := range app.Args {
		app.Args[i] = t.host.OwnPath(arg)
	}
	return app
}

// locateApp is like locate, for an app whose directory has yet to be resolved. In a run
// that only tries its hosts, what would have been shipped is taken for granted.
func (t *transfer) locateApp(app proto.App, env []string) (dir, program string, problem proto.PrepareError) {
	dir, err := t.resolve(app.Dir)
	if errors.Is(err, ship.ErrNotShipped) {
		if dir = "/"; isRelativePath(app.Args[0]) {
			return dir, "", problem
		}
	} else if err != nil {
		return "", "", prepareError(proto.CodeLauncher, "%v", err)
	}
	app.Dir = dir
	program, problem = locate(app, env, t.d.whosePath(app, env))
	return dir, program, problem
}
