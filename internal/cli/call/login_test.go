package call

import (
	"encoding/json"
	"slices"
	"testing"

	"github.com/golaunch/golaunch/internal/sshlogin"
	"github.com/golaunch/golaunch/launcher"
)

// The call has no SSH client, so a step that got past the list would panic.
func TestCallerTakesNoStepForAHostThatItHasNotListed(t *testing.T) {
	c := new(Call)
	c.SignFor([]launcher.Host{{Name: "node1", Slots: 4}})
	for _, step := range []loginStep{
		{Target: sshlogin.Target{Host: "node2"}},
		{Target: sshlogin.Target{Host: "node1", User: "root"}},
		{Target: sshlogin.Target{Host: "node1", Port: 2222}},
		{Target: sshlogin.Target{Host: "node1"}, Key: []byte("with no grant")},
		{Target: sshlogin.Target{Host: "node1"}, Data: []byte("with no grant")},
	} {
		if reply := c.signer.take(t.Context(), &step); !reply.Unlisted || reply.Keys != nil {
			t.Errorf("%+v was answered with %+v", step, reply)
		}
	}
}

func FuzzListKeepsEveryByte(f *testing.F) {
	f.Add("caf\xe9", "")
	f.Fuzz(func(t *testing.T, a, b string) {
		var got List
		text, err := json.Marshal(List{a, b})
		if err != nil || json.Unmarshal(text, &got) != nil || !slices.Equal(got, List{a, b}) {
			t.Errorf("%q and %q became %q, %v", a, b, got, err)
		}
	})
}
