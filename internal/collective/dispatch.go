package collective

import "slices"

// needs is what a node tells rank 0.
type needs struct {
	Needs []need
	// First is roll.First: the ranks that could work for other nodes.
	First [Kinds]int
}

// A need is an order as rank 0 sees it.
type need struct {
	// Order is its index in the node's roll, and Leader a rank of that node.
	Order, Leader int
	// Task has a body only if the node has no toolchain for it.
	Task Task
	// Toolchain is zero if any will do.
	Toolchain ID
	Has       bool
}

// duties is what rank 0 tells a node.
type duties struct {
	Duties []duty
	// Cold says that some node lacks something, and Trade that products travel.
	Cold, Trade bool
}

// A duty is what a leader does about an order, or about another node's task.
type duty struct {
	Order, Leader int
	// Foreign is the other node's task. Order then means nothing.
	Foreign *Task
	// Lot names the product while it travels.
	Lot ID

	// Make says to make it before the trade. Whoever has no product after the
	// trade makes it then, in the mode Fallback.
	Make           bool
	Mode, Fallback Mode
	// Share says that the leader has it, and is the one to speak for the job.
	Share          bool
	Export, Import bool
}

// A lot is the needs of a whole job for one task under one toolchain.
type lot struct {
	id ID
	// Those that have it, that could make it, and that would take any.
	holders, makers, takers []*claim
}

type claim struct {
	need
	duty duty
	node int
}

// dispatch decides, for all nodes, who makes what and who sends it.
func dispatch(nodes []needs, perNode bool) []duties {
	d := dispatcher{nodes: nodes, perNode: perNode, out: make([]duties, len(nodes)), load: make([]int, len(nodes))}
	lots, claims := d.sort()
	for _, l := range lots {
		d.assign(l)
	}
	for _, c := range claims {
		if c.duty != (duty{Order: c.Order, Leader: c.Leader}) { // a node that has all it needs hears nothing
			d.out[c.node].Duties = append(d.out[c.node].Duties, c.duty)
		}
	}
	for i := range d.out {
		d.out[i].Cold, d.out[i].Trade = d.cold, d.trade
	}
	return d.out
}

type dispatcher struct {
	nodes       []needs
	perNode     bool
	out         []duties
	load        []int // by node: the products that it is to make
	cold, trade bool
}

// sort groups the needs into lots. One that would take any joins a lot that
// somebody has, or else one that somebody can make.
func (d *dispatcher) sort() (lots []*lot, claims []*claim) {
	byID, byTask := map[ID]*lot{}, map[ID]*lot{}
	lotFor := func(c *claim) *lot {
		id := pair(c.Task.ID, c.Toolchain)
		if byID[id] == nil {
			byID[id] = &lot{id: id}
			lots = append(lots, byID[id])
		}
		return byID[id]
	}
	for node, n := range d.nodes {
		for _, need := range n.Needs {
			c := &claim{need: need, node: node, duty: duty{Order: need.Order, Leader: need.Leader}}
			if claims = append(claims, c); c.Toolchain == (ID{}) {
				continue
			}
			l := lotFor(c)
			if c.Has {
				l.holders = append(l.holders, c)
			} else {
				l.makers = append(l.makers, c)
			}
			if best := byTask[c.Task.ID]; best == nil || (c.Has && len(best.holders) == 0) {
				byTask[c.Task.ID] = l
			}
		}
	}
	for _, c := range claims {
		if c.Toolchain == (ID{}) {
			l := byTask[c.Task.ID]
			if l == nil {
				l = lotFor(c)
			}
			l.takers = append(l.takers, c)
		}
	}
	return lots, claims
}

func (d *dispatcher) assign(l *lot) {
	importers := slices.Concat(l.makers, l.takers)
	d.cold = d.cold || len(importers) > 0
	var source *duty
	if len(l.holders) > 0 {
		source = &l.holders[0].duty
		source.Share = true
	}
	if d.perNode && len(l.makers) > 0 {
		source, importers = d.assignPerNode(l, source)
	}
	if source == nil {
		source = d.maker(l)
		source.Make = true
	}
	for _, c := range importers {
		if &c.duty != source {
			c.duty.Import, c.duty.Lot = true, l.id
			source.Export, source.Lot = true, l.id
			d.trade = true
		}
	}
}

// assignPerNode has every node that can make a lot do so. One of them deals with
// the shared caches for all, so that those are not asked once for each node.
func (d *dispatcher) assignPerNode(l *lot, holder *duty) (source *duty, importers []*claim) {
	for _, c := range l.makers {
		c.duty.Mode, c.duty.Fallback = Here, Here
	}
	owner := &d.leastLoaded(l.makers).duty
	if holder == nil && len(l.takers) == 0 && len(l.makers) > 1 {
		owner.Make, owner.Mode, owner.Fallback = true, FetchOnly, Everywhere
		return owner, l.makers
	}
	for _, c := range l.makers {
		c.duty.Make = true
	}
	if owner.Mode = Everywhere; holder != nil {
		return holder, l.takers
	}
	return owner, l.takers
}

// maker chooses who makes a lot that nobody has. If nobody can, one of those who
// need it tries all the same: a shared cache may have it, and if not, its error
// is the one that the others get.
func (d *dispatcher) maker(l *lot) *duty {
	if len(l.makers) > 0 {
		return &d.leastLoaded(l.makers).duty
	}
	task := l.takers[0].Task
	var volunteers []*claim
	for node, n := range d.nodes {
		if leader := n.First[task.Kind]; leader >= 0 {
			volunteers = append(volunteers, &claim{node: node, duty: duty{Leader: leader, Foreign: &task}})
		}
	}
	if len(volunteers) == 0 {
		return &d.leastLoaded(l.takers).duty
	}
	v := d.leastLoaded(volunteers)
	list := &d.out[v.node].Duties
	*list = append(*list, v.duty)
	return &(*list)[len(*list)-1]
}

func (d *dispatcher) leastLoaded(claims []*claim) *claim {
	c := slices.MinFunc(claims, func(a, b *claim) int { return d.load[a.node] - d.load[b.node] })
	d.load[c.node]++
	return c
}
