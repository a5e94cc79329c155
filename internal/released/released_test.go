package released

import (
	"go/ast"
	"go/token"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/golaunch/golaunch/internal/testenv"
)

func TestOnlyWhatIsTakenAwayIsLost(t *testing.T) {
	present := Surface{}
	present.Add("kept", "old", "new")
	present.Add("weakened", "old")
	present.Add("added")
	got := present.lost("kept old\n\nweakened old strong\ngone\n" + present.String())
	if want := []string{"weakened old strong", "gone"}; !slices.Equal(got, want) {
		t.Errorf("lost %q, want %q", got, want)
	}
}

// These are the variables that stand for no flag. Many act only under a
// scheduler or with some ssh config, so the test looks at the source: for a name
// that is looked up, or that is in one of the schedulers' tables.
func TestReleasedVariablesAreStillRead(t *testing.T) {
	isVariable := regexp.MustCompile(`^[A-Z][A-Z0-9_]*[A-Z0-9]$`).MatchString
	isLookup := regexp.MustCompile(`(?i)^(getenv|lookup(env)?)$`).MatchString
	present := Surface{}
	testenv.InspectProduct(t, func(at token.Position, node ast.Node) {
		var candidates []ast.Node
		if strings.HasPrefix(at.Filename, "internal/scheduler/") {
			candidates = append(candidates, node)
		} else if call, ok := node.(*ast.CallExpr); ok && isLookup(funcName(call)) {
			for _, arg := range call.Args {
				candidates = append(candidates, arg)
			}
		}
		for _, candidate := range candidates {
			if name := testenv.Literal(candidate); isVariable(name) {
				present.Add(name)
			}
		}
	})
	Check(t, "other-variables", present)
}

func funcName(call *ast.CallExpr) string {
	switch f := call.Fun.(type) {
	case *ast.Ident:
		return f.Name
	case *ast.SelectorExpr:
		return f.Sel.Name
	}
	return ""
}
