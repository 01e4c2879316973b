// Package tune finds the fastest variant of a kernel once, and remembers it in the
// compiler's cache. docs/tune.md is its manual.
//
// A [Tuner] stands for the variants of one kernel on one device. [Tuner.Search] checks
// and times them with the program's own buffers and launch code, and [Collective] does
// so with all GPUs of a job. Later runs call [Tuner.Best], which measures nothing.
//
// A Tuner is safe for concurrent use, but other work on its device spoils a search's times.
package tune

import (
	"cmp"
	"context"
	"errors"
	"hash/maphash"
	"maps"
	"slices"
	"sync"
	"time"

	"github.com/kernelc/kernelc/compiler"
	"github.com/kernelc/kernelc/internal/base/errs"
	"github.com/kernelc/kernelc/internal/base/expr"
	"github.com/kernelc/kernelc/internal/tuning/measure"
	"github.com/kernelc/kernelc/internal/tuning/record"
	"github.com/kernelc/kernelc/internal/tuning/search"
	"github.com/kernelc/kernelc/internal/tuning/variant"
	"github.com/kernelc/kernelc/launch"
)

var (
	// ErrNotTuned is wrapped by the error of Best if no stored choice holds.
	ErrNotTuned = search.ErrNotTuned
	// ErrNoWinner is wrapped by the error of a search that rejected every variant.
	ErrNoWinner = search.ErrNoWinner
	// ErrDeviceLost is wrapped by the error of a search in which a variant faulted or hung.
	// CUDA then refuses the process. The variant is recorded, so the next run goes on past it.
	ErrDeviceLost = measure.ErrLost
	// ErrUnreachable is wrapped by the error of Collective if the ranks could not reach
	// each other. The job should then abort.
	ErrUnreachable = search.ErrUnreachable
)

// A Space is every combination of a kernel and the defines' values for which Where holds.
type Space struct {
	// Request is what all variants share. Its Arch defaults to the device's.
	Request compiler.Request
	// Kernels are names in the source, such as "gemm" or "gemm<float, 128>". There is one at least.
	Kernels []string
	// Defines gives each macro's values.
	Defines map[string][]string
	// Where holds expressions as in a manifest, over the defines and the problem's sizes.
	Where []string
}

// A Problem gives the sizes that a choice depends on, such as {"M": 4096, "N": 1024}.
type Problem map[string]int

// A Variant is one point of a space.
type Variant struct {
	Kernel  string
	Defines map[string]string
}

// Int returns the value of a define as C reads it, or zero if that is no integer.
func (v Variant) Int(define string) int {
	i, _ := expr.Read(v.Defines[define]).Int()
	return int(i)
}

func (v Variant) String() string { return v.stored().String() }

func (v Variant) stored() record.Variant {
	stored := record.Variant{Kernel: v.Kernel}
	for _, name := range slices.Sorted(maps.Keys(v.Defines)) {
		stored.Defines = append(stored.Defines, name+"="+v.Defines[name])
	}
	return stored
}

func variantOf(stored record.Variant) Variant {
	v := Variant{stored.Kernel, map[string]string{}}
	for _, define := range stored.Defines {
		name, value := variant.Split(define)
		v.Defines[name] = value
	}
	return v
}

// A Choice is the fastest variant, ready to be loaded. Its maps are shared with other
// callers: do not modify them.
type Choice struct {
	Variant  Variant
	Artifact *compiler.Artifact
	// Symbol is the kernel's in the artifact's image.
	Symbol string
	// Time is that of one launch, for Problem.
	Time    time.Duration
	Problem Problem
	// Nearest says that Problem is not the one that was asked for, but the nearest that was tuned.
	Nearest bool
	// Searched says that this call made the choice, which otherwise came from the cache.
	Searched bool
}

func choiceOf(a *search.Answer) Choice {
	return Choice{variantOf(a.Winner.Variant), a.Artifact, a.Symbol, a.Winner.Best(), Problem(maps.Clone(a.Problem)), a.Nearest, a.Searched}
}

// A Tuner finds and remembers the fastest variant of a space on one device.
type Tuner struct {
	compiler *compiler.Compiler
	device   *launch.Device
	set      *variant.Set

	seed   maphash.Seed
	mu     sync.RWMutex
	recent map[uint64]*recent // by the hash of the problem that was asked for
}

// recent is an answer of Best, which spares the next call the reading of the stored choices.
type recent struct {
	asked  Problem
	answer *search.Answer
	choice Choice
}

const maxRecent = 1024

// New returns a Tuner. It compiles nothing. The error wraps compiler.ErrInvalid.
func New(c *compiler.Compiler, device *launch.Device, space Space) (*Tuner, error) {
	if c == nil || device == nil {
		return nil, errs.Invalid(errors.New("tuning needs a compiler and a device"))
	}
	set := &variant.Set{Base: space.Request, Kernels: slices.Clone(space.Kernels)}
	set.Base.Arch = cmp.Or(set.Base.Arch, device.Arch)
	for _, name := range slices.Sorted(maps.Keys(space.Defines)) {
		d := variant.Define{Name: name}
		for _, value := range space.Defines[name] {
			d.Choices = append(d.Choices, name+"="+value)
		}
		set.Defines = append(set.Defines, d)
	}
	for _, text := range space.Where {
		set.Where = append(set.Where, expr.Source{Text: text})
	}
	if err := set.Check(); err != nil {
		return nil, errs.Invalid(err)
	}
	return &Tuner{compiler: c, device: device, set: set, seed: maphash.MakeSeed(), recent: map[uint64]*recent{}}, nil
}

func (t *Tuner) question(problem Problem) (search.Question, error) {
	space, err := t.set.At(record.Problem(problem))
	return search.Question{Space: space, Target: record.Target{Model: t.device.Name, Arch: t.device.Arch}}, errs.Invalid(err)
}

// Best returns the stored choice for a problem, or else that for the nearest problem whose
// winner Where allows for this one. It serves the results of `kernelc tune` too, if the
// manifest has the same space.
//
// It measures nothing. It compiles only if the winner has left the cache, or a header
// has changed. A Tuner keeps its answer until an input changes or it searches itself.
func (t *Tuner) Best(ctx context.Context, problem Problem) (*Choice, error) {
	var hash uint64
	for name, size := range problem {
		hash += maphash.Comparable(t.seed, maphash.String(t.seed, name)+uint64(size))
	}
	t.mu.RLock()
	known := t.recent[hash]
	t.mu.RUnlock()
	if known != nil && maps.Equal(known.asked, problem) {
		switch artifact, err := known.answer.Recheck(ctx, t.compiler, t.set); {
		case err != nil:
			return nil, err
		case artifact != nil:
			choice := known.choice
			choice.Artifact = artifact
			return &choice, nil
		}
	}

	q, err := t.question(problem)
	if err != nil {
		return nil, err
	}
	answer, err := q.Nearest(ctx, t.compiler)
	if err != nil {
		return nil, err
	}
	known = &recent{maps.Clone(problem), answer, choiceOf(answer)}
	t.mu.Lock()
	defer t.mu.Unlock()
	if len(t.recent) >= maxRecent {
		clear(t.recent)
	}
	t.recent[hash] = known
	return new(known.choice), nil
}
