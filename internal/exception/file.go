package exception

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"strings"
	"syscall"

	"github.com/golaunch/golaunch/internal/tail"
)

const maxFile = 1 << 20

// ReadFile returns the exception in a rank's error file, which has our form,
//
//	{"type": "KeyError", "message": "'lr'", "stack": "..."}
//
// or torch's,
//
//	{"message": {"message": "KeyError: 'lr'", "extraInfo": {"py_callstack": "..."}}}
//
// Every field is optional. A file that is missing or empty holds no exception,
// and is no error.
func ReadFile(path string) (Exception, error) {
	// Without O_NONBLOCK, opening a FIFO waits for a writer.
	f, err := os.OpenFile(path, os.O_RDONLY|syscall.O_NONBLOCK|syscall.O_NOCTTY, 0)
	if errors.Is(err, fs.ErrNotExist) {
		return Exception{}, nil
	}
	if err != nil {
		return Exception{}, err
	}
	defer f.Close()
	info, err := f.Stat()
	if err != nil {
		return Exception{}, err
	}
	if !info.Mode().IsRegular() {
		return Exception{}, fmt.Errorf("%s is not a regular file", path)
	}
	data, err := io.ReadAll(io.LimitReader(f, maxFile+1))
	if err != nil {
		return Exception{}, err
	}
	if len(data) > maxFile {
		return Exception{}, fmt.Errorf("%s is larger than %d MiB", path, maxFile>>20)
	}
	e, err := decode(data)
	if err != nil {
		return Exception{}, fmt.Errorf("%s: %w", path, err)
	}
	return Exception{clean(e.Type), clean(e.Message), clean(e.Stack)}.bounded(), nil
}

func clean(text string) string { return strings.TrimRight(tail.Clean(text), " \t\n") }

func decode(data []byte) (Exception, error) {
	data = bytes.TrimPrefix(data, []byte("\uFEFF"))
	if len(bytes.TrimSpace(data)) == 0 {
		return Exception{}, nil
	}
	var own struct {
		Type    string `json:"type"`
		Message any    `json:"message"`
		Stack   string `json:"stack"`
	}
	if err := json.Unmarshal(data, &own); err != nil {
		return Exception{}, explain(err)
	}
	e := Exception{Type: own.Type, Stack: own.Stack}
	switch message := own.Message.(type) {
	case nil:
	case string:
		e.Message = message
	case map[string]any:
		return decodeTorch(data)
	default:
		return Exception{}, errors.New(`"message" is not a string`)
	}
	// Torch may write a plain string too. Without a type of its own, only the
	// name tells "KeyError: 'lr'" from "config: no such key".
	if name, message, ok := cutType(e.Message); ok && e.Type == "" && isErrorName(name) {
		e.Type, e.Message = name, message
	}
	return e, nil
}

func decodeTorch(data []byte) (Exception, error) {
	var torch struct {
		Message struct {
			Message   string `json:"message"`
			ExtraInfo struct {
				Stack string `json:"py_callstack"`
			} `json:"extraInfo"`
		} `json:"message"`
	}
	if err := json.Unmarshal(data, &torch); err != nil {
		return Exception{}, explain(err)
	}
	e := Exception{Message: torch.Message.Message, Stack: torch.Message.ExtraInfo.Stack}
	if name, message, ok := cutType(e.Message); ok {
		e.Type, e.Message = name, message
	}
	return e, nil
}

// explain words an error of the decoder for someone who knows no Go types.
func explain(err error) error {
	mismatch, ok := errors.AsType[*json.UnmarshalTypeError](err)
	switch {
	case !ok:
		return fmt.Errorf("not valid JSON: %w", err)
	case mismatch.Field == "":
		return fmt.Errorf("a JSON %s is not an object", mismatch.Value)
	}
	return fmt.Errorf("%q cannot be a JSON %s", mismatch.Field, mismatch.Value)
}

func isErrorName(name string) bool {
	return strings.HasSuffix(name, "Error") || strings.HasSuffix(name, "Exception")
}
