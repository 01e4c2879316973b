// Package machine says what this process runs on.
package machine

import (
	"cmp"
	"os"
	"strconv"
	"strings"

	"golang.org/x/sys/unix"
)

// Name returns the host's name, for messages.
func Name() string {
	name, _ := os.Hostname()
	return cmp.Or(name, "an unnamed host")
}

// ParseCPUs reads the kernel's list format, as in "0-3,8", and skips what it cannot.
func ParseCPUs(list string) (set unix.CPUSet) {
	for span := range strings.SplitSeq(strings.TrimSpace(list), ",") {
		from, to, _ := strings.Cut(span, "-")
		low, err1 := strconv.ParseUint(from, 10, 16)
		high, err2 := strconv.ParseUint(cmp.Or(to, from), 10, 16)
		for cpu := low; err1 == nil && err2 == nil && cpu <= high; cpu++ {
			set.Set(int(cpu))
		}
	}
	return set
}
