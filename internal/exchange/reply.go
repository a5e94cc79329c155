package exchange

import (
	"errors"

	"github.com/golaunch/golaunch/internal/proto"
	"github.com/golaunch/golaunch/pmi"
)

var causes = map[proto.Cause]error{
	proto.CauseNotFound: pmi.ErrNotFound,
	proto.CauseExists:   pmi.ErrExists,
	proto.CauseTimeout:  pmi.ErrTimeout,
}

// newReply returns the answer to a call, which has failed unless err is nil.
func newReply(c proto.Call, value string, err error) *proto.Reply {
	m := &proto.Reply{Call: c, Value: value}
	if err != nil {
		m.Err = err.Error()
	}
	for cause, known := range causes {
		if errors.Is(err, known) {
			m.Cause = cause
		}
	}
	return m
}

// toError returns the error that another process has sent, if any.
func toError(cause proto.Cause, text string) error {
	if known := causes[cause]; known != nil || text == "" {
		return known
	}
	return errors.New(text)
}
