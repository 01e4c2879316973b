package nvrtc

import (
	"context"
	"math"
	"sync"

	"github.com/hashicorp/golang-lru/v2/simplelru"

	"github.com/kernelc/kernelc/internal/base/wire"
	"github.com/kernelc/kernelc/internal/nvidia/pch"
)

const (
	// A precompiled header lives in memory, and takes 180 MB for CUB.
	maxHeaderBytes = 1 << 30
	maxVerdicts    = 1024
)

// A headerCache holds the precompiled headers that this process has made or
// checked, and the verdicts on prefixes. In a worker, verdicts are the whole node's.
type headerCache struct {
	// turn is held while a header is found or made, so that a batch makes it once.
	// One serves all headers, since NVRTC parses one source at a time anyway.
	turn chan struct{}
	// guess is the prefix that was precompiled on a guess, and not asked for since.
	// It and madeSample are guarded by turn.
	guess      wire.Digest
	madeSample bool

	mu       sync.Mutex
	verdicts *simplelru.LRU[wire.Digest, pch.Verdict]
	headers  *simplelru.LRU[wire.Digest, *header]
	// room is how many more bytes of headers may be kept. Closing takes it away.
	room int64
}

func newHeaderCache() *headerCache {
	c := &headerCache{turn: make(chan struct{}, 1), room: maxHeaderBytes}
	c.verdicts, _ = simplelru.NewLRU[wire.Digest, pch.Verdict](maxVerdicts, nil) // the sizes are positive
	c.headers, _ = simplelru.NewLRU(math.MaxInt, func(_ wire.Digest, h *header) {
		h.file.Close()
		c.room += h.size
	})
	return c
}

func (c *headerCache) verdict(ctx context.Context, key wire.Digest) pch.Verdict {
	c.mu.Lock()
	own, _ := c.verdicts.Get(key)
	c.mu.Unlock()
	if store := pch.From(ctx).Store; store != nil {
		return max(own, pch.VerdictOn(ctx, store, key))
	}
	return own
}

func (c *headerCache) setVerdict(ctx context.Context, key wire.Digest, v pch.Verdict) {
	c.mu.Lock()
	c.verdicts.Add(key, v)
	c.mu.Unlock()
	if store := pch.From(ctx).Store; store != nil {
		pch.SetVerdict(ctx, store, key, v)
	}
}

// sight marks a prefix as worth precompiling, unless it has a verdict, and returns
// the verdict that it had. Of workers that start together, only one gets Unseen.
func (c *headerCache) sight(ctx context.Context, key wire.Digest) pch.Verdict {
	if store := pch.From(ctx).Store; store != nil {
		if unlock, err := store.Lock(ctx, about(key, "verdict")); err == nil {
			defer unlock()
		}
	}
	v := c.verdict(ctx, key)
	if v == pch.Unseen {
		c.setVerdict(ctx, key, pch.Worthwhile)
	}
	return v
}

// about returns the key for one fact about a prefix.
func about(key wire.Digest, fact string) wire.Digest {
	w := wire.Labelled(fact)
	w.Digest(key)
	return w.Sum()
}

func (c *headerCache) get(key wire.Digest) *header {
	c.mu.Lock()
	defer c.mu.Unlock()
	h, _ := c.headers.Get(key)
	return h
}

// add keeps h, and frees the oldest headers that no longer fit.
func (c *headerCache) add(h *header) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.headers.Add(h.key, h)
	c.room -= h.size
	for c.room < 0 && c.headers.Len() > 0 {
		if key, oldest, _ := c.headers.RemoveOldest(); oldest.isPrivate() {
			c.verdicts.Add(key, pch.Useless) // making it again would push out another, and so on for ever
		}
	}
}

// drop frees a header. A compile that has opened it keeps it until it ends, and
// one that has not yet does without.
func (c *headerCache) drop(h *header) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if kept, _ := c.headers.Peek(h.key); kept == h {
		c.headers.Remove(h.key)
	}
}

func (c *headerCache) close() {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.headers.Purge()
	c.room = 0
}
