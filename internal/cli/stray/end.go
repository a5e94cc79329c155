package stray

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"runtime"
	"slices"
	"strings"
	"sync"

	"github.com/golaunch/golaunch/internal/cli/call"
	"github.com/golaunch/golaunch/internal/proc"
	"github.com/golaunch/golaunch/internal/words"
	"github.com/golaunch/golaunch/launcher"
)

// maxLogins is how many hosts are being logged in to at a time.
const maxLogins = 128

// End ends the record's ranks on all its hosts, as SIGTERM to the head would
// have. AtHead says that this is the head's own host.
func (r *Record) End(ctx context.Context, login call.Settings, atHead bool) error {
	if r.RemoteShell != nil {
		login.Transport = launcher.RemoteShell(r.RemoteShell...)
		defer enter(r.Dir, &login)()
	}
	d := call.NewDialer(login)
	defer d.Close()

	var mu sync.Mutex
	failures := make(map[string][]string) // hosts, by cause
	logins := make(chan struct{}, maxLogins)
	var hosts sync.WaitGroup
	for _, h := range r.Hosts {
		if r.SlurmJob != "" && (!h.Local || !atHead) { // its step has ended with the head's srun
			continue
		}
		hosts.Go(func() {
			request := &call.Strays{Pool: r.Pool, Host: h.Index, Grace: r.GracePeriod()}
			var err error
			if h.Local && atHead {
				err = EndHere(request)
			} else {
				err = endThere(ctx, d, logins, launcher.Host{Name: h.Name, User: h.User, Port: h.Port}, request)
			}
			if err != nil {
				mu.Lock()
				defer mu.Unlock()
				failures[err.Error()] = append(failures[err.Error()], h.Name)
			}
		})
	}
	hosts.Wait()
	if len(failures) == 0 {
		return nil
	}
	var lines []string
	for _, cause := range slices.Sorted(maps.Keys(failures)) {
		slices.Sort(failures[cause])
		lines = append(lines, fmt.Sprintf("ranks may still be running on %s: %s", words.Hosts(failures[cause]), cause))
	}
	return errors.New(strings.Join(lines, "\n"))
}

// enter changes to the directory of the job's remote shell, whose words may be
// relative names. One that is gone may not have been needed.
func enter(dir string, login *call.Settings) (leave func()) {
	before, err := os.Getwd()
	if os.Chdir(dir) != nil || err != nil {
		return func() {}
	}
	login.Daemons = slices.Clone(login.Daemons)
	for i, path := range login.Daemons {
		if !filepath.IsAbs(path) {
			login.Daemons[i] = filepath.Join(before, path)
		}
	}
	return func() { _ = os.Chdir(before) } // it may be gone too
}

func endThere(ctx context.Context, d *call.Dialer, logins chan struct{}, host launcher.Host, request *call.Strays) error {
	logins <- struct{}{}
	c, err := d.Dial(ctx, host)
	<-logins
	if err != nil {
		return err
	}
	result, err := c.Do(&call.Request{Strays: request}, call.Listener{})
	if err == nil && result.Code != 0 {
		return errors.New(result.Message)
	}
	return err
}

// EndHere ends a job's processes on this machine.
func EndHere(s *call.Strays) error {
	if runtime.GOOS != "linux" { // nothing else runs ranks
		return nil
	}
	return proc.StopDaemons(s.Pool, s.Host, s.Grace)
}
