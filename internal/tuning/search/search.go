// Package search finds the fastest variant of a kernel, alone or with the ranks of
// a job, and finds the answer again later.
//
// The ranks that have one model of GPU form a group, and the first of them leads it.
// A search goes in rounds. In each the leader hands out variants, and every rank
// compiles its new ones while its GPU measures those of the round before. All ranks
// make the same collective calls whatever they meet, and a failure travels in them.
//
// A time is reused only for the same machine code and shape of launch, so a search
// that goes on from stored trials is right whatever has changed in between.
package search

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"os"
	"runtime"
	"slices"
	"time"

	"github.com/kernelc/kernelc/cache"
	"github.com/kernelc/kernelc/compiler"
	"github.com/kernelc/kernelc/internal/base/errs"
	"github.com/kernelc/kernelc/internal/base/wire"
	"github.com/kernelc/kernelc/internal/tuning/measure"
	"github.com/kernelc/kernelc/internal/tuning/record"
)

// A Bench is a [measure.Bench], in this process or in another.
type Bench interface {
	Measure(context.Context, measure.Order) (measure.Outcome, error)
}

// A Task is one rank's part in a search.
type Task struct {
	Question
	// Device is the UUID of the rank's GPU, on which Bench measures.
	Device string
	Bench  Bench
	// Reference, if set, names the variant whose output is right. What it leaves unsaid
	// is as in the first variant of the space.
	Reference *record.Variant
	Shape     func(v record.Variant, reference bool) (measure.Shape, error)
	// Progress, if set, is called on leaders. Calls never overlap.
	Progress func(Progress)
	// Err kept the rank from making its task. The other fields may then be unset.
	Err error
}

// poll is how often a rank that is measuring joins the others. That shows them that
// it is alive, and tells it if one of them has failed.
const poll = 500 * time.Millisecond

// A run is one rank's state during a search.
type run struct {
	Task
	team      Team
	internals record.Internals[compiler.Request]
	subject   record.Subject
	host      string
	members   []hello
	first     int     // the rank that leads this one's group
	leader    *leader // nil on the other ranks
	ready     map[string]candidate
	reference string // names it, for the end of a reason
}

// Run returns the stored answer to a task, or else searches for it. All ranks of the
// team must call it. If it fails on one it fails on all: there with the cause, and
// elsewhere with a [*compiler.RankError]. What was measured until then is stored.
func Run(ctx context.Context, c *compiler.Compiler, team Team, task Task) (*Answer, error) {
	r := &run{Task: task, team: team, ready: map[string]candidate{}}
	r.host, _ = os.Hostname() // without a name, each node's trials are written by fewer ranks
	if err := r.meet(ctx, c); err != nil {
		return nil, err
	}
	// Of processes that ask the same alone, one searches and the others take its answer.
	// A job takes no such lock, since two jobs could each hold one that the other needs.
	if len(r.members) == 1 {
		question := wire.Labelled("search")
		question.String(r.Target.Model)
		for _, d := range [...]wire.Digest{r.members[0].Request, r.members[0].Space, r.members[0].Setup} {
			question.Digest(d)
		}
		unlock, err := r.lock(ctx, question.Sum())
		if err != nil {
			return nil, err
		}
		defer unlock()
	}
	var failure error
	if r.first == team.Rank() {
		r.leader, failure = newLeader(ctx, c, r)
	}
	if err := r.rounds(ctx, failure); err != nil {
		if r.leader != nil {
			r.leader.save(ctx)
		}
		return nil, err
	}
	return r.conclude(ctx)
}

// lock keeps out the other processes that share this one's nearest tier.
func (r *run) lock(ctx context.Context, key cache.Key) (unlock func(), _ error) {
	if tiers := r.internals.Tiers(); len(tiers) > 0 {
		return tiers[0].Lock(ctx, key)
	}
	return func() {}, nil
}

// meet tells the ranks of each other's GPUs, and checks that they tune the same thing.
func (r *run) meet(ctx context.Context, c *compiler.Compiler) error {
	mine, err := r.introduce(ctx, c)
	all, err := r.exchange(ctx, message{Hello: mine}, err)
	if err != nil {
		return err
	}
	for _, m := range all {
		r.members = append(r.members, m.Hello)
	}
	for rank, m := range r.members {
		first := r.leaderOf(m.Model)
		if what := m.differs(&r.members[first]); what != "" {
			return errs.Invalid(fmt.Errorf("ranks %d and %d have the same model of GPU, and so must make the same choice, but differ in %s", first, rank, what))
		}
	}
	r.first = r.leaderOf(r.Target.Model)
	return nil
}

func (r *run) introduce(ctx context.Context, c *compiler.Compiler) (hello, error) {
	if r.Err != nil {
		return hello{}, r.Err
	}
	r.internals = record.InternalsOf(c)
	subjects, err := r.internals.Subjects(ctx, r.Space.Base)
	if err != nil {
		return hello{}, err
	}
	r.subject = subjects[0]
	setup := wire.Labelled("problem and setup")
	setup.String(r.Space.Problem.String())
	setup.Digest(r.Setup)
	return hello{
		Host: r.host, Model: r.Target.Model, Device: r.Device, Cores: runtime.NumCPU(),
		Request: r.subject.Request, Toolchain: r.subject.Toolchain, Space: r.Space.Digest(), Setup: setup.Sum(),
	}, nil
}

func (r *run) leaderOf(model string) int {
	return slices.IndexFunc(r.members, func(m hello) bool { return m.Model == model })
}

// timers returns the ranks that measure for a leader: one for each GPU, among those
// whose times can be compared with its own.
func (r *run) timers() (ranks []int) {
	own, taken := r.members[r.first], map[string]bool{}
	for rank, m := range r.members {
		if m.Model == own.Model && m.Setup == own.Setup && !taken[m.Device] {
			ranks, taken[m.Device] = append(ranks, rank), true
		}
	}
	return ranks
}

// cores estimates how many compiles the job runs at once. A rank that is pinned sees
// only its own core, and one that is not sees those of its whole node.
func (r *run) cores() (total int) {
	ranks, most := map[string]int{}, map[string]int{}
	for _, m := range r.members {
		ranks[m.Host]++
		most[m.Host] = max(most[m.Host], m.Cores, ranks[m.Host])
	}
	for _, n := range most {
		total += n
	}
	return total
}

// rounds goes on until every group has its choice. failure is that of the leader's preparation.
func (r *run) rounds(ctx context.Context, failure error) error {
	for {
		var mine message
		if r.leader != nil && failure == nil {
			mine.Plan, failure = r.leader.plan()
		}
		all, err := r.exchange(ctx, mine, failure)
		if err != nil || !slices.ContainsFunc(all, func(m message) bool { return !m.Plan.empty() }) {
			return err
		}
		if err := r.round(ctx, all[r.first].Plan); err != nil {
			return err
		}
	}
}

// round does this rank's share of a plan, and passes what the group finds to its leader.
func (r *run) round(ctx context.Context, p plan) error {
	timing := r.startTiming(ctx, p)
	defer timing.stop()
	built, failure := r.compile(ctx, p)
	if errors.Is(failure, ErrUnreachable) {
		return failure
	}
	for {
		mine := message{Built: built}
		built = nil
		if failure != nil || ctx.Err() != nil {
			timing.stop()
		}
		var timingErr error
		mine.Measured, mine.Busy, timingErr = timing.news(poll)
		if failure == nil {
			failure = timingErr
		}
		all, err := r.exchange(ctx, mine, failure)
		for rank, m := range all {
			if r.leader != nil && r.members[rank].Model == r.Target.Model {
				r.leader.hear(ctx, rank, m)
			}
		}
		if err != nil || !slices.ContainsFunc(all, func(m message) bool { return m.Busy }) {
			return err
		}
	}
}

// conclude gives every rank its leader's choice and the winner's artifact, and leaves
// both in the cache of its node.
func (r *run) conclude(ctx context.Context) (*Answer, error) {
	var mine message
	if r.leader != nil {
		mine.Verdict = r.leader.verdict(ctx)
	}
	all, err := r.exchange(ctx, mine, nil)
	if err != nil {
		return nil, err
	}
	v := all[r.first].Verdict
	a := &Answer{Choice: v.Choice, Label: r.subject.Label, Searched: v.Trials != nil, Measured: v.Measured, Leads: r.leader != nil}
	a.Nearest = !maps.Equal(v.Choice.Problem, r.Space.Problem)
	results, err := r.team.Compile(ctx, a.requests(r.Space.Set))
	if errors.Is(err, ErrUnreachable) {
		return nil, err
	}
	if _, err := r.exchange(ctx, message{}, r.accept(a, results)); err != nil {
		return nil, err
	}
	if v.Trials != nil {
		a.trials = v.Trials.List
	}
	if v.Storable && r.leader == nil {
		near := r.internals.Tiers().Nearest()
		near.Put(ctx, &record.Record{Key: record.ChoicesKey(v.Request), Label: a.Label, Choices: record.Choices{v.Choice}})
		if v.Trials != nil && r.firstOnNode() {
			near.Put(ctx, &record.Record{Key: v.Choice.Trials, Label: a.Label, Trials: v.Trials})
		}
	}
	return a, nil
}

func (r *run) firstOnNode() bool {
	return r.team.Rank() == slices.IndexFunc(r.members, func(m hello) bool { return m.Model == r.Target.Model && m.Host == r.host })
}

// accept completes an answer with the results of its requests, if it suits this rank.
func (r *run) accept(a *Answer, results []compiler.Result) error {
	for i, result := range results {
		if result.Err != nil {
			return result.Err
		}
		if result.Artifact.Key != a.Checks[i].Key {
			return fmt.Errorf("%s was measured with other headers than this rank has now", a.Checks[i].Variant)
		}
	}
	if r.Space.Point(a.Winner.Variant) == nil {
		return errs.Invalid(fmt.Errorf("%s won for %s, but `where` excludes it for %s; give all ranks the same problem", a.Winner.Variant, a.Problem, r.Space.Problem))
	}
	return a.adopt(r.Space.Set, results[0].Artifact)
}
