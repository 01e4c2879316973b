package spawn

import (
	"fmt"
	"os"
	"strconv"
	"strings"

	"golang.org/x/sys/unix"
)

// KillTree kills the group of a process that Start started, and the groups that its
// descendants have made, as timeout(1) does. A daemon in a session of its own is spared.
func KillTree(leader int) error {
	session, _ := unix.Getsid(leader)
	for _, pid := range descendants(leader) {
		group, _ := unix.Getpgid(pid)
		if own, _ := unix.Getsid(pid); group == pid && own == session {
			_ = unix.Kill(-group, unix.SIGKILL) // it may have ended
		}
	}
	return unix.Kill(-leader, unix.SIGKILL)
}

// descendants lists the processes below the main thread of one, where Linux tells.
func descendants(pid int) (all []int) {
	children, _ := os.ReadFile(fmt.Sprintf("/proc/%d/task/%[1]d/children", pid))
	for word := range strings.FieldsSeq(string(children)) {
		if child, err := strconv.Atoi(word); err == nil {
			all = append(append(all, child), descendants(child)...)
		}
	}
	return all
}
