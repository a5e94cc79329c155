package bootstrap

import (
	"bytes"
	"io"
	"math/rand/v2"
	"os/exec"
	"strings"
	"testing"

	"github.com/golaunch/golaunch/internal/testenv"
)

func TestChecksumAgreesWithTheProgram(t *testing.T) {
	program := testenv.Program(t, "cksum")
	random := rand.NewChaCha8([32]byte{1})
	for _, size := range []int{0, 1, 7, 255, 256, 4097, 65536, 1<<20 + 3} {
		data := make([]byte, size)
		_, _ = random.Read(data)
		cmd := exec.Command(program)
		cmd.Stdin = bytes.NewReader(data)
		want, err := cmd.Output()
		must(t, err)
		var sum cksum
		_, _ = sum.Write(data[:size/3])
		_, _ = sum.Write(data[size/3:])
		if got := sum.String() + "\n"; got != string(want) {
			t.Errorf("got %q; want %q", got, want)
		}
	}
}

func TestLineIsFoundInAnyNoiseAndNothingMoreIsRead(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 2))
	pieces := []string{"\n", "\x00", "\xff", "g", "golaunch-", "golaunch-boot:\n", "exec"}
	for range 1000 {
		var noise string
		for range random.IntN(12) {
			noise += pieces[random.IntN(len(pieces))]
		}
		r := strings.NewReader(noise + marker + "exec /x\n" + noise)
		line, err := (&lineReader{r: r}).next()
		if line != "exec /x" || err != nil || r.Len() != len(noise) {
			t.Fatalf("after %q: got %q, %v, with %d bytes left", noise, line, err, r.Len())
		}
	}
}

func elfHeader(a architecture) []byte {
	h := append([]byte("\x7fELF\x01\x01"), make([]byte, 58)...)
	h[18], h[19] = byte(a.machine), byte(a.machine>>8)
	if a.wide {
		h[4] = 2
	}
	if a.big {
		h[5], h[18], h[19] = 2, h[19], h[18]
	}
	return h
}

func TestELFAndUnameAgree(t *testing.T) {
	for _, a := range architectures() {
		p, err := parseELF(elfHeader(a))
		if err != nil || p.arch != a.goarch || parseUname(p.uname()) != p {
			t.Errorf("%s: got %v, %v", a.goarch, p, err)
		}
	}
}

func FuzzELF(f *testing.F) {
	f.Add(elfHeader(architectures()[0]))
	f.Fuzz(func(t *testing.T, header []byte) {
		if p, err := parseELF(header); err == nil && parseUname(p.uname()) != p {
			t.Errorf("no host can ask for %v", p)
		}
	})
}

func FuzzBoot(f *testing.F) {
	f.Add("motd" + marker + "skip /a is full\n" + marker + "exec /b\n")
	f.Add(marker + "platform Linux riscv64\n")
	f.Add(marker + "skip \x1b[2J\n" + marker + "nowhere\n")
	s := New(nil, nil)
	f.Fuzz(func(t *testing.T, output string) {
		_, err := s.Boot(struct {
			io.Reader
			io.Writer
		}{strings.NewReader(output), io.Discard})
		if err == nil && !strings.Contains(output, marker+"exec") {
			t.Error("succeeded without the last line")
		}
		if err != nil && strings.ContainsAny(err.Error(), "\x1b\n") {
			t.Errorf("the host's control characters reached %q", err)
		}
	})
}
