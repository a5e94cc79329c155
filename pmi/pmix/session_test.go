package pmix

import (
	"bytes"
	"io"
	"runtime"
	"slices"
	"strings"
	"testing"
)

func TestHandshakeInitialisesTheRank(t *testing.T) {
	f := newFake()
	var out bytes.Buffer
	s := NewSession(f.admit, &out)
	if err := s.Feed(helloFrom("a@1", 1, "4.2.2rc2", "v3")); err != nil {
		t.Fatal(err)
	}
	if !bytes.Equal(out.Bytes(), make([]byte, 8)) || !slices.Equal(f.calls, []string{"init"}) || s.version != (version{4, 2, 2}) {
		t.Errorf("got reply %x, calls %q and version %v", out.Bytes(), f.calls, s.version)
	}
}

func TestBadHandshakeIsRefusedAndExplained(t *testing.T) {
	good := helloFrom("a@1", 1, "5.0.8", "v3")
	tool := bytes.Clone(good)
	tool[headerLen+len("native\x00")+4+8] = 1
	for want, data := range map[string][]byte{
		`rank 2 of job "a@1"`: helloFrom("a@1", 2, "5.0.8", "v3"),
		`rank 1 of job "b"`:   helloFrom("b", 1, "5.0.8", "v3"),
		`encoding "v41"`:      helloFrom("a@1", 1, "5.0.8", "v41"),
		"tool":                tool,
		"32-bit":              slices.Concat(good[:12], good[headerLen:]),
		"over the limit":      helloHeader(1 << 31),
		"ends too early":      helloHeader(0),
	} {
		f := newFake()
		var out bytes.Buffer
		err := NewSession(f.admit, &out).Feed(data)
		if err == nil || !strings.HasPrefix(err.Error(), "its PMIx handshake ") || !strings.Contains(err.Error(), want) {
			t.Errorf("got error %v, want one with %q", err, want)
		}
		if reply := out.Bytes(); len(reply) != 4 || reply[0] != 0xff || f.calls != nil {
			t.Errorf("%s: got reply %x and calls %q, want only a negative status", want, reply, f.calls)
		}
	}
}

func TestRepliesDoNotDependOnHowBytesArrive(t *testing.T) {
	stream := helloFrom("a@1", 1, "5.0.8", "v3")
	for i, body := range sampleRequests() {
		stream = append(stream, frame(uint32(101+i), body)...)
	}
	serve := func(step int) string {
		f := newFake()
		var out bytes.Buffer
		s := NewSession(f.admit, &out)
		for chunk := range slices.Chunk(bytes.Clone(stream), step) {
			if err := s.Feed(chunk); err != nil {
				t.Fatal(err)
			}
			clear(chunk) // as the next read would
		}
		return out.String() + strings.Join(f.calls, "\n")
	}
	want := serve(len(stream))
	for step := 1; step < 200; step++ {
		if got := serve(step); got != want {
			t.Fatalf("in steps of %d, got %q, want %q", step, got, want)
		}
	}
}

// The bytes were captured from libpmix 5.0.8, so that a mistake which the
// encoder and the decoder share still shows.
func TestRealRequestsAreUnderstood(t *testing.T) {
	c := dial(t, "5.0.8")
	c.send(unhex(t, `00000001 03  00000001 000f 0000000000000001
		00000001 00000009 676c2d363831403100 fffffffe  00000001 000f 0000000000000001
		00000001 0000000d 706d69782e636f6c6c65637400 00000000 0001 01`))
	c.fences[0](0, nil)
	if got, want := c.receive(c.tag).rest, unhex(t, "00000001 00000000"); !bytes.Equal(got, want) {
		t.Errorf("got reply %x, want %x", got, want)
	}
	c.send(unhex(t, "00000001 01  00000001 0000002a  00000001 00000000  00000001 000f 0000000000000000")).expect(statusOK)
	c.expectCalls(`fence [{gl-681@1 -1}] ""`, `abort 42 ""`)
}

func TestFinalizeReachesTheBackend(t *testing.T) {
	c := dial(t, "5.0.8")
	c.send(command(cmdFinalize)).expect(statusOK)
	c.expectCalls("finalize")
}

func TestOneWayMessagesGetNoReply(t *testing.T) {
	c := dial(t, "5.0.8")
	c.send(command(cmdRegisterEvents).list(0).infos()).expect(statusOK)
	c.send(command(cmdDeregisterEvents).one().u32(1))
	const heartbeat = 1
	if err := c.session.Feed(frame(heartbeat, nil)); err != nil {
		t.Fatal(err)
	}
	c.expectSilence()
}

func TestUnknownCommandOrTypeIsNotSupported(t *testing.T) {
	c := dial(t, "5.0.8")
	c.send(command(17)).expect(statusNotSupported)
	c.send(command(255)).expect(statusNotSupported)
	odd := info{key: "odd", value: value{999, []byte("???")}}
	c.send(publishRequest(text("name", "port"), odd)).expect(statusNotSupported)
	c.send(spawnRequest(1, odd)).expect(statusNotSupported)
	c.expectSilence()
	c.expectCalls()
}

func TestTruncatedRequestFailsTheRankAndDoesNothing(t *testing.T) {
	for _, body := range sampleRequests() {
		for n := range len(body) {
			// A commit may be empty, and a get may lack its key.
			if body[4] == cmdCommit && n == 5 || body[4] == cmdGet && n == len(body)-len(message{}.one().string("key")) {
				continue
			}
			c := dial(t, "5.0.8")
			if err := c.session.Feed(frame(101, body[:n])); err == nil || !strings.HasPrefix(err.Error(), "its PMIx request ") {
				t.Fatalf("%d bytes of command %d: got error %v", n, body[4], err)
			}
			c.expectSilence()
			c.expectCalls()
		}
	}
}

func TestOpenRequestsAreBounded(t *testing.T) {
	c := dial(t, "5.0.8")
	for range maxOpen {
		c.send(getRequest(9, "key"))
	}
	c.expectSilence()
	c.send(getRequest(9, "key")).expect(statusOutOfResource)
	c.fetches[0]("data", nil)
	c.receive(firstRequestTag + 1)
	c.send(getRequest(9, "key")).expectSilence()
}

func TestFalseLengthsAllocateNothingLarge(t *testing.T) {
	array := func(kind uint16) message {
		return publishRequest(info{key: "k", value: value{typeArray, message{}.u16(kind).u16(typeU64).u64(1 << 61)}})
	}
	for name, data := range map[string][]byte{
		"message":        message{}.u32(0).u32(101).u32(maxMessage).u32(0),
		"huge message":   message{}.u32(0).u32(101).u32(1 << 31).u32(0),
		"string":         frame(101, command(cmdAbort).one().u32(1).one().u32(1<<31)),
		"buffer":         frame(101, command(cmdCommit).one().u8(1).one().u8(1).size(1<<30)),
		"procs":          frame(101, command(cmdFence).list(maxProcs)),
		"infos":          frame(101, command(cmdJobControl).list(0).list(maxItems)),
		"names":          frame(101, command(cmdLookup).one().u32(0).one().size(1<<30)),
		"arguments":      frame(101, command(cmdSpawn).infos().list(1).string("prog").size(maxStrings)),
		"array of u64":   frame(101, array(typeU64)), // its length in bytes overflows to 0
		"array of infos": frame(101, array(typeInfo)),
	} {
		c := dial(t, "5.0.8")
		var before, after runtime.MemStats
		runtime.ReadMemStats(&before)
		err := c.session.Feed(data)
		runtime.ReadMemStats(&after)
		if n := after.TotalAlloc - before.TotalAlloc; n > 32<<10 {
			t.Errorf("%s: allocated %d bytes", name, n)
		}
		if incomplete := name == "message"; (err == nil) != incomplete {
			t.Errorf("%s: got error %v", name, err)
		}
	}
}

func FuzzHandshake(f *testing.F) {
	f.Add(helloFrom("a@1", 1, "5.0.8", "v3"))
	f.Fuzz(func(t *testing.T, data []byte) {
		if err := NewSession(newFake().admit, io.Discard).Feed(data); err != nil && !strings.HasPrefix(err.Error(), "its PMIx ") {
			t.Errorf("got error %v", err)
		}
	})
}

// FuzzRequest checks that a request ends the session or gets exactly one reply.
func FuzzRequest(f *testing.F) {
	for _, body := range sampleRequests() {
		f.Add([]byte(body))
	}
	f.Fuzz(func(t *testing.T, body []byte) {
		c := dial(t, "6.1.0")
		if err := c.session.Feed(frame(101, body)); err != nil {
			c.expectSilence()
			c.expectCalls()
			return
		}
		for _, done := range c.fences {
			done(1, nil)
		}
		for _, done := range c.fetches {
			done("data", nil)
		}
		if c.started != nil {
			c.started(c.jobs["a@2"], nil)
		}
		if body[4] != cmdDeregisterEvents {
			c.receive(101)
		}
		c.expectSilence()
		if c.session.open != 0 {
			t.Errorf("%d calls still count as open", c.session.open)
		}
	})
}
