package step

import (
	"context"
	"crypto/ed25519"
	"encoding/base64"
	"errors"
	"fmt"
	"math/rand/v2"
	"net"
	"strconv"
	"sync"
	"time"

	"golang.org/x/crypto/ssh"

	"github.com/golaunch/golaunch/internal/backoff"
	"github.com/golaunch/golaunch/internal/setting"
)

// maxHandshakes bounds the connections that have yet to prove who they are.
// Further ones wait in the kernel's queue.
const maxHandshakes = 512

// handshakeWait is how long one of those may take.
const handshakeWait = 20 * time.Second

// loopback is where a step on the head's own node alone finds the head.
const loopback = "127.0.0.1"

// A listener is the port to which tasks connect.
type listener struct {
	m    *Manager
	port int
	key  ssh.Signer

	mu    sync.Mutex
	tasks map[string]*expected // by key
}

// A task's key comes through srun, which its connection may overtake.
type expected struct {
	task  *task
	known chan struct{}
}

func newKey() (ssh.Signer, error) {
	_, private, err := ed25519.GenerateKey(nil)
	if err != nil {
		return nil, err
	}
	return ssh.NewSignerFromKey(private)
}

func encodeKey(key ssh.PublicKey) string { return base64.RawURLEncoding.EncodeToString(key.Marshal()) }

// algorithms are few, since both ends are this program.
func algorithms() ssh.Config {
	return ssh.Config{KeyExchanges: []string{ssh.KeyExchangeCurve25519}, Ciphers: []string{ssh.CipherAES256GCM}}
}

// listenForNodes opens a port that a site's firewall lets other nodes reach.
func (m *Manager) listenForNodes() (*listener, error) {
	ctx, cancel := context.WithTimeout(m.open, m.config.Timeout)
	defer cancel()
	first, last, err := m.config.Job.PortRange(ctx)
	if err != nil {
		m.config.Log.Debug("cannot learn SrunPortRange from scontrol, so any port must do", "error", err)
	}
	socket, err := listenWithin(first, last)
	if err != nil {
		return nil, err
	}
	return m.newListener(socket)
}

// listenForOwnNode opens nothing to the network, and leaves SrunPortRange to srun.
func (m *Manager) listenForOwnNode() (*listener, error) {
	socket, err := new(net.ListenConfig).Listen(m.open, "tcp", loopback+":0")
	if err != nil {
		return nil, fmt.Errorf("cannot listen for Slurm's task: %w", err)
	}
	return m.newListener(socket)
}

func (m *Manager) newListener(socket net.Listener) (*listener, error) {
	key, err := newKey()
	if err != nil {
		return nil, errors.Join(err, socket.Close())
	}
	l := &listener{m: m, port: socket.Addr().(*net.TCPAddr).Port, key: key, tasks: make(map[string]*expected)}
	context.AfterFunc(m.open, func() { _ = socket.Close() })
	m.running.Go(func() { l.accept(socket) })
	return l, nil
}

// listenWithin takes a free port of a range, or any port if that is 0 to 0.
func listenWithin(first, last int) (socket net.Listener, err error) {
	config := net.ListenConfig{KeepAlive: -1} // a link has its own limit on silence
	n := last - first + 1
	start := rand.N(n) // as srun does, so that neither has far to search
	for i := range n {
		socket, err = config.Listen(context.Background(), "tcp", ":"+strconv.Itoa(first+(start+i)%n))
		if err == nil {
			return socket, nil
		}
	}
	if first > 0 {
		err = fmt.Errorf("no port of SrunPortRange (%d-%d) is free: %w", first, last, err)
	}
	return nil, fmt.Errorf("cannot listen for Slurm's tasks: %w; wait for other steps to end, or log in with %v", err, setting.RemoteShellSSH)
}

func (l *listener) accept(socket net.Listener) {
	slots := make(chan struct{}, maxHandshakes)
	for pauses := backoff.New(10*time.Millisecond, time.Second); ; {
		slots <- struct{}{}
		raw, err := socket.Accept()
		if errors.Is(err, net.ErrClosed) {
			return
		} else if err != nil {
			<-slots
			l.m.config.Log.Warn("cannot accept a connection from a Slurm task; a job needs two open files for each node (ulimit -Hn)", "error", err)
			pauses.Wait(l.m.open)
			continue
		}
		l.m.running.Go(func() {
			defer func() { <-slots }()
			ctx, cancel := context.WithTimeout(l.m.open, handshakeWait)
			defer cancel()
			if err := l.admit(ctx, raw); err != nil {
				_ = raw.Close()
				if l.m.open.Err() == nil { // or it was a task's spare one
					l.m.config.Log.Debug("refused a connection", "from", raw.RemoteAddr().String(), "error", err)
				}
			}
		})
	}
}

// admit hands a connection to the task whose key it has.
func (l *listener) admit(ctx context.Context, raw net.Conn) error {
	defer context.AfterFunc(ctx, func() { _ = raw.Close() })()
	var from *task
	var firstKey string
	c, channels, requests, err := ssh.NewClientConn(raw, "", &ssh.ClientConfig{
		Config: algorithms(),
		Auth:   []ssh.AuthMethod{ssh.PublicKeys(l.key)},
		HostKeyCallback: func(_ string, _ net.Addr, key ssh.PublicKey) error {
			if firstKey == "" { // each renewal of the session's keys asks again
				firstKey = encodeKey(key)
				from = l.await(ctx, firstKey)
			}
			if from == nil || encodeKey(key) != firstKey {
				return errors.New("it has the key of none of the tasks")
			}
			return nil
		},
	})
	if err != nil {
		return err
	}
	l.m.offer(from, &conn{ssh.NewClient(c, channels, requests), func() { l.m.end(from, connected, errTaskGone) }})
	return nil
}

// await returns the task that has printed a key, or nil if none has when ctx ends.
func (l *listener) await(ctx context.Context, key string) *task {
	l.mu.Lock()
	e := l.entry(key)
	l.mu.Unlock()
	select {
	case <-e.known:
	case <-ctx.Done():
	}
	l.mu.Lock()
	defer l.mu.Unlock()
	if e.task == nil && l.tasks[key] == e {
		delete(l.tasks, key)
	}
	return e.task
}

func (l *listener) expect(key string, t *task) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if e := l.entry(key); e.task == nil {
		e.task = t
		close(e.known)
	}
}

func (l *listener) entry(key string) *expected {
	if l.tasks[key] == nil {
		l.tasks[key] = &expected{known: make(chan struct{})}
	}
	return l.tasks[key]
}
