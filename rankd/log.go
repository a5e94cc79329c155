package rankd

import (
	"context"
	"log/slog"
	"slices"

	"github.com/golaunch/golaunch/internal/proto"
)

// A logHandler sends records to the head, whose logger decides what to show.
type logHandler struct {
	d      *daemon
	attrs  []string
	prefix string
}

func (h *logHandler) Enabled(_ context.Context, level slog.Level) bool {
	return h.d.Debug || level >= slog.LevelInfo
}

func (h *logHandler) Handle(_ context.Context, r slog.Record) error {
	all := h.with(slices.Collect(r.Attrs))
	h.d.relay.Send(0, &proto.Log{Level: int(r.Level), Text: r.Message, Attrs: all.attrs})
	return nil
}

func (h *logHandler) WithAttrs(attrs []slog.Attr) slog.Handler { return h.with(attrs) }

func (h *logHandler) WithGroup(name string) slog.Handler {
	return &logHandler{h.d, h.attrs, h.prefix + name + "."}
}

func (h *logHandler) with(attrs []slog.Attr) *logHandler {
	next := &logHandler{h.d, slices.Clip(h.attrs), h.prefix}
	for _, a := range attrs {
		next.attrs = append(next.attrs, h.prefix+a.Key, a.Value.Resolve().String())
	}
	return next
}
