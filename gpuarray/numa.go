package gpuarray

import (
	"os"
	"path/filepath"
	"runtime"
	"strconv"
	"strings"

	"golang.org/x/sys/unix"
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
	near := parseCPUList(string(list))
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

// parseCPUList reads the kernel's list format, as in "0-3,8", and skips what it cannot.
func parseCPUList(list string) (set unix.CPUSet) {
	for span := range strings.SplitSeq(strings.TrimSpace(list), ",") {
		from, to, ok := strings.Cut(span, "-")
		if !ok {
			to = from
		}
		low, err1 := strconv.ParseUint(from, 10, 16)
		high, err2 := strconv.ParseUint(to, 10, 16)
		for cpu := low; err1 == nil && err2 == nil && cpu <= high; cpu++ {
			set.Set(int(cpu))
		}
	}
	return set
}
