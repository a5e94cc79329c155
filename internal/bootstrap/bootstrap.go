// Package bootstrap gets a daemon running on a host that has only a shell.
//
// The caller runs [Shipper.Script] on the host, by whatever means, and gives
// its standard input and output to [Shipper.Boot]. The script looks for the
// daemon in a private cache, where copies are named by content. On a miss it
// asks for the file, checks it and moves it into place. It ends by replacing
// itself with the daemon, which inherits the same input and output.
//
// The script speaks and Boot only answers. That keeps the input clean: shell
// tools read ahead, so a byte sent unasked could be lost. The script already
// knows the daemon for the caller's own platform, so the usual launch is one
// line from the host and no answer at all. docs/ssh.md lists the lines.
package bootstrap

import (
	"errors"
	"fmt"
	"io"
	"log/slog"
	"path/filepath"
	"runtime"
	"strings"

	"github.com/golaunch/golaunch/internal/memo"
	"github.com/golaunch/golaunch/internal/setting"
)

// A Shipper supplies the daemon to the hosts of one run.
// Its methods may be called from many goroutines.
type Shipper struct {
	log       *slog.Logger
	fallbacks []string // shell words for the folders to try after the home
	binaries  *memo.Value[[]*binary]
}

// New returns a Shipper that offers a host the first of these that fits it:
// the named binaries, the running executable, and files called
// golaunch-linux-GOARCH beside the executable. It does no I/O.
// A nil logger discards.
func New(binaries []string, logger *slog.Logger) *Shipper {
	return newShipper(logger, func() ([]*binary, error) {
		named, err := namedBinaries(binaries)
		return append(named, ownBinaries()...), err
	})
}

// Only is like [New] for a program that cannot be a daemon itself. It offers
// nothing but the named binaries.
func Only(binaries []string, logger *slog.Logger) *Shipper {
	return newShipper(logger, func() ([]*binary, error) { return namedBinaries(binaries) })
}

func newShipper(logger *slog.Logger, find func() ([]*binary, error)) *Shipper {
	if logger == nil {
		logger = slog.New(slog.DiscardHandler)
	}
	return &Shipper{
		log:       logger,
		fallbacks: []string{`"$TMPDIR"`, "/tmp", "/var/tmp", "/dev/shm"},
		binaries:  memo.Of(find),
	}
}

// Release frees the compressed copies, which are megabytes each.
func (s *Shipper) Release() { s.binaries.Forget() }

// maxLines is well above what the script can say: two lines for each folder,
// and two more. It bounds the uploads that a confused host can ask for.
const maxLines = 32

// Boot talks to the script until it is about to become the daemon, and reads
// nothing beyond that point. It has no time limit: close conn to end it, and
// after any error. During an upload it reads conn while it writes.
// Should the daemon then not answer, failureHint holds a likely reason, if there is one.
func (s *Shipper) Boot(conn io.ReadWriter) (failureHint func() string, err error) {
	bin, err := s.likeliest()
	if err != nil {
		return nil, err
	}
	var skipped []string
	lines := lineReader{r: conn}
	next := lines.next
	for range maxLines {
		line, err := next()
		next = lines.next
		if err != nil {
			return nil, err
		}
		switch verb, rest, _ := strings.Cut(line, " "); verb {
		case "exec":
			s.log.Debug("starting the daemon", "path", rest)
			return bin.failureHint, nil
		case "platform":
			bin, err = s.binaryFor(parseUname(rest))
			if err == nil {
				err = announce(conn, bin)
			}
		case "send":
			wanted, dir, _ := strings.Cut(rest, " ")
			s.log.Debug("uploading the daemon", "file", bin.path, "encoding", wanted, "folder", dir)
			next, err = upload(conn, &lines, bin, encoding(wanted))
		case "skip":
			s.log.Debug("passing over a cache folder", "why", rest)
			skipped = append(skipped, rest)
		case "lacks":
			err = fmt.Errorf("the login's PATH has no %q program, which is needed to start the daemon", rest)
		case "nowhere":
			err = fmt.Errorf("no folder can hold the daemon (%s); set TMPDIR on the host to one that can", strings.Join(skipped, "; "))
		default:
			err = fmt.Errorf("the start-up script said %q, which makes no sense", line)
		}
		if err != nil {
			return nil, err
		}
	}
	return nil, errors.New("the start-up script keeps talking and does not start the daemon")
}

// announce tells the script which daemon to look for.
func announce(w io.Writer, bin *binary) error {
	if m, ok := w.(*member); ok {
		return m.await(answer{bin: bin})
	}
	id, err := bin.identity.Get()
	if err != nil {
		return err
	}
	if _, err := fmt.Fprintln(w, id.name, id.sum); err != nil {
		return fmt.Errorf("naming the daemon: %w", err)
	}
	return nil
}

func (s *Shipper) binaryFor(p platform) (*binary, error) {
	binaries, err := s.binaries.Get()
	if err != nil {
		return nil, err
	}
	for _, bin := range binaries {
		if bin.platform == p {
			return bin, nil
		}
	}
	if p.os != "linux" {
		return nil, fmt.Errorf("the host is %s, and ranks run only on Linux; choose another host", p)
	}
	return nil, fmt.Errorf("the host is %s and no daemon at hand is built for that; build one for %[1]s, and name it with %v or put it beside this program as %s",
		p, setting.Daemons, siblingPrefix+p.arch)
}

// likeliest returns the binary that hosts are expected to need.
func (s *Shipper) likeliest() (*binary, error) {
	bin, err := s.binaryFor(platform{"linux", runtime.GOARCH})
	if binaries, findErr := s.binaries.Get(); err != nil && findErr == nil && len(binaries) > 0 {
		return binaries[0], nil
	}
	return bin, err
}

// Local returns the absolute path of the daemon for the caller's own host.
func (s *Shipper) Local() (string, error) {
	bin, err := s.binaryFor(ownPlatform())
	if err != nil {
		return "", err
	}
	return filepath.Abs(bin.path)
}
