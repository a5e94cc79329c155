// Package plainlog writes log records as sentences, like the failure report,
// because warnings reach users who never asked for a log.
package plainlog

import (
	"context"
	"fmt"
	"io"
	"log/slog"
	"slices"
	"time"

	"github.com/golaunch/golaunch/internal/tail"
)

type handler struct {
	w      io.Writer
	level  slog.Level
	start  time.Time
	attrs  []slog.Attr
	prefix string
}

// New returns a handler that writes each record of at least the given level to w
// in one call. Below the Info level, lines also show the seconds since then.
func New(w io.Writer, level slog.Level) slog.Handler {
	return handler{w: w, level: level, start: time.Now()}
}

func (h handler) Enabled(_ context.Context, level slog.Level) bool { return level >= h.level }

func (h handler) Handle(_ context.Context, r slog.Record) error {
	line := "golaunch: "
	if h.level < slog.LevelInfo {
		line += fmt.Sprintf("%.3fs ", r.Time.Sub(h.start).Seconds())
	}
	line += r.Message
	r.Attrs(func(a slog.Attr) bool {
		h = h.with(a)
		return true
	})
	cause := ""
	for _, a := range h.attrs {
		if a.Key == "error" {
			cause = ": " + a.Value.String()
		} else {
			line += " " + a.String()
		}
	}
	_, err := io.WriteString(h.w, tail.Clean(line+cause)+"\n")
	return err
}

func (h handler) WithAttrs(attrs []slog.Attr) slog.Handler { return h.with(attrs...) }

func (h handler) WithGroup(name string) slog.Handler {
	h.prefix += name + "."
	return h
}

func (h handler) with(attrs ...slog.Attr) handler {
	h.attrs = slices.Clip(h.attrs)
	for _, a := range attrs {
		h.attrs = append(h.attrs, slog.Attr{Key: h.prefix + a.Key, Value: a.Value.Resolve()})
	}
	return h
}
