package proto

import (
	"bufio"
	"crypto/sha256"
	"fmt"
	"io"
	"maps"
	"net"
	"reflect"
	"slices"
	"strings"
	"testing"

	"github.com/golaunch/golaunch/wire"
)

// writeType writes all about t that its encoding and meaning depend on.
func writeType(w io.Writer, t reflect.Type) {
	fmt.Fprintf(w, "%s %s(", t.Name(), t.Kind())
	switch t.Kind() {
	case reflect.Slice:
		writeType(w, t.Elem())
	case reflect.Struct:
		for f := range t.Fields() {
			fmt.Fprintf(w, "%s:", f.Name)
			writeType(w, f.Type)
		}
	}
	fmt.Fprint(w, ")")
}

func TestTheHandshakeCarriesTheHashOfTheMessages(t *testing.T) {
	hash := sha256.New()
	writeType(hash, reflect.TypeFor[Header]())
	for _, kind := range slices.Sorted(maps.Keys(kinds)) {
		fmt.Fprintf(hash, "\n%d ", kind)
		writeType(hash, reflect.TypeOf(kinds[kind]).Elem())
	}
	want := fmt.Sprintf("%.8x", hash.Sum(nil))

	parent, daemon := net.Pipe()
	defer parent.Close()
	go func() { _, _ = wire.Accept(daemon) }()
	greeting, err := bufio.NewReader(parent).ReadString('\n')
	if err != nil || !strings.HasSuffix(greeting, " "+want+"\n") {
		t.Errorf("the greeting is %q, %v; set schema in wire/handshake.go to %q", greeting, err, want)
	}
}
