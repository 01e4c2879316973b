package collective

import (
	"context"
	"errors"
	"slices"
	"sync"
	"time"

	"golang.org/x/sync/errgroup"
)

// Run takes one rank through the protocol, and returns the job's tally. It fails
// only if ranks cannot reach each other; the communicators are then unusable.
func Run(ctx context.Context, m Member, w Worker) (Tally, error) {
	talk, stop := Patient(ctx, m.Grace)
	defer stop()
	r := &run{Member: m, worker: w, ctx: ctx, net: network{ctx: talk, node: m.Node, leaders: m.Leaders}}
	r.work, r.cancel = context.WithCancelCause(ctx)
	defer r.cancel(nil)
	tally := r.stages()
	if r.net.err != nil && talk.Err() != nil {
		return tally, errors.Join(errGaveUp, ctx.Err())
	}
	return tally, r.net.err
}

// Patient returns a context for talking to other ranks, which outlives ctx by
// grace. A cancelled rank must keep talking, since the others would wait for it.
func Patient(ctx context.Context, grace time.Duration) (talk context.Context, stop func()) {
	talk, giveUp := context.WithCancel(context.WithoutCancel(ctx))
	forget := context.AfterFunc(ctx, func() {
		select {
		case <-time.After(grace):
			giveUp()
		case <-talk.Done():
		}
	})
	return talk, func() { forget(); giveUp() }
}

// A run is one rank's state. Its stages do nothing once the network has failed.
type run struct {
	Member
	worker Worker
	net    network
	// ctx is the caller's. work also ends when another rank is cancelled.
	ctx, work context.Context
	cancel    context.CancelCauseFunc

	wants []Task
	roll  roll
	width int
	// products holds, by order, those that this rank leads.
	products [][]byte
}

func (r *run) stages() Tally {
	census := r.census()
	if r.net.err != nil {
		return Tally{}
	}
	r.wants = r.worker.Start(r.work, census)
	r.rollCall()
	offers := r.offers()
	var needs []need
	r.await(func(ctx context.Context) { needs = r.look(ctx, offers) }, nil)
	d := r.dispatch(needs, census.PerNode)
	mine := slices.DeleteFunc(slices.Clone(d.Duties), func(d duty) bool { return d.Leader != r.Node.Rank() })

	if d.Cold {
		var exports []parcel
		r.await(func(ctx context.Context) { exports = r.make(ctx, mine) }, nil)
		var imports map[ID][][]byte
		if d.Trade {
			imports = r.trade(exports, d.Duties)
		}
		r.await(func(ctx context.Context) { r.settle(ctx, mine, imports) }, nil)
	}
	delivered := r.deliver()
	if r.net.err != nil {
		return Tally{}
	}
	return r.await(func(ctx context.Context) { r.accept(ctx, mine, delivered) }, r.worker.Tally)
}

// each calls do for 0 to n-1, as many at a time as the worker takes.
func (r *run) each(n int, do func(i int)) {
	var g errgroup.Group
	g.SetLimit(max(1, r.width))
	for i := range n {
		g.Go(func() error { do(i); return nil })
	}
	_ = g.Wait()
}

func (r *run) census() Census {
	mine := Census{PerNode: r.PerNode}
	if r.Leaders != nil {
		mine.Nodes = 1
	}
	for kind, site := range r.Sites {
		mine.Able[kind] = site != ID{}
	}
	return reduce(&r.net, mine, func(all []Census) (sum Census) {
		for _, c := range all {
			sum.Nodes += c.Nodes
			sum.PerNode = sum.PerNode || c.PerNode
			for kind, able := range c.Able {
				sum.Able[kind] = sum.Able[kind] || able
			}
		}
		return sum
	}, func(c Census) Census { return c })
}

func (r *run) rollCall() {
	data := r.net.gather(r.Node, encode(call{r.Sites, r.Shelf, r.CPUs, r.wants}), func(parts [][]byte) []byte {
		return merged(parts, mergeCalls)
	})
	r.roll = receive[roll](&r.net, r.net.bcast(r.Node, data))
	r.products = make([][]byte, len(r.roll.Orders))
	r.width = r.worker.Crew(r.roll.CPUs)
}

// keeps reports whether this rank keeps a shelf that an order concerns, other
// than as its leader.
func (r *run) keeps(o *order) bool {
	return o.Leader != r.Node.Rank() && slices.Contains(o.Keepers, r.Node.Rank())
}

// offers returns what the node's other shelves have for the orders that this rank leads.
func (r *run) offers() map[ID][][]byte {
	if !slices.ContainsFunc(r.roll.Orders, func(o order) bool {
		return slices.ContainsFunc(o.Keepers, func(keeper int) bool { return keeper != o.Leader })
	}) {
		return nil
	}
	var mu sync.Mutex
	var mine []parcel
	r.each(len(r.roll.Orders), func(i int) {
		if o := &r.roll.Orders[i]; r.keeps(o) {
			products := r.worker.Offer(r.work, o.Task)
			mu.Lock()
			defer mu.Unlock()
			for _, product := range products {
				mine = append(mine, parcel{o.id(), product})
			}
		}
	})
	var all [][]byte
	r.net.gather(r.Node, pack(mine), func(parts [][]byte) []byte { all = parts; return nil })
	return r.route(all, func(yield func(leader int, id ID)) {
		for _, o := range r.roll.Orders {
			yield(o.Leader, o.id())
		}
	})
}

// route has the node's first rank pass products from its bulks to the leaders
// that wanted lists, and returns those for this rank.
func (r *run) route(bulks [][]byte, wanted func(yield func(leader int, id ID))) map[ID][][]byte {
	data := r.net.scatter(r.Node, func() [][]byte {
		leaders := map[ID][]int{}
		wanted(func(leader int, id ID) { leaders[id] = append(leaders[id], leader) })
		parcels := make([][]parcel, r.Node.Size())
		for id, products := range unpack(func(id ID) bool { return leaders[id] != nil }, bulks...) {
			for _, leader := range leaders[id] {
				for _, product := range products {
					parcels[leader] = append(parcels[leader], parcel{id, product})
				}
			}
		}
		parts := make([][]byte, len(parcels))
		for leader := range parts {
			parts[leader] = pack(parcels[leader])
		}
		return parts
	})
	return unpack(func(ID) bool { return true }, data)
}

// look returns the needs of the orders that this rank leads.
func (r *run) look(ctx context.Context, offers map[ID][][]byte) []need {
	all := make([]need, len(r.roll.Orders))
	r.each(len(all), func(i int) {
		o := &r.roll.Orders[i]
		if all[i].Order = -1; o.Leader != r.Node.Rank() {
			return
		}
		n := need{Order: i, Leader: o.Leader, Task: Task{ID: o.Task.ID, Kind: o.Task.Kind, Asker: -1}}
		n.Toolchain, r.products[i] = r.worker.Look(ctx, o.Task, offers[o.id()])
		if n.Has = r.products[i] != nil; n.Toolchain == (ID{}) {
			if n.Has {
				return
			}
			n.Task.Body = o.Task.Body
		}
		all[i] = n
	})
	return slices.DeleteFunc(all, func(n need) bool { return n.Order < 0 })
}

func (r *run) dispatch(mine []need, perNode bool) duties {
	data := r.net.gather(r.Node, encode(needs{Needs: mine}), func(parts [][]byte) []byte {
		return merged(parts, func(all []needs) needs {
			node := needs{First: r.roll.First}
			for _, n := range all {
				node.Needs = append(node.Needs, n.Needs...)
			}
			return node
		})
	})
	if r.Leaders != nil {
		var answers [][]byte
		r.net.gather(r.Leaders, data, func(parts [][]byte) []byte {
			if nodes, err := decodeAll[needs](parts); err == nil {
				for _, d := range dispatch(nodes, perNode) {
					answers = append(answers, encode(d))
				}
			}
			return nil
		})
		data = r.net.scatter(r.Leaders, func() [][]byte { return answers })
	}
	return receive[duties](&r.net, r.net.bcast(r.Node, data))
}

// make does this rank's part of the job's work, and returns what others need of it.
func (r *run) make(ctx context.Context, mine []duty) (exports []parcel) {
	made := make([][]byte, len(mine))
	r.each(len(mine), func(i int) {
		switch d := mine[i]; {
		case d.Foreign != nil:
			made[i] = r.worker.Make(ctx, *d.Foreign, d.Mode)
		case d.Make:
			r.products[d.Order] = r.worker.Make(ctx, r.roll.Orders[d.Order].Task, d.Mode)
			fallthrough
		default:
			made[i] = r.products[d.Order]
		}
	})
	for i, d := range mine {
		if d.Export {
			exports = append(exports, parcel{d.Lot, made[i]})
		}
	}
	return exports
}

func (r *run) trade(exports []parcel, node []duty) map[ID][][]byte {
	data := r.net.gather(r.Node, pack(exports), join)
	var all [][]byte
	if r.Leaders != nil && r.net.err == nil {
		all, r.net.err = r.Leaders.Allgather(r.net.ctx, data)
	}
	return r.route(all, func(yield func(leader int, id ID)) {
		for _, d := range node {
			if d.Import {
				yield(d.Leader, d.Lot)
			}
		}
	})
}

// settle leaves this rank with a product for each order that it leads.
func (r *run) settle(ctx context.Context, mine []duty, imports map[ID][][]byte) {
	r.each(len(mine), func(i int) {
		d := mine[i]
		if d.Foreign != nil || r.products[d.Order] != nil {
			return
		}
		task := r.roll.Orders[d.Order].Task
		product := first(imports[d.Lot])
		if product == nil || !r.worker.Adopt(ctx, task, product) {
			product = r.worker.Make(ctx, task, d.Fallback)
		}
		r.products[d.Order] = product
	})
}

// deliver returns the node's products, still packed.
func (r *run) deliver() []byte {
	var mine []parcel
	for i, product := range r.products {
		mine = append(mine, parcel{r.roll.Orders[i].id(), product})
	}
	return r.net.bcast(r.Node, r.net.gather(r.Node, pack(mine), join))
}

func (r *run) accept(ctx context.Context, mine []duty, delivered []byte) {
	ids, concerned := make([]ID, len(r.wants)), map[ID]bool{}
	for i, t := range r.wants {
		ids[i] = pair(t.ID, r.roll.siteFor(r.Sites, t.Kind))
		concerned[ids[i]] = true
	}
	kept := slices.DeleteFunc(slices.Clone(r.roll.Orders), func(o order) bool { return !r.keeps(&o) })
	for _, o := range kept {
		concerned[o.id()] = true
	}
	products := unpack(func(id ID) bool { return concerned[id] }, delivered)

	r.each(len(mine), func(i int) {
		if d := mine[i]; d.Share {
			r.worker.Share(ctx, r.products[d.Order])
		}
	})
	r.each(len(kept), func(i int) {
		if product := first(products[kept[i].id()]); product != nil {
			r.worker.Keep(ctx, product)
		}
	})
	r.each(len(ids), func(i int) { r.worker.Accept(ctx, i, first(products[ids[i]])) })
}
