package proto

import (
	"bytes"
	"encoding/binary"
	"maps"
	"math/rand/v2"
	"reflect"
	"runtime"
	"slices"
	"strings"
	"testing"

	"github.com/golaunch/golaunch/wire"
)

// randomize fills v. It leaves empty slices nil, as decoding does.
func randomize(rng *rand.Rand, v reflect.Value) {
	switch {
	case v.Kind() == reflect.Bool:
		v.SetBool(rng.IntN(2) == 0)
	case v.CanInt():
		v.SetInt(int64(rng.Uint64()) >> rng.IntN(64))
	case v.CanUint():
		v.SetUint(rng.Uint64() >> rng.IntN(64))
	case v.Kind() == reflect.String:
		text := make([]byte, rng.IntN(1<<rng.IntN(9)))
		for i := range text {
			text[i] = byte(rng.Uint32())
		}
		v.SetString(string(text))
	case v.Kind() == reflect.Slice:
		for i := range rng.IntN(4) {
			v.Set(reflect.Append(v, reflect.Zero(v.Type().Elem())))
			randomize(rng, v.Index(i))
		}
	case v.Kind() == reflect.Struct:
		for i := range v.NumField() {
			randomize(rng, v.Field(i))
		}
	default:
		panic("teach randomize to fill a " + v.Type().String())
	}
}

// samples returns n messages of every kind, the same each time.
func samples(n int) []Message {
	var all []Message
	for _, kind := range slices.Sorted(maps.Keys(kinds)) {
		rng := rand.New(rand.NewPCG(1, uint64(kind)))
		for range n {
			v := reflect.New(reflect.TypeOf(kinds[kind]).Elem())
			randomize(rng, v.Elem())
			all = append(all, v.Interface())
		}
	}
	return all
}

func TestEveryKindOfMessageSurvivesARoundTrip(t *testing.T) {
	if len(kindOf) != len(kinds) {
		t.Error("two kinds share a type")
	}
	for _, m := range samples(100) {
		if h, got, err := Decode(Marshal(Header{3, 4}, m)); err != nil || h != (Header{3, 4}) || !reflect.DeepEqual(got, m) {
			t.Fatalf("%#v came back as %#v, %v", m, got, err)
		}
	}
}

func TestACutOrPaddedMessageIsRefusedByName(t *testing.T) {
	for _, m := range samples(3) {
		kind, payload := Marshal(Header{}, m)
		name := reflect.TypeOf(m).Elem().Name()
		padded := append(payload, 0)
		for n := range len(padded) + 1 {
			if _, _, err := Decode(kind, padded[:n]); n != len(payload) && (err == nil || !strings.Contains(err.Error(), name)) {
				t.Fatalf("%d bytes of a %s of %d gave the error %v", n, name, len(payload), err)
			}
		}
	}
}

func TestFieldsAreEncodedInOrderWithoutNames(t *testing.T) {
	type record struct {
		Flag  bool
		Count int
		Names []string
	}
	got := appendValue(nil, reflect.ValueOf(record{true, -2, []string{"a\xff", ""}}))
	if want := []byte{1, 3, 2, 2, 'a', 0xff, 0}; !bytes.Equal(got, want) {
		t.Errorf("got % x, want % x", got, want)
	}
}

func TestADecodedMessageOutlivesTheLinksBuffer(t *testing.T) {
	for _, m := range samples(10) {
		kind, payload := Marshal(Header{}, m)
		_, got, _ := Decode(kind, payload)
		if clear(payload); !reflect.DeepEqual(got, m) {
			t.Fatalf("a %T points into its payload", m)
		}
	}
}

func TestAnUnknownKindIsAnError(t *testing.T) {
	if _, _, err := Decode(0, nil); err == nil {
		t.Error("kind 0 was accepted")
	}
}

func TestAFalseCountAllocatesLittle(t *testing.T) {
	const count = 1 << 20
	payload := append(binary.AppendUvarint(nil, count), bytes.Repeat([]byte{0xff}, count)...)
	var before, after runtime.MemStats
	runtime.ReadMemStats(&before)
	_, err := readValue(payload, reflect.ValueOf(new([]Entry)).Elem())
	runtime.ReadMemStats(&after)
	if used := after.TotalAlloc - before.TotalAlloc; err == nil || used > count {
		t.Errorf("decoding allocated %d bytes and returned %v", used, err)
	}
}

func TestSharesKeepEveryEntryAndFitTheLink(t *testing.T) {
	value := strings.Repeat("v", 16<<10)
	entries := make([]Entry, wire.MaxMessage/len(value)+1)
	for i := range entries {
		entries[i] = Entry{Job: i, Key: "k", Value: value}
	}
	if _, err := Encode(Header{}, &Share{Entries: entries}); err == nil {
		t.Error("an oversized message was encoded")
	}
	var got []Entry
	for _, s := range Shares("key", entries) {
		if _, err := Encode(Header{}, s); err != nil || s.Key != "key" {
			t.Fatalf("a share has the key %q and the error %v", s.Key, err)
		}
		got = append(got, s.Entries...)
	}
	if !reflect.DeepEqual(got, entries) {
		t.Errorf("%d entries became %d others", len(entries), len(got))
	}
}

func FuzzWhateverDecodesSurvivesARoundTrip(f *testing.F) {
	for _, m := range samples(1) {
		kind, payload := Marshal(Header{}, m)
		f.Add(kind, payload)
	}
	f.Fuzz(func(t *testing.T, kind byte, payload []byte) {
		_, m, err := Decode(kind, payload)
		if err != nil {
			return
		}
		if _, again, err := Decode(Marshal(Header{}, m)); err != nil || !reflect.DeepEqual(again, m) {
			t.Fatalf("%#v came back as %#v, %v", m, again, err)
		}
	})
}
