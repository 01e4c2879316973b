package inputs

import (
	"cmp"
	"maps"
	"slices"
	"strings"

	"github.com/kernelc/kernelc/cuda"
	"github.com/kernelc/kernelc/internal/base/paths"
	"github.com/kernelc/kernelc/internal/source/cpp"
)

// This file turns what a compiler was seen to do into the references of each text.

// printedIncludes returns, for each text, the #includes that the preprocessor carried out in it.
func (w *walker) printedIncludes(printed []cuda.Include) func(node) []cpp.Ref {
	type includer struct {
		file   inode
		memory string
	}
	onDisk := func(path string) includer { return includer{file: w.user.snapshot.stat(w.user.abs(path)).inode()} }
	refs := map[includer][]cpp.Ref{}
	for _, i := range printed {
		from := includer{memory: i.From}
		if !i.InMemory && (i.From != "" || w.job.File != "") {
			from = onDisk(cmp.Or(i.From, w.job.File))
		}
		refs[from] = append(refs[from], cpp.Ref{Name: i.Name, Quoted: i.Quoted, Next: i.Next})
	}
	return func(n node) []cpp.Ref {
		switch n.kind {
		case commandLine:
			return w.units[n].Refs()
		case memoryText:
			return refs[includer{memory: n.name}]
		}
		return refs[onDisk(w.pathOf(n))]
	}
}

// A trace is the paths at which a compiler looked for a file. It does not say who
// asked, or by which name. So a text counts as making the references that it
// spells out, and each path as every reference that could have led to it.
type trace struct {
	*walker
	dirs  []string // see searchDirs
	tried []string
	// unexplained are the paths that no reference which is spelled out accounts for.
	unexplained []string
}

// traceNode stands for whoever asked for a name that was looked for in the search path.
var traceNode = node{kind: builtinText, name: "the trace"}

func (w *walker) newTrace(out *cuda.Output, roots []cpp.File[node]) *trace {
	names, beside := map[string]bool{}, map[string]bool{w.normal(w.job.File): true}
	note := func(path string, unit *cpp.Unit) {
		dir, _ := split(path)
		for _, ref := range unit.Refs() {
			names[squeeze(ref.Name)] = true
			if ref.Quoted {
				beside[w.normal(paths.Join(dir, ref.Name))] = true
			}
		}
	}
	for _, root := range roots {
		note(w.pathOf(root.ID), root.Unit)
	}
	for _, path := range out.Read {
		note(path, w.user.snapshot.read(w.user.abs(path), true).unit)
	}

	t := &trace{walker: w}
	home, _ := split(w.job.File)
	for _, dir := range append([]string{w.normal(""), w.normal(home)}, t.searchDirs()...) {
		beside[dir] = true // no file, but the directory itself
	}
	for _, path := range out.Tried {
		path = w.normal(path)
		t.tried = append(t.tried, path)
		if !beside[path] && !slices.ContainsFunc(t.namesOf(path), func(name string) bool { return names[name] }) {
			t.unexplained = append(t.unexplained, path)
		}
	}
	return t
}

func (w *walker) normal(path string) string { return squeeze(w.user.abs(path)) }

// squeeze takes out of a path the elements that never mean anything.
func squeeze(path string) string {
	for strings.Contains(path, "//") || strings.Contains(path, "/./") {
		path = strings.ReplaceAll(strings.ReplaceAll(path, "//", "/"), "/./", "/")
	}
	return strings.TrimSuffix(strings.TrimSuffix(strings.TrimPrefix(path, "./"), "/."), "/")
}

func (t *trace) searchDirs() []string {
	if t.dirs == nil {
		for _, dir := range slices.Concat(t.user.searchPath.dirs, t.sys.searchPath.dirs) {
			t.dirs = append(t.dirs, t.normal(dir.path))
		}
		for _, dir := range slices.Concat(t.job.Include, t.job.SystemInclude) { // which may spell the toolchain's otherwise
			t.dirs = append(t.dirs, t.normal(dir))
		}
	}
	return t.dirs
}

// namesOf returns the names by which a search of the include path could come to a path.
func (t *trace) namesOf(path string) (names []string) {
	for _, dir := range t.searchDirs() {
		if len(path) > len(dir) && path[len(dir)] == '/' && strings.HasPrefix(path, dir) {
			names = append(names, path[len(dir)+1:])
		}
	}
	return names
}

// includes returns the references that a text may have made.
func (t *trace) includes(n node) []cpp.Ref {
	unit := t.units[n]
	refs := slices.Clone(unit.Refs())
	for i := range refs {
		refs[i].Probe = false // a macro may go on to include what was tested for, and the trace shows one path for both
	}
	if unit.ComputesIncludes() { // it shows no header in memory at all
		for _, name := range slices.Sorted(maps.Keys(t.job.Headers)) {
			t.inMemory(memoryText, t.job.Headers, name, cpp.Ref{})
		}
	}
	switch n.kind {
	case builtinText:
		if n == traceNode {
			return t.searches()
		}
	case sourceFile, userFile:
		dir, _ := split(t.normal(t.pathOf(n)))
		beside := func(tried []string, deep bool) {
			for _, path := range tried {
				if name, ok := strings.CutPrefix(path, dir+"/"); ok && (deep || !strings.Contains(name, "/")) {
					refs = append(refs, cpp.Ref{Name: name, Quoted: true})
				}
			}
		}
		beside(t.unexplained, true)
		if unit.ComputesIncludes() {
			beside(t.tried, false)
		}
	}
	return refs
}

// searches returns each name that may have been looked for in the search path.
func (t *trace) searches() (refs []cpp.Ref) {
	names := map[string]bool{}
	for _, path := range t.tried {
		for _, name := range t.namesOf(path) {
			names[name] = true
		}
	}
	for _, name := range slices.Sorted(maps.Keys(names)) {
		refs = append(refs, cpp.Ref{Name: name})
	}
	return refs
}

// finish records the unexplained paths under their full names too, unless they
// lie in the search path or beside a text, and so may move with those.
func (t *trace) finish() {
	for _, path := range t.unexplained {
		if len(t.namesOf(path)) == 0 && !t.besideAText(path) {
			t.record(t.user, search{name: path}, cpp.Ref{})
		}
	}
}

func (t *trace) besideAText(path string) bool {
	return slices.ContainsFunc(append(slices.Clone(t.user.found), t.job.File), func(file string) bool {
		dir, _ := split(t.normal(file))
		return file != "" && strings.HasPrefix(path, dir+"/")
	})
}
