//go:build linux

package cluster

import (
	"cmp"
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"os"
	"os/exec"
	"path/filepath"
	"syscall"

	"golang.org/x/sys/unix"
)

// firstID lies above the ids that Debian gives to people and below nobody's.
const firstID = 64100

// An Account describes a user to be made. The zero value is an ordinary one.
type Account struct {
	// Shell is the path of the login shell. The default is /bin/bash.
	Shell string

	// Files maps names relative to the home to their contents. They are
	// written last, so they can replace .ssh/known_hosts and the like.
	Files map[string]string

	// ReadOnly and NoExec are the mount options of the home.
	ReadOnly, NoExec bool
}

// A User exists on the head and on every host, with one home for all of them.
// It logs in anywhere with ~/.ssh/id_ed25519, and knows every host's key.
type User struct {
	Name string
	Home string
	ID   int // of the user and of its group
}

// AddUser makes a user. A real account is the only way to give OpenSSH another
// ~/.ssh, as it takes the home from /etc/passwd and ignores $HOME.
func (c *Cluster) AddUser(a Account) (*User, error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.users++
	name := fmt.Sprintf("user%d", c.users)
	u := &User{Name: name, Home: filepath.Join(homes, name), ID: firstID + c.users}
	if err := u.makeHome(a, c.knownHosts); err != nil {
		return nil, err
	}
	return u, errors.Join(
		appendLine(etc+"/group", fmt.Sprintf("%s:*:%d:", name, u.ID)),
		appendLine(etc+"/passwd", fmt.Sprintf("%s:*:%d:%[2]d::%s:%s", name, u.ID, u.Home, cmp.Or(a.Shell, "/bin/bash"))),
	)
}

func (u *User) makeHome(a Account, knownHosts string) error {
	var flags uintptr
	if a.NoExec {
		flags = unix.MS_NOEXEC
	}
	if err := os.Mkdir(u.Home, 0o755); err != nil {
		return err
	}
	if err := mount("tmpfs", u.Home, "tmpfs", flags, "mode=755"); err != nil {
		return err
	}
	if err := os.Mkdir(u.Home+"/.ssh", 0o700); err != nil {
		return err
	}
	public, err := newKey(u.Home + "/.ssh/id_ed25519")
	if err != nil {
		return err
	}
	files := map[string]string{".ssh/authorized_keys": public, ".ssh/known_hosts": knownHosts}
	maps.Copy(files, a.Files)
	for name, text := range files {
		if err := u.WriteFile(name, text); err != nil {
			return err
		}
	}
	if a.ReadOnly {
		return mount("", u.Home, "", flags|unix.MS_REMOUNT|unix.MS_RDONLY, "")
	}
	return nil
}

// WriteFile writes a private file of u's, named relative to the home.
func (u *User) WriteFile(name, text string) error {
	file := filepath.Join(u.Home, name)
	if err := os.MkdirAll(filepath.Dir(file), 0o700); err != nil {
		return err
	}
	if err := os.WriteFile(file, []byte(text), 0o600); err != nil {
		return err
	}
	return filepath.WalkDir(u.Home, func(path string, _ fs.DirEntry, err error) error {
		return cmp.Or(err, os.Lchown(path, u.ID, u.ID))
	})
}

// Command returns a command that runs on the head as u, in u's home. Its
// environment is that of a bare login, with nothing of the caller's.
func (u *User) Command(name string, args ...string) *exec.Cmd {
	cmd := exec.Command(name, args...)
	cmd.Dir = u.Home
	cmd.Env = []string{"HOME=" + u.Home, "USER=" + u.Name, "LOGNAME=" + u.Name, "PATH=/usr/bin:/bin"}
	cmd.SysProcAttr = &syscall.SysProcAttr{Credential: &syscall.Credential{Uid: uint32(u.ID), Gid: uint32(u.ID)}}
	return cmd
}

// appendLine keeps the file's inode, which is what is mounted over /etc.
func appendLine(file, line string) error {
	f, err := os.OpenFile(file, os.O_WRONLY|os.O_APPEND, 0)
	if err != nil {
		return err
	}
	_, err = f.WriteString(line + "\n")
	return errors.Join(err, f.Close())
}
