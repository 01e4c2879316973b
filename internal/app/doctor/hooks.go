package doctor

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"slices"
	"strings"

	"github.com/kernelc/kernelc/internal/app/jobenv"
	"github.com/kernelc/kernelc/internal/app/run"
	"github.com/kernelc/kernelc/internal/app/standin"
	"github.com/kernelc/kernelc/internal/base/envlist"
	"github.com/kernelc/kernelc/internal/nvidia/toolkit"
)

const (
	hooksRemedy  = "until that is mended, programs under kernelc run compile for themselves"
	remakeRemedy = "if it is in a directory called kernelc-run, remove that, and kernelc run will make it anew"
	clientRemedy = "programs may fail in the same way under kernelc run; check the other libraries in LD_PRELOAD"
)

// hooks prepares an environment as `kernelc run` does.
func (e *exam) hooks(ctx context.Context) {
	env, faults := run.Prepare(ctx, e.Settings)
	own := os.Environ()
	e.findings.Hooks = slices.DeleteFunc(env.List, func(entry string) bool { return slices.Contains(own, entry) })
	var names []string
	for _, entry := range e.findings.Hooks {
		name, _, _ := strings.Cut(entry, "=")
		names = append(names, name)
	}
	slices.Sort(names)
	c := Check{Name: "hooks", Status: OK, Summary: "kernelc run has nothing to set"}
	if len(names) > 0 {
		c.Summary = "kernelc run sets " + strings.Join(names, ", ")
	}
	for _, err := range faults {
		status := Warning
		if errors.Is(err, standin.ErrNoCompiler) {
			status = Note
		}
		c = c.failing(status, err.Error(), hooksRemedy)
	}
	e.add(c)
}

// checkAsClient plays a program under `kernelc run`, with a cache of its own. hooks
// are the variables that run sets, and nvrtc is the path of a library that loads, or "".
func checkAsClient(ctx context.Context, opts Options, hooks []string, nvrtc string) []Check {
	dir, err := os.MkdirTemp("", "kernelc-doctor")
	if err != nil {
		return []Check{Check{Name: "stand-in"}.failing(Warning, "it was not tried: "+err.Error(), "set TMPDIR to a directory that can be written")}
	}
	defer os.RemoveAll(dir)
	env := jobenv.Remove(append(os.Environ(), hooks...))
	helper := envlist.Get(env, standin.Variable)
	env = slices.DeleteFunc(env, func(entry string) bool { return strings.HasPrefix(entry, "KERNELC_") })
	env = append(env, standin.Variable+"="+helper, "KERNELC_CONFIG=/dev/null", "KERNELC_CACHE_DIR="+dir, "KERNELC_CACHE_ONLY=1", "KERNELC_LOG=info")

	o := ask(ctx, request{Probe: probeClient, Options: opts, Library: nvrtc}, env, opts.Timeout)
	for i, c := range o.Checks {
		if c.Name == "stand-in" && c.Status != OK { // only the loader or the stand-in's process can say why
			o.Checks[i].Details = slices.Concat(c.Details, excerpt(o.stderr))
		}
	}
	return o.checks("stand-in", clientRemedy)
}

// client tries the hooks that are there. The check of the hooks says why any are not.
func (e *exam) client(ctx context.Context) {
	if os.Getenv(standin.Variable) != "" {
		e.add(tryStandIn(e.Library))
	}
	if nvcc, err := exec.LookPath("nvcc"); err == nil && toolkit.BehindMirror(nvcc) != nvcc {
		e.add(tryMirror(ctx, nvcc))
	}
}

func tryStandIn(nvrtc string) Check {
	c := Check{Name: "stand-in", Status: OK}
	switch err := standin.Try(nvrtc); {
	case errors.Is(err, standin.ErrNotLoaded):
		return c.failing(Warning, err.Error(), remakeRemedy)
	case err != nil:
		return c.failing(Warning, err.Error(), hooksRemedy)
	case nvrtc == "":
		c.Summary = "it loads, but there is no NVRTC to try it with"
	default:
		c.Summary = "it brought a program's call of NVRTC to the cache"
	}
	return c
}

// tryMirror checks that the nvcc which a program finds answers as the one behind it does.
func tryMirror(ctx context.Context, mirror string) Check {
	real := toolkit.BehindMirror(mirror)
	c := Check{Name: "drop-in", Status: OK, Summary: "nvcc on the PATH leads through the cache to " + real}
	want, err := exec.CommandContext(ctx, real, "--version").Output()
	if err != nil {
		return c.failing(Warning, fmt.Sprintf("%s --version: %v", real, err), "take that nvcc off the PATH")
	}
	got, err := exec.CommandContext(ctx, mirror, "--version").Output()
	if err != nil || !bytes.Contains(got, want) { // it may add a version that a wrapper has lost
		return c.failing(Fault, mirror+" does not answer --version as that one does", remakeRemedy)
	}
	return c
}
