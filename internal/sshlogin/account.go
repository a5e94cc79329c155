package sshlogin

import (
	"cmp"
	"errors"
	"io/fs"
	"os"
	"os/user"
	"path/filepath"
	"strings"
	"syscall"
)

// An account is the local user.
type account struct {
	name string

	// The ssh program takes the home from the password file and ignores $HOME.
	// Containers and batch systems often move $HOME and put .ssh there, so we
	// prefer that one if it exists.
	home, passwdHome string
}

func currentAccount() account {
	home := os.Getenv("HOME")
	a := account{name: cmp.Or(os.Getenv("USER"), os.Getenv("LOGNAME")), passwdHome: home}
	if u, err := user.Current(); err == nil {
		a.name, a.passwdHome = u.Username, u.HomeDir
	}
	if passwd, _ := os.ReadFile("/etc/passwd"); passwdEntry(string(passwd), os.Getuid()) == nil { // package user has then guessed
		if entry := askForUser(os.Getuid()); entry != nil {
			a.name, a.passwdHome = entry[0], entry[5]
		}
	}
	a.home = a.passwdHome
	if moved, err := os.Stat(filepath.Join(home, ".ssh")); err == nil && filepath.IsAbs(home) {
		usual, err := os.Stat(filepath.Join(a.passwdHome, ".ssh"))
		if err != nil || !os.SameFile(moved, usual) && !isUnusable(filepath.Join(home, ".ssh")) {
			a.home = home
		}
	}
	return a
}

// isUnusable reports whether a .ssh folder is closed to us, or has a config that
// ssh would refuse for its owner. Both happen under sudo -E.
func isUnusable(dir string) bool {
	config, err := os.Stat(filepath.Join(dir, "config"))
	if err != nil {
		return errors.Is(err, fs.ErrPermission)
	}
	owner := int(config.Sys().(*syscall.Stat_t).Uid)
	return owner != 0 && owner != os.Getuid()
}

// path expands a leading tilde.
func (a account) path(p string) string {
	rest, ok := strings.CutPrefix(p, "~")
	if !ok {
		return p
	}
	name, rest, _ := strings.Cut(rest, "/")
	if name == "" {
		return filepath.Join(a.home, rest)
	}
	if u, err := user.Lookup(name); err == nil {
		return filepath.Join(u.HomeDir, rest)
	}
	return p
}

// rehome corrects a path whose tilde ssh has already expanded.
func (a account) rehome(p string) string {
	if rest, ok := strings.CutPrefix(p, filepath.Join(a.passwdHome, ".ssh")+"/"); ok {
		return filepath.Join(a.home, ".ssh", rest)
	}
	return p
}
