// Package step starts the daemons of a pool within one Slurm step.
//
// One srun starts a task on each node. The task is this program, which lasts as
// long as the pool and starts a daemon whenever the head asks for one. So a node
// can be dialed late, or again, with no further step.
//
// Srun's own input and output serve only to start the tasks. Its input goes to
// all of them, so it would grow with the square of their number, and one dead
// node would block it for the rest. Instead each task connects to the head, at
// an address and in a range of ports that srun needs to be reachable as well.
//
// The connections speak SSH, with the task as the server. Each side makes a key
// for the occasion. The head's public key is the task's argument, and the task
// prints its own, so no secret leaves the process that made it.
package step

import (
	"context"
	"fmt"
	"io"
	"log/slog"
	"slices"
	"sync"
	"time"

	"github.com/golaunch/golaunch/internal/bootstrap"
	"github.com/golaunch/golaunch/internal/memo"
	"github.com/golaunch/golaunch/internal/role"
	"github.com/golaunch/golaunch/internal/scheduler"
)

// A Config says where a [Manager] starts its tasks.
type Config struct {
	Job     *scheduler.SlurmJob
	Nodes   []string // that the step spans
	Own     string   // the one that this process runs on, if any
	Shipper *bootstrap.Shipper
	Timeout time.Duration // for a start that makes no progress
	Log     *slog.Logger

	// Paused is told when Slurm has suspended or stopped the job, and when that is over.
	Paused func(bool)
}

// A Manager keeps a task on each node that is dialed. It starts a further step
// only for a node that the first does not span, or whose task is gone.
// Its methods may be called from many goroutines.
type Manager struct {
	config  Config
	open    context.Context // ends with Close
	close   context.CancelFunc
	running sync.WaitGroup

	asking sync.Mutex // held while the controller is asked whether the job is paused

	listen, listenLocally *memo.Value[*listener]

	mu    sync.Mutex
	nodes map[string]*node
}

// A node, like a task, is guarded by the manager's mutex.
type node struct {
	name    string
	tasks   []*task       // that have not ended, oldest first
	changed chan struct{} // closed and replaced when one of them changes
	suspect bool          // a task has failed to start, so it is left out of others' steps
}

type task struct {
	node  *node
	state taskState
	err   error // why it has ended
	idle  *conn // that it keeps ready for the next daemon
}

type taskState int

const (
	starting  taskState = iota
	connected           // at least once
	ended
)

// New returns a Manager that has started nothing yet. It must be closed.
func New(c Config) *Manager {
	m := &Manager{config: c, nodes: make(map[string]*node)}
	m.open, m.close = context.WithCancel(context.Background())
	m.listen, m.listenLocally = memo.Of(m.listenForNodes), memo.Of(m.listenForOwnNode)
	return m
}

// Close ends the steps, and waits for them.
func (m *Manager) Close() {
	m.mu.Lock()
	m.close()
	for _, n := range m.nodes {
		for _, t := range n.tasks {
			t.closeIdle()
		}
	}
	m.mu.Unlock()
	m.running.Wait()
}

// returnWait is how long a task gets to connect again before it is believed gone.
const returnWait = 3 * time.Second

// Open starts this program on a node, as a keeper or to attach to a daemon.
// Otherwise it is like the Start of a launcher.Transport.
func (m *Manager) Open(ctx context.Context, name, as string, stderr io.Writer) (io.ReadWriteCloser, error) {
	var awaited *task
	timeout, patience, patient := m.config.Timeout, time.After(returnWait), true
	if as == role.Attach { // the connection in reserve may have broken along with the link
		timeout = returnWait
	}
	for ctx.Err() == nil {
		m.mu.Lock()
		n := m.node(name)
		c := n.takeIdle()
		if c == nil && awaited == nil {
			awaited = m.awaitOrStart(n, patient || as == role.Attach) // a daemon does not outlive its task
		}
		var failure error
		if awaited != nil {
			failure = awaited.err
		}
		changed := n.changed
		m.mu.Unlock()

		if c != nil {
			var inherited []byte
			if as == role.Keeper && name == m.config.Own {
				inherited = m.ownInheritance()
			}
			login, err := c.start(ctx, as, inherited, stderr, timeout)
			if err == nil {
				m.watchSilence(login)
				return login, nil
			}
			m.config.Log.Debug("a connection from the node's task has broken", "host", name, "error", err)
			awaited, patience, patient = nil, time.After(returnWait), true
			continue
		} else if failure != nil {
			return nil, failure
		}
		select {
		case <-changed:
		case <-patience:
			patient = false
		case <-ctx.Done():
		}
	}
	return nil, fmt.Errorf("gave up waiting for Slurm's task: %w", context.Cause(ctx))
}

// awaitOrStart returns the task that is starting on n. It starts one, unless it
// is worth waiting for an earlier one to connect again.
func (m *Manager) awaitOrStart(n *node, patient bool) *task {
	if i := slices.IndexFunc(n.tasks, func(t *task) bool { return t.state == starting }); i >= 0 {
		return n.tasks[i]
	} else if len(n.tasks) > 0 && patient {
		return nil
	} else if m.open.Err() != nil {
		return &task{state: ended, err: m.open.Err()}
	}
	own := n.addTask()
	var tasks []*task
	for _, name := range m.config.Nodes {
		if other := m.node(name); other == n {
			tasks = append(tasks, own)
		} else if len(other.tasks) == 0 && !other.suspect {
			tasks = append(tasks, other.addTask())
		}
	}
	if !slices.Contains(tasks, own) {
		tasks = append(tasks, own)
	}
	m.running.Go(func() { m.run(tasks) })
	return own
}

func (m *Manager) node(name string) *node {
	if m.nodes[name] == nil {
		m.nodes[name] = &node{name: name, changed: make(chan struct{})}
	}
	return m.nodes[name]
}

func (n *node) addTask() *task {
	t := &task{node: n}
	n.tasks = append(n.tasks, t)
	return t
}

func (n *node) takeIdle() *conn {
	for _, t := range n.tasks {
		if c := t.idle; c != nil {
			t.idle = nil
			return c
		}
	}
	return nil
}

func (n *node) wake() {
	close(n.changed)
	n.changed = make(chan struct{})
}

// offer keeps a task's connection until it is taken, replaced or broken.
func (m *Manager) offer(t *task, c *conn) {
	m.mu.Lock()
	defer m.mu.Unlock()
	if t.state == ended || m.open.Err() != nil {
		_ = c.Close()
		return
	}
	t.closeIdle()
	t.state, t.idle, t.node.suspect = connected, c, false
	t.node.wake()
}

func (t *task) closeIdle() {
	if t.idle != nil {
		_ = t.idle.Close() // it has carried nothing
		t.idle = nil
	}
}

// end records that a task is of no more use, if it has got no further than latest.
func (m *Manager) end(t *task, latest taskState, err error) {
	m.mu.Lock()
	defer m.mu.Unlock()
	if t.state > latest {
		return
	}
	n := t.node
	n.suspect = n.suspect || t.state == starting
	n.tasks = slices.DeleteFunc(n.tasks, func(other *task) bool { return other == t })
	t.state, t.err = ended, err
	t.closeIdle()
	n.wake()
}
