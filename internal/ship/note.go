package ship

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"sync"

	"github.com/golaunch/golaunch/internal/words"
)

// A note is a file in the folder of results that says where on the hosts they are.
// It is written at the launch, so that it is there if the head is killed.
type note struct {
	path string

	mu         sync.Mutex
	begun      bool
	madeFolder bool
}

const noteHeading = "These folders hold results that have not been collected. If their job has ended, copy what you need and remove them.\n"

func noteLine(host, dir string) string { return words.Printable(host+":"+dir) + "\n" }

func (n *note) add(line string) error {
	n.mu.Lock()
	defer n.mu.Unlock()
	if folder := filepath.Dir(n.path); !n.begun {
		n.madeFolder = !exists(folder)
		if err := os.MkdirAll(folder, 0o777); err != nil {
			return err
		}
		line = noteHeading + line
	}
	f, err := os.OpenFile(n.path, os.O_WRONLY|os.O_CREATE|os.O_APPEND, 0o666)
	if err != nil {
		return err
	}
	n.begun = true
	_, err = fmt.Fprint(f, line)
	return errors.Join(err, f.Close())
}

// end leaves only these lines in a note that was begun, and without any removes it.
func (n *note) end(lines string) error {
	n.mu.Lock()
	defer n.mu.Unlock()
	switch {
	case !n.begun:
		return nil
	case lines != "":
		return os.WriteFile(n.path, []byte(noteHeading+lines), 0o666)
	}
	if err := os.Remove(n.path); err != nil && !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	if n.madeFolder {
		_ = os.Remove(filepath.Dir(n.path)) // if it is empty
	}
	return nil
}
