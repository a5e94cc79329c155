package worker

import (
	"bufio"
	"errors"
	"fmt"
	"io"
	"os"
	"strconv"
	"strings"
)

// A conn is the client's end of a PMI-1 connection.
type conn struct {
	file     *os.File
	replies  *bufio.Scanner
	job      string
	maxValue int
}

// A refusal is a reply with a non-zero code.
type refusal string

func (r refusal) Error() string {
	return "the launcher refused: " + strings.ReplaceAll(string(r), "_", " ")
}

func handshake(file *os.File) (*conn, error) {
	c := &conn{file: file, replies: bufio.NewScanner(file)}
	if _, err := c.call("init pmi_version=1 pmi_subversion=1"); err != nil {
		return nil, err
	}
	reply, err := c.call("get_maxes")
	if err != nil {
		return nil, err
	}
	c.maxValue, _ = strconv.Atoi(reply["vallen_max"])
	if c.maxValue < 16 {
		return nil, fmt.Errorf("the launcher gave %q as its limit on values", reply["vallen_max"])
	}
	reply, err = c.call("get_my_kvsname")
	c.job = reply["kvsname"]
	return c, err
}

// call sends a command and returns the fields of its reply.
func (c *conn) call(command string) (map[string]string, error) {
	if _, err := io.WriteString(c.file, "cmd="+command+"\n"); err != nil {
		return nil, err
	}
	if !c.replies.Scan() {
		if err := c.replies.Err(); err != nil {
			return nil, err
		}
		return nil, errors.New("the launcher closed the PMI connection")
	}
	reply := make(map[string]string)
	for field := range strings.FieldsSeq(c.replies.Text()) {
		key, value, _ := strings.Cut(field, "=")
		reply[key] = value
	}
	if rc, ok := reply["rc"]; ok && rc != "0" {
		return nil, refusal(reply["msg"])
	}
	return reply, nil
}

func (c *conn) put(key, value string) error {
	_, err := c.call("put kvsname=" + c.job + " key=" + key + " value=" + value)
	return err
}

// get never returns an empty value.
func (c *conn) get(key string) (string, error) {
	reply, err := c.call("get kvsname=" + c.job + " key=" + key)
	if _, refused := errors.AsType[refusal](err); refused || err == nil && reply["value"] == "" {
		return "", ErrNotFound
	}
	return reply["value"], err
}
