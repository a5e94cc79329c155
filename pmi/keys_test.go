package pmi

import "testing"

// A host is a backend with the optional methods. It answers for the topology when told to.
type host struct {
	diary
	waiting func(path string)
}

func (h *host) TopologyFile(done func(path string)) { h.waiting = done }

func TestHydrasKeysAreAnswered(t *testing.T) {
	const found, missing = "cmd=get_result rc=0 value=", "cmd=get_result rc=-1 msg=key_not_found"
	for _, c := range []struct {
		key  string
		file string
		want string
	}{
		{key: "universeSize", want: found + "9"},
		{key: "PMI_dead_processes", want: found},
		{key: "PMI_hwloc_xmlfile", file: "/tmp/a.xml", want: found + "/tmp/a.xml"},
		{key: "PMI_hwloc_xmlfile", file: "/my tmp/a.xml", want: missing},
		{key: "PMI_hwloc_xmlfile", want: missing},
	} {
		h := new(host)
		if err := NewSession(h, h).Feed([]byte("cmd=get kvsname=job key=" + c.key + "\n")); err != nil {
			t.Fatal(err)
		}
		if h.waiting != nil {
			h.waiting(c.file)
		}
		if got := h.String(); got != c.want+"\n" {
			t.Errorf("%+v: got %q", c, got)
		}
	}
}
