package gpumpi

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"sync"
	"sync/atomic"
	"time"

	"github.com/kernelc/kernelc/internal/base/backoff"
	"github.com/kernelc/kernelc/launch"
	"github.com/kernelc/kernelc/mpi"
)

// Mapping an allocation costs far more than copying it, so receivers keep their
// mappings, under an ID that the driver never gives out twice. A mapping holds
// on to the memory after its owner has freed it, so owners tell of what they free.
const tidyEvery = 50 * time.Millisecond

// The tags of notices.
const (
	tagFreed = iota
	tagUnmapped
)

// reclaimFor bounds the wait for a peer to unmap, which itself waits for that peer's kernels.
const reclaimFor = 30 * time.Second

var errNoIPC = errors.New("CUDA IPC is not available")

// An importKey names an allocation and the other rank that has to do with it.
type importKey struct {
	peer int
	id   uint64
}

// exports holds a view of each allocation that a peer may have mapped.
type exports struct {
	mu    sync.Mutex
	views map[importKey]*launch.Memory
	// unconfirmed counts the notices that no peer has yet confirmed.
	unconfirmed atomic.Int64
}

func (c *Comm) export(m *launch.Memory, peer int) (launch.Export, error) {
	e, err := m.Export()
	if err != nil {
		return e, err
	}
	c.exports.mu.Lock()
	defer c.exports.mu.Unlock()
	if key := (importKey{peer, e.ID}); c.exports.views[key] == nil {
		c.announceFreed() // a new allocation often takes the place of an old one
		c.exports.views[key] = m
	}
	return e, nil
}

// announceFreed tells peers what to unmap. The caller holds c.exports.mu.
func (c *Comm) announceFreed() {
	for key, view := range c.exports.views {
		if view.Freed() && c.notify(key, tagFreed) {
			delete(c.exports.views, key)
			c.exports.unconfirmed.Add(1)
		}
	}
}

// notify sends a notice, unless c is closed.
func (c *Comm) notify(key importKey, tag int) (sent bool) {
	if c.admit() != nil {
		return false
	}
	c.unheard.Add(1)
	notice := c.notices.Isend(encode(freed{key.id}, nil), key.peer, tag)
	go func() {
		defer c.tasks.Done()
		if _, err := notice.Wait(c.life); err != nil { // then the peer's Close unmaps
			c.cutShort.Store(true)
		}
	}()
	return true
}

// reclaim makes room for an allocation that does not fit. Freed memory stays taken
// while anyone maps it, so this rank unmaps what it can, and waits for its peers
// to unmap what it has freed.
func (c *Comm) reclaim(retry func() (done bool)) {
	if c.admit() != nil {
		return
	}
	defer c.tasks.Done()
	c.exports.mu.Lock()
	c.announceFreed()
	c.exports.mu.Unlock()
	c.unmap(func(importKey, *mapping) bool { return true })
	ctx, cancel := context.WithTimeout(backoff.With(c.life, backoff.Poller{}), reclaimFor)
	defer cancel()
	_ = until(ctx, func() (bool, error) { // the allocation reports its own failure
		c.heedNotices()
		return c.exports.unconfirmed.Load() <= 0 || retry(), nil
	})
}

// tidy sends and heeds notices of freed memory until c is closed.
func (c *Comm) tidy() {
	ticker := time.NewTicker(tidyEvery)
	defer ticker.Stop()
	for {
		select {
		case <-c.life.Done():
			return
		case <-ticker.C:
		}
		c.exports.mu.Lock()
		c.announceFreed()
		c.exports.mu.Unlock()
		c.heedNotices()
	}
}

// heedNotices unmaps what peers have said they freed, and tells them so.
func (c *Comm) heedNotices() {
	for {
		key, tag, ok := c.nextNotice()
		switch {
		case !ok:
			return
		case tag == tagUnmapped:
			c.exports.unconfirmed.Add(-1)
		default:
			c.unmap(func(other importKey, _ *mapping) bool { return other == key })
			c.notify(key, tagUnmapped)
		}
	}
}

// nextNotice returns a notice that has arrived, if there is one.
func (c *Comm) nextNotice() (_ importKey, tag int, ok bool) {
	data := make([]byte, 16)
	notice := c.notices.Irecv(data, mpi.AnySource, mpi.AnyTag)
	// A library's first look may only fetch what its second finds.
	if arrived := notice.Test(); !arrived && !notice.Test() {
		notice.Cancel()
	}
	got, err := notice.Wait(context.WithoutCancel(c.life)) // it has arrived or is withdrawn
	if err != nil {
		return importKey{}, 0, false
	}
	c.unheard.Add(-1)
	f, err := decode[freed](data[:got.Len], got.Source)
	return importKey{got.Source, f.ID}, got.Tag, err == nil
}

func (c *Comm) unmap(chosen func(importKey, *mapping) bool) {
	if err := c.imports.drop(chosen); err != nil {
		c.logger.Warn("cannot unmap another rank's device memory", "error", err)
	}
}

type mapping struct {
	memory *launch.Memory
	base   uint64 // in the owner's process
	users  int
	used   time.Time
}

// imports holds the mappings of other ranks' allocations.
type imports struct {
	opening  sync.Mutex // so that an allocation is mapped once
	mu       sync.Mutex
	mappings map[importKey]*mapping
}

func (s *imports) empty() bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	return len(s.mappings) == 0
}

// hold returns a mapping, or nil, and keeps it until release.
func (s *imports) hold(key importKey) *mapping {
	s.mu.Lock()
	defer s.mu.Unlock()
	m := s.mappings[key]
	if m != nil {
		m.users++
	}
	return m
}

func (s *imports) release(m *mapping) {
	s.mu.Lock()
	defer s.mu.Unlock()
	m.users--
	m.used = time.Now()
}

// add keeps a new mapping, and returns the one that has to make room for it, if any.
func (s *imports) add(key importKey, m *mapping, limit int) (surplus *mapping) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.mappings[key] = m
	if len(s.mappings) <= limit {
		return nil
	}
	for _, old := range s.mappings {
		if old.users == 0 && (surplus == nil || old.used.Before(surplus.used)) {
			surplus = old
		}
	}
	return surplus
}

// drop unmaps those of the chosen mappings that are not in use.
func (s *imports) drop(chosen func(importKey, *mapping) bool) (err error) {
	var dropped []*mapping
	s.mu.Lock()
	for key, m := range s.mappings {
		if m.users == 0 && chosen(key, m) {
			delete(s.mappings, key)
			dropped = append(dropped, m)
		}
	}
	s.mu.Unlock()
	for _, m := range dropped { // this waits for the device, so it is done unlocked
		err = errors.Join(err, m.memory.Close())
	}
	return err
}

// mapPeer returns the range that a peer exported, and the mapping to release after its use.
func (c *Comm) mapPeer(peer int, e launch.Export) (*launch.Memory, *mapping, error) {
	m, err := c.mapAllocation(peer, e)
	if err != nil {
		return nil, nil, fmt.Errorf("%w from rank %d: %w", errNoIPC, peer, err)
	}
	view, err := m.memory.Slice(int(e.Offset), int(e.Size))
	if err != nil {
		c.imports.release(m)
		return nil, nil, err
	}
	return view, m, nil
}

func (c *Comm) mapAllocation(peer int, e launch.Export) (*mapping, error) {
	key := importKey{peer, e.ID}
	if m := c.imports.hold(key); m != nil {
		return m, nil
	}
	c.imports.opening.Lock()
	defer c.imports.opening.Unlock()
	if m := c.imports.hold(key); m != nil {
		return m, nil
	}
	c.heedNotices()
	c.unmap(func(k importKey, m *mapping) bool { return k.peer == peer && m.base == e.Base })
	memory, err := c.device.Import(e)
	if err != nil && !c.imports.empty() { // a stale mapping may be in the way
		c.unmap(func(importKey, *mapping) bool { return true })
		memory, err = c.device.Import(e)
	}
	if err != nil {
		return nil, err
	}
	m := &mapping{memory: memory, base: e.Base, users: 1}
	surplus := c.imports.add(key, m, c.limits.mappings)
	c.unmap(func(_ importKey, old *mapping) bool { return old == surplus })
	return m, nil
}

// pull copies what a rank of this node offered.
func (c *Comm) pull(ctx context.Context, peer int, dst *launch.Memory, o offer) error {
	switch {
	case o.Size == 0:
		return nil
	case peer == c.rank:
		return c.copyNow(ctx, dst, c.sending.get(o.ID))
	}
	src, m, err := c.mapPeer(peer, o.Export)
	if err != nil {
		return err
	}
	defer c.imports.release(m)
	if c.sharedDevice && o.Size >= minDetour && int(o.Size) <= min(maxDetour, c.limits.stagingChunk) {
		return c.copyThroughHost(ctx, dst, src)
	}
	return c.copyNow(ctx, dst, src)
}

// A copy within a device runs as a kernel does, so a GPU that ranks share must
// first switch to this process, which takes over 0.1 ms. Copies to and from the
// host need no switch, unless they are very short. For these sizes that detour is quicker.
const minDetour, maxDetour = 32 << 10, 256 << 10

func (c *Comm) copyThroughHost(ctx context.Context, dst, src *launch.Memory) error {
	l, err := c.inLanes.get(ctx)
	if err != nil { // the short way needs no pinned memory
		return c.copyNow(ctx, dst, src)
	}
	defer c.inLanes.put(l)
	slot := l.slot(0, src)
	if err := l.stream.DownloadAsync(slot, src); err != nil {
		return err
	}
	return cmp.Or(l.stream.UploadAsync(dst, slot), until(context.WithoutCancel(ctx), l.stream.Done))
}

func (c *Comm) giveUpIPC(peer int, cause error) {
	if !c.noIPC[peer].Swap(true) {
		c.logger.Warn("staging through the host within a node; if the scheduler binds each task to one GPU, "+
			"let tasks see all of the node's (Slurm: --gpu-bind=none)", "rank", c.rank, "peer", peer, "error", cause)
	}
}
