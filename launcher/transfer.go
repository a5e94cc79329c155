package launcher

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/golaunch/golaunch/internal/control"
	"github.com/golaunch/golaunch/internal/hook"
	"github.com/golaunch/golaunch/internal/proto"
	"github.com/golaunch/golaunch/internal/setting"
	"github.com/golaunch/golaunch/internal/ship"
	"github.com/golaunch/golaunch/internal/words"
)

// This file joins a job to package ship.

const (
	defaultShipLimit = 4 << 30
	defaultCollectTo = "collected"
)

func (j *Job) ships() bool { return len(j.Ship)+len(j.PreloadFiles) > 0 || j.PreloadBinary }

// workDir returns a program's directory as daemons are told it.
func (j *Job) workDir(p Program) (string, error) {
	dir := cmp.Or(p.Dir, j.Dir, ".")
	switch {
	case j.ships() && (!filepath.IsLocal(dir) || ship.InHome(dir)):
		return "", fmt.Errorf("shipped files are the working directory, so it cannot be %s; leave out %v, or name a folder among them", dir, setting.Dir)
	case ship.InHome(dir):
		return dir, nil
	case j.ships():
		return filepath.Clean(dir), nil
	}
	dir, err := absolute(dir)
	if err != nil {
		return "", fmt.Errorf("cannot tell the working directory: %w; choose one with %v", err, setting.Dir)
	}
	return dir, nil
}

// absolute is like filepath.Abs, but knows that .. after a link, or in a working
// directory that was entered through one, is not the parent of the link.
func absolute(path string) (dir string, err error) {
	if dir = "/"; !filepath.IsAbs(path) {
		if dir, err = os.Getwd(); err != nil {
			return "", err
		}
	}
	for name := range strings.SplitSeq(path, "/") {
		if name == ".." && !sameFolder(dir+"/..", filepath.Dir(dir)) { // or else other hosts may know it only by that name
			resolved, _ := filepath.EvalSymlinks(dir) // it need not exist
			dir = cmp.Or(resolved, dir)
		}
		dir = filepath.Join(dir, name)
	}
	return dir, nil
}

func sameFolder(a, b string) bool {
	one, _ := os.Stat(a)
	other, _ := os.Stat(b)
	return os.SameFile(one, other)
}

// listFiles returns what the job ships, if anything, and its programs as hosts will find them.
func (j *Job) listFiles(programs []Program) (list *ship.List, _ []Program, err error) {
	if err := j.checkCollect(programs); err != nil {
		return nil, nil, err
	}
	if !j.ships() {
		return nil, programs, nil
	}
	programs = slices.Clone(programs)
	list, err = ship.NewList(j.Ship, cmp.Or(max(j.ShipLimit, 0), defaultShipLimit), defaultCollectTo, j.resultsFolder())
	if err == nil && j.CollectTo != "" && list.HasAtTop(j.CollectTo) {
		return nil, nil, fmt.Errorf("%v: %s is shipped, so the next job would ship these results too; name a folder of their own, such as %s",
			setting.CollectTo, j.CollectTo, filepath.Join(j.CollectTo, "results"))
	}
	for i := 0; i < len(j.PreloadFiles) && err == nil; i++ {
		name := filepath.Clean(j.PreloadFiles[i])
		if !filepath.IsLocal(name) {
			name = filepath.Base(name)
		}
		err = list.Add(name, j.PreloadFiles[i])
	}
	for i := 0; i < len(programs) && err == nil; i++ {
		programs[i].Args, err = j.shipProgram(list, programs[i])
	}
	if err == nil {
		err = list.CheckSize()
	}
	if err != nil {
		return nil, nil, fmt.Errorf("cannot ship the job's files: %w", err)
	}
	return list, programs, nil
}

// checkCollect refuses paths that would miss results, which are then removed with their directory.
func (j *Job) checkCollect(programs []Program) error {
	dirs := make(map[string]bool)
	for _, p := range programs {
		dir, _ := j.workDir(p) // the plan tells what is wrong with it
		dirs[filepath.Clean(dir)] = true
	}
	for _, p := range j.Collect {
		switch {
		case p == "" || slices.Contains(strings.Split(p, "/"), ".."):
			return fmt.Errorf("%v: %q has no place within a host's folder; give the path without .., from the working directory or in full", setting.Collect, p)
		case strings.ContainsAny(p, "*?"):
			return fmt.Errorf("%v takes no pattern such as %q; name each path, or a folder that holds them", setting.Collect, p)
		case len(dirs) > 1 && !j.ships() && !filepath.IsAbs(p) && !ship.InHome(p):
			return fmt.Errorf("%v: %q could be in any of the programs' directories; give them all the same, or the path in full", setting.Collect, p)
		}
	}
	return nil
}

func (j *Job) resultsFolder() string { return cmp.Or(j.CollectTo, defaultCollectTo) }

// A transfer ships a started job's files, and collects its results.
// The methods of a nil one do nothing.
type transfer struct {
	d       *driver
	head    *ship.Head
	ctx     context.Context
	cancel  context.CancelFunc
	streams sync.WaitGroup

	firstNamed map[string]int // the first host of each name
	named      int            // how many hosts it covers
}

func newTransfer(d *driver) *transfer {
	j := d.job
	if d.run.DryRun || d.files == nil && len(j.Collect) == 0 {
		return nil
	}
	t := &transfer{d: d, firstNamed: make(map[string]int)}
	t.ctx, t.cancel = context.WithCancel(context.Background())
	apps := d.run.Plan.Apps
	dir := apps[0].Dir
	if d.files != nil && slices.ContainsFunc(apps, func(a proto.App) bool { return a.Dir != dir }) {
		dir = "."
	}
	t.head = ship.NewHead(t.ctx, ship.Config{
		Run: d.run.ID, Files: d.files, Lasts: j.MaxRestarts > 0 || j.ReplaceRanks > 0,
		Dir: dir, Collect: j.Collect, CollectTo: d.collectTo,
		Log: d.log, Failed: func(err error) { d.postEvent(control.Fail{Err: err}) },
	})
	if collecting := hook.From(j.ctx).Collecting; collecting != nil && len(j.Collect) > 0 {
		collecting(t.head.Collected)
	}
	if d.files != nil {
		for _, text := range d.files.Warnings {
			d.log.Warn(text)
		}
		if shipping := hook.From(j.ctx).Shipping; shipping != nil {
			shipping(t.head.Progress)
		}
	}
	return t
}

// hostUp opens the stream for which a new daemon waits.
func (t *transfer) hostUp(index int) {
	if t == nil {
		return
	}
	target, pool := t.target(index), t.d.pool
	t.streams.Go(func() {
		// This fails only with the host, whose loss is reported.
		if conn, err := pool.OpenStream(t.ctx, index, proto.TransferService); err == nil {
			t.head.Serve(conn, target)
		}
	})
}

func (t *transfer) target(index int) ship.Target {
	h := t.d.run.Host(index)
	return ship.Target{Index: index, Name: h.Name, Repeated: t.isRepeated(index), Peers: !h.Local}
}

// isRepeated reports whether a host that is listed earlier has the same name.
func (t *transfer) isRepeated(index int) bool {
	for ; t.named <= index; t.named++ {
		name := t.d.run.Host(t.named).Name
		if _, known := t.firstNamed[name]; !known {
			t.firstNamed[name] = t.named
		}
	}
	return t.firstNamed[t.d.run.Host(index).Name] != index
}

// follow tells the head what a step of the run has led to.
func (t *transfer) follow(wasStarted bool, actions []control.Action) {
	if t == nil {
		return
	}
	state, started := t.d.run.State(), t.d.run.Status().Started && !wasStarted
	for _, a := range actions {
		switch a := a.(type) {
		case control.Send:
			start, ok := a.Message.(*proto.Start)
			started = started || ok && (start.Job > 0 || start.Only != nil) // a spawn or a replacement may have brought in hosts
		case control.Connect:
			for _, index := range a.Hosts {
				t.head.Try(t.target(index))
			}
		case control.KeepFiles:
			t.head.Keep(a.Hosts)
		case control.Release:
			if state != control.Finishing {
				t.head.Dismiss(a.Hosts)
			}
		}
	}
	if started {
		t.head.Started()
	}
	t.head.SetRestarting(state == control.Clearing || state == control.Preparing)
}

// collected returns the bytes of results so far, which keep the run waiting as output does.
func (t *transfer) collected() int64 {
	if t == nil {
		return 0
	}
	return t.head.Collected()
}

// owed reports whether a host has yet to deliver its results.
func (t *transfer) owed() bool { return t != nil && t.head.Owed() }

// close is called beside the loop, once no daemon is left.
func (t *transfer) close() {
	if t == nil {
		return
	}
	t.cancel()
	t.head.Close()
	var left ship.Left
	ended := make(chan struct{})
	go func() {
		t.streams.Wait()
		left = t.head.Finish()
		close(ended)
	}()
	if !awaitQuiet(ended, t.head.Collected, t.d.run.HostTimeout) {
		t.d.postEvent(control.Fail{Err: fmt.Errorf("the results could not be written to %s; look for a hung file system", t.head.CollectTo)})
		return
	}
	t.d.post(func() { t.judge(left) })
}

// judge fails a job that has succeeded but for its results. A host that the job could do without is only warned of.
func (t *transfer) judge(left ship.Left) {
	d, needed := t.d, make(map[string]bool)
	succeeded := d.run.Outcome().Cause == nil
	for k := range d.run.Ranks {
		needed[k.Host()] = k.State == control.RankExited
	}
	var failures hostErrors
	for _, host := range slices.Sorted(maps.Keys(left.Errs)) {
		if e := (&HostError{host, printable(left.Errs[host])}); succeeded && needed[host] {
			failures = append(failures, e)
		} else {
			d.log.Warn(e.Error())
		}
	}
	if len(failures) > 0 {
		d.step(control.Fail{Err: failures})
	}
	if len(left.Nowhere) > 0 && d.run.Status().Started {
		d.log.Warn(fmt.Sprintf("%v found no %s on any host", setting.Collect, words.Command(left.Nowhere)))
	}
	for _, host := range slices.Sorted(maps.Keys(left.Kept)) {
		d.log.Warn(words.Printable(fmt.Sprintf("host %s: ranks made files that %v does not name, which stay in %s there; copy what you need, and remove that folder",
			host, setting.Collect, left.Kept[host])))
	}
}

// awaitQuiet waits for done, and gives up when count has stood still for limit.
func awaitQuiet(done <-chan struct{}, count func() int64, limit time.Duration) bool {
	for last := int64(-1); last != count(); {
		last = count()
		select {
		case <-done:
			return true
		case <-time.After(limit):
		}
	}
	return false
}
