//go:build linux

package main

import (
	"bufio"
	"fmt"
	"os"
	"strconv"
	"strings"
	"time"
)

// pmi takes steps in order:
//
//	init, barrier, finalize   the requests of those names
//	exchange                  put a value, and check every rank's after a barrier
//	ask=LINE                  send LINE and print the reply
//	send=LINE                 send LINE and expect nothing
//	endless                   send a line that never ends
//	say=TEXT                  print TEXT
//	await=FILE, touch=FILE    wait for a file, or make it
//	sleep=DURATION, hang      do nothing for a time, or for good
//
// In a LINE, KVS stands for the name of the job's key-value space.
func pmi(steps []string) error {
	fd, err := strconv.Atoi(os.Getenv("PMI_FD"))
	if err != nil {
		return fmt.Errorf("PMI_FD: %w", err)
	}
	socket := os.NewFile(uintptr(fd), "PMI_FD")
	c := &client{socket: socket, replies: bufio.NewReader(socket)}
	for _, step := range steps {
		if err := c.take(step); err != nil {
			return fmt.Errorf("%s: %w", step, err)
		}
	}
	return nil
}

type client struct {
	socket  *os.File
	replies *bufio.Reader
	kvs     string
}

func (c *client) take(step string) (err error) {
	switch name, arg, _ := strings.Cut(step, "="); name {
	case "init":
		_, err = c.call("cmd=init pmi_version=1 pmi_subversion=1", "rc")
		if err == nil {
			c.kvs, err = c.call("cmd=get_my_kvsname", "kvsname")
		}
	case "barrier":
		_, err = c.call("cmd=barrier_in", "cmd")
	case "finalize":
		_, err = c.call("cmd=finalize", "cmd")
	case "exchange":
		err = c.exchange()
	case "ask":
		var reply string
		reply, err = c.ask(arg)
		fmt.Print(reply)
	case "send":
		err = c.send(arg)
	case "endless":
		for err == nil {
			_, err = c.socket.WriteString(strings.Repeat("x", 4096))
		}
		hang() // ending this rank is the launcher's part
	case "say":
		fmt.Println(arg)
	case "await":
		err = await([]string{arg})
	case "touch":
		err = os.WriteFile(arg, nil, 0o644)
	case "sleep":
		var d time.Duration
		d, err = time.ParseDuration(arg)
		time.Sleep(d)
	case "hang":
		hang()
	default:
		err = fmt.Errorf("no such step")
	}
	return err
}

func hang() { time.Sleep(time.Hour) }

// exchange goes round twice, since a key that is put again must take the new
// value on hosts that have seen the old one.
func (c *client) exchange() error {
	size, err := strconv.Atoi(os.Getenv("PMI_SIZE"))
	if err != nil {
		return fmt.Errorf("PMI_SIZE: %w", err)
	}
	for round := range 2 {
		value := func(rank int) string { return fmt.Sprintf("round=%d#rank$[%d]", round, rank) }
		if _, err := c.call(fmt.Sprintf("cmd=put kvsname=KVS key=-k/%d value=%s", rank, value(rank)), "rc"); err != nil {
			return err
		}
		if err := c.take("barrier"); err != nil {
			return err
		}
		for peer := range size {
			got, err := c.call(fmt.Sprintf("cmd=get kvsname=KVS key=-k/%d", peer), "value")
			if err != nil {
				return err
			}
			if got != value(peer) {
				return fmt.Errorf("got %q, want %q", got, value(peer))
			}
		}
		if err := c.take("barrier"); err != nil {
			return err
		}
	}
	return nil
}

func (c *client) send(line string) error {
	_, err := c.socket.WriteString(strings.Replace(line, "KVS", c.kvs, 1) + "\n")
	return err
}

func (c *client) ask(line string) (string, error) {
	if err := c.send(line); err != nil {
		return "", err
	}
	return c.replies.ReadString('\n')
}

// call makes a request that must succeed, and returns a field of the reply.
func (c *client) call(line, field string) (string, error) {
	reply, err := c.ask(line)
	if err != nil {
		return "", err
	}
	fields := make(map[string]string)
	for word := range strings.FieldsSeq(reply) {
		key, value, _ := strings.Cut(word, "=")
		fields[key] = value
	}
	if rc, ok := fields["rc"]; ok && rc != "0" || fields[field] == "" {
		return "", fmt.Errorf("%q was answered with %q", line, reply)
	}
	return fields[field], nil
}
