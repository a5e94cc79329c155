package daemonconn

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"net"
	"os/exec"
	"runtime"
	"strings"
	"testing"
	"time"

	"github.com/golaunch/golaunch/internal/bootstrap"
	"github.com/golaunch/golaunch/internal/proto"
	"github.com/golaunch/golaunch/internal/tail"
	"github.com/golaunch/golaunch/internal/testenv"
)

// A slowLink takes all that is written at once, as SSH's window does, and
// delivers it to a real shell at its own pace.
type slowLink struct {
	io.Reader
	queue chan []byte
	close func() error
}

func (l *slowLink) Write(p []byte) (int, error) {
	l.queue <- bytes.Clone(p)
	return len(p), nil
}

func (l *slowLink) Close() error { return l.close() }

// uploadSlowly ships a program through a link that pauses before each write,
// and delivers no more than so many of them.
func uploadSlowly(t *testing.T, shipper *bootstrap.Shipper, timeout, pause time.Duration, writes int) error {
	testenv.Long(t, "a slow upload")
	if runtime.GOOS != "linux" {
		testenv.Missing(t, "Linux: the stand-in for the daemon must be an ELF program")
	}
	d := &Daemon{Setup: &proto.Setup{Timeout: timeout}, Log: slog.New(slog.DiscardHandler), Shipper: shipper}
	d.Open = func(_ context.Context, script string, _ io.Writer) (io.ReadWriteCloser, error) {
		cmd := exec.Command("/bin/sh", "-c", script)
		cmd.Env = []string{"HOME=" + t.TempDir(), "PATH=/usr/bin:/bin"}
		stdin, err1 := cmd.StdinPipe()
		stdout, err2 := cmd.StdoutPipe()
		if err := errors.Join(err1, err2, cmd.Start()); err != nil {
			return nil, err
		}
		l := &slowLink{Reader: stdout, queue: make(chan []byte, 1<<12)}
		l.close = func() error { _, _ = stdin.Close(), stdout.Close(); return nil }
		t.Cleanup(func() { close(l.queue); _, _ = l.Close(), cmd.Wait() })
		go func() {
			for range writes {
				time.Sleep(pause)
				if _, err := stdin.Write(<-l.queue); err != nil {
					return
				}
			}
		}()
		return l, nil
	}
	return d.start(t.Context(), "--version", tail.New(1<<10), func(conn io.ReadWriteCloser) error {
		line, err := ReadLine(conn)
		if err == nil && !strings.Contains(line, "bash") {
			err = fmt.Errorf("the program printed %q", line)
		}
		return err
	})
}

func bashShipper(t *testing.T) *bootstrap.Shipper {
	return bootstrap.Only([]string{testenv.Program(t, "bash")}, nil)
}

func TestUploadMayOutlastTheTimeoutWhileBytesMove(t *testing.T) {
	t.Parallel()
	// Compressed, bash is some 80 writes, so this takes twice the timeout.
	if err := uploadSlowly(t, bashShipper(t), 3*time.Second, 75*time.Millisecond, 1<<12); err != nil {
		t.Error(err)
	}
}

func TestUploadThatStallsTimesOut(t *testing.T) {
	t.Parallel()
	if err := uploadSlowly(t, bashShipper(t), time.Second, 0, 10); err == nil || !strings.Contains(err.Error(), "nothing happened") {
		t.Errorf("got %v", err)
	}
}

func TestOurOwnWorkDoesNotCountAgainstTheHost(t *testing.T) {
	testenv.WithFakeClock(t, func(t *testing.T) {
		for _, then := range []time.Duration{time.Second / 2, 2 * time.Second} {
			near, _ := net.Pipe()
			c := &watchedConn{ReadWriteCloser: near}
			stop, resume := c.watch(t.Context(), time.Second), c.Pause()
			time.Sleep(time.Minute)
			resume()
			time.Sleep(then)
			if silent := stop(); silent != (then > time.Second) {
				t.Errorf("%v after the pause, the host counts as silent: %v", then, silent)
			}
		}
	})
}
