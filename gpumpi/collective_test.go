package gpumpi_test

import (
	"context"
	"slices"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/sync/errgroup"

	"github.com/kernelc/kernelc/gpumpi"
	"github.com/kernelc/kernelc/launch"
	"github.com/kernelc/kernelc/mpi"
)

func testBcast(t *testing.T, r *rank) {
	const n = 70_000
	for root := range r.Size() {
		buf := r.slowly(t, r.alloc(t, n), byte(r.Rank()))
		require.NoError(t, r.Bcast(t.Context(), buf, root))
		require.NoError(t, r.device.Synchronize())
		requireHolds(t, buf, filled(root, n))
	}
}

func testBcastMisfit(t *testing.T, r *rank) {
	for _, wrong := range []launch.Buffer{r.alloc(t, 99), r.alloc(t, 101), nil} {
		for culprit := range r.Size() {
			var buf launch.Buffer = r.upload(t, filled(r.Rank()+1, 100))
			if r.Rank() == culprit {
				buf = wrong
			}
			err := r.Bcast(t.Context(), buf, 0)
			switch {
			case r.Rank() != 0 && (culprit == 0 || culprit == r.Rank()):
				require.Error(t, err)
			case err == nil && r.Rank() != culprit:
				requireHolds(t, buf.Memory(), filled(1, 100))
			}
		}
	}
}

func testAllgatherv(t *testing.T, r *rank) {
	size := func(rank int) int { return []int{1001, 0, 300_000, 7}[rank] }
	var want []byte
	wantOffsets := []int{0}
	for rank := range r.Size() {
		want = append(want, filled(rank+1, size(rank))...)
		wantOffsets = append(wantOffsets, len(want))
	}
	recv := r.upload(t, filled(9, len(want)+5))
	offsets := must(r.Allgatherv(t.Context(), recv, r.slowly(t, r.alloc(t, size(r.Rank())), byte(r.Rank()+1))))
	assert.Equal(t, wantOffsets, offsets)
	requireHolds(t, recv, slices.Concat(want, filled(9, 5)))

	inPlace := r.alloc(t, 10*r.Size())
	own := write(t, must(inPlace.Slice(10*r.Rank(), 10)), payload(0, 10*r.Size())[10*r.Rank():][:10])
	require.NoError(t, r.Allgather(t.Context(), inPlace, own))
	requireHolds(t, inPlace, payload(0, 10*r.Size()))

	require.ErrorContains(t, r.Allgather(t.Context(), recv, r.alloc(t, r.Rank())), "use Allgatherv")
	_, err := r.Allgatherv(t.Context(), must(recv.Slice(0, 10*r.Size()-r.Rank()%2)), own)
	require.ErrorIs(t, err, mpi.ErrTruncated)
	if r.Rank() == 1 {
		own = nil
	}
	_, err = r.Allgatherv(t.Context(), recv, own)
	require.ErrorContains(t, err, "the buffer is nil")
	requireHolds(t, recv, slices.Concat(want, filled(9, 5)))
}

func testWindow(t *testing.T, r *rank) {
	const n, margin = 50_000, 256
	ctx := t.Context()
	whole := r.upload(t, filled(9, margin+n*r.Size()+margin))
	w := must(r.NewWindow(ctx, must(whole.Slice(margin, n*r.Size()))))
	assert.Equal(t, n*r.Size(), w.Size(0))

	// Every rank writes its own slot of every part, all at once.
	var g errgroup.Group
	for owner := range r.Size() {
		src := r.upload(t, payload(10*r.Rank()+owner, n))
		g.Go(func() error { return w.Put(ctx, src, owner, n*r.Rank()) })
	}
	require.NoError(t, g.Wait())
	require.NoError(t, w.Fence(ctx))
	partOf := func(owner int) (part []byte) {
		for origin := range r.Size() {
			part = append(part, payload(10*origin+owner, n)...)
		}
		return part
	}
	requireHolds(t, whole, slices.Concat(filled(9, margin), partOf(r.Rank()), filled(9, margin)))

	dst := r.alloc(t, n*r.Size()-3)
	for owner := range r.Size() {
		require.NoError(t, w.Get(ctx, dst, owner, 3))
		requireHolds(t, dst, partOf(owner)[3:])
	}
	require.ErrorContains(t, w.Get(ctx, dst, r.right(), 4), "do not lie within")
	require.ErrorContains(t, w.Put(ctx, dst, r.right(), -1), "do not lie within")
	require.ErrorContains(t, w.Put(ctx, dst, r.Size(), 0), "no rank")

	require.NoError(t, w.Close(ctx))
	if r.fake != nil {
		assert.Zero(t, r.fake.Counts(t).Imports)
	}
	require.ErrorIs(t, w.Put(ctx, dst, r.right(), 0), mpi.ErrClosed)
	require.ErrorIs(t, w.Fence(ctx), mpi.ErrClosed)
}

func testWindowAfterMessages(t *testing.T, r *rank) {
	const n = 4 << 20 // a block of its own, whose address the driver gives out again
	ctx, got := context.Background(), r.alloc(t, 64)
	for round := range 3 {
		want := func(rank int) []byte { return payload(round*r.Size()+rank, 64) }
		part := r.alloc(t, n)
		front := write(t, must(part.Slice(0, 64)), want(r.Rank()))
		first, second := must(r.NewWindow(ctx, part)), must(r.NewWindow(ctx, front))
		must(r.Sendrecv(ctx, front, r.right(), got, r.left(), 0))
		require.NoError(t, first.Close(ctx))
		require.NoError(t, second.Get(ctx, got, r.right(), 0))
		requireHolds(t, got, want(r.right()))
		require.NoError(t, second.Close(ctx))
		must(r.Sendrecv(ctx, front, r.right(), got, r.left(), 0)) // this mapping outlives the buffer
		requireHolds(t, got, want(r.left()))
		require.NoError(t, part.Close())
	}
}

func testFence(t *testing.T, r *rank) {
	const n = 4096
	ctx := t.Context()
	size := n
	if r.Rank() == r.Size()-1 { // a progress rank that only serves
		size = 0
	}
	part, other := r.slowly(t, r.alloc(t, size), 1), r.alloc(t, n)
	w := must(r.NewWindow(ctx, part))
	owner := (r.Rank() + 2) % (r.Size() - 1)
	for value := 1; value <= 2; value++ {
		require.NoError(t, w.Get(ctx, other, owner, 0))
		requireHolds(t, other, filled(value, n))
		require.NoError(t, w.Fence(ctx))
		require.NoError(t, part.Stream().Fill(part, byte(value+1)))
		require.NoError(t, w.Fence(ctx))
	}
	if r.Rank() == 0 {
		require.NoError(t, w.Put(ctx, r.slowly(t, other, 7), r.Size()-2, 0))
	}
	require.NoError(t, w.Fence(ctx))
	if r.Rank() == r.Size()-2 {
		requireHolds(t, part, filled(7, n))
	}
	assert.Equal(t, gpumpi.Route{Path: gpumpi.IPC, Via: r.Rank()}, w.Route(r.Rank()))
	// The window is left for Comm.Close to release.
}
