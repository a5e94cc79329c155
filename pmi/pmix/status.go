package pmix

import (
	"errors"

	"github.com/golaunch/golaunch/pmi"
)

// A status is the outcome of a request.
type status int32

const (
	statusOK            status = 0
	statusError         status = -1
	statusBadCredential status = -12
	statusTimeout       status = -24
	statusBadParameter  status = -27
	statusOutOfResource status = -29
	statusNotFound      status = -46
	statusNotSupported  status = -47
	statusDuplicateKey  status = -53
	statusLaunchFailed  status = -181
)

// statusOf translates the result of a call to the Backend.
func statusOf(err error) status {
	switch {
	case err == nil:
		return statusOK
	case errors.Is(err, pmi.ErrNotFound):
		return statusNotFound
	case errors.Is(err, pmi.ErrExists):
		return statusDuplicateKey
	case errors.Is(err, pmi.ErrTimeout):
		return statusTimeout
	}
	return statusError
}

// reply starts the body of a reply.
func (s status) reply() message { return message{}.one().u32(uint32(s)) }

// refusal is the whole answer to a handshake that fails.
func (s status) refusal() message { return message{}.u32(uint32(s)) }
