package pmi

import (
	"errors"
	"fmt"
	"strconv"
	"strings"
)

// A request1 is a PMI-1 line: key=value fields, separated by spaces.
type request1 string

// field returns the value of a field. It ends at a space.
func (r request1) field(key string) string {
	value, _, _ := strings.Cut(r.rest(key), " ")
	return value
}

// rest returns the line from the value of a field on. Clients send values and
// messages last, and do not escape the spaces in them.
func (r request1) rest(key string) string {
	for line, more := string(r), true; more; _, line, more = strings.Cut(line, " ") {
		if value, ok := strings.CutPrefix(line, key); ok && strings.HasPrefix(value, "=") {
			return value[1:]
		}
	}
	return ""
}

// reply1 sends the line that "cmd=" and the parts make up.
func (s *Session) reply1(parts ...string) {
	s.reply = append(s.reply[:0], "cmd="...)
	for _, p := range parts {
		s.reply = append(s.reply, p...)
	}
	s.reply = append(s.reply, '\n')
	_, _ = s.w.Write(s.reply) // see NewSession
}

// refuse1 reports a failure. Clients cannot parse a space inside a field.
func (s *Session) refuse1(cmd string, err error) {
	s.reply1(cmd, " rc=-1 msg=", strings.Join(strings.Fields(err.Error()), "_"))
}

var errNoKey = errors.New("key not found")

// serve1 serves one line. Its error completes the sentence "The request ...".
func (s *Session) serve1(line string) error {
	r := request1(line)
	switch cmd := r.field("cmd"); cmd {
	case "init":
		if v := r.field("pmi_version"); v != "1" {
			return fmt.Errorf("asks for version %q, which is not supported", v)
		}
		s.backend.Init()
		// Version 1.2 would promise group barriers.
		s.reply1("response_to_init pmi_version=1 pmi_subversion=1 rc=0")
	case "get_maxes":
		s.reply1(fmt.Sprintf("maxes rc=0 kvsname_max=%d keylen_max=%d vallen_max=%d", maxName, maxKey, maxValue))
	case "get_appnum":
		s.reply1("appnum rc=0 appnum=", strconv.Itoa(s.self.App))
	case "get_my_kvsname":
		s.reply1("my_kvsname rc=0 kvsname=", s.self.Job.Name)
	case "get_universe_size":
		s.reply1("universe_size rc=0 size=", strconv.Itoa(s.self.Job.Universe))
	case "put":
		if err := s.put(r.field("key"), strings.TrimRight(r.rest("value"), " ")); err != nil {
			return err
		}
		s.reply1("put_result rc=0")
	case "get":
		if value, ok := s.get(r.field("key")); ok {
			s.reply1("get_result rc=0 value=", value)
		} else {
			s.refuse1("get_result", errNoKey)
		}
	case "barrier_in":
		return s.barrier(func(err error) {
			if err != nil {
				s.refuse1("barrier_out", err)
			} else {
				s.reply1("barrier_out rc=0")
			}
		})
	case "abort":
		code, err := strconv.Atoi(r.field("exitcode"))
		if err != nil {
			code = 1
		}
		s.backend.Abort(code, r.rest("message"))
	case "finalize":
		// The session stays open: a forked child finalizes again, and a script
		// may run another MPI program.
		s.backend.Finalize()
		s.reply1("finalize_ack rc=0")
	case "":
		return errors.New("has no cmd field; does the program write something else to the descriptor in PMI_FD?")
	default:
		return errors.New("has an unknown command")
	}
	return nil
}

func (s *Session) barrier(reply func(error)) error {
	if s.waiting {
		return errors.New("enters a barrier while the rank is in one; do two MPI programs share the rank's PMI_FD?")
	}
	s.waiting = true
	s.backend.Barrier(func(err error) {
		s.waiting = false
		reply(err)
	})
	return nil
}
