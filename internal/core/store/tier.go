package store

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"iter"
	"log/slog"
	"math/rand/v2"
	"slices"
	"time"

	"github.com/kernelc/kernelc/cache"
	"github.com/kernelc/kernelc/internal/base/wire"
	"github.com/kernelc/kernelc/internal/core/entry"
)

// A Tier is one place that holds entries: memory, a directory, or any cache.Store.
//
// One request can have many entries: other headers, other toolchains. They must
// be found from the request alone, with nothing but Get, in one record each. So
// a request has numbered slots. The first entry of each family takes the first
// free one, and the family's other members lie under their own keys. A lookup
// walks the slots, and entry.Fit either confirms a slot's entry or gives the key of
// the one member that could be right.
//
// The usual hit is therefore one read, and no record is updated in place. Every
// walk marks the slots that it passes as used, so they last about as long as the
// entries that they lead to.
type Tier struct {
	// Name is the origin of the entries that it serves.
	Name string
	// Dir is nil unless the tier is a directory, and Limits are then its settings.
	// Owned says that pruning and clearing apply to it.
	Dir    *cache.Dir
	Limits cache.DirConfig
	Owned  bool

	path string // of any store that is a directory, also one of Config.Tiers
	// prompt says that it never fails or stalls, so that a hit need not set timers for it.
	prompt bool
	records
}

// errUnread says that a tier has failed to read. To a lookup that is a miss, but
// the record may well be there, so nothing may be written in its place.
var errUnread = fmt.Errorf("the read failed: %w", cache.ErrNotFound)

// records is a tier's storage. Its errors are errUnread and those of cache.Tier.Get.
type records interface {
	load(ctx context.Context, key cache.Key) (*entry.Entry, error)
	store(ctx context.Context, key cache.Key, e *entry.Entry) error
	Lock(ctx context.Context, key cache.Key) (unlock func(), err error)
}

// NewTier returns the tier in a store. It warns of the store's faults on log.
func NewTier(name string, s cache.Store, log *slog.Logger) *Tier {
	t := &Tier{Name: name, records: encoded{cache.NewTier(name, s, log)}}
	if dir, ok := s.(*cache.Dir); ok {
		t.path = dir.Path()
	}
	return t
}

// NewDirTier returns the tier in a directory.
func NewDirTier(name string, cfg cache.DirConfig, owned bool, log *slog.Logger) *Tier {
	dir := cache.NewDir(cfg)
	t := NewTier(name, dir, log)
	t.Dir, t.Limits, t.Owned = dir, cfg, owned
	return t
}

// Bytes returns the store behind a tier other than memory, for records that are not entries.
func (t *Tier) Bytes() *cache.Tier { return t.records.(encoded).Tier }

// encoded keeps entries as bytes.
type encoded struct{ *cache.Tier }

func (t encoded) load(ctx context.Context, key cache.Key) (*entry.Entry, error) {
	switch data, err := t.Read(ctx, key); {
	case err == nil:
		return entry.Decode(data)
	case ctx.Err() != nil:
		return nil, ctx.Err()
	case errors.Is(err, cache.ErrNotFound), errors.Is(err, cache.ErrDamaged), errors.Is(err, cache.ErrNewerFormat):
		return nil, err
	case errors.Is(err, fs.ErrNotExist): // from a user's store on files, which has always been filled
		return nil, cache.ErrNotFound
	}
	return nil, errUnread
}

func (t encoded) store(ctx context.Context, key cache.Key, e *entry.Entry) error {
	return t.Write(ctx, key, e.Data)
}

const maxSlots = 32

// SlotKey returns the key of one of a request's slots.
func SlotKey(request wire.Digest, slot int) cache.Key {
	w := wire.Labelled("slot")
	w.Digest(request)
	w.Int(slot)
	return w.Sum()
}

// Slots yields what is in each slot of a request, up to the first free one. An
// error stands for a record that is there but cannot be used.
func (t *Tier) Slots(ctx context.Context, request wire.Digest) iter.Seq2[*entry.Entry, error] {
	return func(yield func(*entry.Entry, error) bool) {
		for slot := range maxSlots {
			e, err := t.slot(ctx, request, slot)
			if errors.Is(err, cache.ErrNotFound) || ctx.Err() != nil || !yield(e, err) {
				return
			}
		}
	}
}

// slot loads the entry in one of a request's slots.
func (t *Tier) slot(ctx context.Context, request wire.Digest, slot int) (*entry.Entry, error) {
	e, err := t.load(ctx, SlotKey(request, slot))
	if err == nil && e.Request != request {
		return nil, fmt.Errorf("the entry of another request: %w", cache.ErrDamaged)
	}
	return e, err
}

// member loads an entry that lies under its own key.
func (t *Tier) member(ctx context.Context, key cache.Key) (*entry.Entry, error) {
	e, err := t.load(ctx, key)
	if err == nil && e.Key != key {
		return nil, fmt.Errorf("the entry of another key: %w", cache.ErrDamaged)
	}
	return e, err
}

// Verdicts yields a verdict on each family that the tier has for a request.
func (t *Tier) Verdicts(ctx context.Context, w *entry.Want) iter.Seq[entry.Verdict] {
	return func(yield func(entry.Verdict) bool) {
		load := func(key cache.Key) (*entry.Entry, error) { return t.member(ctx, key) }
		for _, request := range slices.Compact([]wire.Digest{w.Request, w.Former}) {
			for e, err := range t.Slots(ctx, request) {
				v := entry.Verdict{Miss: entry.ReasonFor(err)}
				if err == nil {
					v = entry.Fit(ctx, w, e, load)
				}
				if !yield(v) {
					return
				}
			}
		}
	}
}

// Holds reports whether a lookup can reach an entry.
func (t *Tier) Holds(ctx context.Context, e *entry.Entry) bool {
	return t.reach(ctx, e.Request, e.Family(), e.Key) != nil
}

// reach returns the entry with a key, if a lookup can get to it, or nil.
func (t *Tier) reach(ctx context.Context, request, family wire.Digest, key cache.Key) *entry.Entry {
	for first, err := range t.Slots(ctx, request) {
		if err != nil || first.Family() != family {
			continue
		}
		if first.Key == key {
			return first
		}
		if e, err := t.member(ctx, key); err == nil {
			return e
		}
	}
	return nil
}

// add puts an entry where lookups will find it, unless it is there already.
func (t *Tier) add(ctx context.Context, e *entry.Entry) error {
	// Two families that race for a slot would cost one of them a compile later.
	defer t.lockSlots(ctx, e.Request)()
	key, wanted := t.placeFor(ctx, e)
	if !wanted || ctx.Err() != nil {
		return ctx.Err()
	}
	return t.store(ctx, key, e)
}

// lockSlots takes the lock on a request's slots, or goes without.
func (t *Tier) lockSlots(ctx context.Context, request wire.Digest) (unlock func()) {
	if t.prompt {
		unlock, _ = t.Lock(ctx, cache.Key{})
		return unlock
	}
	// The lock is held only for a few reads and a write, so a long wait is a fault.
	// A directory knows by itself when to give up.
	wait := ctx
	if t.Dir == nil {
		var cancel context.CancelFunc
		wait, cancel = context.WithTimeout(ctx, 5*time.Second)
		defer cancel()
	}
	release, err := t.Lock(wait, SlotKey(request, 0))
	if err != nil {
		return func() {}
	}
	return func() { unlockWithin(ctx, release) }
}

// placeFor returns the key under which to write an entry. It is not wanted if it
// is there already, or if a record that it might replace could not be read.
func (t *Tier) placeFor(ctx context.Context, e *entry.Entry) (key cache.Key, wanted bool) {
	var damaged []int
	for slot := range maxSlots {
		switch first, err := t.slot(ctx, e.Request, slot); {
		case errors.Is(err, errUnread), ctx.Err() != nil, err == nil && first.Key == e.Key:
			return key, false
		case err == nil && first.Family() == e.Family():
			_, err := t.member(ctx, e.Key)
			return e.Key, err != nil && replaceable(err)
		case errors.Is(err, cache.ErrDamaged):
			damaged = append(damaged, slot)
		case errors.Is(err, cache.ErrNotFound):
			return SlotKey(e.Request, append(damaged, slot)[0]), true
		}
	}
	if len(damaged) > 0 {
		return SlotKey(e.Request, damaged[0]), true
	}
	// Any fixed choice would let two families in use replace each other for ever.
	key = SlotKey(e.Request, rand.IntN(maxSlots))
	_, err := t.load(ctx, key)
	return key, replaceable(err)
}

// replaceable reports whether a record may be written over, given the result of reading it.
func replaceable(err error) bool {
	return !errors.Is(err, errUnread) && !errors.Is(err, cache.ErrNewerFormat)
}
