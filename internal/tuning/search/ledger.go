package search

import (
	"bytes"
	"cmp"
	"context"
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/kernelc/kernelc/cache"
	"github.com/kernelc/kernelc/internal/base/lists"
	"github.com/kernelc/kernelc/internal/base/wire"
	"github.com/kernelc/kernelc/internal/tuning/measure"
	"github.com/kernelc/kernelc/internal/tuning/record"
)

// saveInterval bounds what a search loses if it is killed, beyond the round that it is in.
const saveInterval = time.Second

// A ledger holds the trials of a search, and those that earlier ones stored.
type ledger struct {
	tiers record.Tiers
	key   cache.Key
	label string
	space wire.Digest

	earlier     []record.Trial // the best first
	earlierCode map[string]wire.Digest
	spentBefore record.Effort // on the same space
	// outdated says that some stored variant no longer compiles to the code that was measured.
	outdated bool

	trials   []*record.Trial // that have their outcome
	waiting  map[wire.Digest][]*record.Trial
	outcomes map[wire.Digest]measure.Outcome
	// timings counts those of this search, and added its variants that no earlier one tried.
	timings, added int
	began, saved   time.Time
	unsaved        bool

	readers   map[record.Inputs]record.Check // one for each set of headers
	untracked bool
	version   string
}

func openLedger(ctx context.Context, tiers record.Tiers, key cache.Key, label string, space wire.Digest) *ledger {
	l := &ledger{
		tiers: tiers, key: key, label: label, space: space, began: time.Now(), earlierCode: map[string]wire.Digest{},
		waiting: map[wire.Digest][]*record.Trial{}, outcomes: map[wire.Digest]measure.Outcome{},
		readers: map[record.Inputs]record.Check{},
	}
	r := tiers.Get(ctx, key, nil)
	if r == nil || r.Trials == nil {
		return l
	}
	if r.Trials.Space == space {
		l.spentBefore = r.Trials.Effort
	}
	// Other lists may give another reference, and if every variant was wrong, a program's own may have
	// been mended. Those that were right need no such care: the final round checks the winner again.
	stillWrong := r.Trials.Space == space && slices.ContainsFunc(r.Trials.List, func(t record.Trial) bool { return t.Status == record.Timed })
	for _, t := range r.Trials.List {
		t.Final = 0 // it cannot be compared with those of another final round
		l.earlier, l.earlierCode[t.Key()] = append(l.earlier, t), t.Digest
		// The others are tried again: no key covers the headers of a compile that failed, or the state of the machine.
		if t.Status == record.Timed || t.Status == record.Faulted || t.Status == record.Hung || t.Status == record.Wrong && stillWrong {
			l.outcomes[t.Digest] = measure.Outcome{Status: t.Status, Reason: t.Reason, Time: t.Time, Runs: t.Runs}
		}
	}
	slices.SortStableFunc(l.earlier, func(a, b record.Trial) int { return compareTrials(&a, &b) })
	return l
}

// compareTrials puts first the finalists, and last the variants that were rejected.
func compareTrials(a, b *record.Trial) int {
	class := func(t *record.Trial) int {
		switch {
		case t.Status != record.Timed:
			return 2
		case t.Final == 0:
			return 1
		}
		return 0
	}
	return cmp.Or(cmp.Compare(class(a), class(b)), cmp.Compare(a.Best(), b.Best()))
}

// note remembers what an artifact was made of.
func (l *ledger) note(b built) {
	if b.Status != "" {
		return
	}
	l.version = b.Version
	l.untracked = l.untracked || !b.Inputs.Tracked
	if _, known := l.readers[b.Inputs]; !known {
		l.readers[b.Inputs] = record.Check{Variant: b.Variant, Key: b.Artifact}
	}
}

// add enters a variant that has been compiled. It returns its trial if the outcome is
// known already, and otherwise whether it is the first with its digest.
func (l *ledger) add(b built) (settled []*record.Trial, isNew bool) {
	l.note(b)
	t := &b.Trial
	if digest, recalled := l.earlierCode[t.Key()]; recalled && digest != t.Digest && digest != (wire.Digest{}) && !l.outdated {
		l.outdated, l.spentBefore = true, record.Effort{}
	}
	if outcome, known := l.outcomes[t.Digest]; known {
		*t = withOutcome(*t, outcome)
	}
	if t.Status != "" {
		return l.enter(t), false
	}
	l.waiting[t.Digest] = append(l.waiting[t.Digest], t)
	return nil, len(l.waiting[t.Digest]) == 1
}

// settle gives an outcome to the variants that wait for it, and returns them.
func (l *ledger) settle(result measured) []*record.Trial {
	twins := l.waiting[result.Digest]
	delete(l.waiting, result.Digest)
	l.outcomes[result.Digest] = result.Outcome
	l.timings++
	for _, t := range twins {
		*t = withOutcome(*t, result.Outcome)
	}
	return l.enter(twins...)
}

func (l *ledger) enter(trials ...*record.Trial) []*record.Trial {
	for _, t := range trials {
		if digest, recalled := l.earlierCode[t.Key()]; !recalled || digest != t.Digest {
			l.added++
		}
		l.unsaved = true
	}
	l.trials = append(l.trials, trials...)
	return trials
}

// reject overturns the outcome of variants that had been timed.
func (l *ledger) reject(result measured) {
	l.outcomes[result.Digest] = result.Outcome
	for _, t := range l.trials {
		if t.Digest == result.Digest {
			*t = withOutcome(*t, result.Outcome)
		}
	}
}

// ranked returns the trials that may win, the fastest first.
func (l *ledger) ranked() []*record.Trial {
	timed := slices.DeleteFunc(slices.Clone(l.trials), func(t *record.Trial) bool { return t.Status != record.Timed })
	slices.SortStableFunc(timed, compareTrials)
	return timed
}

// complete reports whether all of so many variants have been judged. One that has been put off twice counts.
func (l *ledger) complete(size int) bool {
	before := map[string]bool{}
	for _, t := range l.earlier {
		before[t.Key()] = t.Status == record.PutOff
	}
	return len(l.trials) == size && !slices.ContainsFunc(l.trials, func(t *record.Trial) bool { return t.Status == record.PutOff && !before[t.Key()] })
}

// rejections gives an example of each way in which variants failed.
func (l *ledger) rejections() string {
	var text strings.Builder
	for _, alike := range lists.Group(l.trials, func(t *record.Trial) record.Status { return t.Status }) {
		t := alike[0]
		fmt.Fprintf(&text, "\n  %d %s, such as %s: %s", len(alike), t.Status, t.Variant, t.Reason)
	}
	return text.String()
}

func (l *ledger) spent() record.Effort {
	return record.Effort{Variants: l.spentBefore.Variants + l.added, Time: l.spentBefore.Time + time.Since(l.began)}
}

func (l *ledger) saveDue() bool { return l.unsaved && time.Since(l.saved) > saveInterval }

// save stores this search's trials, with the earlier ones that it has not come to, and returns them.
func (l *ledger) save(ctx context.Context) *record.Trials {
	all := &record.Trials{Written: time.Now().UnixNano(), Space: l.space, Effort: l.spent()}
	current := make(map[string]bool, len(l.trials))
	for _, t := range l.trials {
		all.List, current[t.Key()] = append(all.List, *t), true
	}
	for _, t := range l.earlier {
		if outcome, known := l.outcomes[t.Digest]; known {
			t = withOutcome(t, outcome) // a twin may have been rejected since
		}
		if !current[t.Key()] && !l.outdated {
			all.List = append(all.List, t)
		}
	}
	if len(all.List) > 0 {
		l.tiers.Put(ctx, &record.Record{Key: l.key, Label: l.label, Trials: all})
	}
	l.saved, l.unsaved = time.Now(), false
	return all
}

// checks returns a choice's Checks and Headers.
func (l *ledger) checks(winner built) ([]record.Check, wire.Digest) {
	checks := []record.Check{{Variant: winner.Variant, Key: winner.Artifact}}
	headers := wire.Labelled("all headers")
	encode := func(in record.Inputs) []byte { return wire.Encode(128, in.Code) }
	for _, in := range slices.SortedFunc(maps.Keys(l.readers), func(a, b record.Inputs) int { return bytes.Compare(encode(a), encode(b)) }) {
		headers.Bytes(encode(in))
		if in != winner.Inputs {
			checks = append(checks, l.readers[in])
		}
	}
	return checks, headers.Sum()
}
