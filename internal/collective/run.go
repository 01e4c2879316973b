package collective

import (
	"context"
	"errors"
	"slices"
	"sync"

	"golang.org/x/sync/errgroup"

	"github.com/kernelc/kernelc/internal/base/stall"
)

// Run takes one rank through the protocol, and returns the job's tally. It fails
// only if ranks cannot reach each other; the communicators are then unusable.
func Run(ctx context.Context, m Member, w Worker) (Tally, error) {
	// A cancelled rank must keep talking, since the others would wait for it.
	graceful, stop := stall.Outlast(ctx, m.Grace)
	defer stop()
	r := &run{Member: m, worker: w, ctx: ctx, net: network{ctx: graceful, node: m.Node, roots: m.Roots}}
	r.work, r.cancel = context.WithCancelCause(ctx)
	defer r.cancel(nil)
	tally := r.stages()
	if r.net.err != nil && graceful.Err() != nil {
		return tally, errors.Join(errGaveUp, ctx.Err())
	}
	return tally, r.net.err
}

// A run is one rank's state. Its stages do nothing once the network has failed.
type run struct {
	Member
	worker Worker
	net    network
	// ctx is the caller's. work also ends when another rank is cancelled.
	ctx, work context.Context
	cancel    context.CancelCauseFunc

	wants       []Task
	node        nodeInfo
	concurrency int
	// products is indexed like node.Tasks, and holds those of the tasks that this rank
	// leads.
	products [][]byte
}

func (r *run) stages() Tally {
	job := r.shareJobInfo()
	if r.net.err != nil {
		return Tally{}
	}
	r.wants = r.worker.Start(r.work, job)
	r.shareNodeInfo()
	offers := r.offers()
	var statuses []taskStatus
	r.await(func(ctx context.Context) { statuses = r.lookUp(ctx, offers) }, nil)
	sched := r.schedule(statuses, job.PerNode)
	mine := slices.DeleteFunc(slices.Clone(sched.Assignments), func(a assignment) bool { return a.Leader != r.Node.Rank() })

	if sched.Missing {
		var exports []taggedProduct
		r.await(func(ctx context.Context) { exports = r.build(ctx, mine) }, nil)
		var imports map[ID][][]byte
		if sched.Exchange {
			imports = r.exchange(exports, sched.Assignments)
		}
		r.await(func(ctx context.Context) { r.verify(ctx, mine, imports) }, nil)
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
	g.SetLimit(max(1, r.concurrency))
	for i := range n {
		g.Go(func() error { do(i); return nil })
	}
	_ = g.Wait()
}

func (r *run) shareJobInfo() JobInfo {
	mine := JobInfo{PerNode: r.PerNode}
	if r.Roots != nil {
		mine.Nodes = 1
	}
	for backend, site := range r.Sites {
		mine.HasToolchain[backend] = site != ID{}
	}
	return reduce(&r.net, mine, func(all []JobInfo) (sum JobInfo) {
		for _, c := range all {
			sum.Nodes += c.Nodes
			sum.PerNode = sum.PerNode || c.PerNode
			for backend, able := range c.HasToolchain {
				sum.HasToolchain[backend] = sum.HasToolchain[backend] || able
			}
		}
		return sum
	}, func(c JobInfo) JobInfo { return c })
}

func (r *run) shareNodeInfo() {
	data := merged(r.net.gather(r.Node, encode(rankInfo{r.Sites, r.CacheDir, r.CPUs, r.wants})), mergeRanks)
	r.node = receive[nodeInfo](&r.net, r.net.bcast(r.Node, data))
	r.products = make([][]byte, len(r.node.Tasks))
	r.concurrency = r.worker.Concurrency(r.node.CPUs)
}

// cachesForLeader reports whether this rank reads and writes its cache directory for a
// task that another rank leads.
func (r *run) cachesForLeader(nt *nodeTask) bool {
	return nt.Leader != r.Node.Rank() && slices.Contains(nt.CacheOwners, r.Node.Rank())
}

// offers returns what the node's other cache directories have for the tasks that this
// rank leads.
func (r *run) offers() map[ID][][]byte {
	if !slices.ContainsFunc(r.node.Tasks, func(nt nodeTask) bool {
		return slices.ContainsFunc(nt.CacheOwners, func(owner int) bool { return owner != nt.Leader })
	}) {
		return nil
	}
	var mu sync.Mutex
	var mine []taggedProduct
	r.each(len(r.node.Tasks), func(i int) {
		if nt := &r.node.Tasks[i]; r.cachesForLeader(nt) {
			products := r.worker.Offer(r.work, nt.Task)
			mu.Lock()
			defer mu.Unlock()
			for _, product := range products {
				mine = append(mine, taggedProduct{nt.id(), product})
			}
		}
	})
	leaders := map[ID][]int{}
	for _, nt := range r.node.Tasks {
		leaders[nt.id()] = []int{nt.Leader}
	}
	return r.route(r.net.gather(r.Node, pack(mine)), leaders)
}

// route has the node's root pass each product in bulks to the leaders that are
// listed for its ID, and returns those for this rank.
func (r *run) route(bulks [][]byte, leaders map[ID][]int) map[ID][][]byte {
	tagged := make([][]taggedProduct, r.Node.Size())
	for id, products := range unpack(func(id ID) bool { return leaders[id] != nil }, bulks...) {
		for _, leader := range leaders[id] {
			for _, product := range products {
				tagged[leader] = append(tagged[leader], taggedProduct{id, product})
			}
		}
	}
	parts := make([][]byte, len(tagged))
	for leader := range parts {
		parts[leader] = pack(tagged[leader])
	}
	return unpack(func(ID) bool { return true }, r.net.scatter(r.Node, parts))
}

// lookUp returns the status of the tasks that this rank leads.
func (r *run) lookUp(ctx context.Context, offers map[ID][][]byte) (mine []taskStatus) {
	all := make([]*taskStatus, len(r.node.Tasks))
	r.each(len(all), func(i int) {
		nt := &r.node.Tasks[i]
		if nt.Leader != r.Node.Rank() {
			return
		}
		n := taskStatus{Index: i, Leader: nt.Leader, Task: Task{ID: nt.Task.ID, Backend: nt.Task.Backend, Requester: -1}}
		n.Toolchain, r.products[i] = r.worker.LookUp(ctx, nt.Task, offers[nt.id()])
		n.Cached = r.products[i] != nil
		if n.Toolchain == (ID{}) {
			if n.Cached {
				return // it is for this node alone
			}
			n.Task.Body = nt.Task.Body
		}
		all[i] = &n
	})
	for _, n := range all {
		if n != nil {
			mine = append(mine, *n)
		}
	}
	return mine
}

func (r *run) schedule(mine []taskStatus, perNode bool) nodeSchedule {
	data := merged(r.net.gather(r.Node, encode(nodeStatus{Tasks: mine})), func(all []nodeStatus) nodeStatus {
		node := nodeStatus{DefaultLeader: r.node.DefaultLeader}
		for _, n := range all {
			node.Tasks = append(node.Tasks, n.Tasks...)
		}
		return node
	})
	if r.Roots != nil {
		var answers [][]byte // only rank 0 has any
		for _, sched := range schedule(decodeAll[nodeStatus](r.net.gather(r.Roots, data)), perNode) {
			answers = append(answers, encode(sched))
		}
		data = r.net.scatter(r.Roots, answers)
	}
	return receive[nodeSchedule](&r.net, r.net.bcast(r.Node, data))
}

// build does this rank's part of the job's work, and returns the products that other
// leaders need.
func (r *run) build(ctx context.Context, mine []assignment) (exports []taggedProduct) {
	built := make([][]byte, len(mine))
	r.each(len(mine), func(i int) {
		switch a := mine[i]; {
		case a.Foreign != nil:
			built[i] = r.worker.Build(ctx, *a.Foreign, a.Mode)
		case a.Build:
			r.products[a.Index] = r.worker.Build(ctx, r.node.Tasks[a.Index].Task, a.Mode)
			fallthrough
		default:
			built[i] = r.products[a.Index]
		}
	})
	for i, a := range mine {
		if a.Export {
			exports = append(exports, taggedProduct{a.Group, built[i]})
		}
	}
	return exports
}

func (r *run) exchange(exports []taggedProduct, node []assignment) map[ID][][]byte {
	data := join(r.net.gather(r.Node, pack(exports)))
	var all [][]byte
	if r.Roots != nil && r.net.err == nil {
		all, r.net.err = r.Roots.Allgather(r.net.ctx, data)
	}
	importers := map[ID][]int{}
	for _, a := range node {
		if a.Import {
			importers[a.Group] = append(importers[a.Group], a.Leader)
		}
	}
	return r.route(all, importers)
}

// verify leaves this rank with a product for each task that it leads. It builds one
// whose import is missing or does not fit.
func (r *run) verify(ctx context.Context, mine []assignment, imports map[ID][][]byte) {
	r.each(len(mine), func(i int) {
		a := mine[i]
		if a.Foreign != nil || r.products[a.Index] != nil {
			return
		}
		task := r.node.Tasks[a.Index].Task
		product := first(imports[a.Group])
		if product == nil || !r.worker.Verify(ctx, task, product) {
			product = r.worker.Build(ctx, task, a.Fallback)
		}
		r.products[a.Index] = product
	})
}

// deliver returns the node's products, still packed.
func (r *run) deliver() []byte {
	var mine []taggedProduct
	for i, product := range r.products {
		mine = append(mine, taggedProduct{r.node.Tasks[i].id(), product})
	}
	return r.net.bcast(r.Node, join(r.net.gather(r.Node, pack(mine))))
}

func (r *run) accept(ctx context.Context, mine []assignment, delivered []byte) {
	ids, concerned := make([]ID, len(r.wants)), map[ID]bool{}
	for i, t := range r.wants {
		ids[i] = pair(t.ID, r.node.siteFor(r.Sites, t.Backend))
		concerned[ids[i]] = true
	}
	toSave := slices.DeleteFunc(slices.Clone(r.node.Tasks), func(nt nodeTask) bool { return !r.cachesForLeader(&nt) })
	for _, nt := range toSave {
		concerned[nt.id()] = true
	}
	products := unpack(func(id ID) bool { return concerned[id] }, delivered)

	r.each(len(mine), func(i int) {
		if a := mine[i]; a.Publish {
			r.worker.Publish(ctx, r.products[a.Index])
		}
	})
	r.each(len(toSave), func(i int) {
		if product := first(products[toSave[i].id()]); product != nil {
			r.worker.Save(ctx, product)
		}
	})
	r.each(len(ids), func(i int) { r.worker.Accept(ctx, i, first(products[ids[i]])) })
}
