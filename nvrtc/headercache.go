package nvrtc

import (
	"context"
	"slices"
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
	headers  []*header // the most recently used last
	closed   bool
}

func newHeaderCache() *headerCache {
	verdicts, _ := simplelru.NewLRU[wire.Digest, pch.Verdict](maxVerdicts, nil) // the size is positive
	return &headerCache{turn: make(chan struct{}, 1), verdicts: verdicts}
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
	i := slices.IndexFunc(c.headers, func(h *header) bool { return h.key == key })
	if i < 0 {
		return nil
	}
	h := c.headers[i]
	c.headers = append(slices.Delete(c.headers, i, i+1), h)
	return h
}

// add keeps h, and frees the oldest headers that no longer fit.
func (c *headerCache) add(h *header) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.headers = append(c.headers, h)
	var total int64
	for i, h := range slices.Backward(c.headers) {
		if total += h.size; total > maxHeaderBytes || c.closed {
			h.file.Close()
			c.headers = slices.Delete(c.headers, i, i+1)
			if h.isPrivate() { // making it again would push out another, and so on for ever
				c.verdicts.Add(h.key, pch.Useless)
			}
		}
	}
}

// drop frees a header. A compile that has opened it keeps it until it ends, and
// one that has not yet does without.
func (c *headerCache) drop(h *header) {
	c.mu.Lock()
	defer c.mu.Unlock()
	h.file.Close()
	c.headers = slices.DeleteFunc(c.headers, func(other *header) bool { return other == h })
}

func (c *headerCache) close() {
	c.mu.Lock()
	defer c.mu.Unlock()
	for _, h := range c.headers {
		h.file.Close()
	}
	c.headers, c.closed = nil, true
}
