package pmix

import (
	"encoding/binary"
	"errors"
	"fmt"
	"io"

	"github.com/golaunch/golaunch/pmi"
)

const (
	headerLen = 16

	// Lower tags mark one-way traffic, such as heartbeats.
	firstRequestTag = 100

	// maxMessage is far above the largest real request, a commit of some kilobytes.
	maxMessage = 16 << 20

	// maxOpen bounds the calls that wait in the Backend for one client.
	// Libraries have about one per thread.
	maxOpen = 1024
)

// Commands.
const (
	cmdJobData          = 0
	cmdAbort            = 1
	cmdCommit           = 2
	cmdFence            = 3
	cmdGet              = 4
	cmdFinalize         = 5
	cmdPublish          = 6
	cmdLookup           = 7
	cmdUnpublish        = 8
	cmdSpawn            = 9
	cmdConnect          = 10
	cmdDisconnect       = 11
	cmdNotify           = 12
	cmdRegisterEvents   = 13
	cmdDeregisterEvents = 14
	cmdQuery            = 15
	cmdLog              = 16
	cmdJobControl       = 18
	cmdGroupConstruct   = 24
	cmdGroupDestruct    = 28
	cmdResolveRanks     = 37
	cmdResolveHosts     = 38
)

// A Session serves one connection.
type Session struct {
	admit func(job string, rank int) Backend
	w     io.Writer

	// Set by the handshake.
	backend Backend
	self    pmi.Rank
	version version

	partial []byte                // an incomplete message
	open    int                   // calls to the Backend that have yet to call back
	sent    map[pmi.Proc]bool     // whose committed data the client has
	groups  map[string][]pmi.Proc // members, by the name of the group
}

// NewSession returns a session that writes its replies to w, each in one call.
// Writes must not block. Their errors are left to the owner of w.
//
// The session calls admit once, when the client has said which rank it is.
// For a rank that it does not know, admit returns nil.
func NewSession(admit func(job string, rank int) Backend, w io.Writer) *Session {
	return &Session{admit: admit, w: w, sent: map[pmi.Proc]bool{}, groups: map[string][]pmi.Proc{}}
}

// Feed takes the next bytes from the client and serves the requests that they
// complete. An error says what the client did wrong, and ends the session.
// It may come before admit has been called.
func (s *Session) Feed(data []byte) error {
	if len(s.partial) > 0 {
		s.partial = append(s.partial, data...)
		data = s.partial
	}
	for len(data) >= headerLen {
		serve := s.serveMessage
		if s.backend == nil {
			serve = s.serveHello
		}
		n, err := serve(data)
		if err != nil {
			return err
		}
		if n == 0 {
			break
		}
		data, s.partial = data[n:], nil
	}
	if s.partial == nil {
		s.partial = append(s.partial, data...)
	}
	return nil
}

// A request is what remains to be decoded of a message, and the way to answer it.
type request struct {
	decoder
	session *Session
	tag     uint32
}

// serveMessage serves the message that starts data, and returns its length, or
// 0 if it is incomplete.
func (s *Session) serveMessage(data []byte) (int, error) {
	tag, n := binary.BigEndian.Uint32(data[4:]), binary.BigEndian.Uint32(data[8:])
	if n > maxMessage {
		return 0, fmt.Errorf("its PMIx request has %d bytes, over the limit of %d", n, maxMessage)
	}
	end := headerLen + int(n)
	if len(data) < end {
		return 0, nil
	}
	if tag < firstRequestTag {
		return end, nil
	}
	r := &request{decoder{rest: data[headerLen:end]}, s, tag}
	command := r.one().u8()
	if r.err != nil {
		return 0, errors.New("its PMIx request has no command")
	}
	s.serve(command, r)
	r.rest = nil // a request that waits must not hold on to the caller's bytes
	if errors.Is(r.err, errUnknownType) {
		r.answer(statusNotSupported)
	} else if r.err != nil {
		return 0, fmt.Errorf("its PMIx request with command %d %w", command, r.err)
	}
	return end, nil
}

// serve answers a request, now or later. If the request cannot be decoded, it
// does nothing and leaves the reason in r.err. Bytes beyond the known fields
// are ignored, because that is where new releases put theirs.
func (s *Session) serve(command uint8, r *request) {
	switch command {
	case cmdJobData:
		s.jobData(r)
	case cmdAbort:
		s.abort(r)
	case cmdCommit:
		s.commit(r)
	case cmdFence:
		s.fence(r, "")
	case cmdGet:
		s.get(r)
	case cmdFinalize:
		s.backend.Finalize()
		r.answer(statusOK)
	case cmdPublish:
		s.publish(r)
	case cmdLookup:
		s.lookup(r)
	case cmdUnpublish:
		s.unpublish(r)
	case cmdSpawn:
		s.spawn(r)
	case cmdConnect:
		s.connect(r)
	case cmdDisconnect:
		s.fence(r, "disconnect")
	case cmdRegisterEvents:
		s.registerEvents(r)
	case cmdDeregisterEvents:
		// The client expects no reply, and would complain of one.
	case cmdQuery:
		s.query(r)
	case cmdLog:
		s.log(r)
	case cmdJobControl:
		s.jobControl(r)
	case cmdGroupConstruct:
		s.constructGroup(r)
	case cmdGroupDestruct:
		s.destructGroup(r)
	case cmdResolveRanks:
		s.resolveRanks(r)
	case cmdResolveHosts:
		s.resolveHosts(r)
	default:
		r.answer(statusNotSupported)
	}
}

func (s *Session) write(m message) {
	_, _ = s.w.Write(m) // see NewSession
}

func (s *Session) send(tag uint32, body message) {
	m := make(message, 0, headerLen+len(body))
	s.write(append(m.u32(0).u32(tag).u32(uint32(len(body))).u32(0), body...))
}

func (r *request) send(body message) { r.session.send(r.tag, body) }

func (r *request) answer(st status) { r.send(st.reply()) }

// hold reports whether r is well-formed and may make n calls that can wait.
// If so, each of their callbacks must call release.
func (r *request) hold(n int) bool {
	if r.err != nil {
		return false
	}
	if r.session.open+n > maxOpen {
		r.answer(statusOutOfResource)
		return false
	}
	r.session.open += n
	return true
}

func (r *request) release() { r.session.open-- }
