//go:build linux

package cluster

import (
	"errors"
	"fmt"
	"os"
	"sync"
	"time"

	"golang.org/x/sys/unix"
)

// maxDelayed is how many packets may be on their way in each direction: at a
// round trip of 200 ms, about 2 Gbit/s.
const maxDelayed = 16 << 10

// Delay gives h's link a round-trip time, until undo is called. Not every kernel
// has netem, so the packets go through this process, between two TAP devices.
func (h *Host) Delay(roundTrip time.Duration) (undo func(), err error) {
	near, far, farBridge := h.Name+"-near", h.Name+"-far", h.Name+"-br"
	a, err := openTAP(near)
	if err != nil {
		return nil, err
	}
	b, err := openTAP(far)
	if err != nil {
		return nil, errors.Join(err, a.Close())
	}
	var copying sync.WaitGroup
	copying.Go(func() { copyLate(a, b, roundTrip/2) })
	copying.Go(func() { copyLate(b, a, roundTrip/2) })
	undo = func() {
		_, _ = a.Close(), b.Close()
		copying.Wait()
		_, _ = h.Restore(), ip("link delete "+farBridge) // the cluster may be gone
	}
	queue := fmt.Sprint(" txqueuelen ", maxDelayed)
	err = ip(
		"link add "+farBridge+" up type bridge",
		"link set "+near+queue+" master "+bridge+" up",
		"link set "+far+queue+" master "+farBridge+" up",
		"link set "+h.Name+" master "+farBridge,
	)
	if err != nil {
		undo()
		return nil, err
	}
	return undo, nil
}

func openTAP(name string) (*os.File, error) {
	request, err := unix.NewIfreq(name)
	if err != nil {
		return nil, err
	}
	fd, err := unix.Open("/dev/net/tun", unix.O_RDWR|unix.O_CLOEXEC|unix.O_NONBLOCK, 0)
	if err != nil {
		return nil, fmt.Errorf("opening /dev/net/tun: %w", err)
	}
	request.SetUint16(unix.IFF_TAP | unix.IFF_NO_PI)
	if err := unix.IoctlIfreq(fd, unix.TUNSETIFF, request); err != nil {
		return nil, errors.Join(fmt.Errorf("making %s: %w", name, err), unix.Close(fd))
	}
	return os.NewFile(uintptr(fd), name), nil
}

// copyLate returns when src is closed.
func copyLate(dst, src *os.File, delay time.Duration) {
	type packet struct {
		data []byte
		due  time.Time
	}
	packets := make(chan packet, maxDelayed)
	go func() {
		defer close(packets)
		for {
			buf := make([]byte, 2<<10)
			n, err := src.Read(buf)
			if err != nil {
				return
			}
			packets <- packet{buf[:n], time.Now().Add(delay)}
		}
	}()
	for p := range packets {
		time.Sleep(time.Until(p.due))
		_, _ = dst.Write(p.data) // a network may lose one
	}
}
