package sshlogin

import (
	"errors"
	"fmt"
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

	"github.com/golaunch/golaunch/internal/testenv"
)

func TestSettingsThatOnlySSHHonoursGoStraightToIt(t *testing.T) {
	testenv.Long(t, "many logins")
	l := newLab(t)
	for _, config := range []string{"RevokedHostKeys /dev/null", "BindAddress 127.0.0.1", "RekeyLimit 1G 1h"} {
		l.configure(config)
		l.works()
		l.logs(sshProgram, "!"+builtIn)
		l.configure("HostName far.invalid\n" + config)
		_, err := newClient(t).GrantLogin(t.Context(), Target{Host: "node"})
		wantError(t, err, strings.Fields(config)[0])
	}
	l.configure("RevokedHostKeys " + l.write("revoked", l.hostKey.line()))
	l.fails("RevokedHostKeys", "revoked by file")
	l.configure("PubkeyAuthentication no")
	l.fails("rules out keys", "Permission denied")
	l.logs("!method publickey", "!method keyboard-interactive")
}

func TestSessionSettingsDoNotReachTheLink(t *testing.T) {
	testenv.Long(t, "many logins")
	l := newLab(t)
	sockets := shortDir(t)
	l.configure(strings.Join([]string{
		"RequestTTY force", "RemoteCommand tmux", "SessionType none", "StdinNull yes", "ForkAfterAuthentication yes",
		"ControlMaster auto", "ControlPersist 1h", "ControlPath " + sockets + "/%n",
		"ExitOnForwardFailure yes", fmt.Sprintf("LocalForward %d 127.0.0.1:%[1]d", l.port), "ForwardAgent yes",
		"PermitLocalCommand yes", "LocalCommand touch " + sockets + "/ran",
		"Host node", "BindAddress 127.0.0.1", "Host inner", "ProxyJump gate,node", "Host gate", "User " + currentAccount().name,
	}, "\n"))
	t.Setenv("SSH_AUTH_SOCK", startAgent(t))
	for _, host := range []string{"node", "inner"} {
		c := newClient(t)
		must(t, echo(t, c, Target{Host: host}))
		must(t, c.Close())
		l.logs(sshProgram, "!pty-req", "!auth-agent-req") // and no master keeps a connection open
	}
	if left, _ := os.ReadDir(sockets); len(left) > 0 {
		t.Errorf("left %v", left)
	}
}

func TestHostKeysMayComeFromCommands(t *testing.T) {
	testenv.Long(t, "many logins")
	l := newLab(t)
	right := l.write("right", l.name()+" "+l.hostKey.line())
	l.write("known_hosts", "")
	l.configure("KnownHostsCommand /bin/cat " + right)
	l.works()
	l.logs(sshProgram, "!"+builtIn)
	l.configure("NoHostAuthenticationForLocalhost yes")
	l.works()

	l.write("known_hosts", l.name()+" "+l.hostKey.line())
	l.configure("KnownHostsCommand /bin/cat " + l.write("revoked", "@revoked * "+l.hostKey.line()))
	l.fails("revoked")

	// As SSSD's does, the proxy fills a file. What it puts there holds even under accept-new.
	for text, works := range map[string]bool{l.hostKey.line(): true, newKey(t).line(): false} {
		l.write("global", "")
		proxy := l.write("proxy", fmt.Sprintf("echo 'inner %s' >%s; exec %s", strings.TrimSpace(text), l.path("global"),
			strings.Replace(l.relayCommand("gate"), "%h:%p", "$1", 1)))
		l.configure("Host node\nHostKeyAlias inner\nStrictHostKeyChecking accept-new\nProxyCommand sh " + proxy + " %h:%p")
		if works {
			l.works()
		} else {
			l.fails("has changed")
		}
	}
}

// shortDir returns a folder for sockets, whose paths have a limit.
func shortDir(t *testing.T) string {
	dir, err := os.MkdirTemp("", "ssh")
	must(t, err)
	t.Cleanup(func() { _ = os.RemoveAll(dir) })
	return dir
}

// startMaster connects a ControlMaster to host, and returns the config that finds it.
func (l *lab) startMaster(host string) (config string) {
	dir := shortDir(l.t)
	cmd := exec.CommandContext(l.t.Context(), "ssh", "-F", l.path("config"), "-i", l.path("id_ed25519"), "-o", "UpdateHostKeys=no",
		"-o", "UserKnownHostsFile="+l.path("known_hosts"), "-M", "-N", "-S", filepath.Join(dir, host), host)
	must(l.t, cmd.Start())
	l.t.Cleanup(func() { _ = cmd.Wait() })
	eventually(l.t, "the master listens", func() bool { _, err := os.Stat(filepath.Join(dir, host)); return err == nil })
	return "ControlPath " + dir + "/%n\n"
}

func TestMasterStandsInForASecondFactor(t *testing.T) {
	testenv.Long(t, "many logins")
	l := newLab(t)
	l.configure(l.startMaster("gate") + "Host inner\nProxyJump gate\nUser " + currentAccount().name)
	l.configureServer("PasswordAuthentication yes\nAuthenticationMethods publickey,password")
	c := newClient(t)
	wantError(t, echo(t, c, Target{Host: "node"}), "the key was accepted", "wants more (password)", "ControlMaster")
	must(t, echo(t, c, Target{Host: "gate"}))
	// Through the master, the login to the inner host is the one that fails.
	wantError(t, echo(t, c, Target{Host: "inner"}), "connected to gate", "the key was accepted", "wants more (password)")
	if log := l.log(); strings.Contains(log, "method password") {
		t.Errorf("a password was tried:\n%s", log)
	}
}

func TestChangedOrRevokedKeyNeverFallsBack(t *testing.T) {
	testenv.Long(t, "many logins")
	l := newLab(t)
	master, right := l.startMaster("node"), l.write("right", l.name()+" "+l.hostKey.line())
	changed := l.name() + " " + newKey(t).line()
	for known, want := range map[string]string{changed: "has changed", "@revoked * " + l.hostKey.line(): "revoked"} {
		l.write("known_hosts", known)
		for _, config := range []string{master, "KnownHostsCommand /bin/cat " + right, "RevokedHostKeys /dev/null"} {
			l.configure("StrictHostKeyChecking no\nHostbasedAuthentication yes\n" + config)
			l.fails(want)
		}
	}
}

func TestRefusalIsNotRepeatedWithoutAReason(t *testing.T) {
	testenv.Long(t, "many logins")
	l := newLab(t)
	l.write("authorized_keys", "")
	failures := func(log string) int { return strings.Count(log, "Failed publickey") }

	l.configure("HostbasedAuthentication yes\nGSSAPIAuthentication yes\nControlPath " + l.path("gone"))
	l.fails("no key was accepted")
	if log := l.takeLog(); failures(log) != 1 || strings.Contains(log, sshProgram) {
		t.Errorf("want one failed key and no ssh program:\n%s", log)
	}

	// Where ssh has another method to try, each host still sees the key once.
	l.configure("HostbasedAuthentication yes")
	l.configureServer("HostbasedAuthentication yes")
	c := newClient(t)
	wantError(t, echo(t, c, Target{Host: "node1"}), "no key was accepted", "ssh was tried too", "Permission denied")
	wantError(t, echo(t, c, Target{Host: "node2"}), "the host takes host-based logins, to judge by node1", "Permission denied")
	if log := l.takeLog(); failures(log) != 2 || strings.Count(log, builtIn) != 1 {
		t.Errorf("want two failed keys, and one login by the built-in client:\n%s", log)
	}
}

func TestHostsThatRefuseAlikeGiveTheSameError(t *testing.T) {
	testenv.Long(t, "many logins")
	l := newLab(t)
	l.write("authorized_keys", "")
	l.write("known_hosts", "far "+l.hostKey.line())
	l.configureServer("HostbasedAuthentication yes")
	for _, config := range []string{"HostbasedAuthentication yes", "RevokedHostKeys /dev/null"} {
		l.configure(config + "\nHostKeyAlias far\nHost other\nHostName ::ffff:127.0.0.1")
		err := echo(t, newClient(t), Target{Host: "node"})
		wantError(t, err, "Permission denied")
		wantError(t, echo(t, newClient(t), Target{Host: "other"}), fmt.Sprint(err))
	}
}

func TestRefusalIsMarkedWhoeverLogsIn(t *testing.T) {
	testenv.Long(t, "many logins")
	l := newLab(t)
	l.write("authorized_keys", "")
	l.write("global", "far "+l.hostKey.line())
	errs := []error{echo(t, newClient(t), Target{Host: "node"}), l.delegate(l.grant())}
	l.configure("RevokedHostKeys /dev/null")
	for _, err := range append(errs, echo(t, newClient(t), Target{Host: "node"})) {
		if !errors.As(err, new(refusedError)) || errors.As(err, new(net.Error)) {
			t.Errorf("this would be retried at once: %v", err)
		}
	}
}

func TestKeyThatOnlySSHCanReadGoesToIt(t *testing.T) {
	testenv.Long(t, "many logins")
	l := newLab(t)
	// It stands for a hardware key's file, which x/crypto cannot read either.
	l.write("id_ed25519_sk", "unknown")
	l.works()
	l.logs("!" + sshProgram)
	l.write("authorized_keys", "")
	l.fails("cannot use " + l.path("id_ed25519_sk"))
	l.logs(sshProgram)
}

func TestRefusalStandsWhereThereIsNoSSHProgram(t *testing.T) {
	l := newLab(t)
	l.write("id_rsa", "unknown")
	l.write("authorized_keys", "")
	t.Setenv("PATH", t.TempDir())
	wantError(t, echo(t, newClient(t), Target{Host: "127.0.0.1", Port: l.port}), "no key was accepted", l.path("id_rsa")+" cannot be used")
}

func TestKeyBoundToAHostInTheAgentGoesToSSH(t *testing.T) {
	testenv.Long(t, "many logins")
	l := newLab(t)
	t.Setenv("SSH_AUTH_SOCK", startAgent(t))
	out, err := exec.Command(testenv.Program(t, "ssh-add"), "-H", l.write("hosts", "node "+l.hostKey.line()), "-h", "node", l.path("id_ed25519")).CombinedOutput()
	if err != nil {
		t.Fatalf("%v: %s", err, out)
	}
	must(t, os.Remove(l.path("id_ed25519")))
	l.configure("HostKeyAlgorithms ssh-ed25519") // the bond is to the key, not to its certificate
	l.works()
	l.logs(sshProgram)
}

func TestFailedLoginShowsTheBanner(t *testing.T) {
	l := newLab(t)
	l.write("authorized_keys", "")
	l.configureServer("Banner " + l.write("banner", "Closed \x1b[2Jtoday.\n"+strings.Repeat("Legal text. ", 1000)+"\nCall 555."))
	err := echo(t, newClient(t), Target{Host: "node"})
	wantError(t, err, "no key was accepted", `Closed \x1b[2Jtoday.`, "Call 555.")
	if len(err.Error()) > 2000 {
		t.Errorf("the error has %d bytes", len(err.Error()))
	}
	l.configure("RevokedHostKeys /dev/null\nLogLevel QUIET")
	l.fails("Call 555.", "Permission denied")
}

func TestHostThatTakesNoKeysSaysWhatItWants(t *testing.T) {
	l := newLab(t)
	l.configureServer("PubkeyAuthentication no\nKbdInteractiveAuthentication no\nHostbasedAuthentication yes")
	l.fails("does not take a key", "(hostbased)", "HostbasedAuthentication")
}

func TestSSHProgramRetriesEarlyResets(t *testing.T) {
	testenv.Long(t, "many logins")
	l := newLab(t)
	l.configure("RevokedHostKeys /dev/null")
	l.dropNext.Store(2)
	l.works()
}

func TestSSHProgramThatHearsNothingTimesOut(t *testing.T) {
	testenv.Long(t, "a timeout")
	l := newLab(t)
	cable := l.newCable()
	cable.silent.Store(true)
	l.configure("RevokedHostKeys /dev/null")
	c, target := newClient(t), Target{Host: "node", Port: cable.port}
	_, err := c.resolve(t.Context(), target) // before the limit becomes too short for it
	must(t, err)
	c.timeout = 200 * time.Millisecond
	wantError(t, echo(t, c, target), "RevokedHostKeys, timed out", "the host is up")
}

// The server is x/crypto's, since sshd takes its questions from the system's PAM.
func TestSecondStepPassesIfItAsksNothing(t *testing.T) {
	l := newLab(t)
	var questions atomic.Pointer[[]string]
	var steps atomic.Int32
	config := &ssh.ServerConfig{PublicKeyCallback: func(ssh.ConnMetadata, ssh.PublicKey) (*ssh.Permissions, error) {
		return nil, &ssh.PartialSuccessError{Next: ssh.ServerAuthCallbacks{
			KeyboardInteractiveCallback: func(_ ssh.ConnMetadata, ask ssh.KeyboardInteractiveChallenge) (*ssh.Permissions, error) {
				steps.Add(1)
				_, err := ask("", "", *questions.Load(), make([]bool, len(*questions.Load())))
				return nil, err
			},
		}}
	}}
	config.AddHostKey(l.hostKey)
	port := serve(t, func(conn *net.TCPConn) {
		if server, _, _, err := ssh.NewServerConn(conn, config); err == nil {
			_ = server.Wait()
		}
	})
	l.write("known_hosts", "127.0.0.1 "+l.hostKey.line())
	logIn := func(c *Client, host string) error {
		r, err := c.route(t.Context(), Target{Host: host, Port: port}, 0)
		if err != nil {
			return err
		}
		conn, err := c.login(t.Context(), r)
		if err == nil {
			conn.drop()
		}
		return err
	}
	questions.Store(new([]string))
	must(t, logIn(newClient(t), "node"))

	questions.Store(&[]string{"Code: "})
	c := newClient(t)
	var wg sync.WaitGroup
	for i := range 4 {
		wg.Go(func() {
			wantError(t, logIn(c, fmt.Sprint("node", i)), "the key was accepted", "wants more (keyboard-interactive)")
		})
	}
	wg.Wait()
	if n := steps.Load(); n != 2 {
		t.Errorf("%d logins were asked the question; want one", n-1)
	}
}

func FuzzProgramLog(f *testing.F) {
	f.Add("Authenticated using \"publickey\" with partial success.\r\nu@h: Permission denied (password).\r\n")
	f.Add("ssh: connect to host h port 22: Connection refused\n")
	f.Fuzz(func(t *testing.T, banner string) {
		l := parseProgramLog(banner + "\nu@h: Permission denied (publickey).\n")
		if !l.refused || l.unreachable || l.dropped {
			t.Errorf("a refusal would be retried: %+v", l)
		}
	})
}
