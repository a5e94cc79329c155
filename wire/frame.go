package wire

import (
	"encoding/binary"
	"fmt"
	"slices"

	"github.com/klauspost/compress/s2"
)

// MaxMessage is the size limit of a message's payload.
const MaxMessage = 16 << 20

const (
	// maxChunk limits a frame of a bulk stream, and so each reader's buffer.
	maxChunk = 2 << 20

	// minCompress is the size below which compression gains next to nothing.
	minCompress = 1 << 10

	headerSize = 6 // payload length (4), form, kind
)

// The forms of a frame.
const (
	formPlain = iota
	formCompressed
	formHeartbeat
	formEnd
)

// A Message is an encoded message. It is immutable, so a broadcast is encoded
// and compressed once for all links.
type Message struct{ frame []byte }

// NewMessage encodes a message. The kind means nothing to this package.
func NewMessage(kind byte, payload []byte) (Message, error) {
	if len(payload) > MaxMessage {
		return Message{}, fmt.Errorf("a message of %d bytes exceeds the limit of %d MiB", len(payload), MaxMessage>>20)
	}
	return Message{appendFrame(nil, kind, payload, true)}, nil
}

func appendHeader(dst []byte, size int, form, kind byte) []byte {
	return append(binary.BigEndian.AppendUint32(dst, uint32(size)), form, kind)
}

func appendFrame(dst []byte, kind byte, payload []byte, compress bool) []byte {
	if compress && len(payload) >= minCompress {
		dst = slices.Grow(dst, headerSize+s2.MaxEncodedLen(len(payload)))
		packed := s2.Encode(dst[len(dst)+headerSize:cap(dst)], payload)
		if len(packed) < len(payload) {
			dst = appendHeader(dst, len(packed), formCompressed, kind)
			return dst[:len(dst)+len(packed)]
		}
	}
	return append(appendHeader(dst, len(payload), formPlain, kind), payload...)
}

// decompress unpacks a payload into buf, unless it claims more than limit.
func decompress(buf, packed []byte, limit int) ([]byte, error) {
	size, err := s2.DecodedLen(packed)
	if err != nil {
		return nil, err
	}
	if size > limit {
		return nil, fmt.Errorf("a frame unpacks to %d bytes, over the limit of %d", size, limit)
	}
	return s2.Decode(slices.Grow(buf[:0], size), packed)
}
