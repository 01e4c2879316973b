package inputs

import (
	"context"
	"maps"
	"slices"
	"strings"

	"github.com/kernelc/kernelc/internal/base/wire"
	"github.com/kernelc/kernelc/internal/source/cpp"
)

// A Prediction is the dependencies of an entry that the first release made. It
// did not watch the compiler, and overlooked three things: #pragma GCC dependency,
// a clock's name that is pasted together across files, and a macro in the
// toolchain's directories that gives the path of one of the user's files.
type Prediction struct {
	// Key stands for the content of all the files that the recipes find.
	Key          wire.Digest
	User, System Recipe
	// Paths returns those of the source and the user's headers at the time.
	Paths func() []string
}

// Vouch reports whether none of what a prediction overlooks applies to a job. Its
// recipes must still find what they did. Only the first call on a node reads the files.
func (t *Tracker) Vouch(ctx context.Context, pr Prediction, of Subject, sys *System) bool {
	w := wire.Labelled("vouched 1")
	w.Digest(pr.Key)
	w.Digest(of.SearchPath.ID())
	key := w.Sum()
	if t.vouched.Contains(key) {
		return true
	}
	if _, err := t.notes.Get(ctx, key); err != nil {
		if !t.complete(pr, of, sys) {
			return false
		}
		_ = t.notes.Put(ctx, key, []byte{1}) // a lost note costs time only
	}
	t.vouched.Add(key, struct{}{})
	return true
}

func (t *Tracker) complete(pr Prediction, of Subject, sys *System) bool {
	snap, job := t.newSnapshot(), of.Job
	user, userErr := snap.units(pr.User, of.SearchPath)
	system, systemErr := snap.units(pr.System, sys.SearchPath())
	if userErr != nil || systemErr != nil || snap.err != nil {
		return false
	}
	was := pr.Paths()
	moved := job.File != "" && !slices.Contains(was, job.File)
	units := map[string]*cpp.Unit{"the source": cpp.Parse(job.Source), "the defines": cpp.Defines(job.Defines)}
	for path, unit := range user {
		units[path], moved = unit, moved || !slices.Contains(was, path)
	}
	for name, text := range job.Headers {
		units["in memory: "+name] = cpp.Parse(text)
	}
	maps.Copy(units, system)

	all := slices.Collect(maps.Values(units))
	if _, pasted := cpp.PastesClock(units); pasted || slices.ContainsFunc(all, (*cpp.Unit).NamesDependency) {
		return false
	}
	for path, unit := range system {
		if moved && !sys.isStandard(path) && unit.ExpandsPath(all) {
			return false
		}
	}
	return true
}

// units parses the files whose content a recipe counts, and returns them by their spelled paths.
func (snap *snapshot) units(r Recipe, p *SearchPath) (map[string]*cpp.Unit, error) {
	s, err := r.steps()
	if err != nil {
		return nil, err
	}
	f, units := newFinder(snap, p), map[string]*cpp.Unit{}
	for _, step := range s.searches {
		matches, _ := f.search(step)
		f.number(matches)
		for _, m := range matches {
			if step.flags&flagContent == 0 || !m.stamp.regular() {
				continue
			}
			if unit := snap.read(f.abs(m.path), true).unit; unit != nil {
				units[f.found[m.number]] = unit
			}
		}
	}
	return units, nil
}

// isStandard reports whether one of the toolchain's headers belongs to the toolkit
// or to the C or C++ library. Those put __FILE__ only into messages, which show
// in an image. A header that a site has added may do anything with it.
func (s *System) isStandard(path string) bool {
	return strings.HasSuffix(path, "/assert.h") || strings.Contains(path, "/c++/") ||
		slices.ContainsFunc(s.toolkitDirs(), func(dir string) bool { return strings.HasPrefix(path, dir+"/") })
}
