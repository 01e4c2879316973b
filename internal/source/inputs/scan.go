package inputs

import (
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/kernelc/kernelc/cuda"
	"github.com/kernelc/kernelc/internal/base/paths"
	"github.com/kernelc/kernelc/internal/base/wire"
	"github.com/kernelc/kernelc/internal/nvidia/cmdline"
	"github.com/kernelc/kernelc/internal/nvidia/nvrtccall"
	"github.com/kernelc/kernelc/internal/source/cpp"
)

// ErrEdited reports that a file changed while it mattered.
var ErrEdited = errors.New("changed during the compile")

// A Scan holds what a job depends on at one moment.
type Scan struct {
	// Untracked names an input that cannot be checked, such as a pipe, or is empty.
	Untracked string
	// Incomplete says why the recipes may lack a dependency, or is empty.
	Incomplete string
	// ClockIn is a text that may have put the date or the time into the code, or is empty.
	ClockIn string
	// UsesPath says that the code may hold the path of one of the user's files.
	UsesPath bool
	// SparesSource says that the source's path is known not to be one of them.
	SparesSource bool
	// UsesName says that the code of a call may hold the program's name.
	UsesName bool

	ended        time.Time // of a survey
	snapshot     *snapshot
	user, system *recipeBuilder
}

// A Subject is a compile whose dependencies are to be found.
type Subject struct {
	Job *cuda.Job
	// Options are those of Job, parsed.
	Options    cmdline.List
	SearchPath *SearchPath
}

// Survey finds the user's files that a job's text names outright, and follows the first
// few dozen. It expands no macro and does not enter the toolchain's headers, and so
// is quick. It serves to notice edits and to tell requests apart, never to hit.
func (t *Tracker) Survey(ctx context.Context, of Subject) *Scan {
	w := t.newWalker(t.newSnapshot(), of, nil, &readSet{})
	w.maxTexts = 64
	if of.Job.Format == nvrtccall.Format { // a call names the toolkit's headers as if they were its own
		w.maxTexts = 16
	}
	w.walk(ctx, cpp.Walker[node]{Literal: true}, new(cuda.Output))
	return &Scan{Untracked: w.unreadable, ended: t.now(), snapshot: w.user.snapshot, user: w.user}
}

// Scan finds the dependencies of a compile from what it was seen to do: its
// Includes, or else the paths that it Tried. With neither, they are all that any
// branch of the files in out.Read could name. If it lists none, that goes for all files.
// When ctx ends, the result means nothing.
func (t *Tracker) Scan(ctx context.Context, of Subject, sys *System, out *cuda.Output) *Scan {
	return t.follow(ctx, of, sys, out).scan(out)
}

// follow is the part of Scan that goes by out.Read, out.Includes and out.Tried alone.
func (t *Tracker) follow(ctx context.Context, of Subject, sys *System, out *cuda.Output) *walker {
	snap := t.newSnapshot()
	snap.readAhead(ctx, of.Job.Dir, out.Read)
	set := &readSet{complete: out.Read != nil || out.Tried != nil, unreached: map[inode]string{}, sizesAndTimes: map[[2]int64]bool{}}
	for _, name := range out.Read {
		stamp := snap.stat(paths.Join(of.Job.Dir, name))
		if stamp.absent() {
			snap.fail(fmt.Errorf("%s: %w", name, ErrEdited))
		}
		set.unreached[stamp.inode()], set.sizesAndTimes[sizeAndTime(stamp)] = name, true
	}
	w := t.newWalker(snap, of, sys, set)
	w.walk(ctx, cpp.Walker[node]{}, out)
	if len(set.unreached) > 0 {
		w.cannotTell("cannot tell how " + slices.Min(slices.Collect(maps.Values(set.unreached))) + " came to be read")
	}
	return w
}

func (w *walker) scan(out *cuda.Output) *Scan {
	s := &Scan{snapshot: w.user.snapshot, user: w.user, system: w.system}
	s.ClockIn, s.UsesPath = w.volatile(out)
	s.SparesSource = w.sparesSource(out)
	s.Untracked, s.Incomplete = w.unreadable, w.unknown
	return s
}

func (t *Tracker) newWalker(snap *snapshot, of Subject, sys *System, read *readSet) *walker {
	job, p := of.Job, of.SearchPath
	w := &walker{
		job: job, options: of.Options, sys: sys, read: read, user: newRecipeBuilder(snap, p, userFile),
		absent: map[string]bool{}, units: map[node]*cpp.Unit{},
	}
	if sys != nil {
		w.system = newRecipeBuilder(snap, sys.SearchPath(), systemFile)
	}
	// Walking from the root shows the snapshot each link on the way to a directory.
	snap.find("/", p.workDir)
	for _, dir := range p.dirs {
		snap.find("/", w.user.abs(dir.path))
	}
	if job.File != "" {
		source := w.user.abs(job.File)
		if !snap.find("/", source).regular() || snap.read(source, false).Sum != sha256.Sum256(job.Source) {
			snap.fail(fmt.Errorf("%s: %w", job.File, ErrEdited))
		}
	}
	return w
}

// Digest is a digest of what the scan saw of the user's files, wherever they lie.
func (s *Scan) Digest() wire.Digest { return s.user.run(s.snapshot, s.user.searchPath).sum }

// Age is the time since a Survey ended.
func (s *Scan) Age() time.Duration { return s.snapshot.tracker.now().Sub(s.ended) }

// AwaitTick returns once a write to any file of the scan is sure to change its
// status. Otherwise an edit that is undone during the compile could go unseen.
func (s *Scan) AwaitTick(ctx context.Context) {
	var wait time.Duration
	for _, f := range s.snapshot.files {
		if left := time.Until(f.Stamp.tickEnd()); left <= time.Second+fineTick { // more means another clock
			wait = max(wait, left)
		}
	}
	if wait > 0 {
		select {
		case <-time.After(wait):
		case <-ctx.Done():
		}
	}
}

// Since checks that a compile which ran between an earlier scan and this one
// saw what this one did. It must follow Observe, which may read further files.
func (s *Scan) Since(before *Scan) error {
	now, was := s.snapshot, before.snapshot
	for path, old := range was.stamps {
		stamp := now.stat(path)
		if old.dir() && stamp.dir() && old.inode() == stamp.inode() && !s.maybeSwapped(path, old, stamp) {
			stamp = old // entries come and go in a directory for many reasons
		}
		f, read := was.files[path]
		if stamp != old || now.links[path] != was.links[path] || (read && now.read(path, false).Sum != f.Sum) {
			return fmt.Errorf("%s: %w", path, ErrEdited)
		}
	}
	if path := was.appeared(now); path != "" {
		return fmt.Errorf("%s: %w", path, ErrEdited)
	}
	// What the earlier scan did not see is judged by the clock.
	for path, stamp := range now.stamps {
		if _, seen := was.stamps[path]; seen || (stamp.dir() && !s.leadsToHeader(path)) {
			continue
		}
		if stamp.ChangedSince(was.taken) || now.links[path].ChangedSince(was.taken) {
			return fmt.Errorf("%s: %w", path, ErrEdited)
		}
	}
	return errors.Join(was.err, now.err)
}

// DoubtAbsence is for a compile whose preprocessor did not do the same twice. Since then fails
// if a file that was looked for in vain may have been there at the time of an earlier scan.
func (s *Scan) DoubtAbsence(before *Scan) {
	for dir := range s.snapshot.missing {
		if s.snapshot.stat(dir).ChangedSince(before.snapshot.taken) {
			s.snapshot.fail(fmt.Errorf("%s: %w", dir, ErrEdited))
		}
	}
}

// Unchanged checks that all is still as the scan saw it. It must follow Observe.
func (s *Scan) Unchanged() error { return s.again().Since(s) }

// again takes the status of the same paths anew.
func (s *Scan) again() *Scan {
	now := s.snapshot.tracker.newSnapshot()
	now.statAll(slices.Collect(maps.Keys(s.snapshot.stamps)))
	return &Scan{snapshot: now, user: s.user}
}

// maybeSwapped reports whether a directory may have been moved away and back.
// That sets its ctime alone, while a change of its entries sets mtime too. The
// directories above the compiler's own are spared, since an overlay file system
// does the same to them when it first copies something up.
func (s *Scan) maybeSwapped(path string, was, now Stamp) bool {
	above := strings.HasPrefix(s.user.searchPath.workDir+"/", strings.TrimSuffix(path, "/")+"/")
	return now.Ctime != was.Ctime && now.Ctime != now.Mtime && !above
}

// leadsToHeader reports whether a directory lies inside one of the user's
// search path. Moved there, it would bring old files that are new to the compile.
func (s *Scan) leadsToHeader(path string) bool {
	parent, base := split(path)
	return base != ".." && base != "." && slices.ContainsFunc(s.user.searchPath.dirs, func(dir searchDir) bool {
		return s.user.abs(dir.path) == parent
	})
}

// An Observation is a recipe with what it found.
type Observation struct {
	Recipe Recipe
	Sum    wire.Digest
	// Fingerprints lets Diff tell which search changed.
	Fingerprints []byte
}

// NoDependencies returns the observation of a recipe that asks for nothing.
func (t *Tracker) NoDependencies() Observation {
	var none steps
	return Observation{Recipe: none.recipe(), Sum: none.run(t.newSnapshot(), new(SearchPath)).sum}
}

// A Header is a file that counts by its content.
type Header struct {
	Path string // as spelled
	Sum  wire.Digest
}

// Headers lists the user's files that count by their content.
func (s *Scan) Headers() []Header {
	var headers []Header
	for _, path := range s.user.found {
		if f, ok := s.snapshot.files[s.user.abs(path)]; ok {
			headers = append(headers, Header{path, f.Sum})
		}
	}
	return headers
}

// Gist returns the cpp.Gist of a job's own texts and the Headers.
func (s *Scan) Gist(job *cuda.Job) uint64 {
	var g cpp.Gist
	g.AddDefines(job.Defines)
	g.Add(job.Source)
	for _, name := range slices.Sorted(maps.Keys(job.Headers)) {
		g.Add(job.Headers[name])
	}
	for _, h := range s.Headers() {
		if path := s.user.abs(h.Path); g.Fits(int(s.snapshot.files[path].Stamp.Size)) {
			_, text, _ := s.snapshot.tracker.read(path, nil, true) // the compiler will meet any error too
			g.Add(text)
		}
	}
	return g.Sum()
}

// AddQuoted adds the files from which the compiler may have quoted a line, as it
// named them. Most were included, but a #line can name any file.
func (s *Scan) AddQuoted(names []string) {
	included := map[inode]bool{}
	for _, f := range s.snapshot.files {
		included[f.Stamp.inode()] = true
	}
	for _, name := range names {
		if stamp := s.snapshot.stat(s.user.abs(name)); !included[stamp.inode()] {
			s.user.searches = append(s.user.searches, search{start: fromWorkDir, name: name, flags: flagContent})
			s.user.observed = nil
		}
	}
}

// Observe returns the recipes of a full Scan, and remembers their sums for Check.
func (s *Scan) Observe(ctx context.Context, ofUser, ofSystem Embedded) (user, system Observation) {
	return s.user.observe(ctx, ofUser), s.system.observe(ctx, ofSystem)
}

func (b *recipeBuilder) observe(ctx context.Context, embedded Embedded) Observation {
	if b.observed != nil && b.embedded == embedded {
		return *b.observed
	}
	b.embedded = embedded
	snap := b.snapshot.fork()
	packed := make(chan Recipe)
	go func() { packed <- b.recipe() }()
	out, r := b.run(snap, b.searchPath), <-packed
	if snap.err != nil {
		b.snapshot.fail(snap.err)
	} else {
		snap.tracker.storeSum(ctx, statCacheKey(r, b.searchPath), out.sum, snap)
	}
	b.observed = &Observation{Recipe: r, Sum: out.sum, Fingerprints: out.fingerprints}
	return *b.observed
}
