package mpi

import (
	"unsafe"

	"golang.org/x/sys/unix"
)

// sigaction is the kernel's struct sigaction on amd64 and arm64.
type sigaction struct{ handler, flags, restorer, mask uint64 }

// signalTable holds the actions of the standard signals, by number.
//
// UCX and MPICH install handlers when they are loaded and again in MPI_Init.
// With those, a nil dereference that Go would recover from kills the process,
// SIGHUP is lost and SIGUSR1 is fatal.
type signalTable [32]sigaction

func saveSignals() *signalTable {
	table := new(signalTable)
	for sig := 1; sig < len(table); sig++ {
		rtSigaction(sig, nil, &table[sig])
	}
	return table
}

func (table *signalTable) restore() {
	for sig, now := range saveSignals() {
		if now != table[sig] {
			rtSigaction(sig, &table[sig], nil)
		}
	}
}

// rtSigaction can fail only when setting SIGKILL or SIGSTOP, which never change.
func rtSigaction(sig int, set, old *sigaction) {
	const maskSize = 8
	_, _, _ = unix.RawSyscall6(unix.SYS_RT_SIGACTION, uintptr(sig), uintptr(unsafe.Pointer(set)), uintptr(unsafe.Pointer(old)), maskSize, 0, 0)
}
