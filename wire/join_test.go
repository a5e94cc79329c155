package wire

import (
	"bytes"
	"encoding/binary"
	"math/rand/v2"
	"slices"
	"testing"
)

func muxFrame(typ byte, length int) []byte {
	frame := binary.BigEndian.AppendUint32([]byte{0, typ, 0, 0, 0, 0, 0, 1}, uint32(length))
	if typ == muxTypeData {
		frame = append(frame, noise(length)...)
	}
	return frame
}

// A writeLog counts the writes that filled it.
type writeLog struct {
	data   []byte
	writes int
}

func (l *writeLog) Write(p []byte) (int, error) {
	l.data = append(l.data, p...)
	l.writes++
	return len(p), nil
}

func TestASmallFrameIsOneWriteHoweverItIsSplit(t *testing.T) {
	var j joiner
	for _, frame := range [][]byte{muxFrame(muxTypeData, 12), muxFrame(1, 5000), muxFrame(muxTypeData, 0), muxFrame(muxTypeData, 2<<10)} {
		for size := 1; size <= len(frame); size++ {
			var got writeLog
			for part := range slices.Chunk(frame, size) {
				j.write(&got, part)
			}
			if got.writes != 1 || !bytes.Equal(got.data, frame) {
				t.Fatalf("%d bytes in parts of %d became %d in %d writes", len(frame), size, len(got.data), got.writes)
			}
		}
	}
}

func TestNothingIsHeldAtTheEndOfAFrame(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 2))
	var j joiner
	for range 2000 {
		var frames []byte
		for range 1 + random.IntN(4) {
			frames = append(frames, muxFrame(byte(random.IntN(2)), anySize(random, 16<<10)-1)...)
		}
		var got writeLog
		for rest := frames; len(rest) > 0; {
			n := min(len(rest), anySize(random, 64<<10))
			j.write(&got, rest[:n])
			rest = rest[n:]
		}
		if !bytes.Equal(got.data, frames) {
			t.Fatalf("%d bytes became %d others", len(frames), len(got.data))
		}
	}
}
