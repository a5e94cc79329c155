//go:build linux

package main

import (
	"bufio"
	"fmt"
	"io"
	"net"
	"os"
	"strconv"
	"strings"

	"github.com/golaunch/golaunch/pmi/worker"
)

// work obeys the lines of each connection.
func work() error {
	l, err := worker.Listen()
	for err == nil {
		var conn net.Conn
		if conn, err = l.Accept(); err == nil {
			go obey(conn)
		}
	}
	return err
}

// obey ignores errors, which the other end sees.
func obey(conn net.Conn) {
	defer conn.Close()
	for r := bufio.NewReaderSize(conn, blockSize); ; {
		line, err := r.ReadString('\n')
		if err != nil {
			return
		}
		command, arg, _ := strings.Cut(strings.TrimSpace(line), " ")
		size, _ := strconv.ParseInt(arg, 10, 64)
		switch command {
		case "who":
			host, _ := os.Hostname()
			fmt.Fprintf(conn, "rank %s on %s, restart %s\n", os.Getenv("GOLAUNCH_RANK"), host, os.Getenv("GOLAUNCH_RESTART"))
		case "socket":
			fmt.Fprintln(conn, os.Getenv("GOLAUNCH_SOCKET"))
		case "ping":
			_, _ = io.WriteString(conn, "pong\n")
		case "echo":
			_, _ = io.CopyN(conn, r, size)
		case "take":
			_, _ = r.Discard(int(size))
			fmt.Fprintln(conn, "taken")
		case "give":
			_ = writeRandom(conn, size)
		case "last":
			_ = writeRandom(conn, size)
			os.Exit(0)
		case "panic":
			panic(arg)
		}
	}
}
