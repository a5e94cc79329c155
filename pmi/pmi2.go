package pmi

import (
	"errors"
	"fmt"
	"strconv"
	"strings"
)

// lengthDigits is the size of the decimal length that starts a PMI-2 message.
const lengthDigits = 6

// A request2 is the fields of a PMI-2 message. Keys repeat in a spawn.
type request2 []field

type field struct{ key, value string }

func (r request2) field(key string) string {
	for _, f := range r {
		if f.key == key {
			return f.value
		}
	}
	return ""
}

// parse2 splits "key=value;" fields. Slurm's client doubles a semicolon inside
// a value. MPICH's does not, which leaves a piece with no equals sign.
func parse2(body string) request2 {
	var pieces [][]string // of each field
	for body != "" {
		end := 0
		for end < len(body) && (body[end] != ';' || strings.HasPrefix(body[end:], ";;")) {
			if body[end] == ';' {
				end++
			}
			end++
		}
		piece := strings.ReplaceAll(body[:end], ";;", ";")
		if last := len(pieces) - 1; last >= 0 && !strings.Contains(piece, "=") {
			pieces[last] = append(pieces[last], piece)
		} else {
			pieces = append(pieces, []string{piece})
		}
		body = body[min(end+1, len(body)):]
	}
	r := make(request2, len(pieces))
	for i, p := range pieces {
		r[i].key, r[i].value, _ = strings.Cut(strings.Join(p, ";"), "=")
	}
	return r
}

// serveMessage is like serveLine, for PMI-2.
func (s *Session) serveMessage(data []byte) (int, error) {
	if len(data) < lengthDigits {
		return 0, nil
	}
	size, err := strconv.Atoi(strings.TrimSpace(string(data[:lengthDigits])))
	if err != nil || size < 0 {
		if strings.HasPrefix(string(data[:lengthDigits]), "cmd=in") {
			return s.serveLine(data) // the next program of a script is starting
		}
		return 0, fmt.Errorf("its PMI-2 request %s does not start with a length", excerpt(string(data)))
	}
	if len(data) < lengthDigits+size {
		return 0, nil
	}
	body := string(data[lengthDigits : lengthDigits+size])
	if err := s.serve2(parse2(body)); err != nil {
		return 0, fmt.Errorf("its PMI-2 request %s %w", excerpt(body), err)
	}
	return lengthDigits + size, nil
}

// reply2 answers r with the given keys and values in turn, or with err.
func (s *Session) reply2(r request2, err error, fields ...string) {
	head := []string{"cmd", r.field("cmd") + "-response"}
	if thread := r.field("thrid"); thread != "" {
		head = append(head, "thrid", thread)
	}
	if err != nil {
		fields = []string{"rc", "1", "errmsg", strings.ReplaceAll(err.Error(), ";", ",")}
	} else {
		fields = append(fields, "rc", "0")
	}
	var body strings.Builder
	for i, word := range append(head, fields...) {
		body.WriteString(strings.ReplaceAll(word, ";", ";;"))
		body.WriteByte("=;"[i%2])
	}
	s.reply = fmt.Appendf(s.reply[:0], "%*d%s", lengthDigits, body.Len(), body.String())
	_, _ = s.w.Write(s.reply) // see NewSession
}

// serve2 is like serve1.
func (s *Session) serve2(r request2) error {
	done := func(err error) { s.reply2(r, err) }
	// A missing key is no error: Slurm's client would fail the whole call.
	found := func(value string, ok bool) {
		if ok {
			s.reply2(r, nil, "found", "TRUE", "value", value)
		} else {
			s.reply2(r, nil, "found", "FALSE")
		}
	}
	job, key := s.self.Job, r.field("key")
	switch r.field("cmd") {
	case "fullinit":
		fields := []string{"pmi-version", "2", "pmi-subversion", "0", "debugged", "FALSE", "pmiverbose", "FALSE",
			"rank", strconv.Itoa(s.self.Rank), "size", strconv.Itoa(job.Size), "appnum", strconv.Itoa(s.self.App)}
		if job.Parent != "" {
			fields = append(fields, "spawner-jobid", job.Parent)
		}
		s.reply2(r, nil, fields...)
	case "job-getid":
		s.reply2(r, nil, "jobid", job.Name)
	case "kvs-put":
		if err := checkedPut(s.backend.Put, key, r.field("value")); err != nil {
			return err
		}
		done(nil)
	case "info-putnodeattr":
		if err := checkedPut(s.backend.PutHost, key, r.field("value")); err != nil {
			return err
		}
		done(nil)
	case "kvs-get", "info-getjobattr":
		return s.get(key, found)
	case "info-getnodeattr":
		return s.later(func(end func()) {
			s.backend.GetHost(key, strings.EqualFold(r.field("wait"), "TRUE"), func(value string, ok bool) {
				end()
				found(value, ok)
			})
		})
	case "kvs-fence":
		return s.barrier(done)
	case "name-publish":
		return s.publish(r.field("name"), r.field("port"), done)
	case "name-unpublish":
		return s.unpublish(r.field("name"), done)
	case "name-lookup":
		return s.lookup(r.field("name"), func(port string, err error) {
			s.reply2(r, err, "found", "TRUE", "port", port, "value", port) // MPICH reads one, Slurm the other
		})
	case "spawn":
		return s.spawn(parseSpawn2(r), func(child *Job, err error) {
			if err != nil {
				done(err)
			} else {
				s.reply2(r, nil, "jobid", child.Name)
			}
		})
	case "abort":
		s.abort(r.field("exitcode"), r.field("message")+r.field("msg"))
	case "finalize":
		s.backend.Finalize()
		done(nil)
	case "ring", "job-connect", "job-disconnect":
		done(errors.ErrUnsupported)
	default:
		return errUnknown
	}
	return nil
}
