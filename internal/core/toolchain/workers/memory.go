package workers

import (
	"bytes"
	"fmt"
	"os"
	"path/filepath"
	"strings"

	"golang.org/x/sys/unix"
)

// peakMemory returns the most memory that this process has held since its exec,
// in bytes, or 0 if the system does not say.
func peakMemory() int64 {
	status, _ := os.ReadFile("/proc/self/status")
	_, rest, _ := bytes.Cut(status, []byte("\nVmHWM:"))
	var kib int64
	_, _ = fmt.Sscan(string(rest), &kib)
	return kib << 10
}

// keptMemory returns the size of this process's files in memory, such as
// precompiled headers. They are no part of its peak.
func keptMemory() (size int64) {
	paths, _ := filepath.Glob("/proc/self/fd/*")
	for _, path := range paths {
		var status unix.Stat_t
		if name, _ := os.Readlink(path); strings.HasPrefix(name, "/memfd:") && unix.Stat(path, &status) == nil {
			size += status.Blocks * 512
		}
	}
	return size
}

// childrenPeak returns the most memory that one of this process's descendants has
// held, in bytes, among those that have ended. A child starts with its parent's
// figure, so one that is no larger says nothing, and the result is then 0.
func childrenPeak() int64 {
	var self, children unix.Rusage
	if unix.Getrusage(unix.RUSAGE_CHILDREN, &children) != nil || unix.Getrusage(unix.RUSAGE_SELF, &self) != nil || children.Maxrss <= self.Maxrss {
		return 0
	}
	return children.Maxrss << 10
}
