package collective

import (
	"cmp"
	"slices"
	"time"
)

// A nodeStatus is what a node tells rank 0 after its leaders have looked in their
// caches.
type nodeStatus struct {
	Tasks []taskStatus
	// DefaultLeader is that of nodeInfo: the ranks that could build for other nodes.
	DefaultLeader [Backends]int
	// Slots is how many compiles the node can run at a time.
	Slots int
}

// A taskStatus says whether a leader has the product of one task.
type taskStatus struct {
	// Index is the task's position in nodeInfo.Tasks, and Leader a rank of that node.
	Index, Leader int
	// Task has a body only if the node has no toolchain for it.
	Task Task
	// Toolchain is zero if any will do.
	Toolchain ID
	Cached    bool
	// Cost and Measured are the results of Worker.Estimate, for a product that is not cached.
	Cost     time.Duration
	Measured bool
}

// A backlog is what a node tells rank 0 when work is to be handed out anew.
type backlog struct {
	// Groups are those that its leaders were to build, and have not begun.
	Groups []ID
	// Load is how long the rest of its work should take on one core.
	Load time.Duration
}

// A nodeSchedule is rank 0's answer to a nodeStatus or a backlog.
type nodeSchedule struct {
	// Assignments has the longest first.
	Assignments []assignment
	// Missing says that some node of the job lacks a product, and Exchange that products
	// travel between leaders. Without them, those stages are skipped.
	Missing, Exchange bool
}

// An assignment is what a leader must do about one task.
type assignment struct {
	Index, Leader int
	// Foreign is set for the task of a node that has no toolchain. Index is then unused.
	Foreign *Task
	// Group names the product in the exchange.
	Group ID

	// Build says to build it before the exchange, in the given Mode. A leader that has no
	// product after the exchange builds it then, in the mode Fallback.
	Build          bool
	Mode, Fallback Mode
	// Publish says to call Worker.Publish. Export and Import say to send or receive it in
	// the exchange.
	Publish        bool
	Export, Import bool

	// Cost is how long building it should take. Movable says that several leaders could
	// do that, so that Build may pass from one to another. They all export and import it.
	Cost    time.Duration
	Movable bool
}

func longestFirst(list []assignment) {
	slices.SortStableFunc(list, func(a, b assignment) int { return cmp.Compare(b.Cost, a.Cost) })
}

// A group is the leaders of the whole job that need one task under one toolchain.
type group struct {
	id ID
	// Those that have the product, that could build it, and that have no toolchain and so
	// take any.
	cached, builders, anyToolchain []*participant
	// cost is the longest of their estimates, or of those that were measured if any was.
	cost     time.Duration
	measured bool
}

func (g *group) estimate(p *participant) {
	if p.Measured && !g.measured || p.Measured == g.measured && p.Cost > g.cost {
		g.cost, g.measured = p.Cost, p.Measured
	}
}

// A participant is one leader of a group, with what it is to do.
type participant struct {
	taskStatus
	assignment assignment
	node       int
}

// A scheduler is rank 0's plan for the job's work.
type scheduler struct {
	nodes             []nodeStatus
	perNode           bool
	groups            map[ID]*group
	out               []nodeSchedule
	load              []time.Duration // by node: the cost of what it is to build
	missing, exchange bool
}

// schedule decides, for all nodes, who builds what and who sends it.
func (s *scheduler) schedule(nodes []nodeStatus, perNode bool) []nodeSchedule {
	*s = scheduler{nodes: nodes, perNode: perNode, out: make([]nodeSchedule, len(nodes)), load: make([]time.Duration, len(nodes))}
	groups, participants := s.group()
	inOrderOfAssigning(groups)
	for _, g := range groups {
		s.assign(g)
	}
	for _, p := range participants {
		if p.assignment != (assignment{Index: p.Index, Leader: p.Leader}) { // a node that has all it needs hears nothing
			s.out[p.node].Assignments = append(s.out[p.node].Assignments, p.assignment)
		}
	}
	for i := range s.out {
		s.out[i].Missing, s.out[i].Exchange = s.missing, s.exchange
		longestFirst(s.out[i].Assignments)
	}
	return s.out
}

// inOrderOfAssigning puts first what only one leader can build, so that the rest goes
// to those who have less to do. Then come the longest, so that the short ones even out the ends.
func inOrderOfAssigning(groups []*group) {
	hasChoice := func(g *group) int {
		if len(g.builders) == 1 {
			return 0
		}
		return 1
	}
	slices.SortStableFunc(groups, func(a, b *group) int { return cmp.Or(hasChoice(a)-hasChoice(b), cmp.Compare(b.cost, a.cost)) })
}

// reschedule hands out anew what the nodes have not begun.
func (s *scheduler) reschedule(nodes []backlog) []nodeSchedule {
	if len(nodes) != len(s.nodes) { // a message was damaged
		return nil
	}
	var groups []*group
	for node, b := range nodes {
		s.load[node] = b.Load
		for _, id := range b.Groups {
			if g := s.groups[id]; g != nil && len(g.builders) > 0 {
				groups = append(groups, g)
			}
		}
	}
	inOrderOfAssigning(groups)
	out := make([]nodeSchedule, len(nodes))
	for _, g := range groups {
		p := s.soonest(g, g.builders)
		a := p.assignment
		a.Build = true
		out[p.node].Assignments = append(out[p.node].Assignments, a)
	}
	return out
}

// group puts each leader into a group. One without a toolchain joins a group that has
// the product, or else one that can build it.
func (s *scheduler) group() (groups []*group, participants []*participant) {
	byID, byTask := map[ID]*group{}, map[ID]*group{}
	s.groups = byID
	groupFor := func(p *participant) *group {
		id := pair(p.Task.ID, p.Toolchain)
		if byID[id] == nil {
			byID[id] = &group{id: id}
			groups = append(groups, byID[id])
		}
		return byID[id]
	}
	for node, n := range s.nodes {
		for _, status := range n.Tasks {
			p := &participant{taskStatus: status, node: node, assignment: assignment{Index: status.Index, Leader: status.Leader}}
			participants = append(participants, p)
			if p.Toolchain == (ID{}) {
				continue
			}
			g := groupFor(p)
			if p.Cached {
				g.cached = append(g.cached, p)
			} else {
				g.builders = append(g.builders, p)
				g.estimate(p)
			}
			if best := byTask[p.Task.ID]; best == nil || (p.Cached && len(best.cached) == 0) {
				byTask[p.Task.ID] = g
			}
		}
	}
	for _, p := range participants {
		if p.Toolchain == (ID{}) {
			g := byTask[p.Task.ID]
			if g == nil {
				g = groupFor(p)
			}
			g.anyToolchain = append(g.anyToolchain, p)
			g.estimate(p)
		}
	}
	return groups, participants
}

func (s *scheduler) assign(g *group) {
	importers := slices.Concat(g.builders, g.anyToolchain)
	s.missing = s.missing || len(importers) > 0
	for _, p := range importers {
		p.assignment.Cost = g.cost
	}
	var source *assignment
	if len(g.cached) > 0 {
		source = &g.cached[0].assignment
		source.Publish = true
	}
	if s.perNode && len(g.builders) > 0 {
		source, importers = s.assignPerNode(g, source)
	}
	if source == nil {
		source = s.chooseBuilder(g)
		source.Build = true
		if len(g.builders) > 1 {
			for _, p := range g.builders {
				p.assignment.Movable, p.assignment.Export = true, true
			}
		}
	}
	for _, p := range importers {
		if &p.assignment != source || source.Movable {
			p.assignment.Import, p.assignment.Group = true, g.id
			source.Export, source.Group = true, g.id
			s.exchange = true
		}
	}
}

// assignPerNode has every node that can build the product do so. One of them deals
// with the shared tiers for all, so that those are not asked once for each node.
func (s *scheduler) assignPerNode(g *group, holder *assignment) (source *assignment, importers []*participant) {
	for _, p := range g.builders {
		p.assignment.Mode, p.assignment.Fallback = NodeOnly, NodeOnly
	}
	owner := &s.soonest(g, g.builders).assignment
	if holder == nil && len(g.anyToolchain) == 0 && len(g.builders) > 1 {
		owner.Build, owner.Mode, owner.Fallback = true, FetchOnly, AllTiers
		return owner, g.builders
	}
	for _, p := range g.builders {
		p.assignment.Build = true
	}
	owner.Mode = AllTiers
	if holder != nil {
		return holder, g.anyToolchain
	}
	return owner, g.anyToolchain
}

// chooseBuilder chooses who builds a product that nobody has. If nobody can, one of
// those who need it tries all the same: a shared tier may have it, and if not, its
// error is the one that the others get.
func (s *scheduler) chooseBuilder(g *group) *assignment {
	if len(g.builders) > 0 {
		return &s.soonest(g, g.builders).assignment
	}
	task := g.anyToolchain[0].Task
	var volunteers []*participant
	for node, n := range s.nodes {
		if leader := n.DefaultLeader[task.Backend]; leader >= 0 {
			volunteers = append(volunteers, &participant{node: node, assignment: assignment{Leader: leader, Foreign: &task, Cost: g.cost}})
		}
	}
	if len(volunteers) == 0 {
		return &s.soonest(g, g.anyToolchain).assignment
	}
	v := s.soonest(g, volunteers)
	list := &s.out[v.node].Assignments
	*list = append(*list, v.assignment)
	return &(*list)[len(*list)-1]
}

// soonest gives a group's work to the participant whose node could begin it first, or of
// two such, to the one with more cores.
func (s *scheduler) soonest(g *group, participants []*participant) *participant {
	slots := func(p *participant) time.Duration { return time.Duration(max(1, s.nodes[p.node].Slots)) }
	p := slices.MinFunc(participants, func(a, b *participant) int {
		return cmp.Or(cmp.Compare(s.load[a.node]/slots(a), s.load[b.node]/slots(b)), cmp.Compare(slots(b), slots(a)))
	})
	s.load[p.node] += max(g.cost, time.Millisecond)
	return p
}
