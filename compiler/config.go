package compiler

import (
	"cmp"
	"fmt"
	"log/slog"
	"time"

	"github.com/kernelc/kernelc/cache"
)

// The values that a zero Config stands for.
const (
	DefaultMaxSize    = 5 << 30
	DefaultMaxEntries = 200_000
	DefaultMemorySize = 256 << 20
	DefaultLockWait   = 30 * time.Second
)

// Config sets up a Compiler. The zero value works.
type Config struct {
	// CacheDir is the node tier. By default it is in the user's cache directory.
	// If that is on a network file system it becomes the shared tier, and the
	// node tier is a private directory under the temp directory.
	CacheDir string
	// SharedDir is the shared tier. It may be read-only.
	SharedDir string
	// Tiers are further stores, asked in order after the directories. Two tiers
	// on one directory must have different names.
	Tiers []Tier
	// MaxSize and MaxEntries bound the node tier and the default shared tier.
	// A negative value means no bound.
	MaxSize, MaxEntries int64
	// MemorySize bounds the memory tier, in bytes. A negative value turns it off.
	MemorySize int64
	// LockWait is the longest wait for a process that shows no sign of life.
	LockWait time.Duration
	// Timeout is the longest that one compile may run, or that Collective may wait
	// for a rank that shows no sign of life. Zero means no limit.
	Timeout time.Duration

	// NVCC and NVRTC are paths that replace discovery.
	NVCC, NVRTC string
	// Env is the environment in which compilers are found, and from which
	// theirs is drawn. If nil, it is the process's at the time of New.
	Env []string
	// Jobs bounds this Compiler's simultaneous compiles. It defaults to the
	// number of cores. All processes of a user on a node share a further bound.
	Jobs int

	// CacheOnly makes a miss an error, and needs no toolchain. Among entries of
	// several toolchains, the newest that the driver can load is taken.
	CacheOnly bool
	// DriverVersion, if set, is asked in place of the system's driver for the
	// newest CUDA that it supports, as 1000*major + 10*minor, or 0 for any.
	DriverVersion func() int

	// Record, if set, is given each valid request, with Dir filled in where it
	// matters and with the files of FS moved to Source and Headers.
	Record func(Request) error
	// Logger receives warnings and traces. If nil, they are dropped.
	Logger *slog.Logger
}

// A Tier is a store behind the directories. If the store is an io.Closer,
// closing the Compiler closes it.
type Tier struct {
	// Name is the Origin of the artifacts that it serves.
	Name  Origin
	Store cache.Store
}

// nodeDir describes a node tier at path.
func (cfg *Config) nodeDir(path string, log *slog.Logger) cache.DirConfig {
	return cache.DirConfig{
		Path: path, MaxSize: max(0, cmp.Or(cfg.MaxSize, DefaultMaxSize)), MaxEntries: max(0, cmp.Or(cfg.MaxEntries, DefaultMaxEntries)),
		LockWait: cfg.LockWait, Logger: log,
	}
}

func (cfg *Config) check() error {
	if cfg.Jobs < 0 {
		return fmt.Errorf("the number of jobs is %d, but cannot be negative", cfg.Jobs)
	}
	if cfg.LockWait < 0 {
		return fmt.Errorf("the lock wait is %v, but cannot be negative", cfg.LockWait)
	}
	if cfg.Timeout < 0 {
		return fmt.Errorf("the timeout is %v, but cannot be negative", cfg.Timeout)
	}
	for i, t := range cfg.Tiers {
		if t.Name == "" || t.Store == nil {
			return fmt.Errorf("tier %d needs a name and a store", i)
		}
	}
	return nil
}
