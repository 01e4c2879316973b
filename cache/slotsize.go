package cache

import (
	"fmt"
	"math/rand/v2"
	"os"
	"path"
	"runtime"
	"strconv"
	"strings"
	"time"

	"golang.org/x/sys/unix"

	"github.com/kernelc/kernelc/internal/base/machine"
)

const (
	// A slot has usualShare of the memory until a compile has been measured. It
	// never has less than leastShare, since the next compile may be larger.
	usualShare, leastShare = 1 << 30, 512 << 20
	// peakLife is how long a measurement counts.
	peakLife = 10 * time.Minute
)

// Used says that a compile took so many bytes of memory. For the next ten minutes,
// the node then has no more slots than such compiles would fit in. It has no
// effect where SlotsConfig.Count is set.
func (s *Slots) Used(bytes int64) {
	s.setup.Do(s.prepare)
	if peak, age := s.peak(); s.memory == 0 || bytes <= 0 || bytes <= peak && (age < peakLife/2 || bytes < peak-peak/4) {
		return
	}
	// The peak is the target of a link, which is replaced and read in one step.
	temp := fmt.Sprintf("%s.%x", s.peakPath(), rand.Uint64())
	if os.Symlink(strconv.FormatInt(bytes, 10), temp) == nil && os.Rename(temp, s.peakPath()) != nil {
		_ = os.Remove(temp)
	}
}

func (s *Slots) peakPath() string { return s.cfg.Path + "/peak" }

// peak returns the memory of the node's largest recent compile, or 0.
func (s *Slots) peak() (bytes int64, age time.Duration) {
	info, err := os.Lstat(s.peakPath())
	if err != nil {
		return 0, 0
	}
	if age = time.Since(info.ModTime()).Abs(); age < peakLife {
		text, _ := os.Readlink(s.peakPath())
		bytes, _ = strconv.ParseInt(text, 10, 64)
	}
	return max(bytes, 0), age
}

// Count returns the number of slots.
func (s *Slots) Count() int {
	s.setup.Do(s.prepare)
	if s.memory == 0 {
		return cap(s.taken)
	}
	peak, _ := s.peak()
	if peak == 0 {
		return slotsFor(cap(s.taken), s.memory, usualShare)
	}
	// The job itself needs some memory too.
	return slotsFor(cap(s.taken), s.memory, max(uint64(peak+peak/2), leastShare))
}

func slotsFor(cores int, memory, share uint64) int {
	// A machine reports a little less memory than it has, so round to the nearest.
	return max(1, int(min(uint64(cores), (memory/(share/2)+1)/2)))
}

func machineCores() int {
	online, _ := os.ReadFile("/sys/devices/system/cpu/online")
	set := machine.ParseCPUs(string(online))
	return max(set.Count(), runtime.NumCPU())
}

func machineMemory() uint64 {
	memory := ^uint64(0)
	var info unix.Sysinfo_t
	if unix.Sysinfo(&info) == nil {
		memory = info.Totalram * uint64(info.Unit)
	}
	groups, _ := os.ReadFile("/proc/self/cgroup")
	return min(memory, groupMemory("/sys/fs/cgroup", string(groups)))
}

// groupMemory returns the lowest limit on the control groups listed, in the
// form of /proc/self/cgroup, and on their ancestors.
func groupMemory(root, groups string) uint64 {
	lowest := ^uint64(0)
	for line := range strings.Lines(groups) {
		_, line, _ = strings.Cut(strings.TrimSpace(line), ":")
		controller, group, _ := strings.Cut(line, ":")
		name, ok := map[string]string{"": "memory.max", "memory": "memory.limit_in_bytes"}[controller]
		for group = path.Clean("/" + group); ok; group, ok = path.Dir(group), group != "/" {
			text, _ := os.ReadFile(path.Join(root, controller, group, name))
			if limit, err := strconv.ParseUint(strings.TrimSpace(string(text)), 10, 64); err == nil {
				lowest = min(lowest, limit)
			}
		}
	}
	return lowest
}
