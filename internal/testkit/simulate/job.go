package simulate

import (
	"bytes"
	"cmp"
	"context"
	"crypto/sha256"
	"fmt"
	"strings"
	"sync"
	"time"

	"github.com/kernelc/kernelc/internal/collective"
)

// A Rank is what one rank of a Job has and wants, and afterwards what it got.
type Rank struct {
	// Toolchain is empty if it has none. CacheDir names its cache on its node, and
	// is empty if it has none.
	Toolchain, CacheDir string
	// Wants are kernels. One whose name starts with "bad" does not compile. One
	// that starts with "endless" compiles until it is cancelled, and for one that
	// starts with "elusive" the toolchain takes as long to identify.
	Wants []string
	// CancelAfter, if positive, is when its context ends.
	CancelAfter time.Duration

	// Got has, for each want, its Product or a text that starts with "error".
	Got   []string
	Tally collective.Tally
	Err   error
	Comm  *Comm
}

// A Node is a machine of a Job.
type Node struct {
	Ranks []*Rank
	// Headers stands for the system's headers, which shape a product and are
	// not part of a toolchain's name.
	Headers string
	// CompileTime is how long each compile takes.
	CompileTime time.Duration
	// Cores is how many it runs at a time, by default 2.
	Cores int
	// CacheDirs holds the products in each cache.
	CacheDirs map[string]map[string]bool
}

// A Job is a cluster with stand-ins for compilers and caches.
type Job struct {
	Nodes   []*Node
	PerNode bool
	// Shared holds the products in the cache that all nodes reach.
	Shared map[string]bool
	// BodySize and ProductSize pad requests and products to a real length.
	BodySize, ProductSize int
	// Takes is how much longer some kernels take to compile, and Known what the leaders remember of that.
	Takes, Known map[string]time.Duration
	// Poll is the time between polls.
	Poll time.Duration
	// Tamper, if set, may change what a rank receives.
	Tamper func(rank int, operation string, data []byte) []byte

	// Compiles lists, for each product, the nodes that compiled it.
	Compiles map[string][]int
	// SharedLookups counts the times that Shared was asked.
	SharedLookups int

	mu sync.Mutex
}

// Product names what a toolchain makes of a kernel on a node with the given headers.
func Product(kernel, toolchain, headers string) string {
	return kernel + "|" + toolchain + "|" + headers
}

// Run takes all ranks through one collective call.
func (j *Job) Run(ctx context.Context) {
	j.Compiles = map[string][]int{}
	if j.Shared == nil {
		j.Shared = map[string]bool{}
	}
	var sizes []int
	var workers []*worker
	for i, n := range j.Nodes {
		sizes = append(sizes, len(n.Ranks))
		for _, r := range n.Ranks {
			workers = append(workers, &worker{Rank: r, job: j, node: n, nodeIndex: i})
		}
	}
	Each(NewWorld(sizes), func(c *Comm) { workers[c.rank].run(ctx, c) })
}

type worker struct {
	*Rank
	job       *Job
	node      *Node
	nodeIndex int
	tally     collective.Tally // guarded by job.mu
}

func id(text string) collective.ID {
	if text == "" {
		return collective.ID{}
	}
	return sha256.Sum256([]byte(text))
}

func (w *worker) run(ctx context.Context, c *Comm) {
	if w.CancelAfter > 0 {
		var cancel func()
		ctx, cancel = context.WithTimeout(ctx, w.CancelAfter)
		defer cancel()
	}
	if w.job.Tamper != nil {
		*c.Tamper = func(operation string, data []byte) []byte { return w.job.Tamper(c.rank, operation, data) }
	}
	m := collective.Member{Rank: c.rank, Node: c.node, CacheDir: id(w.CacheDir), PerNode: w.job.PerNode, Poll: w.job.Poll, Grace: time.Minute}
	m.Sites[0] = id(w.Toolchain)
	if c.leaders != nil {
		m.Roots = c.leaders
	}
	w.Comm, w.Got = c, make([]string, len(w.Wants))
	w.Rank.Tally, w.Err = collective.Run(ctx, m, w)
}

func pad(text string, size int) []byte {
	data := make([]byte, max(size, len(text)))
	copy(data, text)
	return data
}

func unpad(data []byte) string {
	text, _, _ := bytes.Cut(data, []byte{0})
	return string(text)
}

func failed(product string) bool { return strings.HasPrefix(product, "error") }

func (w *worker) own(t collective.Task) string {
	return Product(unpad(t.Body), w.Toolchain, w.node.Headers)
}

func (w *worker) Start(context.Context, collective.JobInfo) (tasks []collective.Task) {
	for _, kernel := range w.Wants {
		tasks = append(tasks, collective.Task{ID: id(kernel), Body: pad(kernel, w.job.BodySize)})
	}
	return tasks
}

func (w *worker) Concurrency([]int) int { return w.Slots() }
func (w *worker) Slots() int            { return cmp.Or(w.node.Cores, 2) }

func (w *worker) Estimate(_ context.Context, t collective.Task) (cost time.Duration, measured bool) {
	cost, measured = w.job.Known[unpad(t.Body)]
	return cmp.Or(cost, time.Second), measured
}

func (w *worker) Offer(_ context.Context, t collective.Task) (products [][]byte) {
	w.job.mu.Lock()
	defer w.job.mu.Unlock()
	for product := range w.node.CacheDirs[w.CacheDir] {
		if strings.HasPrefix(product, unpad(t.Body)+"|") {
			products = append(products, pad(product, w.job.ProductSize))
		}
	}
	return products
}

func (w *worker) LookUp(ctx context.Context, t collective.Task, offers [][]byte) (toolchain collective.ID, product []byte) {
	if w.Toolchain == "" {
		return toolchain, nil
	}
	if strings.HasPrefix(unpad(t.Body), "elusive") {
		<-ctx.Done()
	}
	for _, offer := range append(w.Offer(ctx, t), offers...) {
		if unpad(offer) == w.own(t) {
			product = offer
			w.Save(ctx, product)
		}
	}
	return id(w.Toolchain), product
}

func (w *worker) Build(ctx context.Context, t collective.Task, mode collective.Mode) []byte {
	product := w.build(ctx, t, mode)
	if product == "" {
		return nil
	}
	data := pad(product, w.job.ProductSize)
	w.Save(ctx, data)
	return data
}

func (w *worker) build(ctx context.Context, t collective.Task, mode collective.Mode) string {
	product := w.own(t)
	if ctx.Err() == nil {
		time.Sleep(w.node.CompileTime + w.job.Takes[unpad(t.Body)])
	}
	if strings.HasPrefix(product, "endless") && mode != collective.FetchOnly && w.Toolchain != "" {
		<-ctx.Done()
	}
	w.job.mu.Lock()
	defer w.job.mu.Unlock()
	fail := func(why string) string {
		w.tally.Add(collective.Failure{ID: id(why), Detail: []byte(why)}, t.ID)
		return "error: " + why
	}
	if mode != collective.NodeOnly {
		w.job.SharedLookups++
		if w.job.Shared[product] {
			return product
		}
	}
	switch {
	case ctx.Err() != nil:
		return fail("cancelled")
	case mode == collective.FetchOnly:
		return ""
	case w.Toolchain == "":
		return fail("no toolchain")
	}
	w.job.Compiles[product] = append(w.job.Compiles[product], w.nodeIndex)
	if strings.HasPrefix(product, "bad") {
		return fail(fmt.Sprint(unpad(t.Body), " did not compile"))
	}
	w.tally.Compiled++
	if mode == collective.AllTiers {
		w.job.Shared[product] = true
	}
	return product
}

func (*worker) Publish(context.Context, []byte) {}

func (w *worker) Verify(ctx context.Context, t collective.Task, product []byte) bool {
	if text := unpad(product); w.Toolchain != "" && !failed(text) && text != w.own(t) {
		return false
	}
	w.Save(ctx, product)
	return true
}

func (w *worker) Save(_ context.Context, product []byte) {
	if w.CacheDir == "" || failed(unpad(product)) {
		return
	}
	w.job.mu.Lock()
	defer w.job.mu.Unlock()
	if w.node.CacheDirs == nil {
		w.node.CacheDirs = map[string]map[string]bool{}
	}
	if w.node.CacheDirs[w.CacheDir] == nil {
		w.node.CacheDirs[w.CacheDir] = map[string]bool{}
	}
	w.node.CacheDirs[w.CacheDir][unpad(product)] = true
}

// Accept takes what it is given unchecked, so that a wrong product shows.
func (w *worker) Accept(ctx context.Context, i int, product []byte) {
	if product == nil {
		product = w.Build(ctx, collective.Task{ID: id(w.Wants[i]), Body: []byte(w.Wants[i])}, collective.AllTiers)
	}
	w.Got[i] = unpad(product)
}

func (w *worker) Tally() collective.Tally {
	w.job.mu.Lock()
	defer w.job.mu.Unlock()
	return w.tally
}

// Uniform returns a cold job in which all ranks want the same kernels, with
// requests of 2 kB and products of 16 kB. Its ranks poll only when a stage ends.
func Uniform(nodes, ranksPerNode, kernels int) *Job {
	wants := make([]string, kernels)
	for i := range wants {
		wants[i] = fmt.Sprint("kernel", i)
	}
	j := &Job{BodySize: 2 << 10, ProductSize: 16 << 10, Poll: time.Hour}
	for range nodes {
		n := &Node{}
		for range ranksPerNode {
			n.Ranks = append(n.Ranks, &Rank{Toolchain: "13.0", CacheDir: "cache", Wants: wants})
		}
		j.Nodes = append(j.Nodes, n)
	}
	return j
}
