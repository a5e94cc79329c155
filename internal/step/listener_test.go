package step

import (
	"context"
	"io"
	"log/slog"
	"net"
	"strings"
	"testing"
	"time"

	"golang.org/x/crypto/ssh"
)

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func TestConnectionNeedsTheKeysOfBothEnds(t *testing.T) {
	keys := make(map[string]ssh.Signer)
	for _, name := range []string{"head", "task", "other"} {
		key, err := newKey()
		must(t, err)
		keys[name] = key
	}
	for name, c := range map[string]struct {
		taskHas, taskTrusts string
		admitted            bool
	}{
		"the job's own":         {"task", "head", true},
		"a task of another job": {"other", "head", false},
		"the head of another":   {"task", "other", false},
	} {
		t.Run(name, func(t *testing.T) {
			m := New(Config{Timeout: time.Minute, Log: slog.New(slog.DiscardHandler)})
			defer m.Close()
			l := &listener{m: m, key: keys["head"], tasks: make(map[string]*expected)}
			own := m.node("ash").addTask()
			l.expect(encodeKey(keys["task"].PublicKey()), own)
			socket, err := net.Listen("tcp", "127.0.0.1:0")
			must(t, err)
			defer socket.Close()

			s := &server{wanted: t.Context(), config: serverConfig(keys[c.taskHas], encodeKey(keys[c.taskTrusts].PublicKey()))}
			go func() {
				if conn, request, err := s.awaitRequest(t.Context(), socket.Addr().String()); err == nil {
					s.run(conn, request)
				}
			}()
			raw, err := socket.Accept()
			must(t, err)
			defer raw.Close()
			ctx, cancel := context.WithCancel(t.Context())
			defer cancel()
			if c.taskHas == "other" { // its key never comes through srun
				go func() {
					for l.size() == 1 {
						time.Sleep(time.Millisecond)
					}
					cancel()
				}()
			}
			if err := l.admit(ctx, raw); (err == nil) != c.admitted || l.size() != 1 {
				t.Fatalf("got error %v, and %d keys are kept", err, l.size())
			} else if err != nil {
				return
			}

			// Not even the head can have a task run anything but a daemon.
			login, err := m.Open(t.Context(), "ash", "--help", io.Discard)
			must(t, err)
			_, err = io.ReadAll(login)
			must(t, err)
			if err := login.Close(); err == nil || !strings.Contains(err.Error(), "cannot act as") {
				t.Errorf("got %v; want a refusal", err)
			}
		})
	}
}

func (l *listener) size() int {
	l.mu.Lock()
	defer l.mu.Unlock()
	return len(l.tasks)
}
