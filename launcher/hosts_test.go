package launcher

import (
	"slices"
	"strings"
	"testing"

	"github.com/golaunch/golaunch/internal/testenv"
)

func init() { testenv.NoNameServer() }

func TestAListChoosesFromOtherHosts(t *testing.T) {
	from := []Host{{Name: "ash", User: "kim", Port: 2222, Slots: 4}, {Name: "elm", Slots: 2, MaxSlots: 3}, {Name: "fir", Slots: 1}}
	hosts, missing, err := ChooseHosts("ELM:8,oak,ash", from)
	want := []Host{{Name: "elm", Slots: 3, MaxSlots: 3}, {Name: "oak", Slots: 1}, from[0]}
	if err != nil || !slices.Equal(hosts, want) || !slices.Equal(missing, []string{"oak"}) {
		t.Errorf("got %+v without %q, %v; want %+v without oak", hosts, missing, err, want)
	}
	for _, list := range []string{"ash:lots", "ash:0"} {
		if _, _, err := ChooseHosts(list, from); err == nil || !strings.Contains(err.Error(), list) {
			t.Errorf("%s: the error is %v", list, err)
		}
	}
}
