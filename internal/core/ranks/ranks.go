// Package ranks is one rank's side of a collective call. Package collective
// decides who does what, and this package does it with the steps of the ordinary
// pipeline. Every rank checks what it receives against its own files.
package ranks

import (
	"context"
	"fmt"
	"os"
	"sync"
	"time"

	"golang.org/x/sys/unix"

	"github.com/kernelc/kernelc/internal/base/machine"
	"github.com/kernelc/kernelc/internal/base/wire"
	"github.com/kernelc/kernelc/internal/collective"
	"github.com/kernelc/kernelc/internal/core/build"
	"github.com/kernelc/kernelc/internal/core/entry"
	"github.com/kernelc/kernelc/internal/core/plan"
	"github.com/kernelc/kernelc/internal/core/store"
	"github.com/kernelc/kernelc/internal/source/inputs"
)

// pollInterval is how often a cancellation on one rank can reach the others.
// Each poll wakes the waiting ranks, which take a while to sleep deeply again.
// Work that ends does not wait for the next one.
const pollInterval = time.Second

// A Pipeline is the steps by which a Compiler serves any request.
type Pipeline interface {
	// Normalise returns a request's plans, with backend as the default.
	Normalise(req plan.Request, backend string) ([]*plan.Plan, error)
	// Serve looks the plans up, and builds and publishes what is missing.
	Serve(ctx context.Context, plans []*plan.Plan, o build.Options) (*plan.Plan, store.Result, error)
}

// Grants is what a memo.Memo keeps of a collective call.
type Grants interface {
	Join(backend string)
	Grant(p *plan.Plan, e *entry.Entry)
}

// A Call is what one rank brings to a collective call.
type Call struct {
	Requests      []plan.Request
	PerNode, Fill bool
	// Finish is given each request's result, by its index. Calls never overlap.
	Finish func(i int, o Outcome)
	// Err kept the rank from making its requests. The fields below may then be unset.
	Err error

	Pipeline Pipeline
	Grants   Grants
	Store    *store.Store
	Builder  *build.Builder
	Warnings *Warnings
	// Limiter returns the limiter for a node whose ranks run on cpus.
	Limiter func(cpus []int) *build.Limiter
}

// An Outcome is the entry for a request's plan, or else a Failure.
type Outcome struct {
	Plan    *plan.Plan
	Found   store.Result
	Failure *Failure
	// Took is as in compiler.Result.
	Took time.Duration
}

// A Failure is a compiler.RankError.
type Failure struct {
	Rank   int
	Host   string
	Others int
	Err    error
}

// A Summary is how the whole job fared.
type Summary struct {
	Nodes, Compiled, Failed int
	Failures                []*Failure
}

// Run takes one rank through the call. m has its rank, its communicators and its
// grace. The error says that the ranks could not reach each other.
func Run(ctx context.Context, m collective.Member, call Call) (*Summary, error) {
	m.Host, m.PerNode, m.Poll = machine.Name(), call.PerNode, pollInterval
	w := &worker{Call: call, rank: m.Rank, host: m.Host, mounts: mountsOf(m.Host), own: map[collective.ID][]*plan.Plan{}}
	w.options = build.Options{InBatch: true, Fill: call.Fill}
	if call.Err == nil {
		w.introduce(&m)
		w.forecast = sync.OnceValue(func() build.Forecast { return w.Builder.History.Forecast(ctx) })
		defer w.Builder.History.Save()
	}

	tally, err := collective.Run(context.WithValue(ctx, heldKey{}, &w.held), m, w)
	w.held.release(ctx, m.Rank, tally.FirstToWarn)
	if call.Warnings != nil {
		for topic := range tally.FirstToWarn {
			call.Warnings.given.Store(topic, true)
		}
	}
	if err != nil {
		return nil, fmt.Errorf("compile with the other ranks: %w", err)
	}
	summary := &Summary{Nodes: w.nodes, Compiled: tally.Compiled, Failed: tally.Failed}
	for _, f := range tally.Failures {
		failure := decodeProduct(f.Detail).failure()
		failure.Others = f.Others
		summary.Failures = append(summary.Failures, failure)
	}
	return summary, nil
}

// mountsOf stands for this process's tree of files. A path is known to mean the
// same to two ranks only if they agree on it: a node may run several containers,
// and a host's name need not be unique.
func mountsOf(host string) wire.Digest {
	boot, _ := os.ReadFile("/proc/sys/kernel/random/boot_id") // without /proc, the rest must do
	w := wire.Labelled("mounts")
	w.String(host)
	w.Bytes(boot)
	for _, path := range []string{"/proc/self/ns/mnt", "/"} {
		stamp := inputs.StampOf(path)
		w.Uint(stamp.Dev)
		w.Uint(stamp.Ino)
	}
	return w.Sum()
}

// introduce tells the other ranks what this one has, without reading its toolchains.
func (w *worker) introduce(m *collective.Member) {
	inThisTree := func(texts ...string) wire.Digest {
		id := wire.Labelled("in a tree")
		id.Digest(w.mounts)
		id.Strings(texts)
		return id.Sum()
	}
	if dir := w.Store.NodeDir(); dir != nil {
		m.CacheDir = inThisTree(dir.Path())
	}
	for kind, b := range w.Builder.Toolchains.Backends() {
		if w.Builder.CanCompile(b.Name) {
			m.Sites[kind] = inThisTree(append([]string{b.Name}, w.Builder.Toolchains.Locate(b.Name).Site...)...)
		}
	}
	var set unix.CPUSet
	if unix.SchedGetaffinity(0, &set) == nil {
		for cpu := 0; len(m.CPUs) < set.Count(); cpu++ {
			if set.IsSet(cpu) {
				m.CPUs = append(m.CPUs, cpu)
			}
		}
	}
}
