package terminal

import (
	"bytes"
	"io"
	"strings"
	"testing"
)

func TestOnlyOurOwnKeysAreTakenOut(t *testing.T) {
	for keys, want := range map[string][2]string{
		"qz\x03":     {"qz\x03", ""},
		"a\x1dqb":    {"ab", "q"},
		"\x1dz\x1dq": {"", "zq"},
		"\x1d\x1dq":  {"\x1dq", ""},
		"\x1dx":      {"\x1dx", ""},
	} {
		if theirs, ours := new(escaper).filter([]byte(keys)); [2]string{string(theirs), string(ours)} != want {
			t.Errorf("%q gave %q and %q, want %q", keys, theirs, ours, want)
		}
	}
}

func FuzzDoubledEscapesPassHoweverTheyAreCut(f *testing.F) {
	f.Add([]byte("a\x1dq\x1d\x1dz"), uint(2))
	f.Fuzz(func(t *testing.T, want []byte, at uint) {
		keys := bytes.ReplaceAll(want, []byte{escape}, []byte{escape, escape})
		at %= uint(len(keys) + 1)
		var e escaper
		first, ours := e.filter(keys[:at])
		second, more := e.filter(keys[at:])
		if got := append(first, second...); !bytes.Equal(got, want) || len(ours)+len(more) > 0 {
			t.Errorf("%q gave %q, and %q for us", keys, got, append(ours, more...))
		}
	})
}

func TestOthersWriteAboveThePrompt(t *testing.T) {
	const erase = "\r\x1b[K"
	for _, test := range []struct {
		writes []string // those of others start with |
		want   string
	}{
		{[]string{"a\r\n", "|b\n"}, "a\nb\n"},
		{[]string{"a\r", "\nb\nc"}, "a\r\nb\vc"},
		{[]string{"> ", "x", "|b\n", "y"}, "> x" + erase + "b\n> xy"},
		{[]string{"> ", "|50%", "|!\n"}, "> " + erase + "50%!\n> "},
		{[]string{"> ", "|50%", "x"}, "> " + erase + "50%\n> x"},
		{[]string{"0123456789", "|b\n", "x"}, "0123456789\nb\nx"},
		{[]string{"> ", "\x1b[H\x1b[2J> ", "|b\n"}, "> \x1b[H\x1b[2J> " + erase + "b\n> "},
		{[]string{"\x1b[6n", "|b\n"}, "\x1b[6n\nb\n"},
		{[]string{"\x1b[20A> ", "|b\n", "|c\n"}, "\x1b[20A> \nb\nc\n"},
		{[]string{"> ", "|\r1%", "x", "|\r2%"}, "> x"},
		{[]string{"> \r", "|\r1%"}, "> \r" + erase + "\r1%"},
		{[]string{"> ", "|\r1%\x1b[A"}, "> " + erase + "\r1%\x1b[A"},
		{[]string{"> ", "|a\n1%\r", "|2%\r", "|3%\n"}, "> " + erase + "a\n> " + erase + "\r2%\r3%\n> "},
		{[]string{"> ", "|\r1%", "c\r\n", "|\r2%"}, "> c\n\r1%\r2%"},
	} {
		var got strings.Builder
		s := &Screen{w: &got, columns: func() int { return 10 }}
		for _, text := range test.writes {
			var w io.Writer = s
			if line, ok := strings.CutPrefix(text, "|"); ok {
				w, text = s.Others(&got), line
			}
			_, _ = io.WriteString(w, text)
		}
		if got.String() != test.want {
			t.Errorf("%q gave %q, want %q", test.writes, got.String(), test.want)
		}
	}
}
