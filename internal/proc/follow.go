package proc

import (
	"fmt"
	"math"
	"os"
	"os/exec"
	"strconv"
	"sync"
	"syscall"

	"golang.org/x/sys/unix"

	"github.com/golaunch/golaunch/internal/proto"
)

// This file raises the soft limits of ranks to those of their head.

// spareFiles is how many more files the daemon may open, for other purposes, while ranks start.
const spareFiles = 128

// followed lists the limits that follow a job. Their numbers differ between systems.
var followed = [...]struct {
	resource   int
	name, flag string
	of         func(*proto.Limits) *int64
}{
	{unix.RLIMIT_STACK, "stack size", "s", func(l *proto.Limits) *int64 { return &l.Stack }},
	{unix.RLIMIT_CORE, "core size", "c", func(l *proto.Limits) *int64 { return &l.Core }},
	{unix.RLIMIT_MEMLOCK, "locked memory", "l", func(l *proto.Limits) *int64 { return &l.LockedMemory }},
	{unix.RLIMIT_NOFILE, "open files", "n", func(l *proto.Limits) *int64 { return &l.OpenFiles }},
}

func getLimit(resource int) (limit syscall.Rlimit) {
	_ = syscall.Getrlimit(resource, &limit) // fails only for an unknown resource
	return limit
}

func signed(limit uint64) int64 { return int64(min(limit, math.MaxInt64)) }

// ChildLimits returns the soft limits that a child of this process would have. It
// leaves the process alone. A limit that it cannot learn is 0.
func ChildLimits() (l proto.Limits) {
	for _, f := range followed {
		*f.of(&l) = signed(getLimit(f.resource).Cur)
	}
	if files := getLimit(unix.RLIMIT_NOFILE); files.Cur != files.Max { // it may be Go that has set it
		l.OpenFiles = childFiles(files)
	}
	return l
}

// askedChild saves a program that runs many short jobs a shell for each.
var askedChild struct {
	sync.Mutex
	ours   syscall.Rlimit
	theirs int64
}

func childFiles(ours syscall.Rlimit) int64 {
	c := &askedChild
	c.Lock()
	defer c.Unlock()
	if c.ours != ours {
		out, _ := exec.Command("/bin/sh", "-c", "ulimit -Sn").Output() // it stays unknown without a shell
		c.ours, c.theirs = ours, 0
		_, _ = fmt.Sscan(string(out), &c.theirs)
	}
	return c.theirs
}

// A Shortfall is a limit that a hard limit keeps below the head's.
type Shortfall struct {
	Name, Flag string // in words, and as an option of ulimit
	Head, Host string
}

// RankLimits sets the limits of a daemon's ranks. Its zero value is ready, and a process must have only one.
type RankLimits struct {
	login *proto.Limits // as they were before any job

	mu      sync.Mutex
	files   int64 // for ranks, or 0 to leave that to Go
	opening int   // for the children that are starting
	changed bool  // our own limit on files, for them
}

// Follow gives later children the higher of the login's limits and the head's,
// whatever an earlier job's head had. Nothing may start or reap a child meanwhile.
func (r *RankLimits) Follow(head proto.Limits) (short []Shortfall) {
	if r.login == nil {
		if head == (proto.Limits{}) {
			return nil
		}
		r.login = new(ChildLimits())
	}
	for _, f := range followed {
		limit, login, wanted := getLimit(f.resource), *f.of(r.login), *f.of(&head)
		soft := max(login, min(wanted, signed(limit.Max)))
		if soft < wanted {
			short = append(short, Shortfall{f.name, f.flag, limitText(wanted), limitText(soft)})
		}
		switch {
		case f.resource == unix.RLIMIT_NOFILE:
			r.setFiles(soft, login)
		case soft != signed(limit.Cur):
			if limit.Cur = uint64(soft); soft == math.MaxInt64 {
				limit.Cur = limit.Max
			}
			_ = syscall.Setrlimit(f.resource, &limit) // any soft limit up to the hard one is allowed
		}
	}
	return short
}

func (r *RankLimits) setFiles(soft, login int64) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.files = 0
	if soft > login && login > 0 { // or it is unknown, and may be higher
		r.files = soft
	}
}

func limitText(n int64) string {
	if n == math.MaxInt64 {
		return "unlimited"
	}
	return strconv.FormatInt(n, 10)
}

// Starting calls start, which starts children for which this process opens up to so many files.
//
// Go has raised our limit on files to one below the hard one, and while it has that
// value, gives children the login's. With any other they inherit it. So ours is the
// ranks' for this long, or as much more as we need.
// Calls may overlap.
func (r *RankLimits) Starting(opens int, start func()) {
	r.addOpening(opens)
	defer r.addOpening(-opens)
	start()
}

func (r *RankLimits) addOpening(opens int) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.opening += opens
	switch {
	case opens > 0 && r.files > 0:
		limit := getLimit(unix.RLIMIT_NOFILE)
		open, _ := os.ReadDir("/proc/self/fd") // the daemon does not start without /proc
		limit.Cur = uint64(max(r.files, int64(len(open)+r.opening+spareFiles)))
		if limit.Cur >= limit.Max-1 {
			limit.Cur = limit.Max
		}
		setFileLimit(limit)
		r.changed = true
	case r.opening == 0 && r.changed:
		hard := getLimit(unix.RLIMIT_NOFILE).Max
		setFileLimit(syscall.Rlimit{Cur: hard - 1, Max: hard})
		r.changed = false
	}
}
