package nvrtc

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"os"
	"slices"
	"strings"

	"github.com/kernelc/kernelc/cuda"
	"github.com/kernelc/kernelc/internal/base/dl"
	"github.com/kernelc/kernelc/internal/nvidia/diagnostic"
	"github.com/kernelc/kernelc/internal/nvidia/nvrtccall"
)

// call makes another program's call again, as package nvrtccall describes. NVRTC
// gets the job's texts and options untouched, and sees the real files from job.Dir.
func (l *Library) call(ctx context.Context, job *cuda.Job) (*cuda.Output, error) {
	if found := l.api.probed(); found.err != nil {
		return nil, found.err
	} else if !nvrtccall.Is(job.Options) || !found.traces {
		return nil, refuse(job.Name, fmt.Sprintf("NVRTC %s cannot emit %q", l.version(), job.Format), "")
	}
	lib, err := dl.Open(l.toolchain.Path) // the one that is loaded
	if err != nil {
		return nil, &cuda.ToolchainError{Problem: "cannot use " + l.toolchain.Path, Err: err}
	}
	getters := map[string]getter{}
	for _, kind := range nvrtccall.Kinds() {
		getters[kind] = getter{size: lib.Lookup("nvrtcGet" + kind + "Size"), data: lib.Lookup("nvrtcGet" + kind)}
	}

	v := &view{ctx: ctx, dir: job.Dir, blank: [1]byte{'\n'}, texts: map[string][]byte{}, verbatim: true}
	c := &invocation{name: job.Name, source: string(job.Source), names: slices.Clone(job.Names), options: slices.Clone(job.Options[1:]), spell: strings.Clone}
	c.headerNames = slices.Sorted(maps.Keys(job.Headers))
	for _, name := range c.headerNames {
		c.headers = append(c.headers, string(job.Headers[name]))
	}
	return onThread(ctx, l.api.libc, job.CPUs, func() (*cuda.Output, error) {
		out, err := l.api.repeat(v, c, getters)
		if v.fault != nil {
			return nil, refuse(c.name, v.fault.Error(), "check its permissions and its file system")
		}
		if err != nil {
			return nil, err
		}
		out.Read, out.Tried = v.trace.read, v.trace.tried()
		for _, path := range out.Tried {
			if differsByProcess(path) || !v.trace.files[path].present && isSpecial(path) {
				return nil, refuse(c.name, path+" is no ordinary file, so only the program itself can read it", "")
			}
		}
		return out, nil
	})
}

func differsByProcess(path string) bool {
	return strings.HasPrefix(path, "/proc/") || strings.HasPrefix(path, "/dev/") && !strings.HasPrefix(path+"/", "/dev/shm/")
}

func isSpecial(path string) bool {
	info, err := os.Stat(path)
	return err == nil && !info.Mode().IsRegular() && !info.IsDir()
}

// repeat makes a call on the calling thread, which must be one of onThread's.
func (a *api) repeat(v *view, in *invocation, getters map[string]getter) (*cuda.Output, error) {
	out, outputs := new(cuda.Output), nvrtccall.Outputs{Images: map[string][]byte{}}
	status, symbols := a.invoke(v, in, func(program uintptr, compiled bool) {
		log := string(fetch(program, a.log))
		out.Log, outputs.Log = strings.TrimRight(log, "\x00"), nvrtccall.CutLog(log, in.name)
		if !compiled {
			return
		}
		for kind, get := range getters {
			if image := fetch(program, get); image != nil {
				outputs.Images[kind] = image
			}
		}
	})
	if status != success {
		log := cmp.Or(out.Log, a.describe(status))
		return nil, &cuda.CompileError{Name: in.name, Diagnostics: diagnostic.Parse(log), Log: log}
	}
	out.Image, out.Symbols = outputs.Encode(), symbols
	return out, nil
}
