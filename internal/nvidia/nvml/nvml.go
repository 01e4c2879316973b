// Package nvml describes a node's GPUs through NVIDIA's management library,
// which answers without starting CUDA.
//
// The library is loaded for the length of each call, and any goroutine may call.
// A build without cgo has no NVML, and gives the error of a node without a driver.
package nvml

import "errors"

// ErrUnavailable means that this node, or this build, has no NVML.
var ErrUnavailable = errors.New("NVML is not available")

// A Machine is a node's driver and all GPUs that this process may open,
// whatever CUDA_VISIBLE_DEVICES says.
type Machine struct {
	Driver string `json:"driver"` // such as "580.65.06"
	CUDA   int    `json:"cuda"`   // the newest that the driver supports, as 1000*major + 10*minor
	GPUs   []GPU  `json:"gpus"`   // in the order of the PCI bus
	Links  []Link `json:"links,omitempty"`
	// Lost says what is wrong with each GPU that the driver counts and cannot reach.
	Lost []string `json:"lost,omitempty"`
}

// A GPU is one physical device. What the driver will not tell is left zero.
type GPU struct {
	Name   string   `json:"name"`
	UUID   string   `json:"uuid"`
	Arch   string   `json:"arch"`
	Memory uint64   `json:"memory"`        // in bytes
	NUMA   []int    `json:"numa"`          // the nodes whose memory is nearest
	MIG    []string `json:"mig,omitempty"` // the UUIDs of its instances
	// Exclusive means that only one process at a time can use it.
	Exclusive bool `json:"exclusive,omitempty"`
}

// A Link is the way between two GPUs, given by their places in Machine.GPUs.
type Link struct {
	From int  `json:"from"`
	To   int  `json:"to"`
	Path Path `json:"path"`
	Peer bool `json:"peer"` // each can read the other's memory
}

// A Path is the slowest part of a link.
type Path string

// The paths, fastest first.
const (
	NVLink     Path = "NVLink"
	PCIeSwitch Path = "PCIe switch"
	HostBridge Path = "host bridge"
	Socket     Path = "socket link"
	Unknown    Path = "unknown path"
)

// Survey describes the node.
func Survey() (*Machine, error) { return query(true) }

// Model returns the name and the architecture that all of the node's GPUs share, if
// CUDA would show a process with the environment env one of them, and would call it that.
func Model(env []string) (name, arch string, err error) {
	m, err := query(false)
	if err != nil {
		return "", "", err
	}
	return m.model(env)
}

// Archs returns the architectures of the GPUs that CUDA would show a process
// with the environment env, by ordinal. Where there are none, or only CUDA can
// tell, it fails; ask the driver then.
func Archs(env []string) ([]string, error) {
	m, err := query(false)
	if err != nil {
		return nil, err
	}
	return m.visibleArchs(env)
}
