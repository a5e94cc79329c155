package ship

import (
	"bufio"
	"context"
	"crypto/aes"
	"crypto/cipher"
	"crypto/rand"
	"encoding/json"
	"errors"
	"net"
	"net/netip"
	"slices"
	"sync"
	"time"
)

// This file passes chunks from host to host. Each frame is sealed with a key that
// the head has made for the run. That key opens the run's chunks, and nothing else.

const (
	// connectWait is how long a host tries to reach another. A firewall may say nothing.
	connectWait = 2 * time.Second

	// peerSilence ends a connection. A host that waits for a chunk itself says so ten times as often.
	peerSilence = 10 * time.Second

	maxPeerConns = 16
	maxPeerAddrs = 16
)

// A sealedConn is a connection between two hosts.
type sealedConn struct {
	conn   net.Conn
	r      *bufio.Reader
	aead   cipher.AEAD
	server bool
	buf    []byte
}

func newAEAD(key []byte) (cipher.AEAD, error) {
	block, err := aes.NewCipher(key)
	if err != nil {
		return nil, err
	}
	return cipher.NewGCMWithRandomNonce(block)
}

func newSealedConn(conn net.Conn, aead cipher.AEAD, server bool) *sealedConn {
	c := &sealedConn{conn: conn, aead: aead, server: server}
	c.r = bufio.NewReader(c)
	return c
}

func (c *sealedConn) Read(p []byte) (int, error) {
	_ = c.conn.SetReadDeadline(time.Now().Add(peerSilence)) // fails only once closed
	return c.conn.Read(p)
}

// sender keeps a frame from being sent back to its writer.
func sender(server bool) []byte {
	if server {
		return []byte("server")
	}
	return []byte("client")
}

func (c *sealedConn) send(data []byte) error {
	c.buf = c.aead.Seal(c.buf[:0], nil, data, sender(c.server))
	return writeFrame(c.conn, c.buf)
}

// receive returns a frame that is valid until the next call of it or of send.
func (c *sealedConn) receive(limit int) (data []byte, err error) {
	if c.buf, err = readFrame(c.r, c.buf, limit); err != nil {
		return nil, err
	}
	return c.aead.Open(c.buf[:0], nil, c.buf, sender(!c.server))
}

func (c *sealedConn) ask(indexes []int) error {
	list, _ := json.Marshal(indexes) // numbers cannot fail
	return c.send(list)
}

func (c *sealedConn) next() (chunk []byte, err error) {
	for len(chunk) == 0 && err == nil {
		chunk, err = c.receive(maxChunk)
	}
	return chunk, err
}

// ownAddrs returns those by which another host could reach this one.
func ownAddrs() (addrs []netip.Addr) {
	all, _ := net.InterfaceAddrs() // without any, the head sends the chunks
	for _, a := range all {
		if p, err := netip.ParsePrefix(a.String()); err == nil && p.Addr().IsGlobalUnicast() {
			addrs = append(addrs, p.Addr())
		}
	}
	return addrs
}

var errNoPeer = errors.New("none of its addresses answered")

// dialPeer tries all of a host's addresses at once.
func dialPeer(ctx context.Context, p peer, aead cipher.AEAD) (found *sealedConn, err error) {
	ctx, cancel := context.WithTimeout(ctx, connectWait)
	defer cancel()
	var tries sync.WaitGroup
	var first sync.Once
	own := ownAddrs()
	for _, text := range p.Addrs[:min(len(p.Addrs), maxPeerAddrs)] {
		// Every host has its own of some, like Docker's bridge.
		if addr, err := netip.ParseAddrPort(text); err != nil || !addr.Addr().IsGlobalUnicast() || slices.Contains(own, addr.Addr()) {
			continue
		}
		tries.Go(func() {
			conn, err := new(net.Dialer).DialContext(ctx, "tcp", text)
			if err != nil {
				return
			}
			keep := context.AfterFunc(ctx, func() { conn.Close() })
			if c := newSealedConn(conn, aead, false); c.greet(p.Token) {
				first.Do(func() {
					if keep() {
						found = c
					}
					cancel()
				})
			}
		})
	}
	if tries.Wait(); found == nil {
		return nil, errNoPeer
	}
	return found, nil
}

// greet reports whether both ends have the key, and mean the same host.
func (c *sealedConn) greet(token string) bool {
	if !c.server && c.send([]byte(token)) != nil {
		return false
	}
	theirs, err := c.receive(maxReport)
	return err == nil && string(theirs) == token && (!c.server || c.send([]byte(token)) == nil)
}

// servePeers serves a download's chunks, until stop is called. That waits for it all to end.
func servePeers(d *download, aead cipher.AEAD) (p *peer, stop func(), err error) {
	l, err := net.Listen("tcp", ":0")
	if err != nil {
		return nil, nil, err
	}
	p = &peer{Token: rand.Text()}
	for _, addr := range ownAddrs() {
		if len(p.Addrs) < maxPeerAddrs {
			p.Addrs = append(p.Addrs, netip.AddrPortFrom(addr, uint16(l.Addr().(*net.TCPAddr).Port)).String())
		}
	}
	ctx, cancel := context.WithCancel(context.Background())
	var servers sync.WaitGroup
	for range maxPeerConns {
		servers.Go(func() {
			for {
				conn, err := l.Accept()
				if err != nil { // whoever comes later turns to the head
					return
				}
				keep := context.AfterFunc(ctx, func() { conn.Close() })
				if c := newSealedConn(conn, aead, true); c.greet(p.Token) {
					c.serve(ctx, d)
				}
				keep()
				conn.Close()
			}
		})
	}
	return p, func() {
		cancel()
		l.Close()
		servers.Wait()
	}, nil
}

// serve returns at any error, after which the other host turns to the head.
func (c *sealedConn) serve(ctx context.Context, d *download) {
	var chunk []byte
	for {
		var wanted []int
		if list, err := c.receive(maxReport); err != nil || json.Unmarshal(list, &wanted) != nil {
			return
		}
		for _, index := range wanted {
			err := d.await(ctx, index, func() error { return c.send(nil) })
			if err == nil {
				chunk, err = d.store.read(d.sum(index), chunk)
			}
			if err != nil || c.send(chunk) != nil {
				return
			}
		}
	}
}
