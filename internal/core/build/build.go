// Package build takes a plan to an entry: it pairs the plan with its toolchain,
// runs the compiler within the limits on cores and time, and records what the
// compile depended on. It reads and writes no tier.
package build

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"time"

	"github.com/kernelc/kernelc/cache"
	"github.com/kernelc/kernelc/cuda"
	"github.com/kernelc/kernelc/internal/base/errs"
	"github.com/kernelc/kernelc/internal/base/machine"
	"github.com/kernelc/kernelc/internal/base/stall"
	"github.com/kernelc/kernelc/internal/base/timeline"
	"github.com/kernelc/kernelc/internal/base/wire"
	"github.com/kernelc/kernelc/internal/core/entry"
	"github.com/kernelc/kernelc/internal/core/toolchain"
	"github.com/kernelc/kernelc/internal/source/inputs"
)

// A Builder makes queries and builds them. It is safe for concurrent use.
type Builder struct {
	Toolchains *toolchain.Set
	Runner     toolchain.Runner
	Tracker    *inputs.Tracker
	// NodeCap bounds the compiles of all of a user's processes on the node.
	NodeCap func() *cache.Slots
	// History is told how long each compile took.
	History *History
	// Patience says how long one compile may take.
	Patience stall.Policy
	// CacheOnly turns compiling off. Driver is then as in entry.Want.
	CacheOnly bool
	Driver    func() int
	Log       *slog.Logger
}

// A Result is a new entry, and how it may be filed.
type Result struct {
	// Entry is for the caller. If it is marked as not stored, Why has the details.
	*entry.Entry
	Why string
	// Aliases are the second keys that should lead to it, and what foretells them. If the entry cannot be filed
	// under its request but can under a second key, Standalone is the form to file.
	Aliases    []wire.Digest
	Standalone *entry.Entry
	// Reused says that only the preprocessor ran, and Options.Reuse gave the rest.
	Reused bool
	Took   time.Duration
}

// maxSurveyAge keeps an edit during the wait for a lock or a core from counting as one during the compile.
const maxSurveyAge = 100 * time.Millisecond

// Build runs the compiler between two looks at the toolchain and the files, so
// that the entry names what the compiler really saw. If the toolchain is no
// longer the query's, the error is toolchain.ErrReplaced.
func (b *Builder) Build(ctx context.Context, q *Query, o Options) (*Result, error) {
	release, err := o.Limiter.acquire(ctx, b.NodeCap())
	if err != nil {
		return nil, err
	}
	defer release()
	tc := q.Toolchain
	if !tc.Current() {
		return nil, toolchain.ErrReplaced
	}
	before := o.Survey
	if before == nil || before.Age() > maxSurveyAge {
		before = q.Survey(ctx)
	}
	before.AwaitTick(ctx)

	c := &compile{Builder: b, ctx: ctx, q: q, reuse: o.Reuse}
	if q.Call == nil {
		c.early = b.Tracker.Begin(ctx, q.subject(), tc.Headers)
		defer c.early.Close()
	}
	defer c.background.Wait()
	task := toolchain.Task{Job: q.Job, Units: q.Units, InBatch: o.InBatch}
	task.Job.CPUs = o.Limiter.cpus
	if before.Untracked == "" { // a pipe can be read only once
		task.Lookup = c.lookup
	}
	var kin wire.Digest                         // zero unless the compiler asks
	if o.Aliased != nil && q.unlisted() == "" { // or else other nodes' entries are found by the second key too
		task.Unlikely = func() bool {
			kin = q.kin(before)
			return !o.Aliased(kin)
		}
	}
	start := time.Now()
	out, err := b.run(ctx, q, task)
	r := &Result{Reused: c.reused != nil, Took: time.Since(start)}
	b.Toolchains.NextEpoch()
	if err == nil && !r.Reused || errors.Is(err, errs.ErrTimeout) {
		b.History.Add(q.Plan, r.Took)
	}
	if (err == nil || ctx.Err() == nil) && !tc.Current() {
		return nil, toolchain.ErrReplaced
	}
	if err != nil {
		return nil, err
	}

	installed := c.deliverEarly(&out.Output)
	after := c.dependencies(&out.Output)
	headers := after.Headers()
	if r.Entry, err = c.newEntry(after, headers, out); err != nil || ctx.Err() != nil {
		return nil, cmp.Or(context.Cause(ctx), err)
	}
	// Without Includes, the compile did not go by what the preprocessor was seen to produce.
	if c.keys != nil && out.Includes != nil {
		r.Aliases = c.keys.of(r.Log) // which reads files, and so precedes the last look at them
	} else if c.keys != nil {
		after.DoubtAbsence(before)
	}
	var reason entry.Reason
	c.background.Go(func() { reason, r.Why = whyNotStored(q, before, after, installed) })
	if r.Entry, err = seal(q, r.Entry, headers); err != nil {
		return nil, err
	}
	c.background.Wait()
	r.Why = cmp.Or(r.Why, q.unlisted(), after.Incomplete)
	if reason != "" {
		r.Aliases = nil
	} else if r.Why != "" {
		reason = entry.Untracked
		if len(r.Aliases) > 0 {
			r.Standalone, err = standalone(*r.Entry, r.Aliases[len(r.Aliases)-1], b.Tracker.NoDependencies())
		}
	}
	if reason != "" {
		r.MarkNotStored(reason)
	}
	if len(r.Aliases) > 0 && kin != (wire.Digest{}) {
		r.Aliases = append(r.Aliases, kin)
	}
	return r, err
}

func standalone(e entry.Entry, second wire.Digest, none inputs.Observation) (*entry.Entry, error) {
	e.Request, e.User, e.System = second, none, none
	return entry.Decode(e.Encode())
}

// Peek reports whether reuse finds an entry by the query's second key. It runs
// the preprocessor and nothing else.
func (b *Builder) Peek(ctx context.Context, q *Query, reuse func(*entry.Want) *entry.Entry) bool {
	if q.Toolchain == nil || !q.Toolchain.Pauses || q.Survey(ctx).Untracked != "" {
		return false
	}
	var found *entry.Entry
	lookup := func(seen *cuda.Output, key, exact [32]byte) bool {
		found = newSecondKeys(q, seen, key, exact).find(reuse)
		return true
	}
	_, err := b.run(ctx, q, toolchain.Task{Job: q.Job, Lookup: lookup, OnlyLookup: true})
	return err == nil && found != nil
}

// run names a compile that takes long, and ends one that takes too long.
func (b *Builder) run(ctx context.Context, q *Query, task toolchain.Task) (*toolchain.Output, error) {
	ctx, stop := b.Patience.Watch(ctx, func(elapsed time.Duration) {
		b.Log.Warn("still compiling", "name", q.Label, "arch", q.Arch(), "backend", q.Backend, "host", machine.Name(), "after", elapsed)
	}, b.overdue(fmt.Sprintf("%s for %s was still compiling", q.Label, q.Arch())))
	defer stop()
	defer timeline.Step(ctx, "compile")()
	ctx, end := timeline.Open(ctx, "worker", q.String())
	defer end()
	timeline.Note(ctx, "backend", q.Backend)
	return b.Runner.Run(ctx, q.Toolchain, task)
}

func (b *Builder) overdue(what string) error {
	return errs.OfKind(errs.ErrTimeout, fmt.Errorf("%s after %v, the limit that KERNELC_TIMEOUT sets", what, b.Patience.Limit))
}

func whyNotStored(q *Query, before, after *inputs.Scan, installed *inputs.Installed) (entry.Reason, string) {
	switch err := cmp.Or(after.Since(before), after.Unchanged(), installed.Unchanged()); {
	case errors.Is(err, inputs.ErrEdited):
		return entry.Edited, err.Error()
	case err != nil:
		return entry.Untracked, err.Error()
	case q.Untracked != "" || after.Untracked != "":
		return entry.Untracked, cmp.Or(q.Untracked, after.Untracked)
	case after.ClockIn != "":
		return entry.Clock, after.ClockIn + " uses the date or the time"
	}
	return "", ""
}
