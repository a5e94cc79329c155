package launcher

import (
	"strings"
	"testing"
)

func TestHeadIsNoSpareForItselfUnderAnotherName(t *testing.T) {
	j := Command(t.Context(), "true")
	j.Hosts, j.SpareHosts, j.MaxRestarts = []Host{{Name: "localhost"}}, []Host{{Name: "127.0.0.1"}}, 1
	if _, err := j.Plan(); err == nil || !strings.Contains(err.Error(), "cannot be a spare") {
		t.Errorf("got %v, want the spare to be refused", err)
	}
}
