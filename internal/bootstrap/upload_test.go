package bootstrap

import (
	"bytes"
	"crypto/rand"
	"io"
	"os"
	"path/filepath"
	"strconv"
	"testing"

	"github.com/golaunch/golaunch/internal/testenv"
)

// newPaddedHost ships cat, lengthened to size with bytes that do not compress.
func newPaddedHost(t *testing.T, size int) *host {
	newHost(t) // skips where that would
	program, err := os.ReadFile(testenv.Program(t, "cat"))
	must(t, err)
	padded := make([]byte, size)
	_, _ = rand.Read(padded[copy(padded, program):])
	path := filepath.Join(t.TempDir(), "cat")
	must(t, os.WriteFile(path, padded, 0o755))
	return newHostFor(t, path)
}

func TestUploadOfSeveralPiecesArrivesWhole(t *testing.T) {
	for _, size := range []int{pieceSize, pieceSize + 1, 2 * pieceSize, 3*pieceSize - 1} {
		t.Run(strconv.Itoa(size), func(t *testing.T) {
			h := newPaddedHost(t, size)
			h.path = t.TempDir() // with nothing to unpack it, the upload has just that size
			h.install("uname", "cksum", "cat", "chmod", "head", "mkdir", "mktemp", "mv", "rm")
			if !h.works() || h.works() {
				t.Error("want an upload at the first launch, and none at the second")
			}
		})
	}
}

func TestUploadIsPackedForTheProgramThatTheHostHas(t *testing.T) {
	for _, program := range []string{"gzip", "zstd"} {
		t.Run(program, func(t *testing.T) {
			h := newHost(t)
			h.path = t.TempDir()
			h.install("uname", "cksum", "cat", "chmod", "head", "mkdir", "mktemp", "mv", "rm", program)
			_, sent, err := h.launch(0)
			must(t, err)
			info, err := os.Stat(testenv.Program(t, "cat"))
			must(t, err)
			if int64(sent) >= info.Size() || h.works() {
				t.Errorf("sent %d bytes for a daemon of %d; want fewer, and none at the second launch", sent, info.Size())
			}
		})
	}
}

func TestZstdThatCannotRunIsPassedOver(t *testing.T) {
	h := newHost(t)
	h.fake("zstd", "exit 127")
	h.works()
	h.onlyCopy(h.cache())
}

func TestFolderThatFillsInTheFirstPieceIsPassedOver(t *testing.T) {
	h := newPaddedHost(t, 2*pieceSize+1)
	once := Quote(filepath.Join(t.TempDir(), "failed"))
	h.fake("zstd", "[ $1 = -V ] && exit; [ -e "+once+" ] && exec "+testenv.Program(t, "zstd")+" -dc; : >"+once+"; exit 1")
	h.works()
	h.onlyCopy(h.fallback())
}

func TestNoPieceIsSentUnasked(t *testing.T) {
	const size = 3 * pieceSize
	content := bytes.NewReader(make([]byte, size))
	more, done, result := make(chan struct{}), make(chan struct{}), make(chan error)
	go func() { result <- sendPieces(io.Discard, content, size, more, done) }()
	more <- struct{}{}
	close(done)
	if err := <-result; err != nil || content.Len() != pieceSize {
		t.Errorf("after one request %d bytes are unsent (%v), want one piece of three", content.Len(), err)
	}
}
