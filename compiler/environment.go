package compiler

import (
	"slices"
	"strings"
	"sync"

	"github.com/kernelc/kernelc/internal/inputs"
	"github.com/kernelc/kernelc/nvcc"
	"github.com/kernelc/kernelc/nvrtc"
)

// An environment is Config.Env, sorted by how each part enters the key.
type environment struct {
	// prepend and append are nvcc's flag variables. They become options of the request.
	prepend, append string
	// dirs count through the headers that are found in them.
	dirs inputs.Env
	// nvcc is what nvcc is given. keyed is the part that counts by its text; the
	// rest counts through the programs that it leads to.
	nvcc, keyed []string

	// These locate the compilers as they are now, and as they were when first asked.
	findNVCC, firstNVCC   func() (string, error)
	findNVRTC, firstNVRTC func() (*nvrtc.Toolchain, error)
}

func newEnvironment(cfg Config) environment {
	e := environment{prepend: getenv(cfg.Env, "NVCC_PREPEND_FLAGS"), append: getenv(cfg.Env, "NVCC_APPEND_FLAGS")}
	e.nvcc = without(nvcc.Environ(cfg.Env), "NVCC_PREPEND_FLAGS", "NVCC_APPEND_FLAGS")
	e.keyed = without(nvcc.Keyed(e.nvcc), "CPATH", "CPLUS_INCLUDE_PATH", "C_INCLUDE_PATH")
	e.dirs.Plain, e.dirs.System = nvcc.SearchDirs(e.nvcc)
	e.findNVCC = func() (string, error) { return nvcc.Find(cfg.NVCC, cfg.Env) }
	e.findNVRTC = func() (*nvrtc.Toolchain, error) {
		return nvrtc.Find(cfg.NVRTC, append(without(cfg.Env, "KERNELC_NVCC"), "KERNELC_NVCC="+cfg.NVCC))
	}
	e.firstNVCC, e.firstNVRTC = sync.OnceValues(e.findNVCC), sync.OnceValues(e.findNVRTC)
	return e
}

// dirsFor returns the directories that a back end takes from the environment.
func (e *environment) dirsFor(b Backend) inputs.Env {
	if b == NVCC {
		return e.dirs
	}
	return inputs.Env{}
}

// getenv returns the last value of a variable, as package os/exec would pass on.
func getenv(env []string, name string) string {
	for _, pair := range slices.Backward(env) {
		if value, ok := strings.CutPrefix(pair, name+"="); ok {
			return value
		}
	}
	return ""
}

func without(env []string, names ...string) []string {
	return slices.DeleteFunc(slices.Clone(env), func(pair string) bool {
		name, _, _ := strings.Cut(pair, "=")
		return slices.Contains(names, name)
	})
}
