// Package record defines what a search for the fastest variant stores, and keeps it
// in a Compiler's tiers beside the entries.
//
// There are two kinds of record. [Choices] is small, since every later run reads it.
// [Trials] holds all that a search measured, for the next search and for reports.
// In the terms of package wire:
//
//	record  = int (65536 + version) int (kind) digest (key) bytes (label) (choices | trials)
//	choices = list(choice)                                              if kind is 1
//	trials  = int (written) digest (space) effort list(trial)           if kind is 2
//	choice  = int (written) target bytes (back end) bytes (compiler version)
//	          digest x 6 (toolchain, source, headers, space, setup, key of the trials)
//	          list(bytes int) (problem) effort bool (complete) bool (large)
//	          trial (winner) list(variant digest) (checks)
//	trial   = variant digest (code) bytes (status) bytes (reason)
//	          int (time) int (runs) int (final time) int (registers) int (shared) int (spilled)
//	variant = bytes (kernel) list(bytes) (defines)
//	target  = bytes (model) bytes (arch)
//	effort  = int (variants) int (time)
//
// Times are in nanoseconds. An entry begins with its version, so a release that
// knows only entries takes these for a newer format, and leaves them alone.
package record

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/kernelc/kernelc/cache"
	"github.com/kernelc/kernelc/internal/base/lists"
	"github.com/kernelc/kernelc/internal/base/wire"
)

const (
	firstTag = 1 << 16
	version  = 1

	kindChoices = 1
	kindTrials  = 2
)

// A Variant is a kernel, and the defines that vary, as NAME=VALUE in order of their names.
type Variant struct {
	Kernel  string
	Defines []string
}

// Key returns a text that only equal variants share.
func (v Variant) Key() string { return string(wire.Encode(64, v.Code)) }

func (v Variant) String() string { return strings.Join(append([]string{v.Kernel}, v.Defines...), " ") }

// Code codes the variant.
func (v *Variant) Code(c *wire.Coder) {
	c.String(&v.Kernel)
	c.Strings(&v.Defines)
}

// A Target is a model of GPU, by the driver's name for it, and what is compiled for it.
type Target struct{ Model, Arch string }

// Code codes the target.
func (t *Target) Code(c *wire.Coder) {
	c.String(&t.Model)
	c.String(&t.Arch)
}

// A Problem gives sizes by their names. None is negative.
type Problem map[string]int

func (p Problem) String() string {
	var sizes []string
	for _, name := range slices.Sorted(maps.Keys(p)) {
		sizes = append(sizes, name+"="+strconv.Itoa(p[name]))
	}
	return strings.Join(sizes, " ")
}

// A Status says what became of a variant. All but Timed keep it from winning.
type Status string

// The statuses.
const (
	Timed       Status = "timed"
	NotCompiled Status = "not compiled"
	Unfit       Status = "does not fit"
	Wrong       Status = "wrong"
	Faulted     Status = "faulted"
	Hung        Status = "hung"
	// PutOff is for what may be the machine's fault, such as a compiler that was killed.
	PutOff Status = "put off"
)

// A Trial is what was found out about one variant.
type Trial struct {
	Variant
	// Digest stands for the machine code and the shape of the launch. It is zero
	// if there was nothing to launch.
	Digest wire.Digest
	Status Status
	Reason string
	// Time is the median of Runs launches. Final is that in the final round, or zero.
	Time, Final time.Duration
	Runs        int
	// Shared and Spilled are in bytes.
	Registers, Shared, Spilled int
}

// Best returns the most reliable of the trial's times.
func (t *Trial) Best() time.Duration { return cmp.Or(t.Final, t.Time) }

// Code codes the trial.
func (t *Trial) Code(c *wire.Coder) {
	t.Variant.Code(c)
	c.Digest(&t.Digest)
	c.String((*string)(&t.Status))
	c.String(&t.Reason)
	wire.Number(c, &t.Time)
	c.Int(&t.Runs)
	wire.Number(c, &t.Final)
	for _, n := range [...]*int{&t.Registers, &t.Shared, &t.Spilled} {
		c.Int(n)
	}
}

// An Effort is how many variants a search has tried or may try, and for how long.
type Effort struct {
	Variants int
	Time     time.Duration
}

// Code codes the effort.
func (e *Effort) Code(c *wire.Coder) {
	c.Int(&e.Variants)
	wire.Number(c, &e.Time)
}

// A Check is a variant, and the key that its artifact had during the search.
type Check struct {
	Variant
	Key cache.Key
}

// A Choice is the outcome of one finished search.
type Choice struct {
	Written int64 // in nanoseconds since 1970
	Target
	Backend, Version  string
	Toolchain, Source wire.Digest // as in [Subject]
	Headers           wire.Digest // all that any variant read
	Space, Setup      wire.Digest // Setup stands for the arguments, the launch and the check
	Trials            cache.Key
	Problem           Problem
	Effort            Effort
	// Complete says that every variant was tried, and Large that there are too many for that.
	Complete, Large bool
	Winner          Trial
	// Checks has one variant for each set of headers that any variant read, and begins
	// with the winner. While they all keep their keys, no input has changed.
	Checks []Check
}

// Code codes the choice.
func (ch *Choice) Code(c *wire.Coder) {
	wire.Number(c, &ch.Written)
	ch.Target.Code(c)
	c.String(&ch.Backend)
	c.String(&ch.Version)
	for _, d := range [...]*wire.Digest{&ch.Toolchain, &ch.Source, &ch.Headers, &ch.Space, &ch.Setup, (*wire.Digest)(&ch.Trials)} {
		c.Digest(d)
	}
	wire.Map(c, (*map[string]int)(&ch.Problem), (*wire.Coder).Int)
	ch.Effort.Code(c)
	c.Bool(&ch.Complete)
	c.Bool(&ch.Large)
	ch.Winner.Code(c)
	wire.Slice(c, &ch.Checks, func(c *wire.Coder, check *Check) {
		check.Code(c)
		c.Digest((*wire.Digest)(&check.Key))
	})
}

// Choices are those for all variants of one request, the newest first.
type Choices []Choice

// Trials are those of one kernel, problem and setup on one model of GPU.
type Trials struct {
	Written int64
	// Effort is what has been spent on Space, which is the one that was searched last.
	Space  wire.Digest
	Effort Effort
	List   []Trial
}

// Code codes the trials.
func (ts *Trials) Code(c *wire.Coder) {
	wire.Number(c, &ts.Written)
	c.Digest(&ts.Space)
	ts.Effort.Code(c)
	wire.Slice(c, &ts.List, func(c *wire.Coder, t *Trial) { t.Code(c) })
}

// A Record holds either choices or trials.
type Record struct {
	Key     cache.Key
	Label   string // what results call the kernel
	Choices Choices
	Trials  *Trials
}

// Is reports whether data is a record of this package, in any version, and not an entry.
func Is(data []byte) bool { return wire.NewReader(data).Int() > firstTag }

// Encode returns the record as it is stored.
func (r *Record) Encode() []byte { return wire.Encode(4<<10, r.code) }

// Decode is the inverse of Encode, for the record under a key. Its error is
// cache.ErrNewerFormat or cache.ErrDamaged.
func Decode(key cache.Key, data []byte) (*Record, error) {
	stored := wire.NewReader(data).Int() - firstTag
	if stored > version {
		return nil, fmt.Errorf("tuning result of version %d: %w", stored, cache.ErrNewerFormat)
	}
	r := new(Record)
	unchecked := func(ch Choice) bool { return len(ch.Checks) == 0 }
	if stored < 1 || wire.Decode(data, r.code) != nil || r.Key != key || slices.ContainsFunc(r.Choices, unchecked) {
		return nil, fmt.Errorf("tuning result: %w", cache.ErrDamaged)
	}
	return r, nil
}

func (r *Record) code(c *wire.Coder) {
	kind := kindChoices
	if r.Trials != nil {
		kind = kindTrials
	}
	c.Int(new(firstTag + version))
	c.Int(&kind)
	c.Digest((*wire.Digest)(&r.Key))
	c.String(&r.Label)
	switch kind {
	case kindChoices:
		wire.Slice(c, (*[]Choice)(&r.Choices), func(c *wire.Coder, ch *Choice) { ch.Code(c) })
	case kindTrials:
		if r.Trials == nil {
			r.Trials = new(Trials)
		}
		r.Trials.Code(c)
	}
}

// maxChoices bounds a record, which every lookup reads whole.
const maxChoices = 1024

// Merge returns all that two records under one key know. Either may be nil.
func Merge(a, b *Record) *Record {
	switch {
	case a == nil || b == nil:
		return cmp.Or(a, b)
	case a.Trials != nil && b.Trials != nil && a.Trials.Written > b.Trials.Written:
		return a
	case b.Trials != nil:
		return b
	}
	all := slices.Concat(b.Choices, a.Choices)
	slices.SortStableFunc(all, func(x, y Choice) int { return cmp.Compare(y.Written, x.Written) })
	type question struct {
		Target
		toolchain, space, setup wire.Digest
		problem                 string
	}
	all = lists.Distinct(all, func(ch Choice) question {
		return question{ch.Target, ch.Toolchain, ch.Space, ch.Setup, ch.Problem.String()}
	})
	return &Record{Key: b.Key, Label: b.Label, Choices: all[:min(len(all), maxChoices)]}
}
