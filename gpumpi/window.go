package gpumpi

import (
	"cmp"
	"context"
	"errors"
	"maps"
	"slices"
	"sync"

	"github.com/kernelc/kernelc/launch"
	"github.com/kernelc/kernelc/mpi"
)

// A Window is device memory, one part on each rank, that all ranks can read and
// write while its owners compute.
//
// The ranks of a node map each other's parts, so an access within a node is a
// copy on the device. One from another node is served by the node's progress
// rank, its highest, straight into or out of the owner's memory. That rank
// serves in the background, so it may compute too. Where a part cannot be
// mapped, or a path other than IPC is forced, its owner serves it.
//
// Between two fences, a range that one rank writes must not be used by another,
// nor by its owner's kernels.
type Window struct {
	c        *Comm
	requests *mpi.Comm // accesses, and the window's collectives
	offers   *mpi.Comm
	own      *launch.Memory
	shares   []share
	reaches  []reach
	progress []int                  // each rank's progress rank
	mapped   map[int]*launch.Memory // the parts that this rank can touch, by owner
	held     []*mapping             // of which those are views
	tags     ids[struct{}]

	stopServing, releaseOwn func()

	mu      sync.Mutex
	closed  bool
	pending map[*Request]struct{} // accesses that a fence has to wait for
}

// A Route says how this rank reaches one part of a window.
type Route struct {
	Path Path
	// Via is the rank that touches the owner's memory: this rank itself for a
	// copy on the device, or else the one that serves it.
	Via int
}

// NewWindow makes a window of each rank's buffer, which may differ in size or be
// empty, and must not be freed before the window is closed. It is collective,
// and acts as the first [Window.Fence].
func (c *Comm) NewWindow(ctx context.Context, buf launch.Buffer) (*Window, error) {
	w := &Window{c: c, pending: map[*Request]struct{}{}, stopServing: func() {}, releaseOwn: func() {}}
	if err := c.collective(ctx, func(ctx context.Context) error { return w.open(ctx, buf) }); err != nil {
		return nil, errors.Join(err, w.unmap(), w.closeComms())
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.closed {
		return nil, errors.Join(mpi.ErrClosed, w.unmap(), w.closeComms())
	}
	c.windows[w] = struct{}{}
	if w.serves() {
		serving, stop := context.WithCancel(c.life)
		stopped := make(chan struct{})
		w.stopServing = func() { stop(); <-stopped }
		c.tasks.Go(func() {
			defer close(stopped)
			w.serve(serving)
		})
	}
	return w, nil
}

func (w *Window) open(ctx context.Context, buf launch.Buffer) (err error) {
	c := w.c
	if w.requests, err = c.collectives.Dup(ctx); err != nil {
		return err
	}
	if w.offers, err = c.collectives.Dup(ctx); err != nil {
		return err
	}
	var mine share
	var failure error
	w.own, failure = c.memoryOf(buf)
	w.releaseOwn = w.own.Reserve()
	if failure == nil {
		mine.Size, failure = int64(w.own.Size()), markStream(w.own).await(ctx)
	}
	if failure == nil && mine.Size > 0 && c.between(c.rank, c.rank) == IPC {
		mine.Export, err = w.own.Export()
		if c.forced == IPC {
			failure = err
		}
	}
	if w.shares, err = exchange(ctx, w.requests, mine, failure); err != nil {
		return err
	}

	w.progress = make([]int, c.Size())
	var neighbours []int
	for _, node := range c.nodes() {
		for _, rank := range node {
			w.progress[rank] = node[len(node)-1]
		}
		if c.sameNode(node[0], c.rank) {
			neighbours = node
		}
	}
	failure = w.mapParts(neighbours)
	own, err := w.ownReach(ctx, neighbours)
	if err != nil {
		return err
	}
	w.reaches, err = exchange(ctx, w.requests, own, failure)
	return err
}

// mapParts maps what it can of the neighbours' parts. Failing is an error only if IPC is forced.
func (w *Window) mapParts(neighbours []int) (failure error) {
	c := w.c
	w.mapped = map[int]*launch.Memory{c.rank: w.own}
	for _, rank := range neighbours {
		e := w.shares[rank].Export
		if rank == c.rank || e.Size == 0 {
			continue
		}
		part, m, err := c.mapPeer(rank, e)
		switch {
		case err == nil:
			w.mapped[rank], w.held = part, append(w.held, m)
		case c.forced == IPC:
			failure = err
		default:
			c.giveUpIPC(rank, err)
		}
	}
	return failure
}

// ownReach asks the neighbours whether they have mapped this rank's part.
func (w *Window) ownReach(ctx context.Context, neighbours []int) (reach, error) {
	node, err := w.c.collectives.Node(ctx)
	if err != nil {
		return reach{}, err
	}
	has := make([]byte, len(neighbours))
	for i, rank := range neighbours {
		if w.mapped[rank] != nil || w.shares[rank].Size == 0 {
			has[i] = 1
		}
	}
	all, err := node.Allgather(ctx, has)
	if err != nil {
		return reach{}, err
	}
	lacks := func(has []byte) bool { return has[node.Rank()] == 0 }
	return reach{ByProgressRank: !lacks(all[len(all)-1]), ByWholeNode: !slices.ContainsFunc(all, lacks)}, nil
}

// serves reports whether any rank's route may lead through this one.
func (w *Window) serves() bool {
	rank := w.c.rank
	return !w.reaches[rank].ByWholeNode || w.progress[rank] == rank && slices.Max(w.c.nodeOf) > 0
}

// Size returns the length in bytes of a rank's part, or 0 if there is no such rank.
func (w *Window) Size(owner int) int {
	if w.c.checkRank(owner) != nil {
		return 0
	}
	return int(w.shares[owner].Size)
}

// Route returns how this rank reaches a rank's part. If there is no such rank, its path is [Auto].
func (w *Window) Route(owner int) Route {
	c := w.c
	switch {
	case c.checkRank(owner) != nil:
		return Route{}
	case w.mapped[owner] != nil:
		return Route{Path: IPC, Via: c.rank}
	case !c.sameNode(c.rank, owner) && w.reaches[owner].ByProgressRank:
		return Route{Path: c.between(c.rank, owner), Via: w.progress[owner]}
	}
	return Route{Path: c.withoutIPC(c.rank, owner), Via: owner}
}

// Fence waits until, on every rank, the accesses that were begun and the work on
// the stream of the window's buffer are complete. It is collective.
func (w *Window) Fence(ctx context.Context) error {
	if w.c.life.Err() != nil {
		return mpi.ErrClosed
	}
	w.mu.Lock()
	pending := slices.Collect(maps.Keys(w.pending))
	w.mu.Unlock()
	var failure error
	for _, r := range pending {
		_, err := r.Wait(ctx)
		failure = cmp.Or(failure, err)
	}
	failure = cmp.Or(failure, markStream(w.own).await(w.c.paced(ctx)))
	_, err := exchange(ctx, w.requests, verdict{}, failure)
	return err
}

// Close is a last [Window.Fence], after which no rank has any part mapped and
// the buffers may be freed. It is collective. If the context ends first, what
// is left is released by [Comm.Close].
func (w *Window) Close(ctx context.Context) error {
	w.mu.Lock()
	wasClosed := w.closed
	w.closed = true
	w.mu.Unlock()
	if wasClosed {
		return mpi.ErrClosed
	}
	fenced := w.Fence(ctx)
	if fenced != nil && ctx.Err() != nil {
		return fenced
	}
	w.c.mu.Lock()
	_, ours := w.c.windows[w]
	delete(w.c.windows, w)
	w.c.mu.Unlock()
	if !ours {
		return mpi.ErrClosed
	}
	w.stopServing()
	return errors.Join(fenced, w.unmap(), w.requests.Barrier(ctx), w.closeComms())
}

// unmap leaves mapped only what another window or a message is using.
func (w *Window) unmap() error {
	w.releaseOwn()
	for _, m := range w.held {
		w.c.imports.release(m)
	}
	return w.c.imports.drop(func(_ importKey, m *mapping) bool { return slices.Contains(w.held, m) })
}

func (w *Window) closeComms() error { return errors.Join(w.requests.Close(), w.offers.Close()) }
