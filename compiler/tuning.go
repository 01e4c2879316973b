package compiler

import (
	"context"

	"github.com/kernelc/kernelc/cache"
	"github.com/kernelc/kernelc/internal/base/stall"
	"github.com/kernelc/kernelc/internal/core/tuned"
	"github.com/kernelc/kernelc/internal/tuning/record"
)

// tuningAccess lets package tune keep its results in a Compiler's tiers.
type tuningAccess = record.Access[Request]

// tuning implements record.Internals.
type tuning struct {
	*pipeline
	cfg *Config
}

func (t tuning) RankPolicy() stall.Policy {
	return stall.Policy{Warn: t.cfg.LockWait, Limit: t.cfg.Timeout, Log: t.log}
}

func (t tuning) Tiers() record.Tiers { return tuned.Tiers(t.store.Tiers()) }

func (t tuning) Subjects(ctx context.Context, req Request) ([]record.Subject, error) {
	plans, err := t.plansOf(req)
	if err != nil {
		return nil, err
	}
	return tuned.Subjects(ctx, t.builder, plans)
}

func (t tuning) Inputs(ctx context.Context, req Request, key cache.Key) record.Inputs {
	plans, err := t.plansOf(req)
	if err != nil {
		return record.Inputs{}
	}
	return tuned.Inputs(ctx, t.builder, t.store, plans[0], key)
}
