// Package nvcc finds, identifies and runs NVIDIA's compiler driver.
//
// It is mechanism only and caches nothing. [Identify] names the files and
// settings that shape the output, and [Toolchain.Compile] reports the files that
// one compile read, so that a caller can decide when a result may be reused.
//
// Every child gets the environment of [Environ], descriptors 0 to 2, default
// signal handling and a private scratch directory. It dies, with all that it
// started, when its context ends or this process dies. Its exit status is known
// even in a program that ignores SIGCHLD. No text of a job is evaluated by
// the shell through which nvcc starts its tools.
//
// All functions and methods are safe for concurrent use. The package needs
// Linux, /bin/sh, and gcc or clang as the host compiler. A wrapper script is
// known by what it does under --dryrun and by the options that its text spells
// out, so it should treat that call like any other.
package nvcc

import "errors"

var (
	// ErrNotFound means that discovery found no nvcc.
	ErrNotFound = errors.New("nvcc not found")
	// ErrSwitched means that a wrapper no longer runs what its Toolchain
	// describes. Identify it again.
	ErrSwitched = errors.New("the toolchain behind a wrapper has changed")
)
