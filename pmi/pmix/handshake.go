package pmix

import (
	"bytes"
	"encoding/binary"
	"errors"
	"fmt"
	"slices"
)

const (
	maxHello     = 4096 // real ones have about 100 bytes
	kindClient   = 0    // as opposed to tools and other servers
	nonDescribed = 1
)

// A hello is the body of a client's first message.
type hello struct {
	job        string
	rank       int
	version    version
	encoding   string
	bufferType uint8
}

// A version is the release of a client's libpmix.
type version [3]int

func (v version) atLeast(major, minor, patch int) bool {
	return slices.Compare(v[:], []int{major, minor, patch}) >= 0
}

// parseHello decodes a hello, whose strings have a NUL and no length.
func parseHello(body []byte) (hello, error) {
	d := decoder{rest: body}
	word := func() string {
		text, rest, ok := bytes.Cut(d.rest, []byte{0})
		d.rest = rest
		if !ok {
			d.fail(errShort)
		}
		return string(text)
	}

	// The credential is only the client's word. The Listener has asked the kernel.
	word()
	d.take(uint64(d.u32()))
	if kind := d.u8(); kind != kindClient {
		return hello{}, fmt.Errorf("is that of a tool or server (kind %d), not of a rank", kind)
	}
	h := hello{job: word(), rank: d.rank()}
	v := &h.version
	_, _ = fmt.Sscanf(word(), "%d.%d.%d", &v[0], &v[1], &v[2]) // what is missing stays 0
	h.encoding, h.bufferType = word(), d.u8()
	return h, d.err
}

// serveHello serves the handshake that starts data, and returns its length, or
// 0 if it is incomplete.
func (s *Session) serveHello(data []byte) (int, error) {
	// A 32-bit client has no padding in its headers, so that the name of its
	// security module comes early. Waiting for four more bytes would hang it.
	if string(data[12:headerLen]) == "nati" {
		return 0, s.refuse(statusNotSupported, errors.New("comes from a 32-bit library, which is not supported"))
	}
	n := binary.NativeEndian.Uint32(data[8:]) // unlike all later lengths
	if n > maxHello {
		return 0, s.refuse(statusBadParameter, fmt.Errorf("has %d bytes, over the limit of %d", n, maxHello))
	}
	end := headerLen + int(n)
	if len(data) < end {
		return 0, nil
	}
	h, err := parseHello(data[headerLen:end])
	if err != nil {
		return 0, s.refuse(statusBadParameter, err)
	}
	var b Backend
	if h.rank >= 0 {
		b = s.admit(h.job, h.rank)
	}
	if b == nil {
		return 0, s.refuse(statusNotFound, fmt.Errorf("names rank %d of job %.60q, which does not run here", h.rank, h.job))
	}
	if h.encoding != "v3" || h.bufferType != nonDescribed {
		return 0, s.refuse(statusNotSupported, fmt.Errorf(
			"asks for encoding %.20q with buffer type %d, not v3 with type 1; check its PMIX_ variables", h.encoding, h.bufferType))
	}
	s.backend, s.self, s.version = b, b.Self(), h.version
	b.Init()
	const peerIndex = 0 // clients only repeat it
	s.write(message{}.u32(uint32(statusOK)).u32(peerIndex))
	return end, nil
}

func (s *Session) refuse(st status, why error) error {
	s.write(st.refusal())
	return fmt.Errorf("its PMIx handshake %w", why)
}
