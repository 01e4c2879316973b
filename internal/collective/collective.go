// Package collective is the protocol by which the ranks of a job share their
// compiles. It decides who does what and moves the bytes; a Worker does the rest.
//
// Every rank goes through the same stages, whatever it wants and whatever fails:
//
//	job info   job    all learn how many nodes there are, and which back ends
//	node info  node   the ranks' tasks are merged, and each is given a leader
//	offer      node   ranks with a cache directory of their own show it to the leaders
//	look up    job    leaders identify their toolchains and search their caches
//	schedule   job    leaders say what they have and lack; rank 0 assigns the work
//	build      job    each missing product is built once, the longest first
//	exchange   job    products go to the nodes that lack them
//	verify     job    leaders check those, and build what does not fit their node
//	deliver    node   every rank gets its products
//	tally      job    every rank checks them, and all learn how the job fared
//
// A task is a request as this package sees it, and its product is an entry or an
// error. Both are opaque bytes here. A node's root is its first rank, and passes
// messages between the node and the rest of the job.
//
// A stage is skipped only if all its ranks have been told so. The number of rounds
// therefore depends on neither ranks nor tasks, and only the roots hear from many.
// While work is under way the ranks poll, so that one's cancellation reaches all,
// and so that a leader with cores to spare takes over work that another has not begun.
package collective

import (
	"context"
	"errors"
	"time"
)

// An ID is a digest.
type ID = [32]byte

// Backends is the number of back ends. Messages name one by its index.
const Backends = 2

// A Comm is a group of ranks. Its methods are collective.
type Comm interface {
	Rank() int
	Size() int
	Bcast(ctx context.Context, data []byte, root int) ([]byte, error)
	Gather(ctx context.Context, data []byte, root int) ([][]byte, error)
	Scatter(ctx context.Context, parts [][]byte, root int) ([]byte, error)
	Allgather(ctx context.Context, data []byte) ([][]byte, error)
}

// A Member describes one rank of the job.
type Member struct {
	Rank int
	Host string
	// Node has the ranks of its node. Roots has the root of each node, starting with rank
	// 0, and is nil on the other ranks.
	Node, Roots Comm

	// Sites has, for each back end, a digest of where the rank finds its toolchain, or
	// zero if it finds none. Ranks of a node with the same site share a leader.
	Sites [Backends]ID
	// CacheDir is a digest of the path of its node tier, or zero if it has none.
	CacheDir ID
	// CPUs are those that it may run on.
	CPUs []int
	// PerNode makes every node compile for itself. It holds for all if one rank sets it.
	PerNode bool

	// Poll is the time between polls. Grace is how long a cancelled rank waits
	// for the others before it gives up on the protocol.
	Poll, Grace time.Duration
}

// JobInfo is what all ranks learn of the job before they say what they want.
type JobInfo struct {
	Nodes int
	// HasToolchain says, for each back end, that some rank has one.
	HasToolchain [Backends]bool
	PerNode      bool
}

// A Task is something to build. Tasks with the same ID give the same product under the
// same toolchain.
type Task struct {
	ID      ID
	Backend int
	Body    []byte
	// Requester is the first rank of the job that wants it from this leader, or -1
	// for the task of another node.
	Requester int
}

// A Mode says how far Build may go.
type Mode int

// The modes.
const (
	// AllTiers uses and fills the tiers that nodes share, and compiles.
	AllTiers Mode = iota
	// FetchOnly uses those tiers and does not compile.
	FetchOnly
	// NodeOnly compiles and leaves those tiers alone.
	NodeOnly
)

// A Worker is one rank's side of the protocol. The methods that take a task or a product are
// called concurrently, each call with a place in a line of package turns.
type Worker interface {
	// Start returns what this rank wants.
	Start(ctx context.Context, job JobInfo) []Task
	// Concurrency is told where the node's ranks may run, and returns how many calls of
	// the methods below this rank takes at a time.
	Concurrency(cpus []int) int

	// Offer returns the products in this rank's cache directory that may serve a task.
	Offer(ctx context.Context, t Task) (products [][]byte)
	// LookUp asks a leader for the toolchain under which it needs a task, and for the
	// product if its cache or the offers have one. A zero toolchain with a product means
	// that the product is for this node alone. Without a product, it means that any
	// toolchain will do.
	LookUp(ctx context.Context, t Task, offers [][]byte) (toolchain ID, product []byte)
	// Estimate asks a leader that lacks a product how long it would take to build, and
	// whether that was measured or is a guess.
	Estimate(ctx context.Context, t Task) (cost time.Duration, measured bool)
	// Slots asks such a leader how many compiles it can run at a time.
	Slots() int
	// Build returns a product, or nil if FetchOnly found none.
	Build(ctx context.Context, t Task, mode Mode) (product []byte)
	// Publish tells a leader that it is the one to put a product that it already had into
	// the tiers that nodes share, if the caller wants that.
	Publish(ctx context.Context, product []byte)
	// Verify asks a leader whether another node's product is right for this one.
	Verify(ctx context.Context, t Task, product []byte) bool
	// Save puts a product into this rank's cache directory.
	Save(ctx context.Context, product []byte)

	// Accept gives this rank the product for the i-th task of Start, or nil if that was
	// lost.
	Accept(ctx context.Context, i int, product []byte)
	// Tally returns what this rank compiled and what failed, once all else is done.
	Tally() Tally
}

// Cancelled is the cause of a Worker's context when a rank has given up.
type Cancelled struct {
	Rank    int
	Host    string
	Timeout bool
}

func (*Cancelled) Error() string { return "a rank was cancelled" }
func (*Cancelled) Unwrap() error { return context.Canceled }

// ErrDamaged means that a message that steers the protocol failed its checksum.
var ErrDamaged = errors.New("a message between ranks is damaged")
