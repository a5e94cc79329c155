package main

import (
	"context"
	"fmt"
	"io"
	"log/slog"
	"slices"
	"time"

	"github.com/golaunch/golaunch/internal/tail"
)

// A logHandler writes records as sentences, like the report, because warnings
// reach users who never asked for a log.
type logHandler struct {
	w      io.Writer
	level  slog.Level
	start  time.Time
	attrs  []slog.Attr
	prefix string
}

func newLogHandler(w io.Writer, level slog.Level) slog.Handler {
	return logHandler{w: w, level: level, start: time.Now()}
}

func (h logHandler) Enabled(_ context.Context, level slog.Level) bool { return level >= h.level }

func (h logHandler) Handle(_ context.Context, r slog.Record) error {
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

func (h logHandler) WithAttrs(attrs []slog.Attr) slog.Handler { return h.with(attrs...) }

func (h logHandler) WithGroup(name string) slog.Handler {
	h.prefix += name + "."
	return h
}

func (h logHandler) with(attrs ...slog.Attr) logHandler {
	h.attrs = slices.Clip(h.attrs)
	for _, a := range attrs {
		h.attrs = append(h.attrs, slog.Attr{Key: h.prefix + a.Key, Value: a.Value.Resolve()})
	}
	return h
}
