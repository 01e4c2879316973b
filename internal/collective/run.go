package collective

import (
	"cmp"
	"context"
	"errors"
	"slices"
	"sync"

	"github.com/kernelc/kernelc/internal/base/stall"
	"github.com/kernelc/kernelc/internal/base/timeline"
	"github.com/kernelc/kernelc/internal/base/turns"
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
	// scheduler is used only on rank 0.
	scheduler scheduler
}

func (r *run) stages() Tally {
	job := r.shareJobInfo()
	if r.net.err != nil {
		return Tally{}
	}
	end := r.stage("read the requests")
	r.wants = r.worker.Start(r.work, job)
	end()
	r.shareNodeInfo()
	offers := r.offers()
	var status nodeStatus
	r.await("look up", func(ctx context.Context) { status = r.lookUp(ctx, offers) }, nil)
	sched := r.schedule(status, job.PerNode)
	mine := r.ownPart(sched)

	if sched.Missing {
		exports := r.build(mine)
		var imports map[ID][][]byte
		if sched.Exchange {
			imports = r.exchange(exports, sched.Assignments)
		}
		r.await("verify", func(ctx context.Context) { r.verify(ctx, mine, imports) }, nil)
	}
	delivered := r.deliver()
	if r.net.err != nil {
		return Tally{}
	}
	return r.await("tally", func(ctx context.Context) { r.accept(ctx, mine, delivered) }, r.worker.Tally)
}

// stage shows a stage in the timeline.
func (r *run) stage(name string) (end func()) { return timeline.Step(r.ctx, name) }

// each calls do for 0 to n-1, in order, as many at a time as the worker takes.
func (r *run) each(ctx context.Context, n int, do func(ctx context.Context, i int)) {
	turns.Each(ctx, n, r.concurrency, do)
}

func (r *run) shareJobInfo() JobInfo {
	defer r.stage("job info")()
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
	defer r.stage("node info")()
	data := merged(r.net.gather(r.Node, encode(rankInfo{r.Sites, r.CacheDir, r.CPUs, r.wants})), mergeRanks)
	r.node = receive[nodeInfo](&r.net, r.net.bcast(r.Node, data))
	r.products = make([][]byte, len(r.node.Tasks))
	r.concurrency = max(1, r.worker.Concurrency(r.node.CPUs))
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
	defer r.stage("offer")()
	var mu sync.Mutex
	var mine []taggedProduct
	r.each(r.work, len(r.node.Tasks), func(ctx context.Context, i int) {
		if nt := &r.node.Tasks[i]; r.cachesForLeader(nt) {
			products := r.worker.Offer(ctx, nt.Task)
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
func (r *run) lookUp(ctx context.Context, offers map[ID][][]byte) (mine nodeStatus) {
	all := make([]*taskStatus, len(r.node.Tasks))
	r.each(ctx, len(all), func(ctx context.Context, i int) {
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
		if !n.Cached {
			n.Cost, n.Measured = r.worker.Estimate(ctx, nt.Task)
		}
		all[i] = &n
	})
	for _, n := range all {
		if n != nil {
			mine.Tasks = append(mine.Tasks, *n)
		}
	}
	if slices.ContainsFunc(mine.Tasks, func(n taskStatus) bool { return !n.Cached }) {
		mine.Slots = r.worker.Slots()
	}
	return mine
}

func (r *run) schedule(mine nodeStatus, perNode bool) nodeSchedule {
	defer r.stage("schedule")()
	data := merged(r.net.gather(r.Node, encode(mine)), func(all []nodeStatus) nodeStatus {
		node := nodeStatus{DefaultLeader: r.node.DefaultLeader}
		for _, n := range all {
			node.Tasks, node.Slots = append(node.Tasks, n.Tasks...), max(node.Slots, n.Slots)
		}
		node.Slots = cmp.Or(node.Slots, len(r.node.CPUs)) // it lacks nothing, but may build for others
		return node
	})
	return askRankZero(r, data, func(nodes []nodeStatus) []nodeSchedule { return r.scheduler.schedule(nodes, perNode) })
}

// askRankZero has rank 0 answer the messages of all nodes, and gives every rank the answer to its node.
func askRankZero[T any, M message[T]](r *run, data []byte, answer func([]T) []nodeSchedule) nodeSchedule {
	if r.Roots != nil {
		var answers [][]byte // only rank 0 has any
		for _, sched := range answer(decodeAll[T, M](r.net.gather(r.Roots, data))) {
			answers = append(answers, encode(sched))
		}
		data = r.net.scatter(r.Roots, answers)
	}
	return receive[nodeSchedule](&r.net, r.net.bcast(r.Node, data))
}

func (r *run) ownPart(sched nodeSchedule) []assignment {
	return slices.DeleteFunc(slices.Clone(sched.Assignments), func(a assignment) bool { return a.Leader != r.Node.Rank() })
}

func (r *run) exchange(exports []taggedProduct, node []assignment) map[ID][][]byte {
	defer r.stage("exchange")()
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
	r.each(ctx, len(mine), func(ctx context.Context, i int) {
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
	defer r.stage("deliver")()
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

	r.each(ctx, len(mine), func(ctx context.Context, i int) {
		if a := mine[i]; a.Publish {
			r.worker.Publish(ctx, r.products[a.Index])
		}
	})
	r.each(ctx, len(toSave), func(ctx context.Context, i int) {
		if product := first(products[toSave[i].id()]); product != nil {
			r.worker.Save(ctx, product)
		}
	})
	r.each(ctx, len(ids), func(ctx context.Context, i int) { r.worker.Accept(ctx, i, first(products[ids[i]])) })
}
