package bootstrap

import (
	"bytes"
	"fmt"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"sync"
	"testing"

	"github.com/golaunch/golaunch/internal/testenv"
)

// A sharedInput writes to every host that still reads, as srun does.
type sharedInput []io.Writer

func (s sharedInput) Write(p []byte) (int, error) {
	for _, w := range s {
		_, _ = w.Write(p) // one that has become the daemon is gone
	}
	return len(p), nil
}

func TestHostsThatShareAnInputEachGetTheirOwnAnswers(t *testing.T) {
	newHost(t) // skips where there is no daemon
	native, foreign := testenv.Program(t, "true"), filepath.Join(t.TempDir(), "daemon")
	must(t, os.WriteFile(foreign, elfHeader(architecture{machine: 22, wide: true, big: true}), 0o600))
	var hosts []*host
	for range 12 { // so that one number is the start of another
		hosts = append(hosts, newHostFor(t, native, foreign))
	}
	shipper, want := hosts[0].shipper, map[int]string{1: foreign, 10: foreign}
	hosts[1].fake("uname", "echo Linux s390x")
	hosts[10].fake("uname", "echo Linux s390x")
	hosts[2].shell[0] = testenv.Program(t, "bash")
	hosts[3].fake("zstd", `[ "$1" = -V ]`) // it asks again, for the next folder, and then gives up
	must(t, os.MkdirAll(hosts[4].cache(), 0o700))
	for i := range 8 {
		must(t, os.WriteFile(filepath.Join(hosts[4].cache(), fmt.Sprint("golaunch-old", i)), nil, 0o700))
	}

	script, err := shipper.CheckingScript()
	must(t, err)
	group := NewGroup(len(hosts))
	var input sharedInput
	var booting sync.WaitGroup
	for i, h := range hosts {
		cmd := exec.CommandContext(t.Context(), h.shell[0], "-c", GroupScript(script, "NUMBER"))
		cmd.Env = []string{"HOME=" + h.home, "TMPDIR=" + h.tmp, "USER=tester", "PATH=" + h.path, fmt.Sprint("NUMBER=", i)}
		stdin, err := cmd.StdinPipe()
		must(t, err)
		stdout, err := cmd.StdoutPipe()
		must(t, err)
		must(t, cmd.Start())
		input = append(input, stdin)
		booting.Go(func() {
			if _, err := group.Boot(shipper, i, stdout); (err != nil) != (i == 3) {
				t.Errorf("host %d: got error %v", i, err)
			}
			_ = cmd.Wait() // a bare header cannot run
		})
	}
	go func() { _ = group.Answer(t.Context(), input) }() // whose writes never fail
	booting.Wait()

	if left := list(hosts[4].cache()); len(left) != 8 {
		t.Errorf("want the daemon and seven old copies, and got %q", left)
	}
	for i, h := range hosts {
		if i == 3 || i == 4 {
			continue
		} else if want[i] == "" {
			want[i] = native
		}
		sent, err := os.ReadFile(want[i])
		must(t, err)
		if got, err := os.ReadFile(h.onlyCopy(h.cache())); !bytes.Equal(got, sent) {
			t.Errorf("host %d has not got %s: %v", i, want[i], err)
		}
	}
}

func TestAnswerIsSentOnceForAllThatWait(t *testing.T) {
	bin, err := newHost(t).shipper.likeliest()
	must(t, err)
	group := NewGroup(3)
	for i := range 3 {
		if len(group.take(false)) > 0 {
			t.Fatalf("the answer did not wait for member %d", i)
		}
		must(t, (&member{group: group, number: i}).await(answer{bin, true, "zstd"}))
	}
	if taken := group.take(false); len(taken) != 1 || len(taken[answer{bin, true, "zstd"}]) != 3 {
		t.Errorf("got %v; want one answer for three", taken)
	}
}
