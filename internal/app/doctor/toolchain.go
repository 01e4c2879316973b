package doctor

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/kernelc/kernelc/compiler"
	"github.com/kernelc/kernelc/cuda"
	"github.com/kernelc/kernelc/internal/base/paths"
	"github.com/kernelc/kernelc/nvcc"
	"github.com/kernelc/kernelc/nvrtc"
)

// testKernel needs no #include: nvcc reads the host compiler's headers for any source.
const testKernel = `extern "C" __global__ void answer(int* out) { *out = 42; }` + "\n"

const (
	nvccRemedy  = "set KERNELC_NVCC to the bin/nvcc of a complete CUDA toolkit, or load a CUDA module"
	nvrtcRemedy = "set KERNELC_NVRTC to the libnvrtc.so of a complete CUDA toolkit, or load a CUDA module"
	hostRemedy  = "install or load a gcc that this CUDA version supports, and name it with NVCC_CCBIN; check NVCC_PREPEND_FLAGS and NVCC_APPEND_FLAGS"
)

func (e *exam) nvcc(ctx context.Context) {
	env := os.Environ()
	c := Check{Name: "nvcc", Status: OK}
	path, err := nvcc.Find(e.Settings.NVCC, env)
	if err != nil {
		e.findings.Absent = errors.Is(err, nvcc.ErrNotFound)
		e.add(c.faultOf(err, nvccRemedy))
		return
	}
	c.Summary = path + ", " + whyNVCC(path, e.Settings.NVCC)
	t, err := nvcc.Identify(ctx, path, env, nil)
	if err != nil {
		e.add(c.faultOf(err, nvccRemedy))
		return
	}
	c.Summary = t.Version + ", " + c.Summary
	c.Facts = e.identity(ctx, compiler.NVCC, t.Version)
	if t.Scripted {
		c.Details = append(c.Details, "it or the host compiler is a script, so even a hit starts one nvcc --dryrun")
	}
	e.findings.Version = t.Version
	c, archs := e.targets(c, t.Archs)
	e.add(c)

	host := Check{Name: "host compiler", Status: OK, Summary: hostCompiler(t)}
	host.Facts = map[string]string{"program": host.Summary}
	e.add(e.compile(host, archs, hostRemedy, func(job cuda.Job) (*cuda.Output, error) { return t.Compile(ctx, env, job) }))
}

// whyNVCC names the step of discovery that gave path.
func whyNVCC(path, setting string) string {
	if setting != "" {
		return "named by KERNELC_NVCC or the settings"
	}
	for _, name := range []string{"CUDA_HOME", "CUDA_PATH"} {
		if root := os.Getenv(name); root != "" && filepath.Join(root, "bin", "nvcc") == path {
			return "found through " + name
		}
	}
	if slices.ContainsFunc(filepath.SplitList(os.Getenv("PATH")), func(dir string) bool { return filepath.Join(dir, "nvcc") == path }) {
		return "first on the PATH"
	}
	return "in one of the usual places"
}

// hostCompiler names the program itself, behind links such as gcc and scripts.
func hostCompiler(t *nvcc.Toolchain) string {
	for _, p := range t.Programs {
		if p.Role == "host compiler" || p.Role == "cc1plus" {
			return paths.Physical(p.Path)
		}
	}
	return "nvcc's default"
}

func (e *exam) nvrtc(ctx context.Context) {
	c := Check{Name: "nvrtc", Status: OK}
	env := os.Environ()
	if e.Settings.NVCC != "" { // NVRTC is looked for beside it first
		env = append(env, "KERNELC_NVCC="+e.Settings.NVCC)
	}
	t, err := nvrtc.Find(e.Settings.NVRTC, env)
	if err != nil {
		e.findings.Absent = errors.Is(err, nvrtc.ErrNotFound)
		e.add(c.faultOf(err, nvrtcRemedy))
		return
	}
	lib, err := t.Open(nil)
	if err != nil {
		e.add(c.faultOf(err, nvrtcRemedy))
		return
	}
	defer lib.Close()
	c.Summary = lib.Version + ", " + t.Path
	if e.Settings.NVRTC != "" {
		c.Summary += ", named by KERNELC_NVRTC or the settings"
	}
	c.Facts = e.identity(ctx, compiler.NVRTC, lib.Version)
	if len(t.IncludeDirs) == 0 {
		c = c.failing(Warning, "its toolkit has no headers, so cuda_fp16.h and CUB will not be found", "install the CUDA runtime's headers beside it, or pass their directory with -I")
	}
	e.findings.Version, e.findings.Library = lib.Version, t.Path
	c, archs := e.targets(c, lib.Archs)
	e.add(e.compile(c, archs, nvrtcRemedy, func(job cuda.Job) (*cuda.Output, error) { return lib.Compile(ctx, job, nvrtc.Alone) }))
}

// identity returns the facts by which nodes compare a toolchain. Two toolkits
// may give one version, so in a job the programs' content counts too.
func (e *exam) identity(ctx context.Context, b compiler.Backend, version string) map[string]string {
	facts := map[string]string{"version": version}
	if !e.MPI {
		return facts
	}
	c, err := compiler.New(compiler.Config{CacheDir: e.Settings.CacheDir, NVCC: e.Settings.NVCC, NVRTC: e.Settings.NVRTC})
	if err != nil {
		return facts
	}
	defer c.Close()
	if t, err := c.Toolchain(ctx, b); err == nil {
		facts["identity"] = t.ID.String()[:12]
	}
	return facts
}

// targets returns the GPUs' architectures that a compiler supports or, if there are none, its oldest.
func (e *exam) targets(c Check, supported []string) (Check, []string) {
	var archs []string
	for _, arch := range e.Archs {
		if slices.Contains(supported, arch) {
			archs = append(archs, arch)
		} else {
			c = c.failing(Fault, fmt.Sprintf("it cannot compile for this node's %s, only for %s", arch, strings.Join(supported, " ")), "use a CUDA toolkit that supports "+arch)
		}
	}
	if len(archs) == 0 {
		archs = supported[:min(1, len(supported))]
	}
	return c, archs
}

// compile builds the test kernel, past every cache.
func (e *exam) compile(c Check, archs []string, remedy string, run func(cuda.Job) (*cuda.Output, error)) Check {
	images := map[string][]byte{}
	for _, arch := range archs {
		out, err := run(cuda.Job{Dir: "/", Name: "doctor.cu", Source: []byte(testKernel), Archs: []string{arch}, Format: cuda.Cubin})
		if err != nil {
			c.Summary += "; a test kernel did not compile"
			return c.faultOf(err, remedy)
		}
		if slices.Contains(e.Archs, arch) {
			images[arch] = out.Image
		}
	}
	e.findings.Images = images
	c.Summary += "; compiled a test kernel for " + strings.Join(archs, " and ")
	return c
}

// checkToolchains weighs the two back ends together, since one is enough.
func checkToolchains(opts Options, withNVCC, withNVRTC outcome) []Check {
	first, second := withNVCC.checks("nvcc", nvccRemedy), withNVRTC.checks("nvrtc", nvrtcRemedy)
	backend := Check{Name: "back end", Status: OK, Summary: "nvcc by default", Facts: map[string]string{"default": "nvcc"}}
	if withNVCC.Absent {
		first[0].Status = Note
	}
	if withNVRTC.Absent {
		second[0].Status = Note
		backend.Summary += ", and for generated kernels; --backend nvrtc will fail"
	}
	switch {
	case withNVCC.Absent && withNVRTC.Absent && !opts.Settings.CacheOnly:
		backend = Check{Name: backend.Name, Facts: map[string]string{"default": "none"}}.failing(Fault, "none: nothing can be compiled",
			"install a CUDA toolkit or load its module; or import a bundle and set KERNELC_CACHE_ONLY=1")
	case withNVCC.Absent:
		backend.Summary, backend.Facts["default"] = "nvrtc by default, since there is no nvcc", "nvrtc"
	case count(first, Fault) > 0:
		backend.Status, backend.Summary = Note, "nvcc by default, in spite of its fault"
		if second[0].Status == OK {
			backend.Remedy = "until that is mended, pass --backend nvrtc"
		}
	}
	checks := slices.Concat(first, second)
	if opts.Settings.CacheOnly {
		backend = Check{Name: backend.Name, Status: OK, Summary: "none is needed: a miss is an error", Facts: map[string]string{"default": "cache only"}}
		for i, c := range checks {
			if c.Status == Fault {
				checks[i].Status = Warning
			}
		}
	}
	return append(checks, backend)
}
