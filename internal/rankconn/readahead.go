package rankconn

import (
	"bytes"
	"io"
	"sync"
)

// maxRest is more than the windows of a deep tree and a socket's buffer hold.
const maxRest = 32 << 20

// A readAhead is a reader that can be told to take all that is left. When a process
// has ended, its host cannot wait for a caller that reads late, or that is blocked in Write.
type readAhead struct {
	mu   sync.Mutex
	r    io.Reader
	rest bytes.Buffer
}

func (a *readAhead) Read(p []byte) (int, error) {
	a.mu.Lock()
	defer a.mu.Unlock()
	if a.rest.Len() > 0 {
		return a.rest.Read(p)
	}
	return a.r.Read(p)
}

func (a *readAhead) takeRest() {
	a.mu.Lock()
	defer a.mu.Unlock()
	_, _ = io.CopyN(&a.rest, a.r, maxRest) // the stream gives its end or error again
}
