package ship

import (
	"bufio"
	"bytes"
	"crypto/sha256"
	"net"
	"testing"
)

func TestPeerGivesOnlyTheRunsChunksAndOnlyToItsHosts(t *testing.T) {
	chunk := []byte("chunk")
	hash := sha256.Sum256(chunk)
	d := &download{store: store(t.TempDir()), sums: hash[:], present: map[sum]bool{hash: true}}
	must(t, d.store.write(hash, chunk))
	for _, c := range []struct {
		key   byte
		token string
		index int
		gets  bool
	}{
		{0, "ours", 0, true},
		{1, "ours", 0, false},
		{0, "another host's", 0, false},
		{0, "ours", 1, false},
		{0, "ours", -1, false},
	} {
		end := func(conn net.Conn, key byte, server bool) *sealedConn {
			aead, err := newAEAD(bytes.Repeat([]byte{key}, 32))
			must(t, err)
			return newSealedConn(conn, aead, server)
		}
		a, b := net.Pipe()
		client, server, served := end(a, c.key, false), end(b, 0, true), make(chan struct{})
		go func() {
			defer close(served)
			defer b.Close()
			if server.greet("ours") {
				server.serve(t.Context(), d)
			}
		}()
		var got []byte
		if client.greet(c.token) && client.ask([]int{c.index}) == nil {
			got, _ = client.next()
		}
		a.Close()
		<-served
		if bytes.Equal(got, chunk) != c.gets {
			t.Errorf("%+v: got %q", c, got)
		}
	}
}

func FuzzFrameIsWithinItsLimitAndReadsBack(f *testing.F) {
	for _, seed := range []string{"", "\x00\x00\x00\x02ab", "\x00\x00\x00\x03ab", "\xff\xff\xff\xff"} {
		f.Add([]byte(seed))
	}
	f.Fuzz(func(t *testing.T, stream []byte) {
		data, err := readFrame(bufio.NewReader(bytes.NewReader(stream)), nil, maxReport)
		var again bytes.Buffer
		must(t, writeFrame(&again, data))
		if len(data) > maxReport || err == nil && !bytes.HasPrefix(stream, again.Bytes()) {
			t.Errorf("read %q, %v", data, err)
		}
	})
}
