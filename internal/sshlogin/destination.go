package sshlogin

import "context"

// Destination returns the host name to which the ssh config sends t. Direct says
// that a login would go straight there, to the usual port and as the caller.
func (c *Client) Destination(ctx context.Context, t Target) (name string, direct bool) {
	s, err := c.resolve(ctx, t)
	return s.hostName, err == nil && s.proxyJump == "" && s.proxyCommand == "" && s.port == "22" && s.user == c.account().name
}
