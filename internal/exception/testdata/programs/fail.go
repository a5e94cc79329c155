// Fails in the way that its argument names.
package main

import (
	"errors"
	"log"
	"net"
	"os"
)

func main() {
	switch os.Args[1] {
	case "index":
		println(os.Args[len(os.Args)+1])
	case "nil":
		var p *int
		println(*p)
	case "lines":
		panic(errors.Join(errors.New("no mesh"), errors.New("no solver")))
	case "again":
		defer func() { panic("second") }()
		panic("first")
	case "deadlock":
		select {}
	case "reset":
		l, _ := net.Listen("tcp", "127.0.0.1:0")
		c, _ := net.Dial("tcp", l.Addr().String())
		peer, _ := l.Accept()
		peer.(*net.TCPConn).SetLinger(0)
		peer.Close()
		_, err := c.Read(make([]byte, 1))
		log.Fatal(err)
	}
}
