package pmix

import (
	"slices"

	"github.com/golaunch/golaunch/pmi"
)

// eventTag marks a message that answers no request.
const eventTag = 0

// eventDied is the event for a rank that has ended without finalizing.
const eventDied status = -200

// A notifier is a Backend that can tell its rank of the deaths of others.
type notifier interface {
	Subscribe(tell func(dead pmi.Proc))
}

// registerEvents serves LIST(status) LIST(info). The client keeps track of its
// handlers, and a refusal would fail MPI_Init, so any event is accepted.
func (s *Session) registerEvents(r *request) {
	events := list(&r.decoder, maxItems, func() status { return status(r.u32()) })
	if r.err != nil {
		return
	}
	r.answer(statusOK)
	if b, ok := s.backend.(notifier); ok && slices.Contains(events, eventDied) {
		b.Subscribe(s.notify)
	}
}

// notify sends [u8 command] [status event] [proc source] LIST(info).
func (s *Session) notify(dead pmi.Proc) {
	m := append(message{}.one().u8(cmdNotify), eventDied.reply()...).one().proc(dead)
	s.send(eventTag, m.list(2).
		info(info{key: "pmix.evproc", value: procValue(dead)}).
		info(info{key: "pmix.evnondef", value: trueValue()})) // Open MPI's default handler aborts
}
