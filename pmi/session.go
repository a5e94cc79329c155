package pmi

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"strconv"
)

// The limits that clients are told. Both sums that MPICH divides by two must be
// even: the value limit, and the other two together. The value limit is large
// enough for a UCX address, which otherwise costs each reader ten round trips.
const (
	maxName  = 64
	maxKey   = 64
	maxValue = 16384

	// maxRequest leaves room for an abort message, which has no stated limit.
	maxRequest = 4 * maxValue

	// maxOpen bounds the requests that await a reply, one for each thread.
	maxOpen = 1024
)

// A Session serves one rank's connection.
type Session struct {
	backend Backend
	self    Rank
	w       io.Writer

	partial []byte // an incomplete request
	reply   []byte // reused

	version2 bool
	spawning *spawnRequest // with more blocks to come
	waiting  bool          // in a barrier
	aborted  bool
	open     int
}

// NewSession returns a session that writes its replies to w, each in one call.
// Writes must not block. Their errors are left to the owner of w.
func NewSession(b Backend, w io.Writer) *Session {
	return &Session{backend: b, self: b.Self(), w: w}
}

// Feed takes the next bytes from the rank and serves the requests that they
// complete. An error says what the rank did wrong, and ends the session.
func (s *Session) Feed(data []byte) error {
	if len(s.partial) > 0 {
		s.partial = append(s.partial, data...)
		data = s.partial
	}
	for len(data) > 0 {
		serve := s.serveLine
		if s.version2 {
			serve = s.serveMessage
		} else if bytes.HasPrefix(data, []byte("mcmd=spawn\n")) {
			serve = s.serveBlock
		}
		n, err := serve(data)
		if err != nil {
			return err
		}
		if n == 0 {
			break
		}
		data = data[n:]
	}
	s.partial = append(s.partial[:0], data...)
	return nil
}

// serveLine serves the PMI-1 request that starts data, and returns its length,
// or 0 if it is incomplete.
func (s *Session) serveLine(data []byte) (int, error) {
	line, _, complete := bytes.Cut(data, []byte("\n"))
	if len(line) > maxRequest {
		return 0, fmt.Errorf("its PMI request %s is longer than the limit of %d bytes", excerpt(string(line)), maxRequest)
	}
	if !complete {
		return 0, nil
	}
	// MVAPICH does not escape the line ends in the message of an abort.
	if err := s.serve1(string(line)); err != nil && !s.aborted {
		return 0, fmt.Errorf("its PMI request %s %w", excerpt(string(line)), err)
	}
	return len(line) + 1, nil
}

// excerpt quotes the start of a request for an error message.
func excerpt(request string) string {
	if len(request) > 60 {
		return fmt.Sprintf("%q...", request[:60])
	}
	return fmt.Sprintf("%q", request)
}

// The errors of what follows complete the sentence "The request ...".

var errUnknown = errors.New("has an unknown command")

func checkedPut(put func(key, value string) error, key, value string) error {
	switch {
	case key == "":
		return errors.New("has no key")
	case len(key) > maxKey:
		return fmt.Errorf("has a key of %d bytes, over the limit of %d", len(key), maxKey)
	case len(value) > maxValue:
		return fmt.Errorf("has a value of %d bytes, over the limit of %d", len(value), maxValue)
	}
	if err := put(key, value); err != nil {
		return fmt.Errorf("was refused: %w", err)
	}
	return nil
}

// later starts a request whose reply may have to wait. It calls end with the reply.
func (s *Session) later(start func(end func())) error {
	if s.open == maxOpen {
		return fmt.Errorf("comes while %d others await a reply", maxOpen)
	}
	s.open++
	start(func() { s.open-- })
	return nil
}

func (s *Session) barrier(reply func(error)) error {
	if s.waiting {
		return errors.New("enters a barrier while the rank is in one; do two MPI programs share the rank's PMI_FD?")
	}
	s.waiting = true
	s.backend.Fence(nil, "", func(_ uint32, err error) {
		s.waiting = false
		reply(err)
	})
	return nil
}

func (s *Session) publish(name, port string, reply func(error)) error {
	if len(port) > maxValue {
		return fmt.Errorf("has a port of %d bytes, over the limit of %d", len(port), maxValue)
	}
	return s.later(func(end func()) {
		s.backend.Publish(name, port, false, func(err error) {
			end()
			reply(err)
		})
	})
}

func (s *Session) unpublish(name string, reply func(error)) error {
	return s.later(func(end func()) {
		s.backend.Unpublish(name, func(err error) {
			end()
			reply(err)
		})
	})
}

func (s *Session) lookup(name string, reply func(port string, err error)) error {
	return s.later(func(end func()) {
		s.backend.Lookup(name, 0, func(port string, err error) {
			end()
			reply(port, err)
		})
	})
}

func (s *Session) abort(code, message string) {
	n, err := strconv.Atoi(code)
	if err != nil {
		n = 1
	}
	s.aborted = true
	s.backend.Abort(n, message)
}
