package hostlist

import (
	"os"
	"path/filepath"
	"testing"
)

func TestCopyIsReadAgainOnlyFromTheSameFile(t *testing.T) {
	path := filepath.Join(t.TempDir(), "hosts")
	for text, want := range map[string]bool{"ash\n": true, "elm\n": false, "": false} {
		if err := os.WriteFile(path, []byte(text), 0o644); err != nil {
			t.Fatal(err)
		}
		Replay([]Copy{{[]byte(path), []byte("ash\n")}}, func() {
			if got := CanReadAgain(path); got != want {
				t.Errorf("with %q on this host it is %v", text, got)
			}
		})
	}
}
