//go:build linux

package cluster

import (
	"crypto"
	"crypto/ecdsa"
	"crypto/ed25519"
	"crypto/elliptic"
	"crypto/rand"
	"encoding/pem"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"golang.org/x/crypto/ssh"
	"golang.org/x/sys/unix"
)

// Algorithms are left at the defaults, so that logins cost what real ones do.
// Parallel tests share hosts, hence MaxStartups. The ECDSA key is in nobody's
// known_hosts: real servers have keys that their clients never recorded.
const sshdConfig = `HostKey ` + etc + `/ecdsa.key
ListenAddress 0.0.0.0
PidFile none
UsePAM no
PermitRootLogin no
PasswordAuthentication no
KbdInteractiveAuthentication no
MaxStartups 100
`

// configureSSH makes the keys of all possible hosts at once, so that a user's
// known_hosts also covers the hosts that are added later.
func (c *Cluster) configureSSH() error {
	var known strings.Builder
	for n := 1; n <= MaxHosts; n++ {
		public, err := newKey(hostKeyFile(hostName(n)))
		if err != nil {
			return err
		}
		fmt.Fprintf(&known, "%s,%s %s", hostName(n), address(n), public)
	}
	c.knownHosts = known.String()

	key, err := ecdsa.GenerateKey(elliptic.P256(), rand.Reader)
	if err != nil {
		return err
	}
	if _, err := saveKey(etc+"/ecdsa.key", key); err != nil {
		return err
	}
	return os.WriteFile(etc+"/sshd_config", []byte(sshdConfig), 0o644)
}

func hostKeyFile(host string) string { return filepath.Join(etc, host+".key") }

func sshd(host string, env []string) *exec.Cmd {
	cmd := exec.Command(program("sshd"), "-D", "-f", etc+"/sshd_config", "-h", hostKeyFile(host), "-E", sshdLog(host))
	if len(env) > 0 {
		cmd.Args = append(cmd.Args, "-o", `SetEnv "`+strings.Join(env, `" "`)+`"`)
	}
	cmd.Dir, cmd.Env = "/", []string{}
	return cmd
}

func sshdLog(host string) string { return filepath.Join(etc, host+".log") }

// SSHLog returns all that h's sshd has logged. Each login adds a line with
// "Accepted publickey for USER from ADDRESS".
func (h *Host) SSHLog() string {
	data, _ := os.ReadFile(sshdLog(h.Name)) // absent until sshd has started
	return string(data)
}

// StopSSH ends h's listening sshd, so that h refuses connections.
// Logins that are under way go on.
func (h *Host) StopSSH() error {
	for _, p := range h.Processes() {
		// Its title cannot tell, since sshd sets that only after it listens.
		// A login that has outlived its listener has the same parent.
		if title := strings.Join(p.Args(), " "); p.Parent() == h.first() && strings.Contains(title, "sshd") && !strings.Contains(title, "[priv]") {
			unix.Kill(int(p), unix.SIGTERM)
		}
	}
	return h.awaitSSH(false)
}

// StartSSH undoes [Host.StopSSH]. Logins get the variables in env.
func (h *Host) StartSSH(env ...string) error { return h.startSSH(nil, env) }

// ReconfigureSSH restarts h's sshd with options, each a line of sshd_config.
// Logins that are under way go on. The server's Kerberos settings and keys are
// h's own /tmp/krb5.conf and /tmp/keytab.
func (h *Host) ReconfigureSSH(options []string, env ...string) error {
	if err := h.StopSSH(); err != nil {
		return err
	}
	return h.startSSH(options, env)
}

func (h *Host) startSSH(options, env []string) error {
	// Without -D it goes into the background, and becomes the first process's child.
	args := slices.DeleteFunc(sshd(h.Name, env).Args, func(arg string) bool { return arg == "-D" })
	for _, option := range options {
		args = append(args, "-o", option)
	}
	cmd := h.Command(args[0], args[1:]...)
	cmd.Env = []string{"KRB5_CONFIG=/tmp/krb5.conf", "KRB5_KTNAME=/tmp/keytab", "KRB5RCACHETYPE=none"}
	if err := cmd.Run(); err != nil {
		return fmt.Errorf("starting the sshd of %s: %w; its log:\n%s", h.Name, err, h.SSHLog())
	}
	return h.awaitSSH(true)
}

// awaitSSH waits for port 22 to be open or closed. It reads the kernel's
// table, because a trial connection would show in the log.
func (h *Host) awaitSSH(open bool) error {
	const listening = " 00000000:0016 00000000:0000 0A "
	for deadline := time.Now().Add(time.Minute); time.Now().Before(deadline); time.Sleep(10 * time.Millisecond) {
		table, err := os.ReadFile(h.first().Path("net/tcp"))
		if err != nil {
			return err
		}
		if strings.Contains(string(table), listening) == open {
			return nil
		}
	}
	return fmt.Errorf("gave up waiting for the sshd of %s; its log:\n%s", h.Name, h.SSHLog())
}

// newKey writes a new Ed25519 key to file and returns its public line.
func newKey(file string) (string, error) {
	_, key, err := ed25519.GenerateKey(nil)
	if err != nil {
		return "", err
	}
	return saveKey(file, key)
}

func saveKey(file string, key crypto.Signer) (string, error) {
	block, err := ssh.MarshalPrivateKey(key, "")
	if err != nil {
		return "", err
	}
	public, err := ssh.NewPublicKey(key.Public())
	if err != nil {
		return "", err
	}
	return string(ssh.MarshalAuthorizedKey(public)), os.WriteFile(file, pem.EncodeToMemory(block), 0o600)
}
