// Package collective is the protocol by which the ranks of a job share their
// compiles. It decides who does what and moves the bytes; a Worker does the rest.
//
// Every rank goes through the same stages, whatever it wants and whatever fails:
//
//	census     job    what the job can do
//	roll call  node   each distinct want becomes an order, with a leader
//	offers     node   ranks with a cache of their own show it to the leaders
//	look       job    leaders identify their toolchains and search their caches
//	dispatch   job    leaders say what they have and lack; rank 0 assigns duties
//	make       job    each missing product is made once
//	trade      job    products go to the nodes that lack them
//	settle     job    leaders check those, and make what does not fit their node
//	delivery   node   every rank gets its products
//	tally      job    every rank checks them, and all learn how the job fared
//
// A stage is skipped only on word that every rank of it has heard. So the number
// of rounds depends on neither ranks nor wants, and only rank 0 and the first
// rank of each node hear from many. While work is under way the ranks poll, so
// that one's cancellation reaches all.
package collective

import (
	"context"
	"errors"
	"time"
)

// An ID is a digest.
type ID = [32]byte

// Kinds is the number of kinds of toolchain.
const Kinds = 2

// A Comm is a group of ranks. Its methods are collective.
type Comm interface {
	Rank() int
	Size() int
	Bcast(ctx context.Context, data []byte, root int) ([]byte, error)
	Gather(ctx context.Context, data []byte, root int) ([][]byte, error)
	Scatter(ctx context.Context, parts [][]byte, root int) ([]byte, error)
	Allgather(ctx context.Context, data []byte) ([][]byte, error)
}

// A Member is one rank's place in the job.
type Member struct {
	Rank int
	Host string
	// Node has the ranks of its node. Leaders has the first rank of each node,
	// starting with rank 0, and is nil on the others.
	Node, Leaders Comm

	// Sites stands for its toolchain of each kind, and is zero where it has none.
	// Ranks of a node with the same site share a leader.
	Sites [Kinds]ID
	// Shelf stands for its cache on the node, and is zero if it has none.
	Shelf ID
	// CPUs are those that it may run on.
	CPUs []int
	// PerNode makes every node compile for itself. One rank's word is enough.
	PerNode bool

	// Poll is the time between polls. Grace is how long a cancelled rank waits
	// for the others before it gives up on the protocol.
	Poll, Grace time.Duration
}

// A Census is what all ranks learn of the job before they say what they want.
type Census struct {
	Nodes int
	// Able says that some rank has a toolchain of each kind.
	Able    [Kinds]bool
	PerNode bool
}

// A Task is something to make. Tasks with the same ID give the same product
// under the same toolchain.
type Task struct {
	ID   ID
	Kind int
	Body []byte
	// Asker is the first rank of the job that wants it from this leader, or -1
	// for the task of another node.
	Asker int
}

// A Mode says how far Make may go.
type Mode int

// The modes.
const (
	// Everywhere uses and fills the caches that nodes share, and compiles.
	Everywhere Mode = iota
	// FetchOnly uses those caches and does not compile.
	FetchOnly
	// Here compiles and leaves those caches alone.
	Here
)

// A Worker is one rank's side of the protocol. A product is opaque, and may
// stand for a failure. All methods but Start and Tally are called concurrently.
type Worker interface {
	// Start returns what this rank wants.
	Start(ctx context.Context, census Census) []Task
	// Crew is told where the node's ranks may run, and returns how many calls
	// this rank takes at a time.
	Crew(cpus []int) int

	// Offer returns what this rank's shelf has that may serve a task.
	Offer(ctx context.Context, t Task) (products [][]byte)
	// Look asks a leader for the toolchain under which it needs a task, and for
	// the product if its shelf or the offers have one. With a zero toolchain, a
	// product is for this node alone, and no product means that any will do.
	Look(ctx context.Context, t Task, offers [][]byte) (toolchain ID, product []byte)
	// Make returns a product, or nil if FetchOnly found none.
	Make(ctx context.Context, t Task, mode Mode) (product []byte)
	// Share tells a leader that it speaks for the job on a product that it had.
	Share(ctx context.Context, product []byte)
	// Adopt asks a leader whether another node's product is right for this one.
	Adopt(ctx context.Context, t Task, product []byte) bool
	// Keep puts a product on this rank's shelf.
	Keep(ctx context.Context, product []byte)

	// Accept gives this rank the product for its i-th want, or nil if that was lost.
	Accept(ctx context.Context, i int, product []byte)
	// Tally returns what this rank did and met, once all else is done.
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
