package inputs

import (
	"cmp"
	"context"
	"path"
	"slices"
	"strings"

	"github.com/kernelc/kernelc/cuda"
	"github.com/kernelc/kernelc/internal/base/paths"
	"github.com/kernelc/kernelc/internal/nvidia/cmdline"
	"github.com/kernelc/kernelc/internal/source/cpp"
)

// A node is a text that the preprocessor could read.
type node struct {
	kind   textKind
	number int    // of a file
	name   string // of a text in memory
}

type textKind int

const (
	commandLine textKind = iota
	sourceFile
	memoryText // a header in memory, or a source given as text
	userFile
	systemFile
	builtinText
)

// A recipeBuilder collects the searches among either the user's headers or the
// toolchain's.
type recipeBuilder struct {
	*finder
	steps
	kind    textKind
	indexOf map[search]int // without the flags that accumulate
	// answers spare a search that many headers make.
	answers map[question]answer
	// observed is the last result of observe, or nil if a search was added since.
	observed *Observation
}

type question struct {
	search
	probe bool
}

type answer struct {
	files []cpp.File[node]
	final bool
}

func newRecipeBuilder(snap *snapshot, p *SearchPath, k textKind) *recipeBuilder {
	return &recipeBuilder{finder: newFinder(snap, p), kind: k, indexOf: map[search]int{}, answers: map[question]answer{}}
}

// A walker finds the files that cpp.Walk asks for, and records each search in a
// recipe.
type walker struct {
	job          *cuda.Job
	options      cmdline.List
	sys          *System // nil in a survey, as is system
	user, system *recipeBuilder
	read         *readSet
	absent       map[string]bool
	units        map[node]*cpp.Unit
	// maxTexts, if not zero, is how many texts are followed. Further files only count by their content.
	maxTexts int
	// unreadable and unknown are the first of each that was met: see Scan.
	unreadable, unknown string
}

// walk follows the job's references as how says. out is what the compiler was seen to do.
func (w *walker) walk(ctx context.Context, how cpp.Walker[node], out *cuda.Output) {
	forced := slices.Clone(w.job.Forced)
	if w.sys != nil {
		forced = append(forced, w.sys.forced...)
	}
	source := node{kind: sourceFile}
	if w.job.File == "" {
		source = node{kind: memoryText}
	}
	// -include acts as a quoted include in a file of the working directory.
	var includes strings.Builder
	for _, name := range forced {
		includes.WriteString("#include \"" + name + "\"\n")
	}
	roots := append(w.variables(),
		w.text(node{kind: commandLine, name: "-include"}, cpp.Parse([]byte(includes.String()))),
		w.text(source, cpp.Parse(w.job.Source)))
	how.Open = w.open
	switch {
	case out.Includes != nil:
		how.Includes = w.printedIncludes(out.Includes)
	case out.Tried != nil:
		t := w.newTrace(out, roots)
		defer t.finish()
		how.Includes, how.Literal = t.includes, true
		roots = append(roots, w.text(traceNode, cpp.Parse(nil)))
	}
	for _, doubt := range how.Walk(ctx, roots) {
		w.cannotTell("cannot tell which file `" + doubt.Text + "` in " + w.nameOf(doubt.In) + " names")
	}
	if w.onceFromOutside() {
		for i, s := range w.user.searches {
			if s.flags&flagContent != 0 {
				w.user.searches[i].flags |= flagOnce
			}
		}
	}
}

// variables returns the texts in which the variants of a source differ.
func (w *walker) variables() []cpp.File[node] {
	defines := slices.Concat(w.job.Defines, w.options.HostDefines())
	if w.sys != nil {
		defines = append(defines, w.sys.defines...)
	}
	return []cpp.File[node]{
		w.text(node{kind: commandLine, name: "-D"}, cpp.Defines(defines)),
		w.text(node{kind: commandLine, name: "--name"}, cpp.Parse([]byte(strings.Join(w.job.Names, "\n")))),
	}
}

// onceFromOutside reports whether #import or a macro may make any of the user's
// headers be read only once, whatever its own text.
func (w *walker) onceFromOutside() bool {
	for n, unit := range w.units {
		if n.kind != systemFile && unit != nil && unit.LendsOnce() {
			return true
		}
	}
	return false
}

func (w *walker) text(n node, unit *cpp.Unit) cpp.File[node] {
	w.units[n] = unit
	return cpp.File[node]{ID: n, Unit: unit}
}

// pathOf returns the path of a text as it is spelled, or "" if it is in no file.
func (w *walker) pathOf(n node) string {
	switch n.kind {
	case userFile:
		return w.user.found[n.number]
	case systemFile:
		return w.system.found[n.number]
	case sourceFile:
		return w.job.File
	}
	return ""
}

func (w *walker) nameOf(n node) string {
	if n.kind == sourceFile {
		return w.job.Name
	}
	return cmp.Or(w.pathOf(n), n.name, w.job.Name)
}

func (w *walker) cannotTell(why string) { w.unknown = cmp.Or(w.unknown, why) }

// open returns every text that one #include or __has_include could lead to.
func (w *walker) open(from node, ref cpp.Ref) []cpp.File[node] {
	if ref.Name == "" {
		return nil
	}
	files, final := w.openBesideInMemory(from, ref)
	if final {
		return files
	}
	s := search{name: ref.Name}
	if ref.Next {
		s.flags = flagAll
	}
	beside := s
	if ref.Quoted {
		beside.start = startOf(from)
	}

	if from.kind == systemFile || from.kind == builtinText && !strings.Contains(ref.Name, "../") {
		found, final := w.record(w.system, beside, ref)
		files = append(files, found...)
		if final {
			return files
		}
		files = append(files, w.inMemory(memoryText, w.job.Headers, ref.Name, ref)...)
		if !w.rootIsAbsent(ref.Name) {
			found, _ = w.record(w.user, s, ref)
			files = append(files, found...)
		}
		return append(files, w.inMemory(builtinText, w.sys.builtins(), ref.Name, ref)...)
	}

	found, final := w.record(w.user, beside, ref)
	files = slices.Concat(files, found, w.inMemory(memoryText, w.job.Headers, ref.Name, ref))
	if final || w.sys == nil {
		return files
	}
	found, _ = w.record(w.system, s, ref)
	if strings.Contains(ref.Name, "../") {
		// Through the toolchain's directories a user can reach any file at all.
		for _, dir := range w.sys.searchPath.dirs {
			if abs := paths.Join(dir.path, ref.Name); w.system.snapshot.find("/", abs).regular() {
				w.record(w.user, search{name: abs}, ref)
			}
		}
	}
	return slices.Concat(files, found, w.inMemory(builtinText, w.sys.builtins(), ref.Name, ref))
}

func startOf(from node) start {
	switch from.kind {
	case commandLine:
		return fromWorkDir
	case sourceFile:
		return fromSource
	case userFile, systemFile:
		return fromFile + start(from.number)
	default:
		return fromNowhere
	}
}

func (w *walker) openBesideInMemory(from node, ref cpp.Ref) (files []cpp.File[node], final bool) {
	if from.kind != memoryText || !ref.Quoted || path.IsAbs(ref.Name) {
		return nil, false
	}
	name := path.Join(path.Dir(from.name), ref.Name)
	if strings.HasPrefix(name, "../../") {
		// One step up is still private to the compile. Two could be anywhere.
		w.cannotTell(`"` + ref.Name + `" leads out of the headers in memory`)
	}
	_, ok := w.job.Headers[name]
	return w.inMemory(memoryText, w.job.Headers, name, ref), ok && !ref.Next
}

func (w *walker) inMemory(k textKind, texts map[string][]byte, name string, ref cpp.Ref) []cpp.File[node] {
	if len(texts) == 0 || ref.Probe {
		return nil
	}
	n := node{kind: k, name: path.Clean(name)}
	text, ok := texts[n.name]
	if !ok {
		return nil
	}
	if unit := w.units[n]; unit != nil {
		return []cpp.File[node]{{ID: n, Unit: unit}}
	}
	return []cpp.File[node]{w.text(n, cpp.Parse(text))}
}

// rootIsAbsent reports whether no directory of the user's has the first element of a
// name, and if so records that in the recipe.
func (w *walker) rootIsAbsent(name string) bool {
	first, _, _ := strings.Cut(name, "/")
	if first == "" || first == "." || first == ".." {
		return false
	}
	absent, known := w.absent[first]
	if !known {
		absent = !slices.ContainsFunc(w.user.searchPath.dirs, func(dir searchDir) bool {
			return !w.user.snapshot.find(w.user.abs(dir.path), first).absent()
		})
		w.absent[first] = absent
		if absent {
			w.user.absentRoots = append(w.user.absentRoots, first)
		}
	}
	return absent
}

// record runs a search, adds it to b's recipe and returns the files to walk.
func (w *walker) record(b *recipeBuilder, s search, ref cpp.Ref) (files []cpp.File[node], final bool) {
	q := question{s, ref.Probe}
	a, ok := b.answers[q]
	if !ok {
		a.files, a.final = w.recordNew(b, s, ref)
		b.answers[q] = a
	}
	return slices.Clip(a.files), a.final
}

func (w *walker) recordNew(b *recipeBuilder, s search, ref cpp.Ref) (files []cpp.File[node], final bool) {
	matches, final := b.search(s)
	if final && len(matches) > 0 && matches[0].kind == dirInclude && !w.read.mayContain(matches[0].stamp) {
		// The compiler did not read it: either the #include was skipped, or the host compiler reordered the path.
		s.flags |= flagAll
		matches, final = b.search(s)
	}
	b.number(matches)
	i, ok := b.indexOf[s]
	if !ok {
		i = len(b.searches)
		b.indexOf[s] = i
		b.searches = append(b.searches, s)
		if b == w.user && len(matches) > 0 && w.shadows(s.name, matches[0].kind) {
			b.searches[i].flags |= flagShadows
		}
	}
	for _, m := range matches {
		delete(w.read.unreached, m.stamp.inode())
		if !w.read.mayContain(m.stamp) || (ref.Probe && !w.read.complete) {
			continue
		}
		b.searches[i].flags |= flagContent
		switch {
		case !m.stamp.regular():
			if m.stamp.Errno == 0 {
				w.unreadable = cmp.Or(w.unreadable, m.path+" is "+errNotRegular.Error())
			}
		case ref.Probe:
		case w.maxTexts > 0 && len(w.units) >= w.maxTexts:
			b.snapshot.read(b.abs(m.path), false)
		default:
			unit := b.snapshot.read(b.abs(m.path), true).unit
			if b == w.user && unit != nil && unit.MaybeOnce() {
				b.searches[i].flags |= flagOnce
			}
			files = append(files, w.text(node{kind: b.kind, number: m.number}, unit))
		}
	}
	return files, final
}

// shadows reports whether the toolchain also has a name that the user has in a
// directory of kind k. If not, its absence is recorded, since a wrapper's -I comes
// before the user's.
func (w *walker) shadows(name string, k dirKind) bool {
	if w.sys == nil {
		return false
	}
	matches, _ := w.system.search(search{name: name})
	if len(matches) == 0 && k == dirInclude {
		w.record(w.system, search{name: name}, cpp.Ref{Probe: true})
	}
	return len(matches) > 0
}

// A readSet holds the files that the compiler says it read.
type readSet struct {
	complete      bool // it read no others
	unreached     map[inode]string
	sizesAndTimes map[[2]int64]bool
}

// sizeAndTime is what gcc compares first for #pragma once. It opens a copy of a file
// that it has read, and skips it without listing it.
func sizeAndTime(s Stamp) [2]int64 { return [2]int64{s.Size, s.Mtime / 1e9} }

func (r *readSet) mayContain(s Stamp) bool { return !r.complete || r.sizesAndTimes[sizeAndTime(s)] }
