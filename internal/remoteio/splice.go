package remoteio

import "io"

// A HalfCloser can end its writing and read on.
type HalfCloser interface {
	io.ReadWriteCloser
	CloseWrite() error
}

// Splice copies between a client's stream and the next one on the way to its host,
// and closes both. It returns only when the client has closed its end, so that
// none of the output is lost when the host is the first to.
func Splice(client HalfCloser, host io.ReadWriteCloser) {
	copied := make(chan struct{})
	go func() {
		defer close(copied)
		_, _ = io.Copy(client, host) // the client has its own words for an early end
		_ = client.CloseWrite()
	}()
	_, _ = io.Copy(host, client)
	_, _ = io.Copy(io.Discard, client)
	_, _ = host.Close(), client.Close()
	<-copied
}
