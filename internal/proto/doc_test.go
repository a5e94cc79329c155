package proto

import (
	"fmt"
	"os"
	"reflect"
	"strings"
	"testing"
)

// describe returns a struct's fields as docs/wire.md lists them, and adds the
// structs among them to nested.
func describe(t reflect.Type, nested map[reflect.Type]bool) string {
	var fields []string
	for f := range t.Fields() {
		elem, prefix := f.Type, ""
		for elem.Kind() == reflect.Slice {
			elem, prefix = elem.Elem(), prefix+"[]"
		}
		name := strings.TrimSuffix(elem.Kind().String(), "64")
		if elem.Kind() == reflect.Struct {
			name, nested[elem] = elem.Name(), true
			describe(elem, nested)
		}
		if f.Anonymous || f.Name == prefix+name {
			fields = append(fields, name)
		} else {
			fields = append(fields, f.Name+" "+prefix+name)
		}
	}
	return strings.Join(fields, ", ")
}

func TestTheSpecificationListsEveryField(t *testing.T) {
	doc, err := os.ReadFile("../../docs/wire.md")
	if err != nil {
		t.Fatal(err)
	}
	want := func(row string) {
		if !strings.Contains(string(doc), "\n"+row) {
			t.Errorf("docs/wire.md lacks the row\n%s", row)
		}
	}
	nested := make(map[reflect.Type]bool)
	for kind, m := range kinds {
		typ := reflect.TypeOf(m).Elem()
		want(fmt.Sprintf("| %d | %s | %s |", kind, typ.Name(), describe(typ, nested)))
	}
	for typ := range nested {
		if _, isMessage := kindOf[reflect.PointerTo(typ)]; !isMessage {
			want(fmt.Sprintf("| %s | %s |", typ.Name(), describe(typ, map[reflect.Type]bool{})))
		}
	}
}
