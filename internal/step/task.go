package step

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"os"
	"os/exec"
	"slices"
	"sync"
	"sync/atomic"
	"syscall"
	"time"

	"golang.org/x/crypto/ssh"

	"github.com/golaunch/golaunch/internal/backoff"
	"github.com/golaunch/golaunch/internal/role"
)

const (
	// dialWait keeps one try from sitting out TCP's long pauses between SYNs.
	dialWait = 2 * time.Second

	// spareDelay keeps the spare connections out of the way of the launch.
	spareDelay = time.Second
)

// srunsHost stands for the head's address where each task must find that out.
const srunsHost = "srun"

// A server is what runs as the step's task on a node.
type server struct {
	addrs   []string // of the head
	config  *ssh.ServerConfig
	signals *broadcaster

	wanted  context.Context // ends with the input, when the head is done or dead
	reached bool            // the head, at least once
	logins  sync.WaitGroup
	running atomic.Int32 // how many of those
}

// Serve is a task's main function. It keeps one connection to the head ready,
// and runs a process for each that the head takes. It returns when its input
// has ended or Slurm has sent SIGTERM, and those processes have ended too.
func Serve(host, port, headKey string) error {
	wanted, unwanted := context.WithCancel(context.Background())
	defer unwanted()
	go func() {
		_, _ = io.Copy(io.Discard, os.Stdin) // uploads for other nodes
		unwanted()
	}()
	accepting, terminated := context.WithCancel(wanted)
	defer terminated()
	s := &server{wanted: wanted, signals: newBroadcaster(wanted, terminated)}
	defer s.signals.wait()
	defer unwanted()

	key, err := newKey()
	if err != nil {
		return err
	}
	s.config = serverConfig(key, headKey)
	hosts := []string{host}
	if host == srunsHost { // by one of these Slurm reaches srun, whatever interfaces the hosts have
		hosts = []string{os.Getenv("SLURM_SRUN_COMM_HOST"), os.Getenv("SLURM_LAUNCH_NODE_IPADDR")}
	}
	for _, host := range hosts {
		if addr := net.JoinHostPort(host, port); host != "" && !slices.Contains(s.addrs, addr) {
			s.addrs = append(s.addrs, addr)
		}
	}
	if len(s.addrs) == 0 {
		return errors.New("SLURM_LAUNCH_NODE_IPADDR does not say where srun is")
	}
	fmt.Println(saysKey + encodeKey(key.PublicKey()))
	s.accept(accepting)
	s.logins.Wait()
	return nil
}

func serverConfig(own ssh.Signer, headKey string) *ssh.ServerConfig {
	config := &ssh.ServerConfig{Config: algorithms()}
	config.PublicKeyCallback = func(_ ssh.ConnMetadata, key ssh.PublicKey) (*ssh.Permissions, error) {
		if encodeKey(key) != headKey {
			return nil, errors.New("it is not the head's key")
		}
		return new(ssh.Permissions), nil
	}
	config.AddHostKey(own)
	return config
}

// accept returns when no more processes will be asked for.
func (s *server) accept(ctx context.Context) {
	newPauses := func() *backoff.Backoff { return backoff.New(20*time.Millisecond, time.Second) }
	for try, pauses := 0, newPauses(); ctx.Err() == nil; {
		raw, request, err := s.awaitRequest(ctx, s.addrs[try%len(s.addrs)])
		if err != nil {
			// The head is done, and srun cannot say so if it has lost this node's input.
			if s.reached && s.running.Load() == 0 && errors.Is(err, syscall.ECONNREFUSED) {
				return
			}
			if !s.reached && try < len(s.addrs) { // more would pass for progress
				fmt.Println(err)
			}
			if !s.reached { // after that, the address is known to be good
				try++
			}
			pauses.Wait(ctx)
			continue
		}
		pauses = newPauses()
		done := make(chan struct{})
		s.running.Add(1)
		s.logins.Go(func() {
			defer close(done)
			defer s.running.Add(-1)
			s.run(raw, request)
		})
		select {
		case <-done:
		case <-ctx.Done():
		case <-time.After(spareDelay):
		}
	}
}

// awaitRequest connects to the head, and waits until that wants a process.
func (s *server) awaitRequest(ctx context.Context, addr string) (ssh.Conn, ssh.NewChannel, error) {
	// Soon after an outage the head must have a connection that works.
	probes := net.KeepAliveConfig{Enable: true, Idle: 3 * time.Second, Interval: time.Second, Count: 3}
	raw, err := (&net.Dialer{Timeout: dialWait, KeepAliveConfig: probes}).DialContext(ctx, "tcp", addr)
	if err != nil {
		return nil, nil, err
	}
	defer context.AfterFunc(ctx, func() { _ = raw.Close() })()
	_ = raw.SetDeadline(time.Now().Add(handshakeWait))
	c, channels, requests, err := ssh.NewServerConn(raw, s.config)
	if err != nil {
		return nil, nil, fmt.Errorf("no handshake with %s: %w", addr, err)
	}
	_ = raw.SetDeadline(time.Time{})
	s.reached = true
	go ssh.DiscardRequests(requests)
	request, ok := <-channels
	if !ok {
		return nil, nil, errors.Join(io.EOF, c.Close())
	}
	_ = raw.(*net.TCPConn).SetKeepAlive(false) // a link has its own limit on silence
	return c, request, nil
}

// run gives a process a channel for its input and output, and waits for it.
func (s *server) run(c ssh.Conn, request ssh.NewChannel) {
	defer c.Close()
	defer context.AfterFunc(s.wanted, func() { _ = c.Close() })()
	channel, requests, err := request.Accept()
	if err != nil {
		return
	}
	go ssh.DiscardRequests(requests)
	var failure []byte
	if err := s.execute(request.ChannelType(), request.ExtraData(), c, channel); err != nil {
		failure = []byte(err.Error())
	}
	_, _ = channel.SendRequest(exitRequest, false, failure) // fails if the head has gone
	_ = channel.Close()
	// Closing first could discard what is still on its way.
	defer time.AfterFunc(handshakeWait, func() { _ = c.Close() }).Stop()
	_ = c.Wait()
}

func (s *server) execute(as string, inherited []byte, c ssh.Conn, channel ssh.Channel) error {
	self, err := role.Self()
	if err != nil {
		return err
	}
	cmd := exec.Command(self, as)
	cmd.Args[0], cmd.Stderr, cmd.WaitDelay = os.Args[0], channel.Stderr(), time.Second
	cmd.SysProcAttr = &syscall.SysProcAttr{Setsid: true}
	switch as {
	case role.Keeper:
		signals, unsubscribe, err := s.signals.subscribe()
		if err != nil {
			return err
		}
		defer unsubscribe()
		cmd.Args, cmd.ExtraFiles = append(cmd.Args, role.Step), []*os.File{signals}
	case role.Attach:
	default:
		return fmt.Errorf("a task cannot act as %q", as)
	}
	stdin, inErr := cmd.StdinPipe()
	stdout, outErr := cmd.StdoutPipe()
	if err := cmp.Or(inErr, outErr); err != nil {
		return err
	}
	if err := startWith(cmd, inherited); err != nil {
		return err
	}
	// Both of these end with the connection.
	go func() { _, _ = io.Copy(stdin, channel) }()
	go func() {
		_ = c.Wait()
		_, _ = stdin.Close(), stdout.Close() // to a daemon, the end of its link
	}()
	_, _ = io.Copy(channel, stdout)
	return cmd.Wait()
}
