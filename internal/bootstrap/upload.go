package bootstrap

import (
	"fmt"
	"io"
)

// pieceSize is how much of an upload is sent before the script must ask for more.
// sshd copies all that it holds for a command whenever that grows by a packet, so a
// backlog costs the square of its size. Smaller pieces would cost more round trips.
const pieceSize = 1600 << 10

// A pauser is a connection with a time limit for its host. Packing the daemon
// takes seconds on a busy head, and that is not the host's time.
type pauser interface{ Pause() (resume func()) }

// upload sends bin, and returns a function that waits for the script's verdict.
// The script reports that bytes arrive, and would stop reading if nobody
// listened meanwhile. After an error, the listening ends with the connection.
func upload(w io.Writer, lines *lineReader, bin *binary, e encoding) (verdict func() (string, error), err error) {
	resume := func() {}
	if p, ok := w.(pauser); ok {
		resume = p.Pause()
	}
	content, size, err := bin.open(e)
	resume()
	if err != nil {
		return nil, fmt.Errorf("uploading the daemon: %w", err)
	}
	defer func() { _ = content.Close() }()

	var line string
	var readErr error
	more, done := make(chan struct{}, size/pieceSize), make(chan struct{})
	go func() {
		defer close(done)
		for asked := 0; ; asked++ {
			if line, readErr = lines.nextAfter("received", size); line != "more" || asked == cap(more) {
				return
			}
			more <- struct{}{}
		}
	}()
	if m, ok := w.(*member); ok {
		err = m.await(answer{bin: bin, content: true, encoding: e})
	} else {
		err = sendPieces(w, content, size, more, done)
	}
	if err != nil {
		return nil, fmt.Errorf("uploading the daemon: %w", err)
	}
	return func() (string, error) {
		<-done
		return line, readErr
	}, nil
}

// sendPieces writes a line with two lengths, and then the content. It stops early
// if the script is done.
func sendPieces(w io.Writer, content io.Reader, size int64, more, done <-chan struct{}) error {
	if _, err := fmt.Fprintln(w, size, pieceSize); err != nil {
		return err
	}
	for ; ; size -= pieceSize {
		if _, err := io.CopyN(w, content, min(size, pieceSize)); err != nil || size <= pieceSize {
			return err
		}
		select {
		case <-more:
		case <-done:
			return nil
		}
	}
}

// sendWhole writes a line with a length, and then exactly that many bytes.
func sendWhole(w io.Writer, bin *binary, e encoding) error {
	content, size, err := bin.open(e)
	if err != nil {
		return err
	}
	defer func() { _ = content.Close() }()
	if _, err := fmt.Fprintln(w, size); err != nil {
		return err
	}
	_, err = io.CopyN(w, content, size)
	return err
}
