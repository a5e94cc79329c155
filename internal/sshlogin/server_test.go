package sshlogin

import (
	"crypto/ecdsa"
	"crypto/ed25519"
	"crypto/elliptic"
	"crypto/rand"
	"encoding/pem"
	"fmt"
	"io"
	"log/slog"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"golang.org/x/crypto/ssh"
	"golang.org/x/crypto/ssh/agent"

	"github.com/golaunch/golaunch/internal/testenv"
)

// A key is a private key with its signer.
type key struct {
	private any
	ssh.Signer
}

func newKey(t testing.TB) key {
	_, private, err := ed25519.GenerateKey(nil)
	must(t, err)
	return keyOf(t, private)
}

func keyOf(t testing.TB, private any) key {
	signer, err := ssh.NewSignerFromKey(private)
	must(t, err)
	return key{private, signer}
}

func (k key) line() string { return string(ssh.MarshalAuthorizedKey(k.PublicKey())) }

func (k key) pem(t testing.TB) string {
	block, err := ssh.MarshalPrivateKey(k.private, "")
	must(t, err)
	return string(pem.EncodeToMemory(block))
}

// certify returns the text of a certificate for subject.
func (k key) certify(t testing.TB, subject key, kind uint32, principal string) string {
	cert := &ssh.Certificate{Key: subject.PublicKey(), CertType: kind, ValidPrincipals: []string{principal}, ValidBefore: ssh.CertTimeInfinity}
	must(t, cert.SignCert(rand.Reader, k))
	return string(ssh.MarshalAuthorizedKey(cert))
}

// A home is a $HOME of the test's own.
type home struct {
	t   *testing.T
	dir string
}

func newHome(t *testing.T) home {
	h := home{t, t.TempDir()}
	must(t, os.Mkdir(h.path(""), 0o700))
	t.Setenv("HOME", h.dir)
	t.Setenv("SHELL", "/bin/sh")
	t.Setenv("SSH_AUTH_SOCK", "")
	return h
}

func (h home) path(name string) string { return filepath.Join(h.dir, ".ssh", name) }

func (h home) write(name, text string) string {
	must(h.t, os.WriteFile(h.path(name), []byte(text), 0o600))
	return h.path(name)
}

// A lab is a real sshd on loopback, and a home from which it can be reached.
type lab struct {
	home
	port                   int
	userKey, authority     key
	hostKey, secondHostKey key

	sshdBase string // the config of sshd
	accepted atomic.Int32
	finished atomic.Int32 // connections whose sshd has ended
	dropNext atomic.Int32 // connections to drop, as MaxStartups does
}

func newLab(t *testing.T) *lab {
	sshd := testenv.Program(t, "sshd")
	testenv.Program(t, "ssh")
	if os.Getuid() == 0 {
		must(t, os.MkdirAll("/run/sshd", 0o755)) // root's sshd will not start without it
	}
	ecdsaKey, err := ecdsa.GenerateKey(elliptic.P256(), rand.Reader)
	must(t, err)
	l := &lab{home: newHome(t), userKey: newKey(t), authority: newKey(t), hostKey: newKey(t), secondHostKey: keyOf(t, ecdsaKey)}
	l.sshdBase = strings.Join([]string{
		"HostKey " + l.write("host_key", l.hostKey.pem(t)),
		"HostKey " + l.write("host_key2", l.secondHostKey.pem(t)),
		"HostCertificate " + l.write("host_key-cert.pub", l.authority.certify(t, l.hostKey, ssh.HostCert, "127.0.0.1")),
		"AuthorizedKeysFile " + l.write("authorized_keys", l.userKey.line()+"cert-authority "+l.authority.line()),
		"SetEnv HOME=" + l.dir,
		"KexAlgorithms -sntrup*,curve25519*", // which OpenSSH would choose, and is slow at
		"StrictModes no", "UsePAM no", "PermitUserRC no", "PasswordAuthentication no", "LogLevel DEBUG2", "",
	}, "\n")
	config := l.configureServer("")

	// With -i, sshd serves one connection, so the test owns the port and can count.
	l.port = serve(t, func(conn *net.TCPConn) {
		l.accepted.Add(1)
		defer l.finished.Add(1)
		if l.dropNext.Add(-1) >= 0 {
			_ = conn.SetLinger(0)
			return
		}
		socket, err := conn.File()
		if err != nil {
			t.Error(err)
			return
		}
		defer func() { _ = socket.Close() }()
		cmd := exec.CommandContext(t.Context(), sshd, "-i", "-E", l.path("log"), "-f", config)
		cmd.Stdin, cmd.Stdout = socket, socket
		_ = cmd.Run()
	})
	l.write("id_ed25519", l.userKey.pem(t))
	l.write("known_hosts", l.name()+" "+l.hostKey.line())
	l.configure("")
	return l
}

// configureServer puts text ahead of sshd's config, for the connections to come.
func (l *lab) configureServer(text string) string {
	return l.write("sshd_config", text+"\n"+l.sshdBase)
}

// takeLog returns what sshd has logged since the last call, once all connections have ended.
func (l *lab) takeLog() string {
	l.t.Helper()
	eventually(l.t, "sshd ends", func() bool { return l.finished.Load() == l.accepted.Load() })
	defer l.write("log", "")
	return l.log()
}

func (l *lab) log() string {
	text, err := os.ReadFile(l.path("log"))
	must(l.t, err)
	return string(text)
}

// name is the server's name in known_hosts.
func (l *lab) name() string { return fmt.Sprintf("[127.0.0.1]:%d", l.port) }

// configure writes an ssh config in which every name leads to the server.
func (l *lab) configure(text string) {
	l.write("config", fmt.Sprintf("%s\nHost *\nHostName 127.0.0.1\nPort %d\nGlobalKnownHostsFile %s\n", text, l.port, l.path("global")))
}

// serve handles connections to a new loopback port until the test ends.
func serve(t *testing.T, handle func(*net.TCPConn)) (port int) {
	listener, err := net.ListenTCP("tcp", &net.TCPAddr{IP: net.IPv4(127, 0, 0, 1)})
	must(t, err)
	var wg sync.WaitGroup
	t.Cleanup(func() { _ = listener.Close(); wg.Wait() })
	wg.Go(func() {
		for {
			conn, err := listener.AcceptTCP()
			if err != nil {
				return
			}
			wg.Go(func() { handle(conn); _ = conn.Close() })
		}
	})
	return listener.Addr().(*net.TCPAddr).Port
}

// A cable leads to the lab's server and can fail.
type cable struct {
	port   int
	silent atomic.Bool
	reset  chan struct{}
}

func (l *lab) newCable() *cable {
	c := &cable{reset: make(chan struct{})}
	c.port = serve(l.t, func(near *net.TCPConn) {
		far, err := net.Dial("tcp", fmt.Sprint("127.0.0.1:", l.port))
		if err != nil {
			l.t.Error(err)
			return
		}
		relay := func(dst, src net.Conn) {
			buf := make([]byte, 32<<10)
			for n, err := src.Read(buf); err == nil && !c.silent.Load(); n, err = src.Read(buf) {
				_, _ = dst.Write(buf[:n])
			}
		}
		go relay(near, far)
		go relay(far, near)
		select {
		case <-c.reset:
		case <-l.t.Context().Done():
		}
		_, _ = near.SetLinger(0), far.Close()
	})
	l.write("global", fmt.Sprintf("[127.0.0.1]:%d %s", c.port, l.hostKey.line()))
	return c
}

// startAgent runs a real ssh-agent that holds keys, and returns its socket.
func startAgent(t *testing.T, keys ...key) string {
	dir, err := os.MkdirTemp("", "agent") // t.TempDir can be too long for a socket
	must(t, err)
	socket := filepath.Join(dir, "s")
	cmd := exec.CommandContext(t.Context(), testenv.Program(t, "ssh-agent"), "-D", "-a", socket)
	must(t, cmd.Start())
	t.Cleanup(func() { _, _ = cmd.Wait(), os.RemoveAll(dir) })
	var conn net.Conn
	eventually(t, "the agent listens", func() bool { conn, err = net.Dial("unix", socket); return err == nil })
	for _, k := range keys {
		must(t, agent.NewClient(struct{ io.ReadWriter }{conn}).Add(agent.AddedKey{PrivateKey: k.private}))
	}
	must(t, conn.Close())
	return socket
}

func newClient(t *testing.T) *Client {
	log := slog.New(slog.NewTextHandler(t.Output(), &slog.HandlerOptions{Level: slog.LevelDebug}))
	c := New(Options{Logger: log, Timeout: time.Minute})
	t.Cleanup(func() { _ = c.Close() })
	return c
}

// echo logs in and checks that a command runs.
func echo(t *testing.T, c *Client, target Target) error {
	conn, err := c.Start(t.Context(), target, "echo hello", nil)
	if err != nil {
		return err
	}
	if out, err := io.ReadAll(conn); string(out) != "hello\n" || err != nil {
		t.Errorf("read %q, %v", out, err)
	}
	return conn.Close()
}

func (l *lab) works() {
	l.t.Helper()
	must(l.t, echo(l.t, newClient(l.t), Target{Host: "node"}))
}

func (l *lab) fails(want ...string) {
	l.t.Helper()
	wantError(l.t, echo(l.t, newClient(l.t), Target{Host: "node"}), want...)
}

func wantError(t *testing.T, err error, want ...string) {
	t.Helper()
	for _, w := range want {
		if err == nil || !strings.Contains(err.Error(), w) || strings.Contains(err.Error(), "\n") {
			t.Errorf("got error %q; want one line with %q", err, w)
		}
	}
	t.Log("error:", err)
}

func eventually(t *testing.T, what string, ok func() bool) {
	t.Helper()
	for deadline := time.Now().Add(30 * time.Second); !ok(); time.Sleep(5 * time.Millisecond) {
		if time.Now().After(deadline) {
			t.Fatalf("gave up waiting until %s", what)
		}
	}
}

func must(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}
