package api_test

import (
	"fmt"
	"go/types"
	"slices"
	"strings"
)

// features returns one line for each thing in a package that a program may rely
// on. A compatible change only adds lines; any other also takes one away.
func features(pkg *types.Package) []string {
	l := lister{pkg: pkg}
	for _, name := range pkg.Scope().Names() {
		if object := pkg.Scope().Lookup(name); object.Exported() {
			l.object(object)
		}
	}
	slices.Sort(l.lines)
	return l.lines
}

type lister struct {
	pkg   *types.Package
	lines []string
}

func (l *lister) add(format string, args ...any) {
	l.lines = append(l.lines, relative(l.pkg)+": "+fmt.Sprintf(format, args...))
}

func relative(pkg *types.Package) string { return strings.TrimPrefix(pkg.Path(), module+"/") }

func (l *lister) object(object types.Object) {
	switch object := object.(type) {
	case *types.Const:
		l.add("const %s %s = %s", object.Name(), l.spell(object.Type()), object.Val().ExactString())
	case *types.Var:
		l.add("var %s %s", object.Name(), l.spell(object.Type()))
	case *types.Func:
		l.add("func %s%s%s", object.Name(), l.typeParams(object.Signature().TypeParams()), l.signature(object.Signature()))
	case *types.TypeName:
		if object.IsAlias() {
			l.add("type %s = %s", object.Name(), l.spell(types.Unalias(object.Type())))
		} else {
			l.named(object.Type().(*types.Named))
		}
	}
}

func (l *lister) named(t *types.Named) {
	name := t.Obj().Name()
	head := "type " + name + l.typeParams(t.TypeParams())
	switch under := t.Underlying().(type) {
	case *types.Interface:
		// All on one line, since a new method breaks those who implement it.
		var parts []string
		for method := range under.Methods() {
			parts = append(parts, method.Name()+l.signature(method.Signature()))
		}
		if !under.IsMethodSet() {
			for embedded := range under.EmbeddedTypes() {
				parts = append(parts, l.spell(embedded))
			}
		}
		l.add("%s interface{ %s }", head, strings.Join(parts, "; "))
		return
	case *types.Struct:
		l.add("%s struct", head)
		if l.fields(name, under) && types.Comparable(t) {
			l.add("type %s is comparable", name)
		}
	default:
		l.add("%s %s", head, l.spell(under))
	}

	ofValue := types.NewMethodSet(t)
	for selection := range types.NewMethodSet(types.NewPointer(t)).Methods() {
		method, receiver := selection.Obj().(*types.Func), "*"+name
		if ofValue.Lookup(method.Pkg(), method.Name()) != nil {
			receiver = name
		}
		if method.Exported() {
			l.add("method (%s) %s%s", receiver, method.Name(), l.signature(method.Signature()))
		}
	}
}

// fields lists the exported fields, and reports whether there are no others.
func (l *lister) fields(owner string, s *types.Struct) (plain bool) {
	plain = true
	for i := range s.NumFields() {
		switch field := s.Field(i); {
		case !field.Exported():
			plain = false
		case field.Embedded():
			l.add("field %s embeds %s", owner, l.spell(field.Type()))
		default:
			l.add("field %s", strings.TrimSpace(owner+"."+field.Name()+" "+l.spell(field.Type())+" "+s.Tag(i)))
		}
	}
	return plain
}

func (l *lister) typeParams(list *types.TypeParamList) string {
	if list.Len() == 0 {
		return ""
	}
	var params []string
	for param := range list.TypeParams() {
		params = append(params, param.Obj().Name()+" "+l.spell(param.Constraint()))
	}
	return "[" + strings.Join(params, ", ") + "]"
}

// signature leaves out the names of parameters, which callers cannot rely on.
func (l *lister) signature(s *types.Signature) string {
	unnamed := func(tuple *types.Tuple) *types.Tuple {
		var vars []*types.Var
		for v := range tuple.Variables() {
			vars = append(vars, types.NewParam(0, nil, "", v.Type()))
		}
		return types.NewTuple(vars...)
	}
	bare := types.NewSignatureType(nil, nil, nil, unnamed(s.Params()), unnamed(s.Results()), s.Variadic())
	return strings.TrimPrefix(l.qualified(bare), "func")
}

func (l *lister) spell(t types.Type) string {
	if s, ok := t.(*types.Signature); ok {
		return "func" + l.signature(s)
	}
	return l.qualified(t)
}

func (l *lister) qualified(t types.Type) string {
	return types.TypeString(t, func(other *types.Package) string {
		if other == l.pkg {
			return ""
		}
		return relative(other)
	})
}
