package rankd

import (
	"io"
	"testing"

	"github.com/golaunch/golaunch/internal/proto"
	"github.com/golaunch/golaunch/internal/relay"
	"github.com/golaunch/golaunch/internal/remoteio"
)

// A relay passes on the client's close only after that end, so each would wait for the other.
func TestCommandsStreamEndsBeforeItsClientClosesIt(t *testing.T) {
	t.Parallel()
	h := newHost(t)
	h.start(0, 1, "exec sleep 3600")
	next[proto.Progress](h)
	conn, err := relay.OpenStream(t.Context(), h.link, h.setup.Host, proto.CommandService)
	must(t, err)
	defer conn.Close()
	client, err := remoteio.NewClient(conn, &remoteio.Request{Args: [][]byte{[]byte("false")}})
	must(t, err)
	if exit, err := client.Wait(func() {}, io.Discard, io.Discard); exit.Code != 1 || err != nil {
		t.Fatalf("got %+v, %v", exit, err)
	}
	ended := make(chan struct{})
	go func() {
		defer close(ended)
		_, _ = io.Copy(io.Discard, conn)
	}()
	h.eventually("the end of the stream", func() bool { return isClosed(ended) })
}
