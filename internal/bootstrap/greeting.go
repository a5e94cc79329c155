package bootstrap

import (
	"errors"
	"fmt"
	"io"
)

// Greeting goes before a script that is run by a program we know nothing of.
// It checks that bytes reach the script, and unchanged. The shell's read takes
// one byte at a time, so it leaves the rest of the input alone.
const Greeting = `if [ -t 0 ]; then gl_heard=terminal; else read -r gl_heard; fi; ` +
	`echo "golaunch"-boot: "heard $gl_heard"; [ "$gl_heard" = hello ] || exit 1; `

// Greet is the other half of [Greeting]. Like Boot, it reads nothing beyond
// its answer, and has no time limit.
func Greet(conn io.ReadWriter) error {
	_, _ = io.WriteString(conn, "hello\n") // if nothing reads this, the answer says why
	line, err := (&lineReader{r: conn}).next()
	switch {
	case err != nil:
		return err
	case line == "heard hello":
		return nil
	case line == "heard ":
		return errors.New("standard input does not reach the host; kubectl exec and docker exec need -i, ssh must not have -n, and start-up files must not read it")
	case line == "heard terminal" || line == "heard terminal?": // it adds a carriage return
		return errors.New("the command gets a terminal, which would garble the daemon's messages; leave out -t")
	}
	return fmt.Errorf("standard input or output is changed on its way (%.80q came back); pass both on as they are", line)
}
