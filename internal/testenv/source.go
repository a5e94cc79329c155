package testenv

import (
	"go/ast"
	"go/parser"
	"go/token"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"testing"
)

// Root returns the folder of the module, which must hold the working directory.
func Root(t testing.TB) string {
	t.Helper()
	dir, err := os.Getwd()
	for ; err == nil && dir != filepath.Dir(dir); dir = filepath.Dir(dir) {
		if _, err := os.Stat(filepath.Join(dir, "go.mod")); err == nil {
			return dir
		}
	}
	t.Fatalf("found no go.mod above the working directory: %v", err)
	return ""
}

// notProduct lists the folders whose code users do not run.
var notProduct = []string{"docs", "examples", "test", "internal/released", "internal/testenv"}

// InspectProduct calls visit with each node of the Go code that users run, for
// all platforms and build tags. The position's file name is relative to [Root].
func InspectProduct(t testing.TB, visit func(token.Position, ast.Node)) {
	t.Helper()
	root, files := os.DirFS(Root(t)), token.NewFileSet()
	err := fs.WalkDir(root, ".", func(path string, entry fs.DirEntry, err error) error {
		if err != nil || path == "." {
			return err
		}
		if name := entry.Name(); entry.IsDir() && (name[0] == '.' || name == "testdata" || slices.Contains(notProduct, path)) {
			return fs.SkipDir
		}
		if !strings.HasSuffix(path, ".go") || strings.HasSuffix(path, "_test.go") {
			return nil
		}
		text, err := fs.ReadFile(root, path)
		if err != nil {
			return err
		}
		file, err := parser.ParseFile(files, path, text, parser.SkipObjectResolution)
		if err != nil {
			return err
		}
		for node := range ast.Preorder(file) {
			visit(files.Position(node.Pos()), node)
		}
		return nil
	})
	if err != nil {
		t.Fatal(err)
	}
}

// Literal returns the value of a string literal, or "" for any other node.
func Literal(node ast.Node) string {
	lit, ok := node.(*ast.BasicLit)
	if !ok || lit.Kind != token.STRING {
		return ""
	}
	value, _ := strconv.Unquote(lit.Value) // the parser has accepted it
	return value
}
