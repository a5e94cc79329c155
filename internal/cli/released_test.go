package cli

import (
	"fmt"
	"strings"
	"testing"

	"github.com/golaunch/golaunch/internal/released"
)

// A refused flag has no facts, and one that is only accepted has fewer than one
// that acts. So a flag can move up those steps, but not down.
func TestReleasedFlagsStillWork(t *testing.T) {
	present := released.Surface{}
	for name, f := range flagsByName() {
		present.Add(dashed(name))
		if f.refusal != "" {
			continue
		}
		present.Add(dashed(name), fmt.Sprint("values=", len(strings.Fields(f.value))))
		if f.set != nil {
			present.Add(dashed(name), "acts")
		}
		for _, choice := range f.choices {
			present.Add(dashed(name), "choice="+choice)
		}
	}
	released.Check(t, "flags", present)
}

func TestReleasedVariablesStillStandForFlags(t *testing.T) {
	present := released.Surface{}
	for f := range allFlags {
		if f.set == nil || f.refusal != "" {
			continue
		}
		for name := range strings.FieldsSeq(f.env) {
			present.Add(name)
			for spelling := range strings.FieldsSeq(f.names) {
				present.Add(name, dashed(spelling))
			}
		}
	}
	released.Check(t, "flag-variables", present)
}
