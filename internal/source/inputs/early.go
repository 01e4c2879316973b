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

	// key and guess are set once guessed is closed, and walker once walked is.
	guessed, walked chan struct{}
	key             wire.Digest
	guess           cuda.Output
	walker          *walker
}

// codeSeen codes the note that holds a guess. Its version is part of its key. In a
// path, a NUL stands for the source's directory, so that the guess serves a copy elsewhere.
//
//	note    = packed( list(path) (read) list(path) (tried) list(include) )
//	include = path (from) bool (in memory) bytes (name) bool (quoted) bool (next)
func codeSeen(source string, out *cuda.Output) func(*wire.Coder) {
	home, _ := path.Split(source)
	swap := func(text, from, to string) string {
		if rest, ok := strings.CutPrefix(text, from); ok && home != "" {
			return to + rest
		}
		return text
	}
	codePath := func(c *wire.Coder, p *string) {
		wire.Field(c, p, func(r *wire.Reader) string { return swap(r.String(), "\x00", home) },
			func(w *wire.Writer, p string) { w.String(swap(p, home, "\x00")) })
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
		if err != nil || wire.DecodePacked(note, codeSeen(of.Job.File, &e.guess)) != nil {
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
	for _, list := range [][]string{of.Job.Archs, of.Job.Include, of.Job.SystemInclude, of.Job.Forced, {string(of.Job.Format)}} {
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
		if w := shared.variant(e.of); w != nil && (&Scan{snapshot: w.user.snapshot, user: w.user}).Unchanged() == nil {
			return w
		}
	}
	w := t.follow(ctx, e.of, e.sys, &e.guess)
	w.user.observe(ctx, 0) // most images hold no path
	w.system.observe(ctx, 0)
	if e.guess.Includes == nil && ctx.Err() == nil {
		if shared := w.variant(e.of); shared != nil {
			t.walks.Add(key, shared)
		}
	}
	return w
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
	if g := &e.guess; g.Read != nil && same(g.Read, out.Read) && same(g.Tried, out.Tried) && same(g.Includes, out.Includes) {
		<-e.walked
		return e.walker.scan(out)
	}
	e.Close()
	e.guess = cuda.Output{}
	if len(out.Read) >= minPathsForNote && len(out.Includes)+len(out.Tried) > 0 {
		_ = e.tracker.notes.Put(ctx, e.key, wire.Pack(wire.Encode(0, codeSeen(e.of.Job.File, out)))) // a lost note costs time only
	}
	return e.tracker.Scan(ctx, e.of, e.sys, out)
}

// same tells a list that is empty from one that was not observed.
func same[T comparable](a, b []T) bool { return slices.Equal(a, b) && (a == nil) == (b == nil) }

// Close ends the work on the guess.
func (e *EarlyScan) Close() {
	e.cancel()
	<-e.walked
}
