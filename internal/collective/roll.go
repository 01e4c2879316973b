package collective

import "slices"

// A call is what a rank tells its node.
type call struct {
	Sites [Kinds]ID
	Shelf ID
	CPUs  []int
	Wants []Task
}

// A roll is what the ranks of a node agree on. Ranks here are those of the node.
type roll struct {
	Orders []order
	// Default is the site that serves ranks without a toolchain of their own,
	// and First is its leader, or -1.
	Default [Kinds]ID
	First   [Kinds]int
	CPUs    []int
}

// An order is a task that some ranks of a node want from one leader.
type order struct {
	Task   Task
	Site   ID
	Leader int
	// Keepers has the first rank with each shelf: that of the leader, and those
	// of the ranks that want it.
	Keepers []int
}

func (o *order) id() ID { return pair(o.Task.ID, o.Site) }

// siteFor returns the site that serves a rank with the given ones.
func (r *roll) siteFor(sites [Kinds]ID, kind int) ID {
	if sites[kind] != (ID{}) {
		return sites[kind]
	}
	return r.Default[kind]
}

func mergeCalls(calls []call) roll {
	var r roll
	leaders, keepers := map[ID]int{}, map[ID]int{}
	for kind := range Kinds {
		r.First[kind] = -1
	}
	for rank, c := range calls {
		for kind, site := range c.Sites {
			if _, known := leaders[site]; !known && site != (ID{}) {
				if leaders[site] = rank; r.First[kind] < 0 {
					r.Default[kind], r.First[kind] = site, rank
				}
			}
		}
		if _, known := keepers[c.Shelf]; !known && c.Shelf != (ID{}) {
			keepers[c.Shelf] = rank
		}
		r.CPUs = append(r.CPUs, c.CPUs...)
	}
	slices.Sort(r.CPUs)
	r.CPUs = slices.Compact(r.CPUs)

	index := map[ID]int{}
	for rank, c := range calls {
		for _, t := range c.Wants {
			o := order{Task: t, Site: r.siteFor(c.Sites, t.Kind), Leader: rank}
			if leader, ok := leaders[o.Site]; ok {
				o.Leader = leader
			}
			i, known := index[o.id()]
			if !known {
				i, index[o.id()] = len(r.Orders), len(r.Orders)
				r.Orders = append(r.Orders, o)
			}
			for _, shelf := range []ID{c.Shelf, calls[r.Orders[i].Leader].Shelf} {
				if keeper, ok := keepers[shelf]; ok && !slices.Contains(r.Orders[i].Keepers, keeper) {
					r.Orders[i].Keepers = append(r.Orders[i].Keepers, keeper)
				}
			}
		}
	}
	return r
}
