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

// result1 reports the outcome of a request, and on success further fields.
func (s *Session) result1(cmd string, err error, fields ...string) {
	if err != nil {
		// Clients cannot parse a space inside a field, or a long line.
		s.reply1(cmd, " rc=-1 msg=", fmt.Sprintf("%.200s", strings.Join(strings.Fields(err.Error()), "_")))
	} else {
		s.reply1(cmd, " rc=0", strings.Join(fields, ""))
	}
}

// service returns the name in a request to the directory, which may hold spaces.
func (r request1) service() string {
	name, _, _ := strings.Cut(r.rest("service"), " port=")
	return strings.TrimRight(name, " ")
}

var errNoKey = errors.New("key not found")

// serve1 serves one line. Its error completes the sentence "The request ...".
func (s *Session) serve1(line string) error {
	r := request1(line)
	switch cmd := r.field("cmd"); cmd {
	case "init":
		v := r.field("pmi_version")
		if v != "1" && v != "2" {
			return fmt.Errorf("asks for version %q, which is not supported", v)
		}
		s.backend.Init()
		s.version2 = v == "2"
		if s.version2 {
			s.reply1("response_to_init pmi_version=2 pmi_subversion=0 rc=0")
		} else {
			// Version 1.2 would promise group barriers.
			s.reply1("response_to_init pmi_version=1 pmi_subversion=1 rc=0")
		}
	case "get_maxes":
		s.reply1(fmt.Sprintf("maxes rc=0 kvsname_max=%d keylen_max=%d vallen_max=%d", maxName, maxKey, maxValue))
	case "get_appnum":
		s.reply1("appnum rc=0 appnum=", strconv.Itoa(s.self.App))
	case "get_my_kvsname":
		s.reply1("my_kvsname rc=0 kvsname=", s.self.Job.Name)
	case "get_universe_size":
		s.reply1("universe_size rc=0 size=", strconv.Itoa(s.self.Job.Universe))
	case "put":
		if err := checkedPut(s.backend.Put, r.field("key"), strings.TrimRight(r.rest("value"), " ")); err != nil {
			return err
		}
		s.reply1("put_result rc=0")
	case "get":
		return s.get(r.field("key"), func(value string, ok bool) {
			if ok {
				s.reply1("get_result rc=0 value=", value)
			} else {
				s.result1("get_result", errNoKey)
			}
		})
	case "barrier_in":
		return s.barrier(func(err error) { s.result1("barrier_out", err) })
	case "publish_name":
		return s.publish(r.service(), r.field("port"), func(err error) { s.result1("publish_result", err) })
	case "unpublish_name":
		return s.unpublish(r.service(), func(err error) { s.result1("unpublish_result", err) })
	case "lookup_name":
		return s.lookup(r.service(), func(port string, err error) { s.result1("lookup_result", err, " port=", port) })
	case "abort":
		s.abort(r.field("exitcode"), r.rest("message"))
	case "finalize":
		// The session stays open: a forked child finalizes again, and a script
		// may run another MPI program.
		s.backend.Finalize()
		s.reply1("finalize_ack rc=0")
	case "":
		return errors.New("has no cmd field; does the program write something else to the descriptor in PMI_FD?")
	default:
		return errUnknown
	}
	return nil
}
