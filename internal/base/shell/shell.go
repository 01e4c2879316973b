// Package shell starts a user's program, or fails to, as a shell would.
package shell

import (
	"errors"
	"io/fs"
	"os/exec"
	"syscall"
)

// Exec replaces this process by a program, and so returns only if that fails.
func Exec(path string, args, env []string) error {
	err := syscall.Exec(path, args, env)
	if errors.Is(err, syscall.ENOEXEC) { // a script without #!
		err = syscall.Exec("/bin/sh", append([]string{"sh", path}, args[1:]...), env)
	}
	return err
}

// Status returns the exit status for a program that could not be started.
func Status(err error) int {
	const cannotRun, notFound = 126, 127
	if errors.Is(err, exec.ErrNotFound) || errors.Is(err, fs.ErrNotExist) {
		return notFound
	}
	return cannotRun
}
