package bootstrap

import (
	"bufio"
	"context"
	_ "embed"
	"errors"
	"io"
	"strconv"
	"strings"
	"sync"
	"time"
)

// A Group boots hosts that each have an output of their own but all get the same
// input, as the tasks of one srun do. An answer is sent once for all that wait
// for it, behind a line that lists their numbers. The others skip it.
type Group struct {
	size  int
	asked chan struct{} // has a value when waiting has changed

	mu      sync.Mutex
	waiting map[answer][]int
	settled int // members that wait, or need nothing more
}

// An answer is a binary's name, or else its content.
type answer struct {
	bin      *binary
	content  bool
	encoding encoding
}

// gatherWait is how long an answer waits for one more member to ask.
const gatherWait = 300 * time.Millisecond

// NewGroup returns a group of so many members.
func NewGroup(size int) *Group {
	return &Group{size: size, asked: make(chan struct{}, 1), waiting: make(map[answer][]int)}
}

//go:embed group.sh
var groupSource string

// GroupScript adapts a [Shipper.Script] to a member whose number is in the named variable.
func GroupScript(script, variable string) string {
	return strings.ReplaceAll(fold(groupSource), "@NUMBER@", variable) + " " + script
}

// IsScriptLine reports whether a line of a member's output is meant for Boot.
func IsScriptLine(line string) bool { return strings.Contains(line, marker) }

// Boot is like [Shipper.Boot], for the member with that number and output.
func (g *Group) Boot(s *Shipper, number int, output io.Reader) (failureHint func() string, err error) {
	defer g.settle(func() {})
	return s.Boot(&member{Reader: output, group: g, number: number})
}

// A member is a connection that takes whole answers, and no bytes.
type member struct {
	io.Reader
	group  *Group
	number int
}

func (*member) Write([]byte) (int, error) { return 0, errors.ErrUnsupported }

func (m *member) await(a answer) error {
	g := m.group
	g.settle(func() { g.waiting[a] = append(g.waiting[a], m.number) })
	return nil
}

func (g *Group) settle(record func()) {
	g.mu.Lock()
	defer g.mu.Unlock()
	record()
	g.settled++
	select {
	case g.asked <- struct{}{}:
	default:
	}
}

// Answer writes the members' input, until that fails or ctx ends.
func (g *Group) Answer(ctx context.Context, input io.Writer) error {
	w := bufio.NewWriter(input)
	var gathered <-chan time.Time
	for {
		overdue := false
		select {
		case <-ctx.Done():
			return nil
		case <-g.asked:
			gathered = time.After(gatherWait)
		case <-gathered:
			overdue = true
		}
		for a, numbers := range g.take(overdue) {
			if err := a.send(w, numbers); err != nil {
				return err
			}
		}
	}
}

// take returns who waits for what, unless it is better to wait for the rest.
func (g *Group) take(overdue bool) map[answer][]int {
	g.mu.Lock()
	defer g.mu.Unlock()
	if !overdue && g.settled < g.size {
		return nil
	}
	taken := g.waiting
	g.waiting = make(map[answer][]int)
	for _, numbers := range taken {
		g.settled -= len(numbers)
	}
	return taken
}

func (a answer) send(w *bufio.Writer, numbers []int) (err error) {
	for _, n := range numbers {
		_, _ = w.WriteString("," + strconv.Itoa(n)) // Flush has the error too
	}
	_, _ = w.WriteString(",\n")
	if a.content {
		err = sendWhole(w, a.bin, a.encoding)
	} else {
		err = announce(w, a.bin)
	}
	if err != nil {
		return err
	}
	return w.Flush()
}
