// Package memo keeps two kinds of answer in the memory tier, which each let a
// request skip a part of the pipeline. Like all that is known of a toolchain, they
// hold until the next compile.
//
// A shortcut is the finished artifact for a request that depends on no file.
//
// A grant is an entry that a collective call gave this rank. The rank's leader
// checked the toolchain, so the rank need not look at one, or have one.
package memo

import (
	"context"
	"crypto/sha256"
	"maps"
	"slices"
	"sync"
	"sync/atomic"
	"unsafe"

	"github.com/kernelc/kernelc/cache"
	"github.com/kernelc/kernelc/internal/base/wire"
	"github.com/kernelc/kernelc/internal/core/build"
	"github.com/kernelc/kernelc/internal/core/entry"
	"github.com/kernelc/kernelc/internal/core/plan"
	"github.com/kernelc/kernelc/internal/core/store"
)

// A Memo is the memory tier of one Compiler, whose artifacts have type A. It is safe for concurrent use.
type Memo[A any] struct {
	*store.Memory[answer[A]]
	// Builder must be set before the first request.
	Builder *build.Builder

	// jobBackend is the default of the latest collective call, which may not be this rank's own.
	jobBackend atomic.Pointer[string]
	granted    sync.Map // the IDs of the plans that were ever granted, which eviction must not forget
}

type answer[A any] struct {
	artifact *A // of a shortcut
	epoch    uint64
}

// New returns a Memo that holds up to limit bytes.
func New[A any](limit int64) *Memo[A] { return &Memo[A]{Memory: store.NewMemory[answer[A]](limit)} }

// A Shortcut is the place in a Memo for one request. The zero value has none.
type Shortcut[A any] struct {
	memo  *Memo[A]
	key   cache.Key
	epoch uint64
}

// Shortcut goes by the request exactly as it was given, so it needs no normalising.
func (m *Memo[A]) Shortcut(req *plan.Request) Shortcut[A] {
	if req.File != "" || req.FS != nil || len(req.Include) > 0 || len(req.Source) > plan.MaxSourceSize {
		return Shortcut[A]{}
	}
	return Shortcut[A]{m, shortcutKey(req), m.Builder.Toolchains.Epoch()}
}

// shortcutKey is not generic, so that its buffers stay on the stack.
func shortcutKey(req *plan.Request) (key cache.Key) {
	var buf [256]byte
	w := wire.Writer(buf[:0])
	for _, s := range [...]string{"shortcut", req.Name, req.Arch, req.Backend, string(req.Emit)} {
		w.String(s)
	}
	for _, list := range [...][]string{req.Defines, req.Options, req.Names} {
		w.Int(len(list))
		for _, s := range list {
			w.String(s)
		}
	}
	w.Int(len(req.Headers))
	if len(req.Headers) > 0 {
		for _, name := range slices.Sorted(maps.Keys(req.Headers)) {
			w.String(name)
			w.Digest(sha256.Sum256(readOnly(req.Headers[name])))
		}
	}
	h := sha256.New()
	h.Write(w)
	h.Write(readOnly(req.Source))
	h.Sum(key[:0])
	return key
}

// readOnly returns the bytes of s without copying them.
func readOnly(s string) []byte { return unsafe.Slice(unsafe.StringData(s), len(s)) }

// Get returns a copy of the artifact, or nil.
func (s Shortcut[A]) Get() *A {
	if s.memo == nil {
		return nil
	}
	if it, ok := s.memo.Get(s.key); ok && it.With.epoch == s.epoch {
		return new(*it.With.artifact)
	}
	return nil
}

// Put keeps the artifact that was made of e.
func (s Shortcut[A]) Put(e *entry.Entry, a A) {
	if s.memo != nil {
		s.memo.Put(s.key, store.Item[answer[A]]{Entry: e, With: answer[A]{&a, s.epoch}})
	}
}

// grantKey covers a plan's paths, since the leader checked no others.
func grantKey(pl *plan.Plan) cache.Key {
	w := wire.Labelled("grant")
	w.Digest(pl.ID)
	w.String(pl.Job.Dir)
	w.String(pl.Job.File)
	w.Strings(pl.Job.Include)
	w.Strings(pl.Job.SystemInclude)
	return w.Sum()
}

// Join takes note of the default back end of a collective call.
func (m *Memo[A]) Join(backend string) { m.jobBackend.Store(&backend) }

// Grant has later requests for p answered with e, without a look at the toolchain.
func (m *Memo[A]) Grant(p *plan.Plan, e *entry.Entry) {
	if e.NotStored == "" {
		m.granted.Store(p.ID, true)
		m.Put(grantKey(p), store.Item[answer[A]]{Entry: e, With: answer[A]{epoch: m.Builder.Toolchains.Epoch()}})
		store.Publish(context.Background(), e, m.Tier())
	}
}

// JobPlans returns a request's plans for the job's back end if a collective call has served them, and otherwise nil.
func (m *Memo[A]) JobPlans(draft *plan.Draft) []*plan.Plan {
	if backend := m.jobBackend.Load(); backend != nil {
		if plans, err := draft.Plans(*backend); err == nil {
			if _, ok := m.granted.Load(plans[0].ID); ok {
				return plans
			}
		}
	}
	return nil
}

// Granted returns the entry that a collective call gave for a request, if it still fits.
func (m *Memo[A]) Granted(ctx context.Context, plans []*plan.Plan) (*plan.Plan, store.Result) {
	if m.jobBackend.Load() == nil {
		return nil, store.Result{}
	}
	for _, p := range plans {
		it, ok := m.Get(grantKey(p))
		if !ok || it.With.epoch != m.Builder.Toolchains.Epoch() && m.Builder.CanCompile(p.Backend) {
			continue
		}
		if v := entry.Fit(ctx, &m.Builder.AnyToolchain(p).Want, it.Entry, nil); v.Entry != nil {
			return p, store.Result{Entry: v.Entry, Origin: store.InMemory, Constant: v.Constant}
		}
	}
	return nil, store.Result{}
}
