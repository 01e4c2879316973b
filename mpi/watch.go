package mpi

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"
	"time"

	"github.com/kernelc/kernelc/internal/base/backoff"
	"github.com/kernelc/kernelc/internal/base/stall"
)

// A collective whose context carries a [stall.Policy] is watched: the rank that
// holds it up is named, and at the policy's limit the call fails on all ranks.
//
// MPI does not say whom a collective is waiting for. So a rank that has waited
// long asks the next one in the communicator for a sign of life. If that one is
// waiting too, it watches the ranks beyond; if it is excused, they are asked as
// well. The gaps between waiting ranks do not overlap, so the job sends about
// one question for each rank. Of the ranks that find a silent one, the first speaks.

const (
	// tick is how often a waiting rank asks and answers, and idleTick how often any other answers.
	tick     = 100 * time.Millisecond
	idleTick = 400 * time.Millisecond
	// A healthy rank that is compiling joins a collective only once a second.
	minWarn, minLimit = 2 * time.Second, 3 * time.Second
	// claimLife is how long a claim to speak holds without being renewed.
	claimLife = 2 * time.Second
)

// policyOf returns the policy that a context carries, with times that a healthy rank can meet.
func policyOf(ctx context.Context) (stall.Policy, bool) {
	p, ok := stall.From(ctx)
	p.Warn = max(p.Warn, minWarn)
	if p.Limit > 0 {
		p.Limit = max(p.Limit, minLimit)
	}
	return p, ok
}

// A stopwatch measures the turns of a loop that sleeps.
type stopwatch struct{ last time.Time }

// sleep pauses for d, and returns the time since it last returned. It counts little more
// than was meant, which forgives a pause of the whole job, as when a scheduler suspends it.
func (s *stopwatch) sleep(ctx context.Context, d time.Duration) time.Duration {
	const mostLate = 300 * time.Millisecond
	_ = backoff.Sleep(ctx, d) // the loop looks at ctx
	previous := s.last
	s.last = time.Now()
	return min(s.last.Sub(previous), d+mostLate)
}

// A watcher watches this rank's collectives, and answers the watchers of the others.
type watcher struct {
	job  *Job
	comm *Comm // private, with the ranks of the job
	// background says that MPI may be called while the program is not in this package,
	// so that a rank which has left a collective can say so. A host program may end MPI at any time.
	background bool

	mu      sync.Mutex
	waits   []*wait
	comms   map[uint64]*Comm // the open ones, by ID
	verdict *stall.RankError // that ends every watched collective, now and later
	stop    func()           // nil until the first watched collective

	// stepping is held during a step, and guards the rest and the fields of waits.
	stepping   sync.Mutex
	now        time.Duration // by this rank's stopwatch
	sends      []*outgoing
	sending    chan struct{} // has a place for each of maxSending
	unanswered map[question]bool
	best       claim         // of those that this rank has heard as an arbiter
	bestHeard  time.Duration // when
	reached    *stall.RankError
}

// A wait is a watched collective that has not returned.
type wait struct {
	stall.Policy
	comm   *Comm
	call   call
	cancel context.CancelCauseFunc

	peers     []peer        // the ranks after this one in comm, as far as they have to be asked
	began     time.Duration // zero until the first step
	warned    time.Duration // the silence that was last warned of
	claim     int64         // when it found a silent rank, in Unix nanoseconds; zero if there is none
	outranked time.Duration // until when another rank speaks
}

// A call names one collective on all of its ranks.
type call struct{ Comm, Round uint64 }

// A peer is a rank that is being asked.
type peer struct {
	rank  int // in the job
	state presence
	alive time.Duration // when it last showed a sign of life
}

// A presence is where a rank is with regard to a call.
type presence uint8

const (
	absent    presence = iota // it has not reached the call, or has not answered
	waiting                   // it is in the call
	elsewhere                 // it is in another watched call, and will find out what holds up that one
	past                      // it has finished the call
)

// watch returns the context for a collective on c, and the function to pass its outcome through.
func (w *watcher) watch(ctx context.Context, c *Comm, p stall.Policy) (context.Context, func(error) error) {
	ctx, cancel := context.WithCancelCause(ctx)
	this := &wait{Policy: p, comm: c, call: call{c.id, c.rounds}, cancel: cancel}
	w.mu.Lock()
	defer w.mu.Unlock()
	w.waits = append(w.waits, this)
	if w.verdict != nil {
		cancel(w.verdict)
	}
	if w.stop == nil {
		w.start()
	}
	return ctx, func(err error) error {
		defer cancel(nil)
		// Once this returns, c may be freed and a host program may call MPI. But where steps
		// take the process lock, a call that has been given up on may hold that for ever.
		if w.job.parallel || err == nil {
			w.stepping.Lock()
			defer w.stepping.Unlock()
		}
		w.mu.Lock()
		defer w.mu.Unlock()
		w.waits = slices.DeleteFunc(w.waits, func(other *wait) bool { return other == this })
		if errors.Is(err, context.Canceled) {
			return whyEnded(ctx)
		}
		return err
	}
}

// start runs the watcher until w.stop is called. The caller holds w.mu.
func (w *watcher) start() {
	ctx, cancel := context.WithCancel(context.Background())
	stopped := make(chan struct{})
	w.stop = func() { cancel(); <-stopped }
	go func() {
		defer close(stopped)
		clock := stopwatch{time.Now()}
		for pause := tick; ctx.Err() == nil; {
			pause = w.step(clock.sleep(ctx, pause))
		}
	}()
}

// step does what is due after a sleep, and returns the length of the next.
func (w *watcher) step(slept time.Duration) time.Duration {
	w.stepping.Lock()
	defer w.stepping.Unlock()
	w.now += slept
	waits := w.current()
	if len(waits) > 0 || w.background {
		w.receive()
	}
	if w.reached != nil { // a step late, which gave the verdict time to leave this rank
		w.fail(w.reached)
		return idleTick
	}
	for _, wait := range waits {
		w.judge(wait)
	}
	if len(waits) == 0 {
		return idleTick
	}
	return tick
}

func (w *watcher) current() []*wait {
	w.mu.Lock()
	defer w.mu.Unlock()
	return slices.Clone(w.waits)
}

func (w *watcher) fail(verdict *stall.RankError) {
	w.mu.Lock()
	defer w.mu.Unlock()
	w.verdict = verdict
	for _, wait := range w.waits {
		wait.cancel(verdict)
	}
}

// judge warns of the rank that holds up a wait, or gives up on it. The time until
// then has three parts: to wait quietly, to ask, and to settle who speaks.
func (w *watcher) judge(wait *wait) {
	first := wait.Warn
	if wait.Limit > 0 {
		first = min(first, wait.Limit)
	}
	if wait.began == 0 {
		wait.began = w.now
	}
	if w.now-wait.began < first/3 {
		return
	}
	suspect := w.survey(wait)
	silent := w.now - suspect.alive
	if silent < first*2/3 {
		wait.warned, wait.claim = 0, 0
		return
	}
	speaks := w.claimToSpeak(wait)
	host := w.job.members[suspect.rank].host
	if due := max(wait.Warn, 2*wait.warned); silent >= due && speaks {
		for wait.warned = due; 2*wait.warned <= silent; {
			wait.warned *= 2
		}
		wait.Log.Warn(fmt.Sprintf("waiting for rank %d on %s, which has shown no sign of life for %v: it is stopped, or has not reached the call",
			suspect.rank, host, wait.warned))
	}
	// The rank that speaks may have been given a later limit, or none.
	if wait.Limit > 0 && (silent >= wait.Limit && speaks || silent >= wait.Limit+2*claimLife) && w.reached == nil {
		w.reached = &stall.RankError{Rank: suspect.rank, Host: host, Silent: wait.Limit}
		w.announce(wait.comm.family(), w.reached)
	}
}

// survey asks the ranks from this one up to the next that is not excused, and
// returns the one that has been silent longest.
func (w *watcher) survey(wait *wait) (suspect peer) {
	c := wait.comm
	notExcused := func(p peer) bool { return p.state == absent || p.state == waiting }
	asked := len(wait.peers)
	if !slices.ContainsFunc(wait.peers, notExcused) {
		// Doubling crosses thousands of excused ranks in a few steps.
		for distance := asked + 1; distance <= min(2*asked+1, c.size-1); distance++ {
			next := peer{rank: c.jobRank((c.rank + distance) % c.size), alive: w.now}
			if distance == 1 {
				next.alive = wait.began
			}
			wait.peers = append(wait.peers, next)
		}
	}
	suspect.alive = w.now
	beyond := false // another rank watches it, or will once this one has come
	for i := range wait.peers {
		p := &wait.peers[i]
		if !beyond || p.state == absent {
			w.ask(p.rank, note{Kind: whereAreYou, Call: wait.call})
		}
		if beyond || p.state == past {
			p.alive = w.now
		}
		if p.alive < suspect.alive {
			suspect = *p
		}
		beyond = beyond || notExcused(*p)
	}
	return suspect
}

// presenceAt says where this rank is with regard to a call.
func (w *watcher) presenceAt(asked call) presence {
	w.mu.Lock()
	defer w.mu.Unlock()
	switch c := w.comms[asked.Comm]; {
	case slices.ContainsFunc(w.waits, func(wait *wait) bool { return wait.call == asked }):
		return waiting
	case c != nil && c.finished.Load() > asked.Round:
		return past
	case len(w.waits) > 0:
		return elsewhere
	case c == nil: // it has been closed
		return past
	}
	return absent
}

// A claim is a rank's bid to speak for the job. The earliest wins. Clocks need
// not agree, since all ranks compare the same numbers.
type claim struct {
	since int64
	rank  int
}

func (c claim) beats(other claim) bool {
	return c.since < other.since || c.since == other.since && c.rank < other.rank
}

// claimToSpeak puts a claim to three arbiters, and reports whether none has
// lately known a better one. Any of them may be the rank that is stopped.
func (w *watcher) claimToSpeak(wait *wait) bool {
	if wait.claim == 0 {
		wait.claim = time.Now().UnixNano()
	}
	family := wait.comm.family()
	for _, arbiter := range []int{0, family.size / 2, family.size - 1} {
		w.ask(family.jobRank(arbiter), note{Kind: mayISpeak, Call: wait.call, Time: wait.claim})
	}
	return w.now >= wait.outranked
}

// arbitrate reports whether a claim is the best that this rank knows.
func (w *watcher) arbitrate(c claim) bool {
	if w.bestHeard == 0 || w.now-w.bestHeard > claimLife || c.rank == w.best.rank || c.beats(w.best) {
		w.best, w.bestHeard = c, w.now
		return true
	}
	return false
}

// track makes a communicator known to the watcher, until it is closed.
func (w *watcher) track(c *Comm) {
	w.mu.Lock()
	defer w.mu.Unlock()
	w.comms[c.id] = c
}

func (w *watcher) forget(c *Comm) {
	w.mu.Lock()
	defer w.mu.Unlock()
	delete(w.comms, c.id)
}

// watchBlindly applies the context's policy, if any, to a call that blocks in
// MPI, during which no rank can be asked. The context that it returns ends at
// the policy's limit.
//
// The job's first and last ranks warn, since one of them may be the one that is
// stopped. They also give up before the others, so that the job ends with one error.
func watchBlindly(ctx context.Context, name string, rank, size int) (_ context.Context, stop func()) {
	p, watched := policyOf(ctx)
	if !watched {
		return ctx, func() {}
	}
	grace := 2 * blindGrace
	switch rank {
	case 0:
		grace = 0
	case size - 1:
		grace = blindGrace
	}
	const cause = "some rank is stopped or has not called it, or the ranks cannot reach each other"
	ctx, cancel := context.WithCancelCause(ctx)
	go func() {
		due, clock := p.Warn, stopwatch{time.Now()}
		for waited := clock.sleep(ctx, tick); ctx.Err() == nil; waited += clock.sleep(ctx, tick) {
			if waited >= due && grace <= blindGrace {
				p.Log.Warn(fmt.Sprintf("waiting for %s, which has taken %v: %s", name, due, cause))
				due *= 2
			}
			if p.Limit > 0 && waited >= p.Limit+grace {
				cancel(overdueError(fmt.Sprintf("%s has taken %v, which is the timeout: %s", name, p.Limit, cause)))
			}
		}
	}()
	return ctx, func() { cancel(nil) }
}

// blindGrace is long enough for a launcher to end a job once a rank has given up.
const blindGrace = 5 * time.Second

type overdueError string

func (e overdueError) Error() string { return string(e) }

// whyEnded is ctx.Err, unless a policy's limit ended the context.
func whyEnded(ctx context.Context) error {
	cause := context.Cause(ctx)
	_, named := errors.AsType[*stall.RankError](cause)
	if _, blind := errors.AsType[overdueError](cause); named || blind {
		return cause
	}
	return ctx.Err()
}
