package sshlogin

import (
	"context"
	"errors"
	"fmt"
	"net"
	"strconv"
	"strings"
)

// A route is the jump hosts on the way to a host, nearest first, and then the host.
type route []settings

// maxDepth ends the search for a route whose jump hosts lead to one another.
const maxDepth = 16

// route resolves t and its jump hosts. As in ssh, the first of a list of jump
// hosts is reached by its own config, and each later one through the one before.
func (c *Client) route(ctx context.Context, t Target, depth int) (route, error) {
	if depth > maxDepth {
		return nil, errors.New("the ProxyJump settings in the ssh config form a loop; set ProxyJump none for the jump host")
	}
	s, err := c.resolve(ctx, t)
	if err != nil || s.proxyJump == "" {
		return route{s}, err
	}
	jumps, err := parseJumps(expandTokens(s.proxyJump, func(letter byte) (string, bool) {
		return s.token(letter, c.account())
	}))
	if err != nil {
		return nil, err
	}
	r, err := c.route(ctx, jumps[0], depth+1)
	if err != nil {
		return nil, err
	}
	for _, jump := range jumps[1:] {
		hop, err := c.resolve(ctx, jump)
		if err != nil {
			return nil, err
		}
		r = append(r, hop)
	}
	return append(r, s), nil
}

func (r route) last() *settings { return &r[len(r)-1] }

// key is equal for routes that can share a connection.
func (r route) key() string {
	var b strings.Builder
	for _, s := range r {
		b.WriteString(s.user + "@" + s.target.Host + ":" + s.port + " ")
	}
	return b.String()
}

// parseJumps reads a list of [user@]host[:port], separated by commas.
func parseJumps(list string) ([]Target, error) {
	var jumps []Target
	for spec := range strings.SplitSeq(strings.Trim(list, `"'`), ",") { // ssh leaves the quotes to a shell
		t := Target{Host: strings.TrimPrefix(spec, "ssh://")}
		if i := strings.LastIndex(t.Host, "@"); i >= 0 {
			t.User, t.Host = t.Host[:i], t.Host[i+1:]
		}
		if host, port, err := net.SplitHostPort(t.Host); err == nil {
			t.Host = host
			t.Port, err = strconv.Atoi(port)
			if err != nil {
				return nil, fmt.Errorf("ProxyJump %q in the ssh config has a bad port", spec)
			}
		}
		t.Host = strings.Trim(t.Host, "[]")
		if err := t.check(); err != nil {
			return nil, fmt.Errorf("bad ProxyJump in the ssh config: %w", err)
		}
		jumps = append(jumps, t)
	}
	return jumps, nil
}
