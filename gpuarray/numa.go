package gpuarray

import (
	"os"
	"path/filepath"
	"runtime"

	"golang.org/x/sys/unix"

	"github.com/kernelc/kernelc/internal/base/machine"
)

const pciDevices = "/sys/bus/pci/devices"

// stayNear keeps the calling goroutine on those of its CPUs that are on a PCI
// device's NUMA node, until leave is called. Memory that it touches first then
// lies there too. It does nothing where the node is unknown or out of reach.
func stayNear(devices, busID string) (leave func()) {
	list, err := os.ReadFile(filepath.Join(devices, busID, "local_cpulist"))
	if err != nil {
		return func() {}
	}
	runtime.LockOSThread()
	var allowed unix.CPUSet
	if unix.SchedGetaffinity(0, &allowed) != nil {
		return runtime.UnlockOSThread
	}
	near := machine.ParseCPUs(string(list))
	for i := range near {
		near[i] &= allowed[i]
	}
	if near == allowed || unix.SchedSetaffinity(0, &near) != nil {
		runtime.UnlockOSThread()
		return func() {}
	}
	return func() {
		// A thread that cannot be freed again stays locked, and ends with its goroutine.
		if unix.SchedSetaffinity(0, &allowed) == nil {
			runtime.UnlockOSThread()
		}
	}
}
