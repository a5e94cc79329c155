package launcher

import (
	"context"
	"errors"
	"io"
	"os"
	"slices"

	"golang.org/x/crypto/ssh"

	"github.com/golaunch/golaunch/internal/bootstrap"
	"github.com/golaunch/golaunch/internal/hostlist"
	"github.com/golaunch/golaunch/internal/pool"
	"github.com/golaunch/golaunch/internal/sshlogin"
)

// A Transport reaches other hosts. Start is never called for the caller's own.
type Transport interface {
	// Start runs script, which is one line for /bin/sh -c, on host. It is
	// called from many goroutines, and may be called again after it has failed.
	// The context governs only the start. The result reads the script's
	// standard output and writes its standard input, and must carry any bytes
	// unchanged and without delay. The script's standard error is copied to
	// stderr, which may be nil and should not block.
	//
	// Read returns [io.EOF] when the script has ended its output; a connection
	// that is known to have broken gives another error. Close drops the
	// connection, so that the script's input ends, and unblocks Read and Write.
	// It may be called repeatedly and concurrently. If the script or the
	// connection had already ended by itself, Close first lets stderr drain and
	// returns the reason, which is nil for exit status 0.
	//
	// Errors need not name the host, since the caller knows it.
	Start(ctx context.Context, host Host, script string, stderr io.Writer) (io.ReadWriteCloser, error)
}

// RemoteShell returns a Transport that runs a program as one runs ssh:
//
//	argv... [-p port] [user@]host command
//
// The command is one argument, for a shell on the host. The program must pass
// standard input and output on, and without a terminal. It runs in a session
// of its own, so it cannot prompt. It ends with its connection, or within
// seconds of the caller's death.
func RemoteShell(argv ...string) Transport { return &remoteShell{slices.Clone(argv)} }

type remoteShell struct{ argv []string }

func (r *remoteShell) Start(ctx context.Context, host Host, script string, stderr io.Writer) (io.ReadWriteCloser, error) {
	if len(r.argv) == 0 || r.argv[0] == "" {
		return nil, errors.New("the remote shell's name is empty; name a program such as ssh")
	}
	target, err := host.target().Args()
	if err != nil {
		return nil, err
	}
	return sshlogin.Program{
		Args: func(script string) []string {
			return slices.Concat(r.argv, target, []string{bootstrap.LoginLine(script)})
		},
		Env:    os.Environ(),
		Advice: "check that it runs a command on this host without a prompt",
	}.Start(ctx, script, stderr)
}

// SSH returns a Transport that logs in with the credentials in config, which
// must not change afterwards. It reads no file, not even the ssh config.
// A host's User overrides that of config, and its Port is 22 unless set.
// A Timeout in config limits the whole of each login.
func SSH(config *ssh.ClientConfig) Transport { return sshTransport{config} }

type sshTransport struct{ config *ssh.ClientConfig }

func (s sshTransport) Start(ctx context.Context, host Host, script string, stderr io.Writer) (io.ReadWriteCloser, error) {
	return sshlogin.StartWith(ctx, s.config, host.target(), bootstrap.LoginLine(script), stderr)
}

func (h Host) target() sshlogin.Target { return pool.Target(hostlist.Host(h)) }

// login returns t's method, for a pool to call.
func login(t Transport) func(context.Context, hostlist.Host, string, io.Writer) (io.ReadWriteCloser, error) {
	return func(ctx context.Context, h hostlist.Host, script string, stderr io.Writer) (io.ReadWriteCloser, error) {
		return t.Start(ctx, Host(h), script, stderr)
	}
}
