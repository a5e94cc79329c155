package proto

import (
	"encoding/binary"
	"errors"
	"fmt"
	"reflect"

	"github.com/golaunch/golaunch/wire"
)

// The codec writes a struct's fields in order, with no names. JSON would
// damage arguments that are not UTF-8, and gob is hard to implement twice.

var kindOf = func() map[reflect.Type]byte {
	m := make(map[reflect.Type]byte)
	for kind, msg := range kinds {
		m[reflect.TypeOf(msg)] = kind
	}
	return m
}()

// Kind returns the number that stands for m's type on a link.
func Kind(m Message) byte { return kindOf[reflect.TypeOf(m)] }

// GoesUp reports whether m is of a type that daemons send towards the head.
func GoesUp(m Message) bool { return Kind(m) >= firstUpward }

// A Header precedes every message.
type Header struct {
	// Session is the run that the message belongs to, counted from 1. It is 0
	// for a message about the daemon or the tree.
	Session int

	// From is the host that sent it, in a message to the head.
	From int
}

// Encode prepares m for sending. It fails only if m is too large.
func Encode(h Header, m Message) (wire.Message, error) {
	kind, payload := Marshal(h, m)
	return wire.NewMessage(kind, payload)
}

// Marshal returns the kind and the payload that [Decode] takes.
func Marshal(h Header, m Message) (kind byte, payload []byte) {
	v := reflect.ValueOf(m)
	kind, ok := kindOf[v.Type()]
	if !ok {
		panic(fmt.Sprintf("proto: %T is not a message", m))
	}
	return kind, appendValue(binary.AppendVarint(binary.AppendVarint(nil, int64(h.Session)), int64(h.From)), v.Elem())
}

func appendValue(b []byte, v reflect.Value) []byte {
	switch v.Kind() {
	case reflect.Bool:
		if v.Bool() {
			return append(b, 1)
		}
		return append(b, 0)
	case reflect.Int, reflect.Int64:
		return binary.AppendVarint(b, v.Int())
	case reflect.String:
		return append(binary.AppendUvarint(b, uint64(v.Len())), v.String()...)
	case reflect.Slice:
		b = binary.AppendUvarint(b, uint64(v.Len()))
		for i := range v.Len() {
			b = appendValue(b, v.Index(i))
		}
	case reflect.Struct:
		for i := range v.NumField() {
			b = appendValue(b, v.Field(i))
		}
	default:
		panic("proto: cannot encode " + v.Type().String())
	}
	return b
}

// Receive returns the next message on l, with the errors of [wire.Link.Receive].
func Receive(l *wire.Link) (Header, Message, error) {
	kind, payload, err := l.Receive()
	if err != nil {
		return Header{}, nil, err
	}
	return Decode(kind, payload)
}

// Decode returns the message of a kind and payload.
func Decode(kind byte, payload []byte) (Header, Message, error) {
	var h Header
	model, ok := kinds[kind]
	if !ok {
		return h, nil, fmt.Errorf("the link carried a message of unknown kind %d", kind)
	}
	v := reflect.New(reflect.TypeOf(model).Elem())
	rest, err := readValue(payload, reflect.ValueOf(&h).Elem())
	if err == nil {
		rest, err = readValue(rest, v.Elem())
	}
	if err != nil || len(rest) > 0 {
		return h, nil, fmt.Errorf("the link carried a damaged %s message", v.Elem().Type().Name())
	}
	return h, v.Interface(), nil
}

var errShort = errors.New("truncated")

func readValue(b []byte, v reflect.Value) (rest []byte, err error) {
	switch v.Kind() {
	case reflect.Bool:
		if len(b) == 0 {
			return nil, errShort
		}
		v.SetBool(b[0] != 0)
		return b[1:], nil
	case reflect.Int, reflect.Int64:
		x, n := binary.Varint(b)
		if n <= 0 {
			return nil, errShort
		}
		v.SetInt(x)
		return b[n:], nil
	case reflect.Struct:
		for i := 0; i < v.NumField() && err == nil; i++ {
			b, err = readValue(b, v.Field(i))
		}
		return b, err
	}
	count, n := binary.Uvarint(b)
	if n <= 0 || count > uint64(len(b)-n) {
		return nil, errShort
	}
	b = b[n:]
	if v.Kind() == reflect.String {
		v.SetString(string(b[:count]))
		return b[count:], nil
	}
	// Growing as elements arrive keeps a false count from allocating much.
	for i := 0; i < int(count) && err == nil; i++ {
		v.Grow(1)
		v.SetLen(i + 1)
		b, err = readValue(b, v.Index(i))
	}
	return b, err
}
