package inputs

import (
	"context"
	"crypto/sha256"
	"fmt"
	"maps"
	"path"
	"slices"
	"strings"

	"github.com/kernelc/kernelc/cuda"
	"github.com/kernelc/kernelc/internal/base/wire"
	"github.com/kernelc/kernelc/internal/source/cpp"
)

// An EarlyScan is a Scan that begins with the compile, and so is mostly done when that ends.
//
// It guesses that the compiler will do what it last did for a source with the same
// #include lines. The guess only saves time: its result is used if the compiler
// turns out to have done exactly that, and Scan.Unchanged then shows that the files stayed the same.
type EarlyScan struct {
	tracker *Tracker
	of      Subject
	sys     *System
	cancel  context.CancelFunc
	closed  bool

	// key and guess are set once guessed is closed, and walker once walked is.
	guessed, walked chan struct{}
	key             wire.Digest
	guess           cuda.Output
	walker          *walker
}

// codeSeen codes the note that holds a guess. Its version is part of its key. A path begins
// with the number of the home that it lies in, so that the guess serves a copy elsewhere.
//
//	note    = packed( list(path) (read) list(path) (tried) list(include) )
//	include = path (from) bool (in memory) bytes (name) bool (quoted) bool (next)
//	path    = int (0 for the source's directory, 1 for the working directory, 2 for none) bytes (the rest)
func codeSeen(job *cuda.Job, out *cuda.Output) func(*wire.Coder) {
	beside, _ := path.Split(job.File)
	homes := []string{beside, job.Dir + "/", ""}
	codePath := func(c *wire.Coder, p *string) {
		wire.Field(c, p, func(r *wire.Reader) string { return homes[min(r.Int(), 2)] + r.String() }, func(w *wire.Writer, p string) {
			i := slices.IndexFunc(homes, func(home string) bool { return len(home) > 1 && strings.HasPrefix(p, home) })
			if i < 0 {
				i = 2
			}
			w.Int(i)
			w.String(p[len(homes[i]):])
		})
	}
	return func(c *wire.Coder) {
		wire.Slice(c, &out.Read, codePath)
		wire.Slice(c, &out.Tried, codePath)
		wire.Slice(c, &out.Includes, func(c *wire.Coder, i *cuda.Include) {
			codePath(c, &i.From)
			c.Bool(&i.InMemory)
			c.String(&i.Name)
			c.Bool(&i.Quoted)
			c.Bool(&i.Next)
		})
	}
}

// Begin starts the scan of a compile that is about to run. The caller must Close it.
func (t *Tracker) Begin(ctx context.Context, of Subject, sys *System) *EarlyScan {
	e := &EarlyScan{tracker: t, of: of, sys: sys, guessed: make(chan struct{}), walked: make(chan struct{})}
	ctx, e.cancel = context.WithCancel(ctx)
	go func() {
		defer close(e.walked)
		e.key = guessKey(of, sys)
		note, err := t.notes.Get(ctx, e.key)
		if err != nil || wire.DecodePacked(note, codeSeen(of.Job, &e.guess)) != nil {
			e.guess = cuda.Output{}
		}
		close(e.guessed)
		if e.guess.Read != nil {
			e.walker = e.walk(ctx, note)
		}
	}()
	return e
}

func guessKey(of Subject, sys *System) wire.Digest {
	w := wire.Labelled("seen 1")
	w.Digest(sys.SearchPath().ID())
	wire.List(&w, of.SearchPath.dirs, func(dir searchDir) { w.String(dir.path) })
	for _, list := range [][]string{of.Job.Archs, of.Job.Forced, {string(of.Job.Format)}} {
		w.Strings(list)
	}
	wire.List(&w, cpp.Parse(of.Job.Source).Refs(), func(ref cpp.Ref) { w.String(ref.Name) })
	return w.Sum()
}

// A walkKey stands for all that goes into the walk of a trace, but for the files.
type walkKey struct {
	sys  *System
	rest wire.Digest
}

// walk follows the guess. The walk of a trace expands no macro, so one serves all the variants of a source.
func (e *EarlyScan) walk(ctx context.Context, note []byte) *walker {
	t, job := e.tracker, *e.of.Job
	job.Defines, job.Names, job.CPUs = nil, nil, nil
	key := walkKey{e.sys, sha256.Sum256(fmt.Appendf(nil, "%x %x %x", job, e.of.SearchPath.ID(), sha256.Sum256(note)))}
	if shared, ok := t.walks.Get(key); ok {
		if w := shared.variant(e.of); w != nil && w.isCurrent() {
			return w
		}
	}
	w := t.follow(ctx, e.of, e.sys, &e.guess)
	if ctx.Err() != nil {
		return w
	}
	w.user.observe(ctx, 0) // most images hold no path
	w.system.observe(ctx, 0)
	if e.guess.Includes == nil {
		if shared := w.variant(e.of); shared != nil {
			t.walks.Add(key, shared)
		}
	}
	return w
}

// isCurrent reports whether a walk that began now would see the same, down to the status of each directory.
func (w *walker) isCurrent() bool {
	then := &Scan{snapshot: w.user.snapshot, user: w.user}
	now := then.again()
	return maps.Equal(now.snapshot.stamps, then.snapshot.stamps) && now.Since(then) == nil
}

// variant returns a copy of a finished walk for a job with other defines and
// names, or nil if those could have a bearing on it.
func (w walker) variant(of Subject) *walker {
	snap := w.user.snapshot.clone()
	w.job, w.units, w.user, w.system = of.Job, maps.Clone(w.units), w.user.clone(snap), w.system.clone(snap)
	for _, text := range w.variables() {
		if u := text.Unit; u.Refs() != nil || u.ComputesIncludes() || u.LendsOnce() {
			return nil
		}
	}
	return &w
}

func (b recipeBuilder) clone(snap *snapshot) *recipeBuilder {
	b.finder, b.searches = &finder{snapshot: snap, searchPath: b.searchPath, found: b.found}, slices.Clip(b.searches)
	return &b
}

// Finish returns what Tracker.Scan would. Calls must not overlap.
func (e *EarlyScan) Finish(ctx context.Context, out *cuda.Output) *Scan {
	<-e.guessed
	if g := &e.guess; !e.closed && g.Read != nil && same(g.Read, out.Read) && same(g.Tried, out.Tried) && same(g.Includes, out.Includes) {
		<-e.walked
		if s := e.walker.scan(out); !s.subdirectoryChanged() {
			return s
		}
	}
	e.Close()
	if len(out.Read) >= minPathsForNote && len(out.Includes)+len(out.Tried) > 0 {
		_ = e.tracker.notes.Put(ctx, e.key, wire.Pack(wire.Encode(0, codeSeen(e.of.Job, out)))) // a lost note costs time only
	}
	return e.tracker.Scan(ctx, e.of, e.sys, out)
}

// subdirectoryChanged reports a change that Since, given a late scan, would take for a possible swap of directories.
func (s *Scan) subdirectoryChanged() bool {
	for path, stamp := range s.snapshot.stamps {
		if stamp.dir() && s.leadsToHeader(path) && StampOf(path) != stamp {
			return true
		}
	}
	return false
}

// same tells a list that is empty from one that was not observed.
func same[T comparable](a, b []T) bool { return slices.Equal(a, b) && (a == nil) == (b == nil) }

// Close ends the work on the guess. It does not wait, since a wrong guess may lead into a file system that hangs.
func (e *EarlyScan) Close() {
	e.cancel()
	e.closed = true
}
