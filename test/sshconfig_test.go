//go:build linux

package test

import (
	"fmt"
	"os"
	"os/exec"
	"strings"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/golaunch/golaunch/internal/testenv"
	"github.com/golaunch/golaunch/test/internal/cluster"
	"github.com/golaunch/golaunch/test/internal/tools"
)

// A loginSite is three hosts with an sshd of the test's choosing, and a user.
// In a job, the first host is the parent of the second.
type loginSite struct {
	*testing.T
	hosts hostGroup
	user  *cluster.User
	marks []int // the length of each host's log when it was last configured
}

// quickKex spares the ssh program its default exchange, which is slow.
const quickKex = "KexAlgorithms ecdh-sha2-nistp256\n"

const usesSSH = "using the ssh program"

// configure sets the user's ssh config and the servers' options.
func (s *loginSite) configure(config string, options ...string) {
	s.Helper()
	check(s.T, s.user.WriteFile(".ssh/config", config+"\n"))
	s.marks = nil
	for _, h := range s.hosts {
		check(s.T, h.ReconfigureSSH(append(options, "LogLevel DEBUG1")))
		s.marks = append(s.marks, len(h.SSHLog()))
	}
}

func (s *loginSite) golaunch(flags string, command ...string) *job {
	s.Helper()
	return s.hosts.golaunch(s.T, flags, command...).as(s.user)
}

// runs checks that a job which says where it is has run on all hosts.
func (s *loginSite) runs(j *job) *job {
	s.Helper()
	return j.exits(0).prints(s.hosts[0].Name, s.hosts[1].Name, s.hosts[2].Name)
}

func (s *loginSite) log(host int) string { return s.hosts[host].SSHLog()[s.marks[host]:] }

// logs checks each host's log for each fact, or with a leading "!" for its absence.
func (s *loginSite) logs(facts ...string) {
	s.Helper()
	for i, h := range s.hosts {
		for _, fact := range facts {
			if text, absent := strings.CutPrefix(fact, "!"); strings.Contains(s.log(i), text) == absent {
				s.Fatalf("want %q of the log of %s:\n%s", fact, h.Name, s.log(i))
			}
		}
	}
}

// background runs a program until the test ends.
func (s *loginSite) background(cmd *exec.Cmd) {
	check(s.T, cmd.Start())
	s.Cleanup(func() { _, _ = cmd.Process.Kill(), cmd.Wait() })
}

func (s *loginSite) await(what string, done func() bool) {
	s.Helper()
	golaunch(s.T, "true").start().succeeds().eventually(what, done)
}

func TestLoginsFollowTheRulesOfASite(t *testing.T) {
	t.Parallel()
	s := &loginSite{hosts: hostGroup{newHost(t), newHost(t), newHost(t)}, user: newUser(t, cluster.Account{})}
	for _, test := range []struct {
		name string
		run  func(*loginSite)
	}{
		{"algorithms in a tree", algorithmsInATree},
		{"one key exchange", oneKeyExchange},
		{"host-based", hostBased},
		{"second factor", secondFactor},
		{"Kerberos", kerberos},
		{"host keys from commands", hostKeysFromCommands},
		{"banner", refusalWithBanner},
		{"long job", longJobThroughSSH},
	} {
		t.Run(test.name, func(t *testing.T) {
			s.T = t
			test.run(s)
		})
	}
}

func algorithmsInATree(s *loginSite) {
	s.configure("KexAlgorithms ecdh-sha2-nistp521,curve25519-sha256\nCiphers aes256-ctr,aes256-gcm@openssh.com\nMACs hmac-sha2-512\nCheckHostIP yes")
	s.hosts.hasParents(s.golaunch("", script(sayLogin)...).succeeds(), -1, 0, -1)
	s.logs("algorithm: ecdh-sha2-nistp521", "cipher: aes256-ctr MAC: hmac-sha2-512 ", "!ecdh-sha2-nistp256", "!aes128")

	s.configure("Ciphers aes256-ctr", "KexAlgorithms diffie-hellman-group14-sha1")
	s.golaunch("", "true").exits(125).reports("KexAlgorithms", "diffie-hellman-group14-sha1")
	s.logs("!Accepted")
}

func oneKeyExchange(s *loginSite) {
	const group16, sntrup = "diffie-hellman-group16-sha512", "sntrup761x25519-sha512@openssh.com"
	s.configure("KexAlgorithms +"+group16, "KexAlgorithms "+group16)
	s.runs(s.golaunch("-v", "hostname")).omits(usesSSH)
	s.logs("algorithm: " + group16)

	s.configure("", "KexAlgorithms "+sntrup)
	s.runs(s.golaunch("-v", "hostname")).warns(usesSSH, sntrup)
	s.logs("algorithm: " + sntrup)
}

func hostBased(s *loginSite) {
	// ssh-keysign reads only /etc/ssh, so the job gets one of its own.
	etc, err := os.MkdirTemp(sharedDir, "etc")
	check(s.T, err)
	check(s.T, os.Chmod(etc, 0o755))
	check(s.T, os.WriteFile(etc+"/ssh_config", []byte("EnableSSHKeysign yes\nHostbasedAuthentication yes\n"), 0o644))
	check(s.T, tools.Run(exec.Command("ssh-keygen", "-q", "-t", "ed25519", "-N", "", "-f", etc+"/ssh_host_ed25519_key")))
	public, err := os.ReadFile(etc + "/ssh_host_ed25519_key.pub")
	check(s.T, err)
	check(s.T, s.user.WriteFile(".ssh/known_hosts2", "head "+string(public)))
	check(s.T, s.user.WriteFile(".shosts", "head\n"))
	s.configure(quickKex, "HostbasedAuthentication yes", "IgnoreRhosts no", "UseDNS yes", "AuthorizedKeysFile none")

	j := s.golaunch("-v", "hostname").within(fmt.Sprintf(
		`exec unshare --mount sh -c 'mount --bind %s /etc/ssh && exec setpriv --reuid %d --regid %[2]d --clear-groups "$@"' sh "$@"`, etc, s.user.ID))
	j.SysProcAttr.Credential = nil
	s.runs(j).warns(usesSSH, "host-based")
	s.logs("Accepted hostbased")
	if strings.Contains(s.log(1), "Failed publickey") {
		j.fatalf("a parent offered a key, though the head knew better:\n%s", s.log(1))
	}
}

func secondFactor(s *loginSite) {
	const config = quickKex + "ControlPath ~/.ssh/master-%h\nControlMaster auto\nControlPersist 1h"
	twoFactors := []string{"PasswordAuthentication yes", "AuthenticationMethods publickey,password"}
	s.configure(config, twoFactors...)
	s.golaunch("", "true").exits(125).reports("the key was accepted", "wants more (password)", "ControlMaster").omits("no key")

	// The masters log in while no password is asked for, since none could be typed.
	s.configure(config)
	for _, h := range s.hosts {
		s.background(s.user.Command("ssh", "-N", "-o", "ControlPersist=no", h.Name))
		s.await("the master", func() bool { _, err := os.Stat(s.user.Home + "/.ssh/master-" + h.Name); return err == nil })
	}
	s.configure(config, twoFactors...)
	s.runs(s.golaunch("-v", "hostname")).warns(usesSSH, "ControlMaster")
	s.golaunch("--check", "true").exits(0)
	s.logs("!Accepted publickey", "!Failed", "!method password")
}

func kerberos(s *loginSite) {
	kdc, kadmin, kinit := testenv.Program(s, "krb5kdc"), testenv.Program(s, "kadmin.local"), testenv.Program(s, "kinit")
	dir, err := os.MkdirTemp(sharedDir, "krb5")
	check(s.T, err)
	check(s.T, os.Chmod(dir, 0o755))
	config := fmt.Appendf(nil, `[libdefaults]
default_realm = TEST
dns_lookup_kdc = false
dns_canonicalize_hostname = false
qualify_shortname = ""
[realms]
TEST = {
kdc = 127.0.0.1:8888
kdc_listen = 127.0.0.1:8888
kdc_tcp_listen = 127.0.0.1:8888
database_name = %s/database
key_stash_file = %[1]s/stash
}
`, dir)
	check(s.T, os.WriteFile(dir+"/config", config, 0o644))
	env := []string{"KRB5_CONFIG=" + dir + "/config", "KRB5_KDC_PROFILE=" + dir + "/config", "KRB5CCNAME=" + s.user.Home + "/ticket"}
	command := func(cmd *exec.Cmd) *exec.Cmd { cmd.Env = env; return cmd }
	check(s.T, tools.Run(command(exec.Command(testenv.Program(s, "kdb5_util"), "create", "-s", "-P", "master"))))
	check(s.T, tools.Run(command(exec.Command(kadmin, "addprinc", "-pw", "secret", s.user.Name))))
	for _, h := range s.hosts {
		check(s.T, tools.Run(command(exec.Command(kadmin, "addprinc", "-randkey", "host/"+h.Name))))
		check(s.T, tools.Run(command(exec.Command(kadmin, "ktadd", "-k", h.Path("/tmp/keytab"), "host/"+h.Name))))
		check(s.T, os.WriteFile(h.Path("/tmp/krb5.conf"), config, 0o644))
	}
	s.background(command(exec.Command(kdc, "-n")))
	s.configure(quickKex+"GSSAPIAuthentication yes", "GSSAPIAuthentication yes", "PubkeyAuthentication no")
	s.golaunch("", "true").setenv(env...).exits(125).reports("gssapi-with-mic", "klist")

	s.await("a ticket", func() bool {
		cmd := command(s.user.Command(kinit, s.user.Name))
		cmd.Stdin = strings.NewReader("secret\n")
		return cmd.Run() == nil
	})
	s.runs(s.golaunch("-v", "hostname").setenv(env...)).warns(usesSSH, "Kerberos")
	s.logs("Accepted gssapi-with-mic")
}

func hostKeysFromCommands(s *loginSite) {
	s.configure(quickKex + "UserKnownHostsFile /dev/null\nKnownHostsCommand /bin/cat %d/.ssh/known_hosts")
	s.runs(s.golaunch("-v", "hostname")).warns(usesSSH, "KnownHostsCommand")

	check(s.T, s.user.WriteFile("proxy", `grep "^$1," ~/.ssh/known_hosts >>~/filled; exec 3<>/dev/tcp/$1/22; cat <&3 & exec cat >&3`))
	s.configure("UserKnownHostsFile ~/filled\nProxyCommand bash ~/proxy %h")
	s.runs(s.golaunch("", "hostname"))
}

func refusalWithBanner(s *loginSite) {
	check(s.T, s.user.WriteFile("banner", "Closed for \x1b[1mmaintenance.\n"))
	s.configure("", "Banner "+s.user.Home+"/banner", "DenyUsers "+s.user.Name)
	s.golaunch("", "true").exits(125).reports(`Closed for \x1b[1mmaintenance.`).omits("\x1b")
}

func longJobThroughSSH(s *loginSite) {
	s.configure(quickKex + "RevokedHostKeys /dev/null\nRequestTTY force\nRemoteCommand tmux\nControlMaster auto\nControlPath ~/m-%h\nControlPersist 1h")
	late := s.hosts[1]
	check(s.T, late.StopSSH())
	j := s.golaunch("-v --wait-for-hosts 1h --reconnect 1h --max-restarts 1",
		script(`echo up; probe await end; [ "$GOLAUNCH_RESTART" = 1 ]`)...).start().awaitReport("will try the host again")
	check(s.T, late.StartSSH())
	j.await(len(s.hosts), "up")
	signalling(isLogin, unix.SIGKILL)(s.T, late)
	j.awaitReport("reconnected").write("end", "").exits(0).warns(usesSSH, "RevokedHostKeys")
}

func TestCachePathMayHoldAnyCharacters(t *testing.T) {
	t.Parallel()
	user := newUser(t, cluster.Account{Files: map[string]string{".bashrc": `export XDG_CACHE_HOME=~/$'CORP\\carol \'*\n"-x'`}})
	launchOnTwoHosts(t, user)
	launchOnTwoHosts(t, user)
	if path, _ := cachedDaemon(t, user); !strings.Contains(path, "carol '*\n") {
		t.Errorf("the daemon is at %q", path)
	}
}
