package exception

import "testing"

func TestWorkersOwnMessageStandsForItsTraceback(t *testing.T) {
	const caught = "Caught KeyError in DataLoader worker process 0"
	for message, want := range map[string]string{
		caught + ".\nOriginal " + frames + "KeyError: 'no label'": caught + ": 'no label'",
		caught + ".\nOriginal " + frames + "KeyError":             caught + ".\nOriginal " + frames + "KeyError",
		"two\nlines": "two\nlines",
	} {
		if got := Unquoted(Find(frames + "KeyError: " + message + "\n")); got != want {
			t.Errorf("got %q, want %q", got, want)
		}
	}
}
