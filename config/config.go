// Package config reads kernelc's settings, the same way for the command and for
// programs that use the library.
//
// A KERNELC_ variable beats the user's kernelc.yaml (or .toml, .json), which
// beats the system's. A setting that is unknown to a file, or has a bad value,
// is an error and is never ignored. docs/settings.md lists them all.
//
// The functions are safe for concurrent use, and read the environment and the
// files anew on each call.
package config

import (
	"log/slog"
	"os"
	"time"

	"github.com/kernelc/kernelc/cache/remote"
	"github.com/kernelc/kernelc/compiler"
	"github.com/kernelc/kernelc/internal/app/manifest"
	"github.com/kernelc/kernelc/internal/app/notes"
	"github.com/kernelc/kernelc/internal/app/plainlog"
	"github.com/kernelc/kernelc/internal/base/errs"
)

// Settings holds every setting. Paths are absolute, and a zero value stands for
// the default.
type Settings struct {
	// CacheDir and SharedDir are the node tier and the shared tier.
	CacheDir, SharedDir string
	// Remote and RemoteToken are the URL and the token of an HTTP tier.
	Remote, RemoteToken string
	// JobURLs, JobToken and JobPin describe the server of the kernelcd --job under which
	// this process runs. They come from the environment alone.
	JobURLs          []string
	JobToken, JobPin string
	// MaxSize, in bytes, and MaxEntries bound the node tier. A negative value means no bound.
	MaxSize, MaxEntries int64
	// NVCC and NVRTC replace discovery. Either may also be a bare name.
	NVCC, NVRTC string
	// MPILib is the MPI library for package mpi to load.
	MPILib string
	// GPUPath forces the way in which package gpumpi moves device memory.
	GPUPath string
	// LockWait is the longest wait for a process that shows no sign of life.
	LockWait time.Duration
	// Timeout is the longest that one compile may run, or that a collective call
	// may wait for a rank that shows no sign of life. The default is no limit.
	Timeout time.Duration
	// CacheOnly makes a miss an error.
	CacheOnly bool
	// Record is a manifest to which each request is added.
	Record string
	// Log is the lowest level that Logger prints. Its default is slog.LevelWarn.
	Log slog.Level

	// Files lists the settings files that were read, the strongest last.
	Files []string
}

// Load reads the settings and returns the compiler's share of them.
func Load() (compiler.Config, error) {
	s, err := Read()
	if err != nil {
		return compiler.Config{}, err
	}
	return s.Compiler()
}

// Compiler returns the configuration of a compiler with these settings.
func (s Settings) Compiler() (compiler.Config, error) {
	cfg := compiler.Config{
		CacheDir:   s.CacheDir,
		SharedDir:  s.SharedDir,
		MaxSize:    s.MaxSize,
		MaxEntries: s.MaxEntries,
		LockWait:   s.LockWait,
		Timeout:    s.Timeout,
		NVCC:       s.NVCC,
		NVRTC:      s.NVRTC,
		CacheOnly:  s.CacheOnly,
		Logger:     s.Logger(),
	}
	if s.Record != "" {
		cfg.Record = manifest.NewRecorder(s.Record).Add
	}
	var servers []remote.Config
	if len(s.JobURLs) > 0 {
		servers = append(servers, remote.Config{URL: s.JobURLs[0], OtherURLs: s.JobURLs[1:], Token: s.JobToken, Pin: s.JobPin})
	}
	if s.Remote != "" {
		servers = append(servers, remote.Config{URL: s.Remote, Token: s.RemoteToken})
	}
	for _, server := range servers {
		server.LockWait, server.Notes, server.Logger = s.LockWait, notes.New(s.CacheDir, s.LockWait), cfg.Logger
		client, err := remote.New(server)
		if err != nil {
			return compiler.Config{}, errs.Invalid(err)
		}
		cfg.Tiers = append(cfg.Tiers, compiler.Tier{Name: compiler.Remote, Store: client})
	}
	return cfg, nil
}

// Logger returns a logger that prints plain lines on standard error.
func (s Settings) Logger() *slog.Logger {
	return slog.New(plainlog.New(os.Stderr, s.Log))
}
