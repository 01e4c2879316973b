package collective

import (
	"github.com/kernelc/kernelc/internal/base/wire"
)

// The messages, in the terms of package wire, with times in nanoseconds:
//
//	jobInfo      = int (nodes) bool bool (has toolchain) bool (per node)
//	rankInfo     = digest digest (sites) digest (cache directory) list(int) (CPUs) list(task)
//	nodeInfo     = list(nodeTask) digest digest (default sites) leaders list(int) (CPUs)
//	nodeStatus   = list(taskStatus) leaders int (slots)
//	backlog      = list(digest) (groups) int (load)
//	nodeSchedule = list(assignment) bool (missing) bool (exchange)
//	poll         = bool (busy) maybe(int (rank) bytes (host) bool (timeout)) tally
//	               bool (room) bool (surplus)
//
//	task       = digest int (back end) bytes (body) rank (requester)
//	nodeTask   = task digest (site) int (leader) list(int) (cache owners)
//	leaders    = rank rank
//	rank       = int (the rank plus one, or zero for none)
//	taskStatus = int (index) int (leader) task digest (toolchain) bool (cached)
//	             int (cost) bool (measured)
//	assignment = int (index) int (leader) maybe(task) digest (group) bool (build) int (mode)
//	             int (fallback) bool (publish) bool (export) bool (import) int (cost) bool (movable)
//	tally      = int (compiled) list(digest bytes (detail) int (others)) list(digest) (failed tasks)
//	             int (failed) list(bytes int) (first to warn)
//	maybe(x)   = bool, and then x if that is true

// A message is a pointer to what is sent, other than bulk.
type message[T any] interface {
	*T
	code(c *wire.Coder)
}

func codeRank(c *wire.Coder, v *int) {
	wire.Field(c, v, func(r *wire.Reader) int { return r.Int() - 1 }, func(w *wire.Writer, rank int) { w.Int(rank + 1) })
}

func byBackend[T any](c *wire.Coder, items *[Backends]T, code func(*wire.Coder, *T)) {
	for i := range items {
		code(c, &items[i])
	}
}

func (v *JobInfo) code(c *wire.Coder) {
	c.Int(&v.Nodes)
	byBackend(c, &v.HasToolchain, (*wire.Coder).Bool)
	c.Bool(&v.PerNode)
}

func (v *rankInfo) code(c *wire.Coder) {
	byBackend(c, &v.Sites, (*wire.Coder).Digest)
	c.Digest(&v.CacheDir)
	wire.Slice(c, &v.CPUs, (*wire.Coder).Int)
	wire.Slice(c, &v.Wants, codeTask)
}

func (v *nodeInfo) code(c *wire.Coder) {
	wire.Slice(c, &v.Tasks, func(c *wire.Coder, o *nodeTask) {
		codeTask(c, &o.Task)
		c.Digest(&o.Site)
		c.Int(&o.Leader)
		wire.Slice(c, &o.CacheOwners, (*wire.Coder).Int)
	})
	byBackend(c, &v.DefaultSite, (*wire.Coder).Digest)
	byBackend(c, &v.DefaultLeader, codeRank)
	wire.Slice(c, &v.CPUs, (*wire.Coder).Int)
}

func (v *nodeStatus) code(c *wire.Coder) {
	wire.Slice(c, &v.Tasks, func(c *wire.Coder, n *taskStatus) {
		c.Int(&n.Index)
		c.Int(&n.Leader)
		codeTask(c, &n.Task)
		c.Digest(&n.Toolchain)
		c.Bool(&n.Cached)
		wire.Number(c, &n.Cost)
		c.Bool(&n.Measured)
	})
	byBackend(c, &v.DefaultLeader, codeRank)
	c.Int(&v.Slots)
}

func (v *backlog) code(c *wire.Coder) {
	wire.Slice(c, &v.Groups, (*wire.Coder).Digest)
	wire.Number(c, &v.Load)
}

func (v *nodeSchedule) code(c *wire.Coder) {
	wire.Slice(c, &v.Assignments, func(c *wire.Coder, d *assignment) {
		c.Int(&d.Index)
		c.Int(&d.Leader)
		wire.Optional(c, &d.Foreign, codeTask)
		c.Digest(&d.Group)
		c.Bool(&d.Build)
		c.Int((*int)(&d.Mode))
		c.Int((*int)(&d.Fallback))
		c.Bool(&d.Publish)
		c.Bool(&d.Export)
		c.Bool(&d.Import)
		wire.Number(c, &d.Cost)
		c.Bool(&d.Movable)
	})
	c.Bool(&v.Missing)
	c.Bool(&v.Exchange)
}

func (v *poll) code(c *wire.Coder) {
	c.Bool(&v.Busy)
	wire.Optional(c, &v.Cancelled, func(c *wire.Coder, who *Cancelled) {
		c.Int(&who.Rank)
		c.String(&who.Host)
		c.Bool(&who.Timeout)
	})
	c.Int(&v.Tally.Compiled)
	wire.Slice(c, &v.Tally.Failures, func(c *wire.Coder, f *Failure) {
		c.Digest(&f.ID)
		c.Bytes(&f.Detail)
		c.Int(&f.Others)
	})
	wire.Slice(c, &v.Tally.FailedTasks, (*wire.Coder).Digest)
	c.Int(&v.Tally.Failed)
	wire.Map(c, &v.Tally.FirstToWarn, (*wire.Coder).Int)
	c.Bool(&v.Room)
	c.Bool(&v.Surplus)
}

func codeTask(c *wire.Coder, t *Task) {
	c.Digest(&t.ID)
	// It is used as an index, so it must be in range.
	wire.Field(c, &t.Backend, func(r *wire.Reader) int { return r.Int() % Backends }, (*wire.Writer).Int)
	c.Bytes(&t.Body)
	codeRank(c, &t.Requester)
}
