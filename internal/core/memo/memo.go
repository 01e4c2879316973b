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
	"encoding/binary"
	"hash/maphash"
	"maps"
	"slices"
	"strings"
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

	seed maphash.Seed
	// jobBackend is the default of the latest collective call, which may not be this rank's own.
	jobBackend atomic.Pointer[string]
	granted    sync.Map // the IDs of the plans that were ever granted, which eviction must not forget
}

type answer[A any] struct {
	epoch uint64
	// A shortcut has these. fields is all of its request but a short source.
	artifact       *A
	fields, source string
}

// New returns a Memo that holds up to limit bytes.
func New[A any](limit int64) *Memo[A] {
	return &Memo[A]{Memory: store.NewMemory[answer[A]](limit), seed: maphash.MakeSeed()}
}

func (m *Memo[A]) epoch() uint64 { return m.Builder.Toolchains.Epoch() }

// maxKeptSource is the longest source that a shortcut holds a copy of. Comparing with that takes
// less time than SHA-256 does, but the variants of a long source would fill the memory with it.
const maxKeptSource = 4 << 10

// A Place is where a request's shortcut goes. It stays the same whatever happens to
// the request meanwhile. The zero value is for a request that can have none.
type Place[A any] struct {
	key    cache.Key
	answer answer[A] // without its artifact
}

// Shortcut returns a copy of the artifact that was kept for a request, or else the place
// for one. It goes by the request exactly as it was given, and so needs no normalising.
func (m *Memo[A]) Shortcut(req *plan.Request) (*A, Place[A]) {
	if req.File != "" || req.FS != nil || len(req.Include) > 0 || len(req.Source) > plan.MaxSourceSize || m.Off() {
		return nil, Place[A]{}
	}
	var buf [256]byte
	fields, source := fieldsOf(req, buf[:0]), req.Source
	if len(source) > maxKeptSource {
		fields.Digest(digestOf(source))
		source = ""
	}
	key, epoch := shortcutKey(m.seed, fields, source), m.epoch()
	if it, ok := m.Get(key); ok && it.With.epoch == epoch && it.With.fields == string(fields) && it.With.source == source {
		return new(*it.With.artifact), Place[A]{}
	}
	return nil, Place[A]{key, answer[A]{epoch: epoch, fields: string(fields), source: source}}
}

// Keep puts the artifact that was made of e in its place.
func (m *Memo[A]) Keep(at Place[A], e *entry.Entry, a A) {
	if kept := at.answer; kept.fields != "" {
		kept.artifact, kept.source = &a, strings.Clone(kept.source)
		m.Put(at.key, store.Item[answer[A]]{Entry: e, With: kept, Size: len(kept.fields) + len(kept.source)})
	}
}

func digestOf(text string) wire.Digest {
	return sha256.Sum256(unsafe.Slice(unsafe.StringData(text), len(text)))
}

// shortcutKey need not be unique, since the requests are compared too.
func shortcutKey(seed maphash.Seed, fields []byte, source string) (key cache.Key) {
	binary.LittleEndian.PutUint64(key[:], maphash.Bytes(seed, fields))
	binary.LittleEndian.PutUint64(key[8:], maphash.String(seed, source))
	return key
}

func fieldsOf(req *plan.Request, w wire.Writer) wire.Writer {
	for _, s := range [...]string{req.Name, req.Arch, req.Backend, string(req.Emit)} {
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
			w.Digest(digestOf(req.Headers[name]))
		}
	}
	return w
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
		m.Put(grantKey(p), store.Item[answer[A]]{Entry: e, With: answer[A]{epoch: m.epoch()}})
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
		if !ok || it.With.epoch != m.epoch() && m.Builder.CanCompile(p.Backend) {
			continue
		}
		if v := entry.Fit(ctx, &m.Builder.AnyToolchain(p).Want, it.Entry, nil); v.Entry != nil {
			return p, store.Result{Entry: v.Entry, Origin: store.InMemory, Constant: v.Constant}
		}
	}
	return nil, store.Result{}
}
