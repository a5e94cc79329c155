package sshlogin

import (
	"cmp"
	"context"
	"errors"
	"net"
	"os"
	"os/exec"
	"slices"
	"strconv"
	"strings"
	"time"
)

// A static program finds names only in /etc/hosts and the DNS. The C library,
// and so ssh, also asks the NSS modules of the system, such as LDAP and mDNS.
// getent does that for us. Unlike a login by the ssh program, it costs nothing
// while the job runs, and need not ask the DNS again about a misspelt name.

// dialTCP connects to the end of r, which has no jump host.
func (c *Client) dialTCP(ctx context.Context, r route) (net.Conn, error) {
	s := r.last()
	dialer := net.Dialer{Timeout: s.connectTimeout}
	conn, err := dialer.DialContext(ctx, s.network, s.address())
	if !errors.As(err, new(*net.DNSError)) {
		return conn, err
	}
	var first error
	for _, addr := range c.askModules(ctx, r) {
		conn, err := dialer.DialContext(ctx, s.network, net.JoinHostPort(addr, s.port))
		if err == nil {
			return conn, nil
		}
		first = cmp.Or(first, err)
	}
	return nil, cmp.Or(first, err)
}

// askModules returns the addresses that NSS modules have for the end of r.
func (c *Client) askModules(ctx context.Context, r route) (addrs []string) {
	modules := hostModules(c.nsswitch)
	if len(modules) == 0 {
		return nil
	}
	release, err := c.awaitProgramSlot(ctx, r)
	if err != nil {
		return nil
	}
	defer release()
	s := r.last()
	database := map[string]string{"tcp": "ahosts", "tcp4": "ahostsv4", "tcp6": "ahostsv6"}[s.network]
	cmd := exec.CommandContext(ctx, "getent", "-s", "hosts:"+strings.Join(modules, " "), "--", database, s.hostName)
	detach(cmd)
	out, err := cmd.Output()
	for line := range strings.Lines(string(out)) {
		if fields := strings.Fields(line); len(fields) > 1 && fields[1] == "STREAM" {
			addrs = append(addrs, fields[0])
		}
	}
	c.log.Debug("asked getent", "host", s.target.Host, "modules", modules, "addresses", addrs, "error", err)
	return addrs
}

// askForUser returns the entry of a user who is known only to a module, or nil.
func askForUser(uid int) []string {
	ctx, cancel := context.WithTimeout(context.Background(), 5*time.Second)
	defer cancel()
	cmd := exec.CommandContext(ctx, "getent", "passwd", strconv.Itoa(uid))
	detach(cmd)
	out, _ := cmd.Output() // without it, the variables must do
	return passwdEntry(string(out), uid)
}

// passwdEntry returns the fields of a user's line in a password file, or nil.
func passwdEntry(text string, uid int) []string {
	for line := range strings.Lines(text) {
		if fields := strings.Split(line, ":"); len(fields) == 7 && fields[2] == strconv.Itoa(uid) {
			return fields
		}
	}
	return nil
}

// hostModules returns the sources of host names in an nsswitch.conf that package net lacks.
func hostModules(path string) []string {
	text, _ := os.ReadFile(path) // without it there are none
	for line := range strings.Lines(string(text)) {
		line, _, _ = strings.Cut(line, "#")
		if database, sources, _ := strings.Cut(line, ":"); strings.TrimSpace(database) == "hosts" {
			return slices.DeleteFunc(strings.Fields(sources), func(word string) bool {
				return word == "files" || word == "dns" || strings.ContainsAny(word, "[=]") // as in [NOTFOUND=return]
			})
		}
	}
	return nil
}
