package launch

import (
	"context"
	"fmt"
	"slices"
	"strconv"
	"strings"
)

// Device returns the visible device that name selects: an ordinal, or a UUID or
// as much of its beginning as is unique, such as "GPU-8932f937" or "MIG-c6d4".
func (d *Driver) Device(name string) (*Device, error) {
	var found []*Device
	var visible []string
	for _, device := range d.devices {
		if name == strconv.Itoa(device.Ordinal) || len(name) > len("GPU-") && strings.HasPrefix(device.UUID, name) {
			found = append(found, device)
		}
		visible = append(visible, fmt.Sprintf("%d (%s)", device.Ordinal, device.UUID))
	}
	if len(found) != 1 {
		return nil, fmt.Errorf("%w is singled out by %q; visible are %s", ErrNoDevice, name, strings.Join(visible, ", "))
	}
	return found[0], nil
}

// ForRank returns the device for a process with the given rank on its node.
// Ranks go round the visible devices, so it also suits a launcher that shows
// each task one GPU. Where ranks must not share a device, use [Exclusive].
func (d *Driver) ForRank(localRank int) *Device {
	return d.devices[uint(localRank)%uint(len(d.devices))]
}

// A Node is the ranks on one node, such as mpi.Comm.Node returns.
type Node interface {
	Rank() int
	Allgather(ctx context.Context, data []byte) ([][]byte, error)
}

// Exclusive gives each rank of a node a device of its own, out of those that it
// sees. If that is impossible, every rank of the node gets [ErrNoDevice].
//
// It is collective: a rank whose [Open] failed must call it too, with no devices.
// One rank alone cannot tell whether its only device is also that of another.
func Exclusive(ctx context.Context, node Node, visible []*Device) (*Device, error) {
	var uuids []string
	for _, d := range visible {
		uuids = append(uuids, d.UUID)
	}
	lists, err := node.Allgather(ctx, []byte(strings.Join(uuids, " ")))
	if err != nil {
		return nil, fmt.Errorf("compare the ranks' devices: %w", err)
	}
	m := matching{owner: make(map[string]int)}
	for _, list := range lists {
		m.sees = append(m.sees, strings.Fields(string(list)))
	}
	for rank := range m.sees {
		if !m.place(rank, make(map[string]bool)) {
			return nil, fmt.Errorf("%w is left for local rank %d of %d, which sees %d; start fewer ranks on the node or bind a GPU to each",
				ErrNoDevice, rank, len(m.sees), len(m.sees[rank]))
		}
	}
	mine := slices.IndexFunc(uuids, func(uuid string) bool {
		rank, taken := m.owner[uuid]
		return taken && rank == node.Rank()
	})
	return visible[mine], nil
}

// A matching assigns devices to ranks. Every rank computes the same one.
type matching struct {
	sees  [][]string // UUIDs, by rank
	owner map[string]int
}

// place gives rank a free device, or else one whose owner can move to another.
func (m *matching) place(rank int, tried map[string]bool) bool {
	for _, uuid := range m.sees[rank] {
		if _, taken := m.owner[uuid]; !taken {
			m.owner[uuid] = rank
			return true
		}
	}
	for _, uuid := range m.sees[rank] {
		if tried[uuid] {
			continue
		}
		tried[uuid] = true
		if m.place(m.owner[uuid], tried) {
			m.owner[uuid] = rank
			return true
		}
	}
	return false
}
