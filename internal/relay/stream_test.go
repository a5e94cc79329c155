package relay

import (
	"bytes"
	"context"
	"errors"
	"io"
	"math/rand/v2"
	"strings"
	"testing"
	"time"

	"github.com/golaunch/golaunch/internal/proto"
	"github.com/golaunch/golaunch/wire"
)

// streamTree returns a chain of hosts 0, 1 and 2. Their service "test" hands
// each stream to the test.
func streamTree(t *testing.T, reconnect time.Duration) (*tree, <-chan *wire.Conn) {
	served := make(chan *wire.Conn, 1)
	tr := &tree{T: t, reconnect: reconnect, services: map[string]Service{
		"echo": func(_ context.Context, conn *wire.Conn) error {
			_, err := io.Copy(conn, conn)
			return err
		},
		"fail": func(_ context.Context, conn *wire.Conn) error {
			_, _ = io.WriteString(conn, "so far")
			return errors.New("the disk is\x1b full")
		},
		"test": func(ctx context.Context, conn *wire.Conn) error {
			served <- conn
			<-ctx.Done()
			return ctx.Err()
		},
	}}
	return tr.start(0, 1), served
}

func (t *tree) open(host int, service string) *wire.Conn {
	t.Helper()
	conn, err := OpenStream(t.Context(), t.link, host, service)
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { _ = conn.Close() })
	return conn
}

// checkEcho sends data around, and calls midway when half is back.
// The rest is more than a window, so some of it must cross the links after that.
func (t *tree) checkEcho(host int, midway func()) {
	t.Helper()
	data := make([]byte, 10<<20)
	_, _ = rand.NewChaCha8([32]byte{}).Read(data)
	conn := t.open(host, "echo")
	go func() {
		_, _ = conn.Write(data)
		_ = conn.CloseWrite()
	}()
	half := make([]byte, len(data)/2)
	if _, err := io.ReadFull(conn, half); err != nil {
		t.Fatal(err)
	}
	midway()
	rest, err := io.ReadAll(conn)
	if err != nil || !bytes.Equal(append(half, rest...), data) {
		t.Fatalf("host %d returned %d of %d bytes, or others: %v", host, len(half)+len(rest), len(data), err)
	}
}

// flood writes until it cannot, and then sends the error.
func flood(conn *wire.Conn) <-chan error {
	failed := make(chan error, 1)
	go func() {
		for chunk := make([]byte, 64<<10); ; {
			if _, err := conn.Write(chunk); err != nil {
				failed <- err
				return
			}
		}
	}()
	return failed
}

func checkError(t *testing.T, err error, words string) {
	t.Helper()
	if err == nil || errors.Is(err, io.EOF) || !strings.Contains(err.Error(), words) {
		t.Errorf("the error is %v; want one that says %q and is not EOF", err, words)
	}
}

func TestAStreamReachesEveryHostAndClosesByHalves(t *testing.T) {
	tr, _ := streamTree(t, 0)
	for host := range 3 {
		tr.checkEcho(host, func() {})
	}
}

func TestAnUnknownServiceOrHostIsRefusedInWords(t *testing.T) {
	tr, _ := streamTree(t, 0)
	for _, c := range []struct {
		host           int
		service, words string
	}{
		{2, "nope", `on host 2: its daemon has no service "nope"`},
		{7, "echo", "host 7 is not connected"},
		{-1, "echo", "host -1 is not connected"},
		{0, strings.Repeat("x", 256), "at most 255 bytes"},
	} {
		_, err := OpenStream(t.Context(), tr.link, c.host, c.service)
		checkError(t, err, c.words)
	}
	tr.checkAlive(0, 1, 2)
}

func TestTheErrorOfAServiceFollowsItsData(t *testing.T) {
	tr, _ := streamTree(t, 0)
	got, err := io.ReadAll(tr.open(2, "fail"))
	checkError(t, err, "the disk is  full")
	if string(got) != "so far" {
		t.Errorf("read %q", got)
	}
}

func TestALostLinkIsAnErrorAtBothEndsOfAStream(t *testing.T) {
	for host := range 3 {
		tr, served := streamTree(t, 0)
		near, far := tr.open(2, "test"), await(t, served)
		tr.cut(host)
		for _, conn := range []*wire.Conn{near, far} {
			_, err := io.ReadAll(conn)
			checkError(t, err, "")
			checkError(t, await(t, flood(conn)), "")
		}
	}
}

func TestClosingOneEndUnblocksTheOtherAndLosesNothing(t *testing.T) {
	tr, served := streamTree(t, 0)
	for turn := range 20 { // each relay may learn of the close before or after its write has failed
		closer := turn % 2
		ends := []*wire.Conn{tr.open(2, "test"), await(t, served)}
		own, other := ends[closer], ends[1-closer]
		failed := flood(other)
		const size = 300 << 10 // more than a window, so that a relay is left holding some
		if _, err := own.Write(make([]byte, size)); err != nil {
			t.Fatal(err)
		}
		_ = own.Close()
		checkError(t, await(t, failed), "the other end closed the stream")
		if got, err := io.ReadAll(other); len(got) != size || err != nil {
			t.Errorf("read %d of %d bytes, %v", len(got), size, err)
		}
	}
}

func TestAnIdleEndLearnsThatTheOtherHasClosed(t *testing.T) {
	tr, served := streamTree(t, 0)
	for _, closer := range []int{0, 1} {
		for _, unread := range []int{0, 6 << 20} { // more than a window
			ends := []*wire.Conn{tr.open(2, "test"), await(t, served)}
			if _, err := ends[closer].Write(make([]byte, unread)); err != nil {
				t.Fatal(err)
			}
			_ = ends[closer].Close()
			await(t, ends[1-closer].PeerClosed())
		}
	}
}

func TestAStalledStreamDelaysNothingElse(t *testing.T) {
	tr, served := streamTree(t, 0)
	down, up := flood(tr.open(2, "test")), flood(await(t, served))
	tr.checkEcho(2, func() { tr.checkAlive(0, 1, 2) })
	if len(down)+len(up) > 0 {
		t.Error("a stalled stream failed")
	}
}

func TestAStreamSurvivesAReconnection(t *testing.T) {
	tr, _ := streamTree(t, time.Hour)
	tr.checkEcho(2, func() {
		tr.cut(2)
		for _, restored := range []bool{false, true} {
			if m := expect[proto.Reconnecting](tr, 1); m.Host != 2 || m.Restored != restored || m.Cause == "" {
				t.Errorf("got %+v", m)
			}
		}
		tr.cut(0)
	})
}

func TestAbandonedStreamsToASilentHostLeaveItsRelayUsable(t *testing.T) {
	tr, _ := streamTree(t, time.Hour)
	tr.mu.Lock() // no login gets through, so the link stays broken
	// The host would otherwise wait out its hour.
	defer func() {
		tr.mu.Unlock()
		for restored := false; !restored; {
			restored = expect[proto.Reconnecting](tr, 0).Restored
		}
	}()
	_ = tr.hosts[1].conn.Close()
	for range 1100 { // more than a link carries
		conn, err := request{2, "echo"}.send(tr.link)
		if err != nil {
			t.Fatal(err)
		}
		_ = conn.Close()
		await(t, conn.PeerClosed())
	}
	tr.checkEcho(0, func() {})
}

func TestTheContextEndsTheOpeningOfAStream(t *testing.T) {
	tr, _ := streamTree(t, 0)
	ctx, cancel := context.WithCancel(t.Context())
	tr.hosts[1].mu.Lock() // it cannot look up the route
	defer tr.hosts[1].mu.Unlock()
	go cancel()
	if _, err := OpenStream(ctx, tr.link, 2, "echo"); !errors.Is(err, context.Canceled) {
		t.Errorf("got %v", err)
	}
}
