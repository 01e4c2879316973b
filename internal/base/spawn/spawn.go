// Package spawn starts processes that inherit nothing by accident from a rank of
// an MPI job: no descriptor, no ignored or blocked signal, and no binding to one core.
package spawn

import (
	"bytes"
	"fmt"
	"os"
	"os/exec"
	"os/signal"
	"runtime"
	"slices"
	"strconv"
	"sync"
	"syscall"

	"golang.org/x/sys/unix"
)

// Start starts cmd with a socket as its descriptor 3, and returns the other end. The
// child leads a process group, since a terminal's signals are for its parent to act on.
func Start(cmd *exec.Cmd, cpus []int) (*os.File, error) {
	fds, err := unix.Socketpair(unix.AF_UNIX, unix.SOCK_STREAM|unix.SOCK_CLOEXEC, 0)
	if err != nil {
		return nil, os.NewSyscallError("socketpair", err)
	}
	_ = unix.SetNonblock(fds[0], true) // so that ours can have a deadline
	ours, theirs := os.NewFile(uintptr(fds[0]), "socket"), os.NewFile(uintptr(fds[1]), "socket")
	defer theirs.Close()

	// The child closes each descriptor that is nil here.
	const margin = 32 // for those that other threads open meanwhile
	cmd.ExtraFiles = make([]*os.File, slices.Max(append(Inheritable(), 3))-2+margin)
	cmd.ExtraFiles[0], cmd.SysProcAttr = theirs, &syscall.SysProcAttr{Setpgid: true}
	if err := startClean(cmd, cpus); err != nil {
		_ = ours.Close()
		return nil, err
	}
	return ours, nil
}

// Inheritable returns the descriptors, beyond the standard three, that an exec would
// leave open. MPI libraries and launchers open theirs without close-on-exec.
func Inheritable() (fds []int) {
	entries, _ := os.ReadDir("/proc/self/fd") // without /proc, none is known
	for _, entry := range entries {
		if fd, err := strconv.Atoi(entry.Name()); err == nil && fd > unix.Stderr {
			if flags, err := unix.FcntlInt(uintptr(fd), unix.F_GETFD, 0); err == nil && flags&unix.FD_CLOEXEC == 0 {
				fds = append(fds, fd)
			}
		}
	}
	return fds
}

// startClean starts cmd with no signal blocked or ignored, on the given CPUs if the
// system allows. A child inherits all three from the thread that forks it.
func startClean(cmd *exec.Cmd, cpus []int) error {
	runtime.LockOSThread()
	defer runtime.UnlockOSThread()

	var none, mask unix.Sigset_t
	if unix.PthreadSigmask(unix.SIG_SETMASK, &none, &mask) == nil {
		defer func() { _ = unix.PthreadSigmask(unix.SIG_SETMASK, &mask, nil) }()
	}
	var wanted, pinned unix.CPUSet
	for _, cpu := range cpus {
		wanted.Set(cpu)
	}
	if len(cpus) > 0 && unix.SchedGetaffinity(0, &pinned) == nil && unix.SchedSetaffinity(0, &wanted) == nil {
		defer func() { _ = unix.SchedSetaffinity(0, &pinned) }()
	}

	dispositions.Lock()
	defer dispositions.Unlock()
	// An ignored signal stays so in a child, and a shell cannot undo that. One
	// that is caught and dropped means the same here, and is reset there.
	if ignored := IgnoredSignals(); len(ignored) > 0 {
		signal.Notify(make(chan os.Signal, 1), ignored...)
		defer signal.Ignore(ignored...)
	}
	return cmd.Start()
}

// dispositions guards the process's signal dispositions while startClean borrows them.
var dispositions sync.Mutex

// IgnoredSignals returns the signals that this process ignores.
func IgnoredSignals() []os.Signal {
	status, _ := os.ReadFile("/proc/self/status") // without /proc, those that Go knows of
	var bits uint64
	if _, after, ok := bytes.Cut(status, []byte("\nSigIgn:")); ok {
		_, _ = fmt.Sscanf(string(after), "%x", &bits)
	}
	var ignored []os.Signal
	for number := syscall.Signal(1); number < 32; number++ {
		if bits>>(number-1)&1 != 0 || status == nil && signal.Ignored(number) {
			ignored = append(ignored, number)
		}
	}
	return ignored
}
