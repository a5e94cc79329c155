package rankenv

import (
	"fmt"
	"path/filepath"
	"slices"
	"strings"
)

// CrashLibrary is the name of the file that holds package crash's signal handler.
const CrashLibrary = "libgolaunch-crash.so"

const (
	crashVar   = "GOLAUNCH_CRASH"
	preloadVar = "LD_PRELOAD"

	// With this option on, AddressSanitizer refuses to start behind a preloaded library.
	sanitizerVar, linkOrder = "ASAN_OPTIONS", "verify_asan_link_order"
)

// WithCrashHandler changes env so that programs load the handler from a path,
// and give a ticket to the socket at an abstract address when they crash.
func WithCrashHandler(env []string, path, address string, ticket int) []string {
	env = withoutCrashHandler(env) // a spawning rank may have passed on its own
	if others, _ := Lookup(env, preloadVar); others != "" {
		path = others + ":" + path // a sanitizer must stay first
	}
	// The handler asks for this too, but yields to a program with defaults of its own.
	if options, _ := Lookup(env, sanitizerVar); !strings.Contains(options, linkOrder) {
		env = Set(env, sanitizerVar, strings.TrimSuffix(linkOrder+"=0:"+options, ":"))
	}
	return append(Set(env, preloadVar, path), fmt.Sprintf("%s=%d%s", crashVar, ticket, address))
}

// withoutCrashHandler takes the handler out of env, since other hosts lack its file.
func withoutCrashHandler(env []string) []string {
	env = slices.DeleteFunc(env, func(pair string) bool { return nameOf(pair) == crashVar })
	list, _ := Lookup(env, preloadVar)
	if !strings.Contains(list, CrashLibrary) {
		return env
	}
	env = slices.DeleteFunc(env, func(pair string) bool { return nameOf(pair) == preloadVar })
	paths := strings.FieldsFunc(list, func(r rune) bool { return r == ':' || r == ' ' })
	paths = slices.DeleteFunc(paths, func(path string) bool { return filepath.Base(path) == CrashLibrary })
	if len(paths) > 0 {
		env = append(env, preloadVar+"="+strings.Join(paths, ":"))
	}
	return env
}
