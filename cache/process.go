package cache

import (
	"bytes"
	"errors"
	"fmt"
	"os"
	"sync"

	"github.com/cespare/xxhash/v2"
	"golang.org/x/sys/unix"
)

// A process names the owner of a lock or a temporary file.
type process struct {
	space uint64 // the boot and PID namespace in which pid has a meaning; 0 if unknown
	pid   int
}

// thisProcess does not go by host names: containers share them and PIDs, and differ in both.
var thisProcess = sync.OnceValue(func() process {
	p := process{pid: os.Getpid()}
	boot, bootErr := os.ReadFile("/proc/sys/kernel/random/boot_id")
	self, selfErr := os.Readlink("/proc/self")
	namespace, namespaceErr := os.Readlink("/proc/self/ns/pid")
	if errors.Join(bootErr, selfErr, namespaceErr) == nil && self == fmt.Sprint(p.pid) {
		p.space = xxhash.Sum64(append(boot, namespace...))
	}
	return p
})

func (p process) String() string { return fmt.Sprintf("%016x-%d", p.space, p.pid) }

// parseProcess reads the process at the start of s, and returns zero if there is none.
func parseProcess(s string) process {
	var p process
	if _, err := fmt.Sscanf(s, "%x-%d", &p.space, &p.pid); err != nil || p.pid <= 0 {
		return process{}
	}
	return p
}

// dead reports whether p is known to have ended. A process that nobody has
// waited for still takes signals, hence the look at its state.
func (p process) dead() bool {
	return p.near() && (errors.Is(unix.Kill(p.pid, 0), unix.ESRCH) || p.inState("Z"))
}

// stopped reports whether p is known to be stopped by a signal.
func (p process) stopped() bool { return p.near() && p.inState("T") }

func (p process) near() bool { return p.space != 0 && p.space == thisProcess().space }

func (p process) inState(letter string) bool {
	stat, _ := os.ReadFile(fmt.Sprintf("/proc/%d/stat", p.pid))
	return bytes.HasPrefix(stat[bytes.LastIndexByte(stat, ')')+1:], []byte(" "+letter))
}
