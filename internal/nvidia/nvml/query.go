//go:build cgo

package nvml

//go:generate sh symbols.sh

// #cgo LDFLAGS: -ldl
import "C" // for forward.c

import (
	"fmt"
	"math/bits"

	"github.com/NVIDIA/go-nvml/pkg/nvml"
)

func query(details bool) (*Machine, error) { return describe(nvml.New(), details) }

// describe leaves out the details that are slow to get unless they are asked for.
func describe(lib nvml.Interface, details bool) (*Machine, error) {
	switch status := lib.Init(); status {
	case nvml.SUCCESS:
	case nvml.ERROR_LIBRARY_NOT_FOUND, nvml.ERROR_DRIVER_NOT_LOADED:
		return nil, fmt.Errorf("%w: %w", ErrUnavailable, status)
	default:
		return nil, fmt.Errorf("start NVML: %s", status.Error())
	}
	defer lib.Shutdown() //nolint:errcheck // the answers stand whether or not the library lets go

	count, status := lib.DeviceGetCount()
	if status != nvml.SUCCESS {
		return nil, fmt.Errorf("count GPUs: %s", status.Error())
	}
	m := new(Machine)
	var devices []nvml.Device
	for i := range count {
		device, status := lib.DeviceGetHandleByIndex(i)
		if status == nvml.ERROR_NO_PERMISSION { // another job's, which CUDA does not number
			continue
		}
		var gpu GPU
		if status == nvml.SUCCESS {
			gpu, status = identify(device)
		}
		if status != nvml.SUCCESS {
			m.Lost = append(m.Lost, fmt.Sprintf("GPU %d: %s", i, status.Error()))
			continue
		}
		m.GPUs, devices = append(m.GPUs, gpu), append(devices, device)
	}
	if !details {
		return m, nil
	}
	m.Driver, _ = lib.SystemGetDriverVersion()
	m.CUDA, _ = lib.SystemGetCudaDriverVersion()
	for i, device := range devices {
		m.GPUs[i].addDetails(device)
		for j := i + 1; j < len(devices); j++ {
			m.Links = append(m.Links, Link{i, j, path(device, devices[j]), canPeer(device, devices[j], nvml.P2P_CAPS_INDEX_READ)})
		}
	}
	return m, nil
}

func identify(device nvml.Device) (GPU, nvml.Return) {
	major, minor, status := device.GetCudaComputeCapability()
	if status != nvml.SUCCESS {
		return GPU{}, status
	}
	gpu := GPU{Arch: fmt.Sprintf("sm_%d%d", major, minor)}
	gpu.Name, _ = device.GetName()
	gpu.UUID, _ = device.GetUUID()
	if mode, _, status := device.GetMigMode(); status == nvml.SUCCESS && mode == nvml.DEVICE_MIG_ENABLE {
		slots, _ := device.GetMaxMigDeviceCount()
		for i := range slots {
			if instance, status := device.GetMigDeviceHandleByIndex(i); status == nvml.SUCCESS {
				uuid, _ := instance.GetUUID()
				gpu.MIG = append(gpu.MIG, uuid)
			}
		}
	}
	return gpu, nvml.SUCCESS
}

func (g *GPU) addDetails(device nvml.Device) {
	memory, _ := device.GetMemoryInfo()
	g.Memory = memory.Total
	mode, _ := device.GetComputeMode()
	g.Exclusive = mode == nvml.COMPUTEMODE_EXCLUSIVE_PROCESS

	const maxNodes = 1024
	set, status := device.GetMemoryAffinity(maxNodes, nvml.AFFINITY_SCOPE_NODE)
	if status != nvml.SUCCESS {
		return
	}
	for i, word := range set {
		for ; word != 0; word &= word - 1 {
			g.NUMA = append(g.NUMA, i*bits.UintSize+bits.TrailingZeros(word))
		}
	}
}

func canPeer(a, b nvml.Device, how nvml.GpuP2PCapsIndex) bool {
	answer, status := a.GetP2PStatus(b, how)
	return status == nvml.SUCCESS && answer == nvml.P2P_STATUS_OK
}

func path(a, b nvml.Device) Path {
	if canPeer(a, b, nvml.P2P_CAPS_INDEX_NVLINK) {
		return NVLink
	}
	switch level, status := a.GetTopologyCommonAncestor(b); {
	case status != nvml.SUCCESS:
		return Unknown
	case level <= nvml.TOPOLOGY_MULTIPLE:
		return PCIeSwitch
	case level <= nvml.TOPOLOGY_NODE:
		return HostBridge
	default:
		return Socket
	}
}
