package step

import (
	"bufio"
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/golaunch/golaunch/internal/bootstrap"
	"github.com/golaunch/golaunch/internal/hostlist"
	"github.com/golaunch/golaunch/internal/rankenv"
	"github.com/golaunch/golaunch/internal/role"
	"github.com/golaunch/golaunch/internal/setting"
	"github.com/golaunch/golaunch/internal/sshlogin"
	"github.com/golaunch/golaunch/internal/tail"
)

// A task's lines to the head start with one of these.
const (
	saysNode = "golaunch-task node "
	saysKey  = "golaunch-task key "
)

// preamble goes before the bootstrap script. Slurm numbers tasks in its own order.
const preamble = `exec 2>&1; echo "` + saysNode + `$SLURMD_NODENAME"; `

// outliveNodes keeps srun from killing the step when its connection to one node
// breaks, which it does in spite of --no-kill. It makes that exception for a shell
// under --pty, and this is how it knows of one.
const outliveNodes = "SLURM_PTY_PORT=0"

// endWait is how long tasks get to clean up, before srun kills them. It lets a
// keeper deal with a daemon that is stuck.
const endWait = 4 * time.Second

// An srun is the process behind one step.
type srun struct {
	m        *Manager
	listener *listener
	tasks    map[string]*task // by node
	group    *bootstrap.Group
	stdio    io.ReadWriteCloser
	giveUp   context.CancelCauseFunc // on the launch
	moved    atomic.Bool             // set by each line of a task; the watch clears it

	// Only Write changes these while srun runs.
	words   *tail.Buffer     // srun's own
	partial string           // of those, a line that has yet to end
	refused map[string]error // the nodes for which the step could not start
	number  string           // the step's, which srun tells along with those

	mu      sync.Mutex
	outputs map[*task]*output
}

// An output is what one task prints while it starts.
type output struct {
	task   *task
	script *io.PipeWriter
	words  *tail.Buffer
}

// run starts a step, and returns when it has ended. A step cannot start on some
// of its nodes only, so it is tried again without those that are to blame.
func (m *Manager) run(tasks []*task) {
	for len(tasks) > 0 {
		s := &srun{
			m: m, tasks: make(map[string]*task), group: bootstrap.NewGroup(len(tasks)),
			words: tail.New(4 << 10), outputs: make(map[*task]*output), refused: make(map[string]error),
		}
		err := s.launch(tasks)
		if err == nil {
			s.serve()
			return
		}
		m.config.Log.Debug("the Slurm step did not start", "error", err)
		if s.number != "" {
			s.cancel()
		} else if len(s.refused) == 0 && len(tasks) > 1 && !errors.Is(err, errNoPorts) {
			s.findLostNodes()
		}
		tasks = slices.DeleteFunc(tasks, func(t *task) bool {
			why := s.refused[t.node.name]
			if why == nil && len(s.refused) > 0 {
				return false
			}
			m.end(t, connected, cmp.Or(why, err))
			return true
		})
	}
}

// cancel kills any task that was starting just as srun killed the others.
func (s *srun) cancel() {
	ctx, cancel := context.WithTimeout(context.Background(), endWait)
	defer cancel()
	_ = s.m.config.Job.CancelStep(ctx, s.number) // mostly the step is over already
}

func (s *srun) findLostNodes() {
	job := s.m.config.Job
	ctx, cancel := context.WithTimeout(s.m.open, s.m.config.Timeout)
	defer cancel()
	current, _ := job.CurrentNodes(ctx) // srun's own error says more
	for name := range s.tasks {
		if len(current) > 0 && !current[name] {
			s.refused[name] = fmt.Errorf("it is no longer a node of Slurm job %s; leave it out of the hosts", job.ID)
		}
	}
}

// launch returns once Slurm has started all tasks, since only then does srun pass input on.
func (s *srun) launch(tasks []*task) error {
	var nodes []string
	for _, t := range tasks {
		s.tasks[t.node.name], nodes = t, append(nodes, t.node.name)
	}
	c := &s.m.config
	listen, host := s.m.listen, srunsHost
	if slices.Equal(nodes, []string{c.Own}) {
		listen, host = s.m.listenLocally, loopback
	}
	l, err := listen.Get()
	if err != nil {
		return err
	}
	s.listener = l
	ctx, cancel := context.WithTimeout(s.m.open, c.Timeout)
	defer cancel()
	ctx, s.giveUp = context.WithCancelCause(ctx)
	argv, err := c.Job.Srun(ctx, nodes...)
	if err != nil {
		return fmt.Errorf("%w; %s", err, c.Job.Advice())
	}
	// A task has no second try, so its copy is always checked.
	script, err := c.Shipper.CheckingScript(role.Task, host, strconv.Itoa(l.port), encodeKey(l.key.PublicKey()))
	if err != nil {
		return err
	}
	c.Log.Debug("starting a Slurm step", "command", strings.Join(argv, " "), "port", l.port)
	s.stdio, err = sshlogin.Program{
		Args:   func(script string) []string { return append(argv, "--label", "/bin/sh", "-c", script) },
		Env:    rankenv.ForStep(append(slices.Clone(c.Job.Env), outliveNodes), c.Job.ScriptEnv()),
		Advice: c.Job.Advice(),
		Stderr: s,
	}.Start(ctx, preamble+bootstrap.GroupScript(script, "SLURM_PROCID"), nil)
	if err != nil && errors.Is(context.Cause(ctx), errNoPorts) {
		return fmt.Errorf("%w; wait for other steps to end, or log in with %v", errNoPorts, setting.RemoteShellSSH)
	} else if err != nil && errors.Is(context.Cause(ctx), ErrJobEnded) {
		return fmt.Errorf("%w%s; ask Slurm for a new one", ErrJobEnded, aside(s.words))
	} else if errors.Is(err, context.DeadlineExceeded) {
		return fmt.Errorf("srun did not start its step within %v%s; raise %v, or %s", c.Timeout, aside(s.words), setting.HostTimeout, c.Job.Advice())
	}
	return err
}

// serve boots the tasks, and ends them when the manager is closed.
func (s *srun) serve() {
	running, exited := context.WithCancel(context.Background())
	var helpers sync.WaitGroup
	helpers.Go(func() {
		defer exited()
		s.readOutput(&helpers)
	})
	helpers.Go(func() {
		if err := s.group.Answer(running, s.stdio); err != nil {
			s.failStarting(fmt.Errorf("cannot upload the daemon: %w", err))
		}
	})
	s.watch(running)

	if c, ok := s.stdio.(interface{ CloseWrite() error }); ok {
		_ = c.CloseWrite() // to the tasks, the order to clean up and go
	}
	select {
	case <-running.Done():
	case <-time.After(endWait):
	}
	outcome := s.stdio.Close()
	if outcome == nil {
		outcome = errSrunEnded
	}
	helpers.Wait()
	for _, t := range s.tasks {
		s.m.end(t, connected, s.explain(t, fmt.Errorf("%w%s; %s", outcome, aside(s.words), s.m.config.Job.Advice())))
	}
}

// watch returns when srun has ended or is not needed. Meanwhile it gives up on tasks
// that make no progress. It counts ticks, so time that this process was stopped is free.
func (s *srun) watch(running context.Context) {
	const ticks = 8
	timeout := s.m.config.Timeout
	ticker := time.NewTicker(timeout / ticks)
	defer ticker.Stop()
	for idle := 0; ; {
		select {
		case <-running.Done():
			return
		case <-s.m.open.Done():
			return
		case <-ticker.C:
		}
		idle++
		if s.moved.Swap(false) {
			idle = 0
		}
		if idle == ticks {
			ticker.Stop()
			s.failStarting(fmt.Errorf("its Slurm task did not connect to port %d of this host within %v; look for a firewall or a hung file system, or log in with %v",
				s.listener.port, timeout, setting.RemoteShellSSH))
			if !s.hasTasks() {
				return
			}
		}
	}
}

func (s *srun) hasTasks() bool {
	s.m.mu.Lock()
	defer s.m.mu.Unlock()
	for _, t := range s.tasks {
		if t.state != ended {
			return true
		}
	}
	return false
}

func (s *srun) failStarting(err error) {
	for _, t := range s.tasks {
		s.m.end(t, starting, s.explain(t, err))
	}
}

// explain adds a task's last words to an error.
func (s *srun) explain(t *task, err error) error {
	s.mu.Lock()
	defer s.mu.Unlock()
	if o := s.outputs[t]; o != nil && aside(o.words) != "" {
		return fmt.Errorf("%w; its last output was:\n    %s", err, strings.Join(o.words.Lines(3), "\n    "))
	}
	return err
}

func aside(words *tail.Buffer) string {
	if lines := words.Lines(3); len(lines) > 0 {
		return " (" + strings.Join(lines, " ") + ")"
	}
	return ""
}

// readOutput sorts the tasks' lines, which srun has labelled, until srun ends.
func (s *srun) readOutput(helpers *sync.WaitGroup) {
	byNumber := make(map[int]*output)
	for lines := bufio.NewScanner(s.stdio); lines.Scan(); { // Slurm cuts lines at 1 KiB
		label, text, _ := strings.Cut(lines.Text(), ": ")
		number, err := strconv.Atoi(strings.TrimSpace(label))
		if err != nil {
			continue
		}
		if o := byNumber[number]; o != nil {
			s.hear(o, text)
		} else if _, name, ok := strings.Cut(text, saysNode); ok && s.tasks[name] != nil {
			byNumber[number] = s.boot(s.tasks[name], number, helpers)
		}
	}
	for _, o := range byNumber {
		_ = o.script.CloseWithError(errSrunEnded)
	}
}

// ErrJobEnded is in the error of a step whose allocation is over.
var ErrJobEnded = errors.New("the Slurm job has ended")

var (
	errSrunEnded = errors.New("srun has ended")
	errNoPorts   = errors.New("too few ports of SrunPortRange are free for srun")
	errRefused   = errors.New("srun cannot start a task on every node")
)

func (s *srun) boot(t *task, number int, helpers *sync.WaitGroup) *output {
	r, w := io.Pipe()
	o := &output{task: t, script: w, words: tail.New(1 << 10)}
	s.mu.Lock()
	s.outputs[t] = o
	s.mu.Unlock()
	helpers.Go(func() {
		defer r.Close()
		if _, err := s.group.Boot(s.m.config.Shipper, number, r); err != nil && !errors.Is(err, errSrunEnded) {
			s.m.end(t, starting, fmt.Errorf("cannot start the daemon: %w", err))
		}
	})
	return o
}

func (s *srun) hear(o *output, text string) {
	s.moved.Store(true)
	if _, key, ok := strings.Cut(text, saysKey); ok {
		s.listener.expect(key, o.task)
	} else if _, err := fmt.Fprintln(o.script, text); err != nil || !bootstrap.IsScriptLine(text) {
		_, _ = fmt.Fprintln(o.words, text)
	}
}

var (
	launchFailure = sync.OnceValue(func() *regexp.Regexp {
		return regexp.MustCompile(`(?:\d\.(\d+) )?failed on node ([^\s:]+): (.*)`)
	})
	taskFailure = sync.OnceValue(func() *regexp.Regexp {
		return regexp.MustCompile(`error: (?:(\S+): tasks? [\d,-]+: |Node failure on (\S+))`)
	})
)

// Write takes srun's own messages. Should their wording change, a task's end is
// noticed later, and one bad node fails the launch on all.
func (s *srun) Write(p []byte) (int, error) {
	_, _ = s.words.Write(p)
	text := s.partial + string(p)
	s.partial = ""
	for line := range strings.Lines(text) {
		if line, whole := strings.CutSuffix(line, "\n"); whole {
			s.hearSrun(tail.Clean(line))
		} else {
			s.partial = line[:min(len(line), 64<<10)]
		}
	}
	return len(p), nil
}

func (s *srun) hearSrun(line string) {
	c := &s.m.config
	c.Log.Debug("srun has a message", "text", line)
	// After either of these, srun may wait half a minute for tasks that it has no hold of.
	if strings.Contains(line, "cannot establish listening port") {
		s.giveUp(errNoPorts)
	} else if len(s.refused) > 0 && strings.Contains(line, "Application launch failed") { // which follows all refusals
		s.giveUp(errRefused)
	}
	if strings.Contains(line, "job "+c.Job.ID+" has expired") || strings.Contains(line, "already completing or completed") {
		s.giveUp(ErrJobEnded)
	}
	if match := launchFailure().FindStringSubmatch(line); match != nil && s.tasks[match[2]] != nil {
		s.number = match[1]
		s.refused[match[2]] = fmt.Errorf("srun cannot start a task there (%s); %s", match[3], c.Job.Advice())
	}
	// Tasks that die with a launch that has failed get another try.
	if match := taskFailure().FindStringSubmatch(line); match != nil && len(s.refused) == 0 {
		nodes, _ := hostlist.Expand(match[1] + match[2])
		for _, name := range nodes {
			if t := s.tasks[name]; t != nil {
				s.m.end(t, connected, s.explain(t, fmt.Errorf("its Slurm task has ended%s; %s", aside(s.words), c.Job.Advice())))
			}
		}
	}
}
