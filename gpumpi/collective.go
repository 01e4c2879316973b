package gpumpi

import (
	"cmp"
	"context"
	"fmt"
	"slices"

	"github.com/kernelc/kernelc/launch"
	"github.com/kernelc/kernelc/mpi"
)

// A rank that fails in a collective still takes part in every transfer, and
// passes on its error in place of the data, so that no rank is left waiting.

// collective runs f as the only collective on c. One that is cancelled leaves the ranks out of step.
func (c *Comm) collective(ctx context.Context, f func() error) error {
	if err := ctx.Err(); err != nil {
		return err
	}
	select {
	case c.turn <- struct{}{}:
		defer func() { <-c.turn }()
	case <-ctx.Done():
		return ctx.Err()
	}
	if c.life.Err() != nil {
		return mpi.ErrClosed
	}
	if c.broken {
		return mpi.ErrBroken
	}
	err := f()
	c.broken = err != nil && ctx.Err() != nil
	return err
}

func (c *Comm) passOn(m *launch.Memory, ready mark, peer int) *Request {
	return c.send(envelope{c.collectives, peer, 0}, m, ready, c.Path(peer))
}

func (c *Comm) takeOver(m *launch.Memory, ready mark, peer int) *Request {
	return c.receive(envelope{c.collectives, peer, 0}, m, ready)
}

// Bcast copies root's buffer into that of every other rank. All must have the
// same size. A failure reaches the ranks whose data it affects.
func (c *Comm) Bcast(ctx context.Context, buf launch.Buffer, root int) error {
	if err := c.checkRank(root); err != nil {
		return err
	}
	return c.collective(ctx, func() error {
		m, failure := c.memoryOf(buf)
		if failure == nil {
			failure = markStream(m).await(ctx)
		}
		parent, children := c.tree(root, c.rank)
		if c.rank != root {
			got, err := c.takeOver(m, mark{err: failure}, parent).run(ctx)
			if failure = err; err == nil && got.Len != m.Size() {
				failure = fmt.Errorf("rank %d broadcast %d bytes, but the buffer of rank %d has %d", root, got.Len, c.rank, m.Size())
			}
		}
		result := failure
		for _, child := range children {
			_, err := c.passOn(m, mark{err: failure}, child).run(ctx)
			result = cmp.Or(result, err)
		}
		return result
	})
}

// tree places a rank in a broadcast that enters each node once: one binomial
// tree joins the nodes, and another the ranks within each.
func (r routing) tree(root, rank int) (parent int, children []int) {
	var heads, local []int
	for _, node := range r.nodes() {
		if i := slices.Index(node, root); i >= 0 {
			node[0], node[i] = root, node[0]
			heads = slices.Insert(heads, 0, root)
		} else {
			heads = append(heads, node[0])
		}
		if r.sameNode(node[0], rank) {
			local = node
		}
	}
	for _, members := range [][]int{heads, local} {
		i := slices.Index(members, rank)
		for step := 1; i >= 0 && step < len(members); step *= 2 {
			switch {
			case step <= i && i < 2*step:
				parent = members[i-step]
			case i < step && i+step < len(members):
				children = append(children, members[i+step])
			}
		}
	}
	return parent, children
}

// Allgather is [Comm.Allgatherv] for pieces that must all have the same size.
func (c *Comm) Allgather(ctx context.Context, recv, send launch.Buffer) error {
	_, err := c.allgather(ctx, recv, send, true)
	return err
}

// Allgatherv lays every rank's send buffer end to end, in rank order, at the
// front of every rank's recv buffer. The piece of rank r is then the bytes from
// offsets[r] to offsets[r+1]. Pieces may be empty, and send may be the view of
// recv in which its piece belongs. If any rank's recv is too small, all ranks
// fail with [mpi.ErrTruncated] and nothing is written.
func (c *Comm) Allgatherv(ctx context.Context, recv, send launch.Buffer) (offsets []int, err error) {
	return c.allgather(ctx, recv, send, false)
}

func (c *Comm) allgather(ctx context.Context, recv, send launch.Buffer, equal bool) (offsets []int, err error) {
	err = c.collective(ctx, func() error {
		all, badRecv := c.memoryOf(recv)
		own, badSend := c.memoryOf(send)
		var mine piece
		failure := cmp.Or(badRecv, badSend)
		if failure == nil {
			mine = piece{Size: int64(own.Size()), Room: int64(all.Size())}
			failure = cmp.Or(markStream(own).await(ctx), markStream(all).await(ctx))
		}
		pieces, err := exchange(ctx, c.collectives, mine, failure)
		if err != nil {
			return err
		}
		if offsets, err = layOut(pieces, equal); err != nil {
			return err
		}
		return c.ring(ctx, all, own, offsets)
	})
	if err != nil {
		return nil, err
	}
	return offsets, nil
}

func layOut(pieces []piece, equal bool) ([]int, error) {
	offsets := make([]int, len(pieces)+1)
	for rank, p := range pieces {
		if equal && p.Size != pieces[0].Size {
			return nil, fmt.Errorf("rank 0 gave Allgather %d bytes, but rank %d gave %d; use Allgatherv", pieces[0].Size, rank, p.Size)
		}
		offsets[rank+1] = offsets[rank] + int(p.Size)
	}
	for rank, p := range pieces {
		if total := offsets[len(pieces)]; int(p.Room) < total {
			return nil, fmt.Errorf("%w: the pieces make %d bytes, but the buffer of rank %d has %d", mpi.ErrTruncated, total, rank, p.Room)
		}
	}
	return offsets, nil
}

// ring passes each piece round a ring that enters each node once.
func (c *Comm) ring(ctx context.Context, all, own *launch.Memory, offsets []int) error {
	order := slices.Concat(c.nodes()...)
	position := slices.Index(order, c.rank)
	behind := func(steps int) int { return order[(position-steps+len(order))%len(order)] }
	pieceOf := func(rank int) *launch.Memory {
		view, _ := all.Slice(offsets[rank], offsets[rank+1]-offsets[rank]) // layOut has checked
		return view
	}
	failure := c.copyNow(ctx, pieceOf(c.rank), own)
	for step := 0; step < len(order)-1 && ctx.Err() == nil; step++ {
		receiving := c.takeOver(pieceOf(behind(step+1)), mark{}, behind(1))
		sending := c.passOn(pieceOf(behind(step)), mark{err: failure}, behind(-1)).start()
		_, recvErr := receiving.run(ctx)
		_, sendErr := sending.finish(ctx)
		failure = cmp.Or(failure, recvErr, sendErr)
	}
	return cmp.Or(failure, ctx.Err())
}
