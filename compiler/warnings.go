package compiler

import (
	"context"
	"log/slog"
	"slices"
	"sync"
	"sync/atomic"

	"github.com/kernelc/kernelc/internal/collective"
)

// A tier that nodes share fails for all of them at once. So that the job warns
// once and not once for each node, a collective call holds such warnings back
// until its ranks have agreed on who speaks.

// A farLog is the log of a tier behind the node's.
type farLog struct {
	slog.Handler
	tier Origin
	// told says that some rank of a job has warned of the tier.
	told *atomic.Bool
}

func (c *Compiler) farLogger(tier Origin) *slog.Logger {
	if c.told[tier] == nil {
		c.told[tier] = new(atomic.Bool)
	}
	return slog.New(farLog{c.log.Handler(), tier, c.told[tier]})
}

func (l farLog) WithAttrs(attrs []slog.Attr) slog.Handler {
	l.Handler = l.Handler.WithAttrs(attrs)
	return l
}

func (l farLog) Handle(ctx context.Context, r slog.Record) error {
	if r.Level == slog.LevelWarn {
		if held, _ := ctx.Value(heldKey{}).(*heldWarnings); l.told.Load() || held.add(l, r) {
			return nil
		}
	}
	return l.Handler.Handle(ctx, r)
}

// heldWarnings are those of one rank in one collective call.
type heldWarnings struct {
	mu   sync.Mutex
	list []heldWarning
}

type heldWarning struct {
	log    farLog
	record slog.Record
}

type heldKey struct{}

func (h *heldWarnings) catch(ctx context.Context) context.Context {
	return context.WithValue(ctx, heldKey{}, h)
}

func (h *heldWarnings) add(log farLog, r slog.Record) bool {
	if h == nil {
		return false
	}
	h.mu.Lock()
	defer h.mu.Unlock()
	h.list = append(h.list, heldWarning{log, r.Clone()})
	return true
}

func (h *heldWarnings) all() []heldWarning {
	h.mu.Lock()
	defer h.mu.Unlock()
	return slices.Clone(h.list)
}

// claims returns the tiers of which rank offers to warn.
func (h *heldWarnings) claims(rank int) collective.Speakers {
	claims := collective.Speakers{}
	for _, w := range h.all() {
		claims[string(w.log.tier)] = rank
	}
	return claims
}

// release logs the warnings that no other rank was chosen to give.
func (h *heldWarnings) release(ctx context.Context, c *Compiler, rank int, chosen collective.Speakers) {
	for _, w := range h.all() {
		if speaker, ok := chosen[string(w.log.tier)]; !ok || speaker == rank {
			_ = w.log.Handler.Handle(ctx, w.record)
		}
	}
	for tier := range chosen {
		if c != nil && c.told[Origin(tier)] != nil {
			c.told[Origin(tier)].Store(true)
		}
	}
}
