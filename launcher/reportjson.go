package launcher

import (
	"bytes"
	"encoding/json"
	"errors"

	"github.com/golaunch/golaunch/internal/words"
)

// reportVersion changes only if a field is removed or changes its meaning.
// docs/report.md describes the format, and users have it stored.
const reportVersion = 1

type reportJSON struct {
	Version  int           `json:"version"`
	ExitCode int           `json:"exit_code"`
	Cause    *failureJSON  `json:"cause"`
	Failures []failureJSON `json:"failures"`
	Attempts []failureJSON `json:"attempts,omitempty"`
	Replaced []failureJSON `json:"replaced,omitempty"`
	Ranks    []rankJSON    `json:"ranks"`
}

type failureJSON struct {
	Kind        string         `json:"kind"`
	Message     string         `json:"message"`
	Job         *int           `json:"job"`
	Rank        *int           `json:"rank"`
	Host        *string        `json:"host"`
	ExitCode    int            `json:"exit_code"`
	Signal      *string        `json:"signal"`
	Exception   *exceptionJSON `json:"exception"`
	StderrTail  string         `json:"stderr_tail"`
	Consequence bool           `json:"consequence"`
	GPUErrors   []string       `json:"gpu_errors,omitempty"`
	Stack       string         `json:"stack,omitempty"`
	NoStack     string         `json:"stack_error,omitempty"`
	CoreFile    string         `json:"core_file,omitempty"`
	CoreAdvice  string         `json:"core_advice,omitempty"`
	Hang        *Snapshot      `json:"hang"`
}

type exceptionJSON struct {
	Type    string `json:"type"`
	Message string `json:"message"`
	Stack   string `json:"stack"`
}

type rankJSON struct {
	Job       int     `json:"job"`
	Rank      int     `json:"rank"`
	ParentJob *int    `json:"parent_job"`
	Host      string  `json:"host"`
	Pid       *int    `json:"pid"`
	State     State   `json:"state"`
	ExitCode  *int    `json:"exit_code"`
	Signal    *string `json:"signal"`
	Seconds   float64 `json:"seconds"`

	Replacements int `json:"replacements,omitempty"`
}

// unless returns a pointer to v, or nil, which is null, if v equals none.
func unless[T comparable](v, none T) *T {
	if v == none {
		return nil
	}
	return &v
}

// MarshalJSON implements [json.Marshaler].
func (r *Report) MarshalJSON() ([]byte, error) {
	out := reportJSON{Version: reportVersion, ExitCode: ExitCode(r.Err), Failures: []failureJSON{}, Ranks: []rankJSON{}}
	if r.Err != nil {
		out.Cause = new(describeFailure(r.Err))
	}
	for _, err := range r.Failures {
		if many, ok := errors.AsType[hostErrors](err); ok {
			for _, e := range many {
				out.Failures = append(out.Failures, describeFailure(e))
			}
		} else {
			out.Failures = append(out.Failures, describeFailure(err))
		}
	}
	for _, err := range r.Attempts {
		out.Attempts = append(out.Attempts, describeFailure(err))
	}
	for _, err := range r.Replaced {
		out.Replaced = append(out.Replaced, describeFailure(err))
	}
	for _, res := range r.Ranks {
		k := rankJSON{
			Job: res.Job, Rank: res.Rank, Host: res.Host, Pid: unless(res.Pid, 0), State: res.State,
			ExitCode: unless(res.ExitCode, -1), Signal: unless(res.Signal, ""), Seconds: res.Runtime.Seconds(),
			Replacements: res.Replacements,
		}
		if res.Job != 0 {
			k.ParentJob = &res.Parent
		}
		out.Ranks = append(out.Ranks, k)
	}
	return marshalLine(out)
}

// marshalLine leaves the angle brackets of C++ types and stacks readable.
func marshalLine(v any) ([]byte, error) {
	var line bytes.Buffer
	enc := json.NewEncoder(&line)
	enc.SetEscapeHTML(false)
	err := enc.Encode(v)
	return line.Bytes(), err
}

func describeFailure(err error) failureJSON {
	f := failureJSON{Kind: "launcher", Message: words.Printable(err.Error()), ExitCode: ExitCode(err)}
	if e, ok := errors.AsType[*RankError](err); ok {
		f.Kind, f.Job, f.Rank, f.Host, f.Signal = string(e.Kind), &e.Job, &e.Rank, &e.Host, unless(e.Signal, "")
		f.Exception = unless(exceptionJSON(e.Exception), exceptionJSON{})
		f.StderrTail, f.Consequence, f.GPUErrors = e.Stderr, e.Consequence, e.GPUErrors
		f.Stack, f.NoStack, f.CoreFile, f.CoreAdvice = e.Stack, e.NoStack, e.CoreFile, e.coreAdvice
	} else if e, ok := errors.AsType[*HostError](err); ok {
		f.Kind, f.Host = "host", &e.Host
	} else if e, ok := errors.AsType[*StopError](err); ok {
		f.Kind, f.Signal = "stop", new(words.Signal(e.Signal))
	} else if _, ok := errors.AsType[*OutputError](err); ok {
		f.Kind = "output"
	} else if errors.Is(err, ErrTimeout) {
		f.Kind = "timeout"
		if e, ok := errors.AsType[*HangError](err); ok {
			f.Hang = e.Snapshot
		}
	}
	return f
}
