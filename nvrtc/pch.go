package nvrtc

import (
	"context"
	"slices"
	"strings"

	"github.com/kernelc/kernelc/cuda"
	"github.com/kernelc/kernelc/internal/base/timeline"
	"github.com/kernelc/kernelc/internal/base/wire"
	"github.com/kernelc/kernelc/internal/nvidia/pch"
	"github.com/kernelc/kernelc/internal/nvidia/toolkit"
)

// heavyHeaders is the amount of text from which precompiling pays. The fp16 and
// bf16 headers together are less, and any part of CUB is more.
const heavyHeaders = 1 << 20

// An Outlook says whether variants of a job will follow it. Precompiling CUB's
// headers adds about half a second to one compile, and takes two off each later one.
type Outlook int

const (
	// Unknown precompiles on a guess, unless an earlier guess has yet to pay.
	Unknown Outlook = iota
	// Alone precompiles only headers that were seen before.
	Alone
	// Variants precompiles at once.
	Variants
)

// compileWithPrefix compiles u, through a precompiled header where that pays. The
// result is the same either way: any trouble leads to a plain compile.
func (l *Library) compileWithPrefix(ctx context.Context, job *cuda.Job, u unit, outlook Outlook) (result, error) {
	s := &split{job: job, whole: u, prefix: includePrefix(u.source)}
	if s.prefix == "" || l.api.pchStatus == 0 || pch.From(ctx).Off || u.needsPlainCompile() {
		return l.runUnit(ctx, job, u, nil)
	}
	s.moved = movableDefines(u.options)
	bare := s.key()
	s.moved = slices.DeleteFunc(s.moved, func(d define) bool { return l.headers.verdict(ctx, moving(bare, d)) == pch.Useless })

	h, used := l.headerFor(ctx, s, outlook)
	for _, d := range used {
		l.logger.Debug("a define cannot be moved past the headers", "name", u.name, "define", d.name)
		l.headers.setVerdict(ctx, moving(bare, d), pch.Useless)
	}
	refused := false
	if h != nil && len(used) == 0 {
		r, err := l.runWith(ctx, job, s.second(), h)
		refused = r.status != success || strings.Contains(r.log, pchPath)
		if err != nil || !refused && !s.differsFromPlain(r) {
			l.logger.Debug("used a precompiled header", "name", u.name)
			r.trace.include(h.trace)
			return r, err
		}
	}

	r, err := l.runUnit(ctx, job, u, nil)
	switch {
	case err != nil || r.status != success:
	case refused && h.trace.holds() && (h.isPrivate() || l.api.heap.isAtUsualAddress()):
		l.logger.Debug("a precompiled header was refused", "name", u.name)
		l.headers.drop(h)
		l.headers.setVerdict(ctx, h.key, pch.Useless)
	case refused:
		l.headers.drop(h)
	case r.trace.bytes >= heavyHeaders:
		l.headers.sight(ctx, s.key())
	}
	return r, err
}

// moving returns the key for the verdict on moving a define past a prefix. bare is
// that prefix's key with all movable defines moved.
func moving(bare wire.Digest, d define) wire.Digest { return about(bare, "moving "+d.name) }

// headerFor returns the header of s if there is one, or if making it pays. It also
// returns the moved defines that turn out to be needed before the prefix.
func (l *Library) headerFor(ctx context.Context, s *split, outlook Outlook) (*header, []define) {
	c, key := l.headers, s.key()
	select {
	case c.turn <- struct{}{}:
		defer func() { <-c.turn }()
	case <-ctx.Done():
		return nil, nil
	}
	if c.guess == key {
		c.guess = wire.Digest{}
	}
	if c.verdict(ctx, key) == pch.Useless {
		return nil, nil
	}
	h := c.get(key)
	if h != nil && !h.holds(ctx) {
		c.drop(h)
		c.setVerdict(ctx, key, pch.Unseen)
		h = nil
	}
	if h == nil {
		if !c.pays(ctx, s, outlook) {
			return nil, nil
		}
		var used []define
		if h, used = l.loadOrMake(ctx, s); h == nil {
			return nil, used
		}
		c.add(h)
	}
	return h, h.identifiers.usedAmong(s.moved)
}

// pays reports whether to count on seeing the prefix of s again. A program whose
// sources share no prefix loses by one guess only.
func (c *headerCache) pays(ctx context.Context, s *split, outlook Outlook) bool {
	key := s.key()
	v := c.verdict(ctx, key)
	if v != pch.Unseen || !toolkit.NamesHeavyLibrary(s.prefix) {
		return v == pch.Worthwhile
	}
	if v = c.sight(ctx, key); v != pch.Unseen {
		return v == pch.Worthwhile
	}
	if outlook == Unknown && c.guess == (wire.Digest{}) {
		c.guess = key
		return true
	}
	return outlook == Variants
}

// makeHeader precompiles the prefix of s. If that is of no use, it leaves a verdict
// or returns the moved defines that may be to blame.
func (l *Library) makeHeader(ctx context.Context, s *split) (*header, []define) {
	defer timeline.Step(ctx, "precompile headers")()
	h, r, err := l.precompile(ctx, s)
	usable := h != nil && r.trace.bytes >= heavyHeaders
	l.logger.Debug("precompiled headers", "name", s.whole.name, "usable", usable, "bytes read", r.trace.bytes, "log", r.log, "error", err)
	switch {
	case usable:
		return h, nil
	case err != nil:
		return nil, nil
	case h != nil:
		h.file.Close()
	}
	l.headers.setVerdict(ctx, s.key(), pch.Useless)
	// A failure may leave no identifiers, but its log tends to name what was missing.
	suspects, logged := r.identifiers.usedAmong(s.moved), words(r.log)
	if named := slices.DeleteFunc(slices.Clone(suspects), func(d define) bool { return !slices.Contains(logged, d.name) }); !r.pchCreated && len(named) > 0 {
		return nil, named
	}
	return nil, suspects
}
