package ship

import (
	"bufio"
	"encoding/binary"
	"encoding/json"
	"fmt"
	"io"

	"github.com/golaunch/golaunch/internal/maxprocs"
)

// An order is the head's first message.
type order struct {
	Name string // of the run's folder on this host

	Sums []byte // of the chunks; none if nothing is shipped
	Key  []byte // for talking to other hosts; none if there are none

	HasPrograms bool // some of the files are executable, or shared libraries

	Dir     string   // what Collect is relative to, as in [Host.Resolve]
	Collect [][]byte // paths, which need not be UTF-8
	Lasts   bool     // a later daemon may want the directory

	// A host that has the path Marker shares CollectTo, the head's folder of results.
	Marker, CollectTo []byte
}

// A peer is where a host serves its chunks. The zero value is none.
type peer struct {
	Addrs []string
	Token string // tells it from whoever else has one of those addresses
}

// A report is any message of a host. Each has one of these groups of fields.
type report struct {
	Dir       []byte   `json:",omitempty"` // its first, which the head answers with a peer
	Fresh     bool     `json:",omitempty"` // that is new, and not an earlier daemon's
	Peer      *peer    `json:",omitempty"`
	Abandoned []string `json:",omitempty"` // some directories with results of jobs that have ended

	Want []int `json:",omitempty"` // the head answers with these chunks
	Have int64 `json:",omitempty"` // bytes so far

	Ready bool `json:",omitempty"` // ranks can start

	Results   bool  `json:",omitempty"` // an archive follows, and then the last report
	Missing   []int `json:",omitempty"` // places in Collect
	Untouched []int `json:",omitempty"` // those in which ranks have made or changed no file
	Linked    bool  `json:",omitempty"` // a link among the results leads to other files of the directory
	Changed   bool  `json:",omitempty"` // one of those three holds, and ranks have made other files
	Removed   bool  `json:",omitempty"` // some are missing because the directory is

	Last    bool   `json:",omitempty"`
	Problem string `json:",omitempty"` // with a file that was left out
}

// What the head says once a host is ready.
const (
	sayStarted = 'S' // no other host needs chunks
	sayArrived = 'A' // the results have, and the directory may go
)

// sayEnding is how a host without results asks for sayArrived, in a run that may restart.
const sayEnding = 'E'

// Limits on what is read. An order has 43 bytes for each chunk.
const (
	maxOrder  = 256 << 20
	maxReport = 64 << 10
)

// batchSize is how many chunks are asked for at once. Two batches are under way.
const batchSize = 32

// A frame is four bytes of length, and then data.
func writeFrame(w io.Writer, data []byte) error {
	header := binary.BigEndian.AppendUint32(nil, uint32(len(data)))
	if len(data) < 4<<10 {
		header, data = append(header, data...), nil
	}
	_, err := w.Write(header)
	if err == nil && len(data) > 0 {
		_, err = w.Write(data)
	}
	return err
}

// readFrame returns the data, in buf. Any end of r is unexpected.
func readFrame(r *bufio.Reader, buf []byte, limit int) ([]byte, error) {
	var header [4]byte
	_, err := io.ReadFull(r, header[:])
	if size := binary.BigEndian.Uint32(header[:]); err == nil && int64(size) > int64(limit) {
		err = fmt.Errorf("a message of %d bytes is over the limit of %d", size, limit)
	} else if err == nil {
		if size >= 16<<10 {
			maxprocs.Busy() // with unpacking and checking
		}
		buf = grown(buf, int(size))
		_, err = io.ReadFull(r, buf)
	}
	if err == io.EOF { //nolint:errorlint // ReadFull does not wrap it
		err = io.ErrUnexpectedEOF
	}
	return buf, err
}

func send(w io.Writer, message any) error {
	data, _ := json.Marshal(message) // ours cannot fail
	return writeFrame(w, data)
}

func receive(r *bufio.Reader, message any, limit int) error {
	data, err := readFrame(r, nil, limit)
	if err != nil {
		return err
	}
	return json.Unmarshal(data, message)
}
