package pmix

import (
	"cmp"
	"slices"
	"strings"
	"time"

	"github.com/golaunch/golaunch/pmi"
)

const (
	persistFirstRead = 1
	forever          = 365 * 24 * time.Hour

	// encodedMark starts a published value that is not a string. No C string
	// can hold it, so strings are stored as they are, and PMI-1 shares them.
	encodedMark = "\x00"
)

func storedForm(v value) string {
	if text := v.text(); v.kind == typeString && !strings.HasPrefix(text, encodedMark) {
		return text
	}
	return string(message(encodedMark).value(v))
}

func storedValue(stored string) value {
	if encoded, ok := strings.CutPrefix(stored, encodedMark); ok {
		d := decoder{rest: []byte(encoded)}
		if v := d.value(); d.err == nil && !d.more() {
			return v
		}
	}
	return stringValue(stored)
}

// gather prepares r for n calls to the Backend. It returns their callback, or
// nil if they are not to be made. After the last, finish gets the first error.
func (r *request) gather(n int, finish func(error)) func(error) {
	if r.err == nil && n == 0 {
		r.answer(statusBadParameter)
		return nil
	}
	if !r.hold(n) {
		return nil
	}
	var first error
	return func(err error) {
		r.release()
		first = cmp.Or(first, err)
		n--
		if n == 0 {
			finish(first)
		}
	}
}

func (r *request) answerError(err error) { r.answer(statusOf(err)) }

// publish serves [u32 uid] LIST(info), where names and directives mix.
func (s *Session) publish(r *request) {
	r.one().u32()
	all := r.infos()
	once := all.number("pmix.persist") == persistFirstRead
	names := slices.DeleteFunc(all, func(i info) bool { return strings.HasPrefix(i.key, "pmix.") })
	if done := r.gather(len(names), r.answerError); done != nil {
		for _, i := range names {
			s.backend.Publish(i.key, storedForm(i.value), once, done)
		}
	}
}

// names consumes [u32 uid] [size n], n times [string name], and LIST(info).
func (d *decoder) names() ([]string, infos) {
	d.one().u32()
	return repeat(d, d.one().size(), maxItems, func() string { return d.one().string() }), d.infos()
}

// lookup succeeds if any of the names is found. The reply is a LIST whose items
// are a proc, a name and a value.
func (s *Session) lookup(r *request) {
	names, options := r.names()
	var wait time.Duration
	if options.flag("pmix.wait") {
		seconds := min(options.number("pmix.timeout"), uint64(forever/time.Second))
		wait = cmp.Or(time.Duration(seconds)*time.Second, forever)
	}
	var items message
	found := 0
	done := r.gather(len(names), func(err error) {
		if found == 0 {
			r.answerError(err)
			return
		}
		r.send(append(statusOK.reply().list(found), items...))
	})
	if done == nil {
		return
	}
	// The proc should be the publisher, which is not recorded. MPI ignores it.
	self := pmi.Proc{Job: s.self.Job.Name, Rank: s.self.Rank}
	for _, name := range names {
		s.backend.Lookup(name, wait, func(stored string, err error) {
			if err == nil {
				items = items.proc(self).string(name).value(storedValue(stored))
				found++
			}
			done(err)
		})
	}
}

func (s *Session) unpublish(r *request) {
	names, _ := r.names()
	if r.err == nil && len(names) == 0 {
		r.answer(statusNotSupported) // it stands for all that the client has published
		return
	}
	if done := r.gather(len(names), r.answerError); done != nil {
		for _, name := range names {
			s.backend.Unpublish(name, done)
		}
	}
}
