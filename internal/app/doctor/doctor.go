// Package doctor examines a node, or all nodes of an MPI job, and says what is
// wrong and how to mend it.
//
// An examination always ends in a report. The calling process loads no library
// and opens no cache: each probe runs in a child with a deadline, and one that
// crashes or hangs becomes a finding. The children are the calling program
// itself, which must hand them to [Serve].
//
// Any goroutine may call [Examine]. Nothing is stored in a cache, and no host is
// contacted but a configured remote tier.
package doctor

import (
	"context"
	"os"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/kernelc/kernelc/config"
)

// DefaultTimeout allows for a toolkit that must first come off a cold network file system.
const DefaultTimeout = time.Minute

// Options says what to examine, and how.
type Options struct {
	// Settings and SettingsError are what config.Read gave.
	Settings      config.Settings
	SettingsError string
	// MPI makes the examination collective.
	MPI bool
	// Timeout is the deadline of each probe.
	Timeout time.Duration
	// ProbeArgs are the arguments with which this program calls Serve.
	ProbeArgs []string
}

// Examine returns the report, or nil on a rank that leaves it to rank 0.
func Examine(ctx context.Context, opts Options) *Report {
	if opts.MPI {
		return examineJob(ctx, opts)
	}
	return newReport(examineNode(ctx, opts))
}

// examineNode runs the probes, each as soon as it has what it needs.
func examineNode(ctx context.Context, opts Options) []Check {
	var wg sync.WaitGroup
	defer wg.Wait()
	start := func(p probe, input func(*request)) func() outcome {
		result := sync.OnceValue(func() outcome {
			req := request{Probe: p, Options: opts}
			if input != nil {
				input(&req)
			}
			return ask(ctx, req, os.Environ(), opts.Timeout)
		})
		wg.Go(func() { result() })
		return result
	}
	driver, survey, library := start(probeDriver, nil), start(probeNVML, nil), start(probeLibrary, nil)
	dirs, remote, hooks := start(probeDirs, nil), start(probeRemote, nil), start(probeHooks, nil)

	targets := func(req *request) { req.Archs = driver().Driver.archs() }
	nvcc, nvrtc := start(probeNVCC, targets), start(probeNVRTC, targets)
	launched := start(probeLaunch, func(req *request) {
		if req.Images = nvcc().Images; len(req.Images) == 0 {
			req.Images = nvrtc().Images
		}
	})
	mpiChecks := checkMPI(ctx, opts, library(), len(driver().Driver.Devices) > 0)

	return slices.Concat(
		[]Check{checkSettings(opts)},
		checkToolchains(opts, nvcc(), nvrtc()),
		checkDriver(driver(), survey()),
		checkVersions(driver().Driver, nvcc().Version, nvrtc().Version),
		checkGPUs(driver().Driver, survey()),
		launched().checks("launch", driverRemedy),
		dirs().checks("cache", "a file system may be hung; set KERNELC_CACHE_DIR and KERNELC_SHARED_DIR to working ones"),
		remote().checks("remote cache", remoteRemedy),
		hooks().checks("hooks", "a file system may be hung; set XDG_CACHE_HOME to a working one"),
		checkAsClient(ctx, opts, hooks().Hooks, nvrtc().Library),
		mpiChecks,
	)
}

func checkSettings(opts Options) Check {
	c := Check{Name: "settings", Status: OK, Summary: "no settings file"}
	if files := opts.Settings.Files; len(files) > 0 {
		c.Summary = "from " + strings.Join(files, " and ")
	}
	if opts.Settings.CacheOnly {
		c.Summary += "; cache only"
	}
	if opts.SettingsError != "" {
		return c.failing(Fault, opts.SettingsError, "correct or unset it; every other command refuses to run until then")
	}
	return c
}
