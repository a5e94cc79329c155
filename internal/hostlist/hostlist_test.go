package hostlist

import (
	"errors"
	"fmt"
	"io"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"
	"testing/iotest"
)

func host(name string, slots int) Host { return Host{Name: name, Slots: slots} }

func read(text string) ([]Host, error) { return Read(strings.NewReader(text)) }

func TestListsAreReadAsUsersWriteThem(t *testing.T) {
	for list, want := range map[string][]Host{
		"ash":                   {host("ash", 1)},
		"ash:4,elm":             {host("ash", 4), host("elm", 1)},
		" ash, elm\noak,":       {host("ash", 1), host("elm", 1), host("oak", 1)},
		"ash,elm,ASH:2":         {host("ash", 3), host("elm", 1)},
		"ash:0,elm":             {host("elm", 1)},
		"ash,kim@corp@ash:2":    {host("ash", 1), {Name: "ash", User: "kim@corp", Slots: 2}},
		"10.0.0.1:2":            {host("10.0.0.1", 2)},
		"fd00::1:2":             {host("fd00::1:2", 1)},
		"[fd00::1]:2,[fd00::1]": {host("fd00::1", 3)},
		"[fe80::1%eth0]:2":      {host("fe80::1%eth0", 2)},
	} {
		if got, err := Parse(list); err != nil || !slices.Equal(got, want) {
			t.Errorf("%q gave %v, %v; want %v", list, got, err, want)
		}
	}
}

func TestFilesOfOpenMPIAndHydraAreRead(t *testing.T) {
	for text, want := range map[string][]Host{
		"ash slots=4\nelm:2":                       {host("ash", 4), host("elm", 2)},
		"ash\nash\nelm\nash\n":                     {host("ash", 3), host("elm", 1)},
		"\tash  slots = 4 # big\r\n\r\n# elm\r\n":  {host("ash", 4)},
		"ash cpu=2 // big\n/* elm\n*/ oak count=3": {host("ash", 2), host("oak", 3)},
		"\xef\xbb\xbfash\n":                        {host("ash", 1)},
		"\xff\xfea\x00s\x00h\x00\r\x00\n\x00":      {host("ash", 1)},
		"ash # old\relm\r":                         {host("ash", 1), host("elm", 1)},
		"g[1-2] slots=2":                           {host("g1", 2), host("g2", 2)},
		"ash Max-Slots=4":                          {{Name: "ash", Slots: 4, MaxSlots: 4}},
		"ash slots=1 max_slots=4\nash slots=2":     {{Name: "ash", Slots: 3, MaxSlots: 6}},
		"ash user=kim port=2222\nash":              {{Name: "ash", User: "kim", Port: 2222, Slots: 1}, host("ash", 1)},
	} {
		if got, err := read(text); err != nil || !slices.Equal(got, want) {
			t.Errorf("%q gave %v, %v; want %v", text, got, err, want)
		}
	}
}

func TestMistakesAreExplained(t *testing.T) {
	for text, want := range map[string]string{
		"# nothing\n":               "names no host",
		"ash slots=0":               "0 slots",
		"ash\n\nelm slots=x":        `line 3: host "elm": slots must be a whole number`,
		"ash:-1":                    "whole number",
		"ash:":                      "whole number",
		"ash:99999999999999999999":  "whole number",
		"ash port=65536":            "port must be",
		"ash:2 slots=2":             "given twice",
		"ash slots=4 max_slots=2":   "below its 4 slots",
		"ash elm":                   `"elm" is not a setting`,
		"ash colour=red":            `"colour" is not supported`,
		":4":                        "name is missing",
		"@ash":                      "user's name is empty",
		"ash user=":                 "user's name is empty",
		"-l@ash":                    "starts with a dash",
		"kim@ash,kim@elm":           "no login has",
		"ash\n/* elm\noak":          "line 2: a /* comment",
		"ash,elm":                   "one host a line",
		"ash\ng[1-2000000]":         "line 2: ",
		"kim@":                      "name is missing",
		"-v":                        "starts with a dash",
		"ash;elm":                   "contains ';'",
		"ash\xff":                   "contains",
		"ash /* elm":                "never closed",
		strings.Repeat("a", 256):    "longer than 255",
		strings.Repeat("a", 100000): "line 1 is longer",
	} {
		if _, err := read(text); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%.40q gave the error %v; want one that says %q", text, err, want)
		}
	}
}

func TestAdviceAboutAListShowsAList(t *testing.T) {
	for _, list := range []string{"ash;elm", "ash slots=4", "ash 4", "ash,4", ",", ":4"} {
		if _, err := Parse(list); err == nil || !strings.Contains(err.Error(), "node1:2,node2:2") {
			t.Errorf("%q gave the error %v", list, err)
		}
	}
}

func TestAFileThatCannotBeReadToItsEndIsAnError(t *testing.T) {
	broken := errors.New("broken")
	if _, err := Read(io.MultiReader(strings.NewReader("ash\n"), iotest.ErrReader(broken))); !errors.Is(err, broken) {
		t.Errorf("the error is %v", err)
	}
}

func TestEverySpellingOfAListGivesTheSameHosts(t *testing.T) {
	names := []string{"ash", "elm.example.org", "node-01", "10.0.0.7", "gpu_3"}
	spellings := []string{"%s:%d\n", "%s slots=%d\r\n", "\t%s  slots = %d # note\n\n", "/* a\nb */ %s cpu=%d // note\n"}
	rng := rand.New(rand.NewPCG(1, 2))
	for range 300 {
		var want []Host
		var list, file strings.Builder
		for range 1 + rng.IntN(8) {
			h := host(names[rng.IntN(len(names))], 1+rng.IntN(64))
			fmt.Fprintf(&list, "%s:%d,", h.Name, h.Slots)
			fmt.Fprintf(&file, spellings[rng.IntN(len(spellings))], h.Name, h.Slots)
			if i := slices.IndexFunc(want, func(old Host) bool { return old.Name == h.Name }); i >= 0 {
				want[i].Slots += h.Slots
			} else {
				want = append(want, h)
			}
		}
		if got, err := Parse(list.String()); err != nil || !slices.Equal(got, want) {
			t.Fatalf("%q gave %v, %v; want %v", &list, got, err, want)
		}
		if got, err := read(file.String()); err != nil || !slices.Equal(got, want) {
			t.Fatalf("%q gave %v, %v; want %v", &file, got, err, want)
		}
	}
}

func FuzzAcceptedHostsAreUsable(f *testing.F) {
	f.Add("kim@ash:4,[::1]:2,ash")
	f.Add("ash slots=2 max_slots=4 port=22 # note\n/* elm */ ash")
	f.Fuzz(func(t *testing.T, text string) {
		for _, parse := range []func(string) ([]Host, error){Parse, read} {
			hosts, err := parse(text)
			if (err == nil) == (len(hosts) == 0) {
				t.Fatalf("got %v, %v", hosts, err)
			}
			for _, h := range hosts {
				if CheckName(h.Name) != nil || h.Slots < 1 || h.MaxSlots != 0 && h.MaxSlots < h.Slots || h.Port < 0 || h.Port > 65535 {
					t.Fatalf("accepted %+v", h)
				}
			}
		}
	})
}
