package e2e

import (
	"bytes"
	"go/ast"
	"go/parser"
	"go/printer"
	"go/token"
	"go/types"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
)

// A released name is permanent. Add a line to the list for a new name; never change or remove one.
func TestExportedAPIEqualsTheList(t *testing.T) {
	var exported []string
	for _, pkg := range []string{"config", "drift", "reconcile", "sources"} {
		for _, path := range must(filepath.Glob("../" + pkg + "/*.go"))(t) {
			if file := must(parser.ParseFile(token.NewFileSet(), path, nil, 0))(t); !strings.HasSuffix(path, "_test.go") && ast.FileExports(file) {
				for _, declaration := range file.Decls {
					for _, line := range describe(t, declaration) {
						exported = append(exported, pkg+": "+line)
					}
				}
			}
		}
	}
	listed := strings.Split(strings.TrimSpace(string(must(os.ReadFile("testdata/api.txt"))(t))), "\n")
	for _, line := range exported {
		if !slices.Contains(listed, line) {
			t.Errorf("not in testdata/api.txt: %s", line)
		}
	}
	for _, line := range listed {
		if !slices.Contains(exported, line) {
			t.Errorf("released, but changed or gone: %s", line)
		}
	}
}

func describe(t *testing.T, declaration ast.Decl) (lines []string) {
	t.Helper()
	if function, ok := declaration.(*ast.FuncDecl); ok {
		receiver := ""
		if function.Recv != nil {
			if receiver = types.ExprString(function.Recv.List[0].Type) + "."; !ast.IsExported(strings.TrimPrefix(receiver, "*")) {
				return nil
			}
		}
		return []string{receiver + function.Name.Name + " " + types.ExprString(function.Type)}
	}
	group, _ := declaration.(*ast.GenDecl)
	for _, spec := range group.Specs {
		switch spec := spec.(type) {
		case *ast.ValueSpec:
			var text bytes.Buffer
			check(t, printer.Fprint(&text, token.NewFileSet(), spec))
			lines = append(lines, group.Tok.String()+" "+text.String())
		case *ast.TypeSpec:
			lines = append(lines, describeType(spec)...)
		}
	}
	return lines
}

func describeType(spec *ast.TypeSpec) []string {
	structure, ok := spec.Type.(*ast.StructType)
	if !ok {
		return []string{"type " + spec.Name.Name + " " + types.ExprString(spec.Type)}
	}
	lines := []string{"type " + spec.Name.Name + " struct"}
	for _, field := range structure.Fields.List {
		for _, name := range field.Names {
			line := spec.Name.Name + "." + name.Name + " " + types.ExprString(field.Type)
			if field.Tag != nil {
				line += " " + field.Tag.Value
			}
			lines = append(lines, line)
		}
	}
	return lines
}
