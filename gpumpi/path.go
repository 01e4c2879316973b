package gpumpi

import (
	"fmt"
	"slices"
)

// A Path is a way for device memory to get from one rank to another.
type Path string

// The paths.
const (
	Auto   Path = ""       // as a setting: the best that each pair of ranks has
	IPC    Path = "ipc"    // a copy on the device, from memory that is mapped by CUDA IPC
	Direct Path = "direct" // device pointers handed to a CUDA-aware MPI
	Staged Path = "staged" // through pinned host memory
)

// paths lists the paths by their number on the wire.
func paths() []Path { return []Path{Auto, IPC, Direct, Staged} }

// A routing is what all ranks have agreed about paths.
type routing struct {
	forced Path
	direct bool  // every rank's MPI takes device pointers
	nodeOf []int // for each rank, the lowest rank on its node
}

// agree turns what each rank said into the same routing, or error, on all.
func agree(hellos []hello) (routing, error) {
	r := routing{direct: true}
	forcedBy, unaware := 0, 0
	for rank, h := range hellos {
		if int(h.Path) >= len(paths()) {
			return r, fmt.Errorf("rank %d asks for an unknown GPU path; use ipc, direct or staged, or leave it empty", rank)
		}
		if path := paths()[h.Path]; path != Auto {
			if r.forced != Auto && r.forced != path {
				return r, fmt.Errorf("rank %d forces the GPU path %s, but rank %d forces %s; give all ranks one setting", forcedBy, r.forced, rank, path)
			}
			r.forced, forcedBy = path, rank
		}
		if r.direct && !h.CUDAAware {
			r.direct, unaware = false, rank
		}
		r.nodeOf = append(r.nodeOf, int(h.Node))
	}
	switch {
	case r.forced == Direct && !r.direct:
		return r, fmt.Errorf("the GPU path direct is forced, but the MPI library of rank %d does not take device pointers; kernelc doctor says why", unaware)
	case r.forced == IPC && slices.Max(r.nodeOf) > 0:
		return r, fmt.Errorf("rank %d forces the GPU path ipc, but the ranks are on several nodes; leave the path empty", forcedBy)
	}
	return r, nil
}

func (r routing) sameNode(a, b int) bool { return r.nodeOf[a] == r.nodeOf[b] }

// between returns the path that two ranks try first.
func (r routing) between(a, b int) Path {
	switch {
	case r.forced != Auto:
		return r.forced
	case r.sameNode(a, b):
		return IPC
	case r.direct:
		return Direct
	}
	return Staged
}

// withoutIPC is between for ranks that cannot map each other's memory. Within a
// node, a CUDA-aware MPI would only try the same thing again.
func (r routing) withoutIPC(a, b int) Path {
	if path := r.between(a, b); path != IPC {
		return path
	}
	return Staged
}

// nodes returns the ranks of each node, all in rank order.
func (r routing) nodes() [][]int {
	var nodes [][]int
	index := map[int]int{}
	for rank, node := range r.nodeOf {
		if node == rank {
			index[node] = len(nodes)
			nodes = append(nodes, nil)
		}
		nodes[index[node]] = append(nodes[index[node]], rank)
	}
	return nodes
}
