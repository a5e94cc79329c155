package call

import (
	"cmp"
	"context"
	"fmt"
	"io"
	"log/slog"
	"time"

	"github.com/golaunch/golaunch/internal/bootstrap"
	"github.com/golaunch/golaunch/internal/daemonconn"
	"github.com/golaunch/golaunch/internal/proto"
	"github.com/golaunch/golaunch/internal/sshlogin"
	"github.com/golaunch/golaunch/launcher"
	"github.com/golaunch/golaunch/wire"
)

// defaultTimeout is that of a job's hosts.
const defaultTimeout = 30 * time.Second

// Settings say how to reach other hosts. They are those of a launcher.Job.
type Settings struct {
	Transport launcher.Transport
	Daemons   []string
	Timeout   time.Duration
	Log       *slog.Logger
}

// SettingsOf returns the settings of a job.
func SettingsOf(job *launcher.Job) Settings {
	return Settings{job.Transport, job.Daemons, job.HostTimeout, job.Logger}
}

// A Dialer makes calls to other hosts, from any number of goroutines.
type Dialer struct {
	Settings
	ssh     *sshlogin.Client
	shipper *bootstrap.Shipper
}

// NewDialer returns a Dialer, which must be closed after its calls.
func NewDialer(s Settings) *Dialer {
	s.Timeout = cmp.Or(s.Timeout, defaultTimeout)
	return &Dialer{s, sshlogin.New(sshlogin.Options{Logger: s.Log, Timeout: s.Timeout}), bootstrap.New(s.Daemons, s.Log)}
}

// Close releases what logins have shared.
func (d *Dialer) Close() error { return d.ssh.Close() }

// Dial logs in to a host, and starts this program there as a daemon is started.
// The context governs only that.
func (d *Dialer) Dial(ctx context.Context, host launcher.Host) (*Call, error) {
	conn := &daemonconn.Daemon{
		Setup: &proto.Setup{Name: host.Name, Timeout: d.Timeout}, Log: d.Log, Shipper: d.shipper,
		Open: func(ctx context.Context, script string, stderr io.Writer) (io.ReadWriteCloser, error) {
			if d.Transport == nil {
				return d.ssh.Start(ctx, target(host), bootstrap.LoginLine(script), stderr)
			}
			ctx, cancel := context.WithTimeout(ctx, d.Timeout)
			defer cancel()
			return d.Transport.Start(ctx, host, script, stderr)
		},
	}
	link, err := conn.Call(ctx, roleLogin)
	if err != nil {
		return nil, err
	}
	link.Stdin.Compress = true
	return &Call{link: link, timeout: d.Timeout, signer: signer{ssh: d.ssh, head: target(host)}}, nil
}

// KeepDialing is like Dial, but waits so long for a host that may still be coming up.
func (d *Dialer) KeepDialing(host launcher.Host, wait time.Duration) (*Call, error) {
	for until := time.Now().Add(wait); ; time.Sleep(time.Second) {
		c, err := d.Dial(context.Background(), host)
		if err == nil || !sshlogin.MayComeUp(err, d.Transport != nil) || time.Now().After(until) {
			return c, err
		}
	}
}

func target(h launcher.Host) sshlogin.Target {
	return sshlogin.Target{Host: h.Name, User: h.User, Port: h.Port}
}

// Local starts this program on this host. It gets our stdin if stdin says so.
func Local(stdin bool) (*Call, error) {
	conn, err := startAnswerer(stdin)
	if err != nil {
		return nil, err
	}
	link, err := wire.Connect(conn)
	if err != nil {
		_ = conn.Close()
		return nil, fmt.Errorf("the process that was to be the head ended at once: %w; check ulimit -u and -v", err)
	}
	return &Call{link: link}, nil
}
