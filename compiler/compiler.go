package compiler

import (
	"cmp"
	"context"
	"errors"
	"io"
	"log/slog"
	"os"
	"runtime"
	"slices"
	"sync"
	"sync/atomic"

	"github.com/kernelc/kernelc/cache"
	"github.com/kernelc/kernelc/internal/base/errs"
	"github.com/kernelc/kernelc/internal/base/stall"
	"github.com/kernelc/kernelc/internal/core/build"
	"github.com/kernelc/kernelc/internal/core/explain"
	"github.com/kernelc/kernelc/internal/core/memo"
	"github.com/kernelc/kernelc/internal/core/plan"
	"github.com/kernelc/kernelc/internal/core/ranks"
	"github.com/kernelc/kernelc/internal/core/store"
	"github.com/kernelc/kernelc/internal/core/toolchain"
	"github.com/kernelc/kernelc/internal/core/toolchain/registry"
	"github.com/kernelc/kernelc/internal/core/toolchain/workers"
	"github.com/kernelc/kernelc/internal/core/tuned"
	"github.com/kernelc/kernelc/internal/nvidia/libcuda"
	"github.com/kernelc/kernelc/internal/source/inputs"
	"github.com/kernelc/kernelc/internal/tuning/record"
)

// A Compiler serves requests from its tiers, and compiles what they lack.
type Compiler struct {
	cfg      Config
	pipeline *pipeline
	limiter  *build.Limiter
	workers  *workers.Pool
	closed   atomic.Bool
	tuningAccess
}

// tuningAccess lets package tune keep its results in a Compiler's tiers.
type tuningAccess = record.Access[Request]

// New returns a Compiler. It looks for no toolchain until a request needs one.
func New(cfg Config) (*Compiler, error) { return wireUp(cfg, registry.New, nil) }

// wireUp is New with the two seams open. A nil runner stands for the pool of workers.
func wireUp(cfg Config, drivers func(*toolchain.Host) *toolchain.Set, runner toolchain.Runner) (*Compiler, error) {
	if err := cfg.check(); err != nil {
		return nil, errs.Invalid(err)
	}
	if cfg.Env == nil {
		cfg.Env = os.Environ()
	}
	cfg.Env, cfg.LockWait = slices.Clone(cfg.Env), cmp.Or(cfg.LockWait, DefaultLockWait)
	log := cmp.Or(cfg.Logger, slog.New(slog.DiscardHandler))
	warnings := &ranks.Warnings{Log: log}

	memory := memo.New[Artifact](cmp.Or(cfg.MemorySize, DefaultMemorySize))
	tiers := &store.Store{Memory: memory.Tier(), Log: log}
	tiers.Node, tiers.Far = openTiers(cfg, warnings)
	// With compiling off no lock is taken beyond the node tier, so a repeated tier has always worked.
	if err := store.CheckDirs(tiers.Tiers()); err != nil && !cfg.CacheOnly {
		return nil, err
	}

	tracker := inputs.NewTracker(tiers.Notes())
	toolchains := drivers(&toolchain.Host{
		Env: cfg.Env, NVCC: cfg.NVCC, NVRTC: cfg.NVRTC, Tracker: tracker, Notes: tiers.Notes(), Lock: tiers.LockNode, Log: log,
	})
	nodeCap := sync.OnceValue(func() *cache.Slots { return cache.NewSlots(cache.SlotsConfig{LockWait: cfg.LockWait, Logger: log}) })
	pool := &workers.Pool{Env: cfg.Env, Used: func(bytes int64) { nodeCap().Used(bytes) }, Log: log}
	p := &pipeline{
		planner: plan.Planner{Backends: toolchains.Backends()},
		store:   tiers,
		builder: &build.Builder{
			Toolchains: toolchains, Runner: cmp.Or[toolchain.Runner](runner, pool), Tracker: tracker, CacheOnly: cfg.CacheOnly, Log: log,
			Patience: stall.Policy{Warn: stall.Ordinary, Limit: cfg.Timeout},
			NodeCap:  nodeCap,
			History:  &build.History{Notes: tiers.Notes(), Lock: tiers.LockNode},
		},
		explainer: &explain.Explainer{Store: tiers},
		memo:      memory,
		record:    cfg.Record, log: log, warnings: warnings,
	}
	memory.Builder = p.builder
	if dir := tiers.NodeDir(); dir != nil {
		p.planner.KeptPath = dir.KeptPath
		pool.Node = cfg.nodeDir(dir.Path(), log)
	}
	if cfg.CacheOnly {
		if cfg.DriverVersion == nil {
			cfg.DriverVersion = libcuda.Version
		}
		p.builder.Driver = sync.OnceValue(cfg.DriverVersion)
	}
	limiter := build.NewLimiter(cmp.Or(cfg.Jobs, runtime.NumCPU()), nil)
	tuning := &tuned.Core[Request]{Plans: p.plansOf, Builder: p.builder, Store: tiers, Policy: stall.Policy{Warn: cfg.LockWait, Limit: cfg.Timeout, Log: log}}
	return &Compiler{cfg: cfg, pipeline: p, workers: pool, limiter: limiter, tuningAccess: record.NewAccess(tuning)}, nil
}

// openTiers returns the node tier, if there can be one, and the tiers behind it.
func openTiers(cfg Config, warnings *ranks.Warnings) (node, far []*store.Tier) {
	local := cfg.nodeDir(cfg.CacheDir, warnings.Log)
	shared := local
	shared.Path, shared.Shared = "", true
	if local.Path == "" {
		local.Path, shared.Path = cache.DefaultDirs(cfg.Env, warnings.Log)
	}
	if cfg.SharedDir != "" {
		shared.Path, shared.MaxSize, shared.MaxEntries = cfg.SharedDir, 0, 0
	}

	if local.Path != "" {
		node = append(node, store.NewDirTier(string(Local), local, true, warnings.Log))
	}
	if shared.Path != "" {
		t := store.NewDirTier(string(Shared), shared, cfg.SharedDir == "", warnings.Logger(string(Shared)))
		if node == nil || node[0].Dir.Path() != t.Dir.Path() {
			far = append(far, t)
		}
	}
	for _, t := range cfg.Tiers {
		far = append(far, store.NewTier(string(t.Name), t.Store, warnings.Logger(string(t.Name))))
	}
	return node, far
}

func (c *Compiler) ready(ctx context.Context) error {
	if c.closed.Load() {
		return ErrClosed
	}
	return ctx.Err()
}

// Close finishes uploads, saves the counters and times, and frees the compilers. Calls in
// progress should have returned. Closing again does nothing.
func (c *Compiler) Close() error {
	if c.closed.Swap(true) {
		return nil
	}
	if dir, counts := c.pipeline.store.NodeDir(), c.pipeline.store.Counts(); dir != nil && len(counts) > 0 {
		dir.Count(counts)
	}
	c.pipeline.builder.History.Save()
	c.workers.Close()
	err := c.pipeline.builder.Toolchains.Close()
	for _, t := range c.cfg.Tiers {
		if closer, ok := t.Store.(io.Closer); ok {
			err = errors.Join(err, closer.Close())
		}
	}
	return err
}
