package testenv

import (
	"context"
	"errors"
	"net"
)

// NoNameServer keeps the look-ups of this process to /etc/hosts. It is for TestMain or init.
func NoNameServer() {
	net.DefaultResolver = &net.Resolver{PreferGo: true, Dial: func(context.Context, string, string) (net.Conn, error) {
		return nil, errors.New("tests ask no name server")
	}}
}
