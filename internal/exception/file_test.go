package exception

import (
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"testing"
)

func readText(t *testing.T, text string) (Exception, error) {
	t.Helper()
	path := filepath.Join(t.TempDir(), "error.json")
	if err := os.WriteFile(path, []byte(text), 0o600); err != nil {
		t.Fatal(err)
	}
	return ReadFile(path)
}

var errorFiles = map[string]Exception{
	``:   {},
	`{}`: {},
	`{"type": "Diverged", "message": "step 7", "stack": "solve\nmain\n", "more": 1}`: {"Diverged", "step 7", "solve\nmain"},
	"\uFEFF" + `{"type": "Diverged"}`:                                                {Type: "Diverged"},
	`{"message": "config: no such key", "stack": null}`:                              {Message: "config: no such key"},
	`{"message": "KeyError: 'lr'"}`:                                                  {Type: "KeyError", Message: "'lr'"},
	`{"type": "Retry", "message": "KeyError: 'lr'"}`:                                 {Type: "Retry", Message: "KeyError: 'lr'"},
	`{"message": {"message": "Diverged: ", "errorCode": 1}}`:                         {Type: "Diverged"},
	`{"message": {"message": "no type here"}}`:                                       {Message: "no type here"},
	`{"type": "\u001b[31mRed", "message": "a\u0000\r\nb", "stack": "\u202ec"}`:       {"Red", "a\nb", "c"},
}

func TestErrorFilesAreReadInOurFormAndTorchs(t *testing.T) {
	for text, want := range errorFiles {
		if got, err := readText(t, text); got != want || err != nil {
			t.Errorf("%s: got %q, %v, want %q", text, got, err, want)
		}
	}
}

func TestTheFileThatTorchWroteGivesItsException(t *testing.T) {
	e, err := ReadFile("testdata/torch-error.json")
	if err != nil || e.Type != "KeyError" || e.Message != "'lr'" || !strings.HasPrefix(e.Stack, traceback) {
		t.Errorf("got %q, %v", e, err)
	}
}

func TestAMissingFileIsNoExceptionAndNoError(t *testing.T) {
	if e, err := ReadFile(filepath.Join(t.TempDir(), "none")); e != (Exception{}) || err != nil {
		t.Errorf("got %q, %v", e, err)
	}
}

func TestABadFileGivesAnErrorThatNamesTheCause(t *testing.T) {
	for text, want := range map[string]string{
		`KeyError`:                          "not valid JSON: invalid character 'K'",
		`{"type": "cut`:                     "not valid JSON: unexpected end",
		`{} {}`:                             "after top-level value",
		`["a"]`:                             "a JSON array is not an object",
		`{"type": 3}`:                       `"type" cannot be a JSON number`,
		`{"message": 3}`:                    `"message" is not a string`,
		`{"message": {"message": []}}`:      `"message.message" cannot be a JSON array`,
		strings.Repeat(" ", maxFile) + `{}`: "larger than 1 MiB",
	} {
		e, err := readText(t, text)
		if e != (Exception{}) || err == nil || !strings.Contains(err.Error(), want) || !strings.Contains(err.Error(), "error.json") {
			t.Errorf("%.40s: got %q, %v, want an error with the path and %q", text, e, err, want)
		}
	}
}

func TestAFIFOOrAFolderIsRefusedWithoutBlocking(t *testing.T) {
	dir := t.TempDir()
	fifo := filepath.Join(dir, "fifo")
	if err := syscall.Mkfifo(fifo, 0o600); err != nil {
		t.Fatal(err)
	}
	for _, path := range []string{fifo, dir} {
		if _, err := ReadFile(path); err == nil || !strings.Contains(err.Error(), "not a regular file") {
			t.Errorf("%s: got %v", path, err)
		}
	}
}

func TestLongPartsOfAFileLoseTheirMiddle(t *testing.T) {
	long := "first" + strings.Repeat("π", maxStack) + "last"
	e, err := readText(t, `{"type": "`+long+`", "message": "`+long+`", "stack": "`+long+`"}`)
	if err != nil {
		t.Fatal(err)
	}
	checkFit(t, e)
	if !strings.HasPrefix(e.Stack, "first") || !strings.HasSuffix(e.Stack, "last") {
		t.Error("the stack lost one of its ends")
	}
}

func FuzzReadFile(f *testing.F) {
	for text := range errorFiles {
		f.Add(text)
	}
	f.Fuzz(func(t *testing.T, text string) {
		e, err := readText(t, text)
		if err != nil && e != (Exception{}) {
			t.Errorf("got both %q and %v", e, err)
		}
		checkFit(t, e)
	})
}
