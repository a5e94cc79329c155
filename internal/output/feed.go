package output

// A Feed is one ordered source of a merger: a rank's pipe or a daemon's
// stream. It belongs to one goroutine, which waits while it is not its turn.
type Feed struct {
	m      *Merger
	served chan struct{}

	pieces []Piece
	fill   func(buf []byte) Piece
}

// NewFeed returns a new feed of m.
func (m *Merger) NewFeed() *Feed { return &Feed{m: m, served: make(chan struct{}, 1)} }

// Put hands over pieces. Their memory may be reused once it has returned nil.
// The only error is [ErrAbandoned], after which the feed must not be used.
func (f *Feed) Put(pieces []Piece) error {
	f.pieces, f.fill = pieces, nil
	return f.wait()
}

// Fill is like Put, but calls fill for the piece when the feed's turn has
// come, with a buffer to read into. A waiting rank thus costs no memory.
// The function runs on the merger's goroutine and must not block.
func (f *Feed) Fill(fill func(buf []byte) Piece) error {
	f.pieces, f.fill = nil, fill
	return f.wait()
}

func (f *Feed) wait() error {
	select {
	case f.m.requests <- f:
	case <-f.m.abandoned:
		return ErrAbandoned
	}
	select {
	case <-f.served:
		return nil
	case <-f.m.abandoned:
		return ErrAbandoned
	}
}
