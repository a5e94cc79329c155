package sshlogin

import (
	"fmt"
	"math/rand/v2"
	"os"
	"os/exec"
	"path"
	"path/filepath"
	"reflect"
	"slices"
	"strings"
	"testing"

	"github.com/golaunch/golaunch/internal/testenv"
)

// countSSH wraps the ssh program, and returns a function that counts its runs.
func countSSH(t *testing.T) func() int {
	dir := t.TempDir()
	script := fmt.Sprintf("#!/bin/sh\necho >>'%s/runs'\nexec '%s' \"$@\"\n", dir, testenv.Program(t, "ssh"))
	must(t, os.WriteFile(filepath.Join(dir, "ssh"), []byte(script), 0o755))
	t.Setenv("PATH", dir+":"+os.Getenv("PATH"))
	return func() int {
		runs, _ := os.ReadFile(filepath.Join(dir, "runs"))
		return len(runs)
	}
}

// agreeWithSSH checks that sharing answers changes none of them.
func agreeWithSSH(t *testing.T, config string, hosts []string) {
	t.Helper()
	c := New(Options{})
	defer func() { _ = c.Close() }()
	for _, host := range hosts {
		got, err := c.resolve(t.Context(), Target{Host: host})
		want := c.askSSH(t.Context(), Target{Host: host})
		must(t, want.err)
		if err != nil || !reflect.DeepEqual(got, want.settings) {
			t.Fatalf("host %s of %q, with\n%s\n got %+v, %v\nwant %+v", host, hosts, config, got, err, want.settings)
		}
	}
}

func TestSSHIsAskedOncePerClass(t *testing.T) {
	h := newHome(t)
	runs := countSSH(t)
	h.write("gpus", "Host gpu*\n HostName %h.example\nMatch host *7.example\n Port 7\n")
	h.write("config", "Include gpus\nHost gate\n HostName cpu0\nHost *\n User me\n")
	c := newClient(t)
	for i := range 50 {
		gpu, err := c.resolve(t.Context(), Target{Host: fmt.Sprint("gpu", i)})
		must(t, err)
		if gpu.hostName != fmt.Sprintf("gpu%d.example", i) || (gpu.port == "7") != (i%10 == 7) || gpu.user != "me" {
			t.Errorf("gpu%d: got %+v", i, gpu)
		}
		cpu, err := c.resolve(t.Context(), Target{Host: fmt.Sprint("cpu", i), User: "you", Port: 9})
		must(t, err)
		if cpu.address() != fmt.Sprintf("cpu%d:9", i) || cpu.user != "you" {
			t.Errorf("cpu%d: got %+v", i, cpu)
		}
	}
	// Each kind with and without a final 7, and cpu0, which is also a HostName.
	if n := runs(); n != 5 {
		t.Errorf("ssh ran %d times for 100 hosts; want 5", n)
	}
}

func TestConfigsThatHideTheirDistinctions(t *testing.T) {
	testenv.Program(t, "ssh")
	h := newHome(t)
	for _, config := range []string{
		"Match exec \"test %h = b\"\nPort 1",
		"UserKnownHostsFile /known/%h",
		"IdentityAgent /agent/%n",
		"Host \"x y\" 'b'\nPort 1",
		"host=b # a\nPort 1",
		"Match originalhost=b\nPort 1",
		"Host a b\nHostName a",
		"HostName %h.x\nMatch final\nHost b.x\nPort 1",
	} {
		h.write("config", config+"\n")
		agreeWithSSH(t, config, []string{"a", "b", "c"})
	}
}

func TestRandomConfigsAgreeWithSSH(t *testing.T) {
	testenv.Long(t, "hundreds of runs of ssh")
	testenv.Program(t, "ssh")
	h := newHome(t)
	random := rand.New(rand.NewPCG(1, 2))
	pick := func(list ...string) string { return list[random.IntN(len(list))] }
	pattern := func() string {
		return pick("", "", "!") + pick("*", "a*", "A*", "?1", "b2", "*.x", "a?.x", "a1", "p-*")
	}
	for range 15 {
		var config string
		for i := range 1 + random.IntN(4) {
			config += pick("Host "+pattern()+" "+pattern(), "Match host "+pattern()+","+pattern(),
				"Match originalhost "+pattern(), "Match final host "+pattern(), "Match user u0") + "\n"
			config += pick("HostName %h.x", "HostName P-%h", "HostName a1", fmt.Sprint("User u", i), "ProxyJump j") + "\n"
			config += fmt.Sprintf("IdentityFile /%d/%%h\n", i)
		}
		h.write("config", config)
		hosts := []string{"a1", "a2", "a3", "A3", "b1", "b2", "b3", "c3"}
		random.Shuffle(len(hosts), func(i, j int) { hosts[i], hosts[j] = hosts[j], hosts[i] })
		agreeWithSSH(t, config, hosts)
	}
}

func TestBrokenConfigIsReportedInSSHsWords(t *testing.T) {
	testenv.Program(t, "ssh")
	newHome(t).write("config", "Nonsense yes\n")
	_, err := newClient(t).resolve(t.Context(), Target{Host: "node"})
	wantError(t, err, "config: line 1", "nonsense", "ssh -G node")
}

func TestBadNamesNeverReachSSH(t *testing.T) {
	newHome(t)
	runs := countSSH(t)
	for _, target := range []Target{{}, {Host: "-V"}, {Host: "a b"}, {Host: "a;b"}, {Host: "u@a"}, {Host: "a", User: "-V"}} {
		_, err := newClient(t).resolve(t.Context(), target)
		wantError(t, err, "not a valid")
	}
	if runs() != 0 {
		t.Error("ssh ran")
	}
}

func TestAnswerIsParsed(t *testing.T) {
	h := newHome(t)
	h.write("config", "UserKnownHostsFile /c /d\nAddressFamily inet6\n")
	out, err := exec.Command(testenv.Program(t, "ssh"), "-G", "-F", h.path("config"), "-l", "none", "::1").Output()
	must(t, err)
	s, err := parseSettings(string(out))
	must(t, err)
	if got := fmt.Sprintf("%s %s %s %q", s.user, s.network, s.address(), s.userKnownHosts); got != `none tcp6 [::1]:22 ["/c" "/d"]` {
		t.Errorf("got %s", got)
	}
}

func TestKnownHostsFilesAreThoseThatTheConfigNames(t *testing.T) {
	testenv.Program(t, "ssh")
	h := newHome(t)
	t.Setenv("PROJECT", "my project")
	usual := currentAccount().passwdHome + "/.ssh/known_hosts" // which is only named here
	for list, want := range map[string][]string{
		`"/a b/c" /d`:                                               {"/a b/c", "/d"},
		`~/.ssh/known_hosts project`:                                {h.path("known_hosts"), "project"},
		`/a "b c" 'd e f' g\ h`:                                     {"/a", "b c", "d e f", "g h"},
		`/a hosts.%h ${PROJECT}/hosts`:                              {"/a", "hosts.ash", "my project/hosts"},
		`"%d/.ssh/old hosts" ` + usual + " b":                       {h.path("old hosts"), usual, "b", h.path("known_hosts")},
		"~/.ssh/known_hosts\nHost elm\nUserKnownHostsFile " + usual: {usual, h.path("known_hosts")},
		"~/.ssh/known_hosts\nHost elm\nUserKnownHostsFile %C":       {h.path("known_hosts")},
	} {
		h.write("config", "UserKnownHostsFile "+list+"\n")
		c := New(Options{})
		s, err := c.resolve(t.Context(), Target{Host: "ash"})
		must(t, c.Close())
		if err != nil || !slices.Equal(s.userKnownHosts, want) {
			t.Errorf("%s gives %q and %v, want %q", list, s.userKnownHosts, err, want)
		}
	}
}

func TestJumpListsSurviveFormatting(t *testing.T) {
	random := rand.New(rand.NewPCG(3, 4))
	for range 200 {
		var want []Target
		var specs []string
		for range 1 + random.IntN(3) {
			target := Target{Host: []string{"a", "b.c", "::1"}[random.IntN(3)], User: []string{"", "u", "u@realm"}[random.IntN(3)], Port: random.IntN(3)}
			spec := strings.Replace(target.Host, "::1", "[::1]", 1)
			if target.User != "" {
				spec = target.User + "@" + spec
			}
			if target.Port != 0 {
				spec += fmt.Sprint(":", target.Port)
			}
			want, specs = append(want, target), append(specs, []string{"", "ssh://"}[random.IntN(2)]+spec)
		}
		quote := []string{"", `"`}[random.IntN(2)]
		if got, err := parseJumps(quote + strings.Join(specs, ",") + quote); !reflect.DeepEqual(got, want) {
			t.Fatalf("%q: got %v, %v", specs, got, err)
		}
	}
}

func TestMatchAgreesWithPathMatchOnPlainText(t *testing.T) {
	random := rand.New(rand.NewPCG(5, 6))
	word := func(letters string) (s string) {
		for range random.IntN(7) {
			s += string(letters[random.IntN(len(letters))])
		}
		return s
	}
	for range 10000 {
		pattern, name := word("ab*?"), word("ab")
		if want, _ := path.Match(pattern, name); match(pattern, name) != want {
			t.Fatalf("match(%q, %q) is not %v", pattern, name, want)
		}
	}
}

func FuzzConfig(f *testing.F) {
	f.Add("Host a \"b\" !c*\nHostName=%h.%%\nMatch !host a,b exec\n")
	f.Add("hostname a\nuser b\nport 1\nuserknownhostsfile /a b ~/c\nidentityfile ~/${X}%h%\n")
	f.Add("u@[::1]:22,ssh://b")
	f.Fuzz(func(t *testing.T, text string) {
		r := newRules()
		r.scan(text)
		r.classOf(Target{Host: "a"})
		if s, err := parseSettings(text); err == nil {
			r.settlePaths(&s, account{})
			s.paths(s.identityFiles, account{})
		}
		jumps, _ := parseJumps(text)
		for _, jump := range jumps {
			if strings.HasPrefix(jump.Host, "-") || strings.ContainsAny(jump.Host, " ;$'\n") {
				t.Errorf("accepted the jump host %q", jump.Host)
			}
		}
	})
}
