package launcher

import (
	"context"
	"errors"
	"io"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/golaunch/golaunch/internal/tail"
)

// wrapper returns a remote shell that is a script, with the host as $1.
func wrapper(script string) Transport { return RemoteShell("/bin/sh", "-c", script, "wrapper") }

const runHere = `shift $(($# - 1)); exec /bin/sh -c "$1"`

func TestRemoteShellIsCalledAsSSHIs(t *testing.T) {
	stderr := tail.New(1024)
	host := Host{Name: "ash", User: "kim", Port: 2200}
	conn, err := wrapper(`echo "$1 $2 $3 $#" >&2; echo motd; `+runHere).Start(t.Context(), host, `read -r word; echo "it's $word!"; exit 3`, stderr)
	if err != nil {
		t.Fatal(err)
	}
	if _, err := io.WriteString(conn, "here\n"); err != nil {
		t.Error(err)
	}
	if out, err := io.ReadAll(conn); string(out) != "it's here!\n" || err != nil {
		t.Errorf("read %q, %v", out, err)
	}
	for range 2 {
		if err := conn.Close(); err == nil || !strings.Contains(err.Error(), "exit status 3") {
			t.Errorf("Close returned %v; want the exit status", err)
		}
	}
	if got := stderr.String(); got != "-p 2200 kim@ash 4\n" {
		t.Errorf("the wrapper's arguments were %q", got)
	}
}

func TestRemoteShellsFailuresAreExplained(t *testing.T) {
	ash := Host{Name: "ash"}
	for _, c := range []struct {
		transport Transport
		host      Host
		want      string
	}{
		{RemoteShell(), ash, "name is empty"},
		{RemoteShell("./absent"), ash, "cannot run ./absent: no such file or directory; check"},
		{wrapper(`echo no such pod >&2; exit 7`), ash, "sh ended with exit status 7 (no such pod); check"},
		{wrapper(`true`), ash, "check that it runs its last argument"},
		{wrapper(`exec </dev/null; ` + runHere), ash, "standard input does not reach the host"},
		{wrapper(`echo other | /bin/sh -c "$2"`), ash, "is changed on its way"},
		{wrapper(runHere), Host{Name: "-oProxyCommand=true"}, "not a valid host name"},
		{wrapper(runHere), Host{Name: "ash", User: "kim;true"}, "cannot safely be given"},
		{SSH(nil), ash, "HostKeyCallback"},
	} {
		if _, err := c.transport.Start(t.Context(), c.host, "cat", nil); err == nil || !strings.Contains(err.Error(), c.want) {
			t.Errorf("%v: got %v; want an error with %q", c.transport, err, c.want)
		}
	}
}

func TestRemoteShellThatNeverAnswersEndsWithTheContext(t *testing.T) {
	ctx, cancel := context.WithTimeout(t.Context(), 50*time.Millisecond)
	defer cancel()
	_, err := wrapper(`exec sleep 3600`).Start(ctx, Host{Name: "ash"}, "cat", nil)
	if !errors.Is(err, context.DeadlineExceeded) || !strings.Contains(err.Error(), "timed out") {
		t.Errorf("got %v; want a timeout", err)
	}
}

func TestCloseEndsAndReapsAStubbornRemoteShell(t *testing.T) {
	t.Parallel()
	file := filepath.Join(t.TempDir(), "pid")
	ctx, cancel := context.WithCancel(t.Context())
	conn, err := RemoteShell("/bin/sh", "-c", `trap "" TERM; echo $$ >"$0"; `+runHere, file).
		Start(ctx, Host{Name: "ash"}, "exec sleep 3600", nil)
	cancel() // it governs only the start
	if err != nil {
		t.Fatal(err)
	}
	text, _ := os.ReadFile(file)
	pid, err := strconv.Atoi(strings.TrimSpace(string(text)))
	if err != nil || syscall.Kill(pid, 0) != nil {
		t.Fatalf("the wrapper %q does not run", text)
	}

	blocked := make(chan error)
	go func() { _, err := conn.Read(make([]byte, 1)); blocked <- err }()
	go func() { _, err := conn.Write(make([]byte, 4<<20)); blocked <- err }()
	if err := conn.Close(); err != nil {
		t.Errorf("Close returned %v", err)
	}
	for range 2 {
		if err := <-blocked; err == nil || errors.Is(err, io.EOF) {
			t.Errorf("a blocked call returned %v", err)
		}
	}
	if err := syscall.Kill(pid, 0); !errors.Is(err, syscall.ESRCH) {
		t.Errorf("the wrapper is still there: %v", err)
	}
}
