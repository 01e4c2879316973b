package disk

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"syscall"
	"time"
)

// A HeldError says that another process has the directory open.
type HeldError struct {
	Dir    string
	Holder string // such as "process 4711 (kernelcd) on login1"
}

func (e *HeldError) Error() string {
	return fmt.Sprintf("%s is held by %s; stop it, or use another directory", e.Dir, e.Holder)
}

// hold locks dir until the returned file is closed or the process ends. Unlike the
// lock on the database itself, this one names its holder and is not the worker's.
func hold(dir string) (*os.File, error) {
	path := filepath.Join(dir, holderFile)
	f, err := os.OpenFile(path, os.O_RDWR|os.O_CREATE, 0o600)
	if err != nil {
		return nil, err
	}
	switch err = syscall.Flock(int(f.Fd()), syscall.LOCK_EX|syscall.LOCK_NB); {
	case errors.Is(err, syscall.EWOULDBLOCK):
		held := &HeldError{Dir: dir, Holder: "another process"}
		if name, err := os.ReadFile(path); err == nil && len(name) > 0 {
			held.Holder = string(name)
		}
		err = held
	case err != nil:
		err = fmt.Errorf("cannot lock %s: %w; use a directory on a local disk", path, err)
	default:
		host, _ := os.Hostname()
		if err = f.Truncate(0); err == nil {
			_, err = fmt.Fprintf(f, "process %d (%s) on %s", os.Getpid(), filepath.Base(os.Args[0]), host)
		}
	}
	if err != nil {
		_ = f.Close()
		return nil, err
	}
	return f, nil
}

// lockDatabase takes the lock that Badger would, which is too late for
// removeEmptyLogs. It waits a while, for the worker of a server that was just killed.
func lockDatabase(dir string) (*os.File, error) {
	f, err := os.Open(dir)
	if err != nil {
		return nil, err
	}
	for end := time.Now().Add(30 * time.Second); ; time.Sleep(5 * time.Millisecond) {
		switch err := syscall.Flock(int(f.Fd()), syscall.LOCK_EX|syscall.LOCK_NB); {
		case err == nil:
			return f, nil
		case !errors.Is(err, syscall.EWOULDBLOCK) || time.Now().After(end):
			return nil, errors.Join(fmt.Errorf("cannot lock %s, which another process may have open: %w", dir, err), f.Close())
		}
	}
}
