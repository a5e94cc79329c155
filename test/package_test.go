//go:build linux

package test

import (
	"debug/buildinfo"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"strings"
	"testing"

	"github.com/golaunch/golaunch/internal/testenv"
	"github.com/golaunch/golaunch/test/internal/cluster"
	"github.com/golaunch/golaunch/test/internal/tools"
)

func TestPackages(t *testing.T) {
	t.Parallel()
	testenv.Long(t, "builds for every platform")
	if runtime.GOARCH != "amd64" {
		testenv.Missing(t, "an amd64 machine, on which packages are built")
	}
	testenv.Program(t, "gcc")
	testenv.Program(t, "dpkg-deb")
	const version = "v1.2.3-rc.1"
	dist := filepath.Join(headDir, "dist")
	t.Cleanup(func() { os.RemoveAll(dist) })
	check(t, tools.Run(exec.Command("../.ci/package", version, dist)))

	for name, settings := range map[string]string{
		"linux-amd64":      "GOOS=linux GOARCH=amd64 CGO_ENABLED=0",
		"linux-arm64":      "GOOS=linux GOARCH=arm64 CGO_ENABLED=0",
		"darwin-arm64":     "GOOS=darwin GOARCH=arm64 CGO_ENABLED=0",
		"linux-amd64-nvml": "GOOS=linux GOARCH=amd64 -tags=nvml",
	} {
		t.Run(name+" has its platform and version", func(t *testing.T) {
			base := filepath.Join(dist, "golaunch-"+version+"-"+name)
			check(t, tools.Run(exec.Command("tar", "-C", dist, "-xf", base+".tar.gz")))
			program := base + "/golaunch"
			info, err := buildinfo.ReadFile(program)
			check(t, err)
			for setting := range strings.FieldsSeq(settings) {
				if !strings.Contains(info.String(), "\t"+setting+"\n") {
					t.Errorf("it was not built with %s:\n%s", setting, info)
				}
			}
			switch name {
			case "darwin-arm64": // nothing here can run it
				if !strings.Contains(readText(t, program), version) {
					t.Error("the version is not in the program")
				}
			case "linux-arm64":
				golaunch(t, program, "--version").instead(testenv.Program(t, "qemu-aarch64-static")).succeeds().prints("golaunch " + version)
			default:
				golaunch(t, "--version").instead(program).succeeds().prints("golaunch " + version)
			}
		})
	}

	root := filepath.Join(dist, "root")
	check(t, tools.Run(exec.Command("dpkg-deb", "--extract", dist+"/golaunch_1.2.3~rc.1_amd64.deb", root)))
	installed := root + "/usr/bin/golaunch"
	t.Run("deb runs a job on two hosts", func(t *testing.T) {
		golaunch(t, "--version").instead(installed).succeeds().prints("golaunch " + version)
		for _, name := range []string{"man/man1/golaunch.1.gz", "bash-completion/completions/golaunch", "zsh/vendor-completions/_golaunch", "fish/vendor_completions.d/golaunch.fish"} {
			if len(readText(t, root+"/usr/share/"+name)) < 1000 {
				t.Errorf("%s is all but empty", name)
			}
		}
		needHosts(t)
		golaunch(t, "-H", "node1,node2", "hostname").instead(installed).succeeds().prints("node1", "node2")
	})
	t.Run("an arm64 host gets the arm64 daemon", func(t *testing.T) {
		user := userWithArmHost(t, "node2")
		j := golaunch(t, with("-H node1,node2", script("probe pmi init barrier finalize >/dev/null && hostname"))...)
		j.as(user).instead(installed).exits(0).prints("node1", "node2")
		want := readText(t, root+"/usr/lib/golaunch/golaunch-linux-arm64")
		cached, _ := filepath.Glob(user.Home + "/.cache/golaunch/golaunch-*")
		if len(cached) != 2 || readText(t, cached[0]) != want && readText(t, cached[1]) != want {
			t.Errorf("want a daemon for each architecture, and the hosts have %q", cached)
		}
	})
}

// userWithArmHost returns a user to whom the named host says that it is an
// arm64 machine, and runs such programs through QEMU. That is registered in a
// user namespace of the login's own, so the machine's settings stay as they are.
func userWithArmHost(t *testing.T, host string) *cluster.User {
	t.Helper()
	qemu := testenv.Program(t, "qemu-aarch64-static")
	const isolate = "unshare --map-root-user --mount "
	user := newUser(t, cluster.Account{Files: map[string]string{
		".bashrc":   `[ $HOSTNAME != ` + host + ` ] || exec ` + isolate + `sh -e arm/login "$BASH_EXECUTION_STRING"`,
		"arm/uname": "#!/bin/sh\necho Linux aarch64\n",
		// The rule matches e_machine in an ELF header.
		"arm/login": `mount -t binfmt_misc none /proc/sys/fs/binfmt_misc
			printf %s ':arm64:M:18:\xb7\x00::` + qemu + `:F' >/proc/sys/fs/binfmt_misc/register
			chmod +x arm/uname
			PATH=$HOME/arm:$PATH exec sh -c "$1"`,
	}})
	if err := tools.Run(user.Command("/bin/sh", "-c", isolate+"mount -t binfmt_misc none /proc/sys/fs/binfmt_misc")); err != nil {
		testenv.Missing(t, "binfmt_misc in user namespaces, as of Linux 6.7 ("+err.Error()+")")
	}
	return user
}
