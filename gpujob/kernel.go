package gpujob

import (
	"cmp"
	"context"
	"fmt"

	"github.com/kernelc/kernelc/compiler"
	"github.com/kernelc/kernelc/internal/base/kernelname"
	"github.com/kernelc/kernelc/internal/base/stall"
	"github.com/kernelc/kernelc/launch"
)

// Kernel compiles a request through the cache, loads it on the device, and
// returns one of its kernels. name is as in the source, such as "saxpy" or
// "ns::gemm<float, 128>". Request.Arch defaults to the device's.
//
// Any one rank may call it, and a node compiles each kernel once. The kernel
// stays loaded until the job is closed.
func (j *Job) Kernel(ctx context.Context, req compiler.Request, name string) (*launch.Kernel, error) {
	if err := j.checkUsable(); err != nil {
		return nil, err
	}
	artifact, err := j.Compiler.Compile(ctx, j.complete(req, name))
	if err != nil {
		return nil, err
	}
	return j.load(artifact, name)
}

// CollectiveKernel is like [Job.Kernel], but the whole job compiles each kernel
// once. Every rank must call it, with the same request or another. If it fails on
// one rank it fails on all.
func (j *Job) CollectiveKernel(ctx context.Context, req compiler.Request, name string) (*launch.Kernel, error) {
	if j.control == nil {
		return j.Kernel(ctx, req, name)
	}
	if err := j.checkUsable(); err != nil {
		return nil, err
	}
	ctx = stall.With(ctx, j.policy)
	report, err := compiler.Collective(ctx, j.Compiler, j.control, compiler.Batch{Requests: []compiler.Request{j.complete(req, name)}})
	if err != nil {
		return nil, err
	}
	if err := report.Err(); err != nil {
		return nil, err
	}
	kernel, err := j.load(report.Results[0].Artifact, name)
	// This rank's context may have ended too late for the report, and the others must still be met.
	if err := j.agree(context.WithoutCancel(ctx), err); err != nil {
		return nil, err
	}
	return kernel, nil
}

func (j *Job) checkUsable() error {
	if j.closed.Load() {
		return errClosed
	}
	return j.NoGPU
}

// complete adds to a request only what it needs, so that it has the same key as
// in a manifest. A template needs its name there to be instantiated.
func (j *Job) complete(req compiler.Request, name string) compiler.Request {
	req.Arch = cmp.Or(req.Arch, j.Device.Arch)
	req.Names = kernelname.Request(req.Names, name)
	return req
}

func (j *Job) load(artifact *compiler.Artifact, name string) (*launch.Kernel, error) {
	symbol, err := symbolOf(artifact, name)
	if err != nil {
		return nil, err
	}
	j.mu.Lock()
	defer j.mu.Unlock()
	module := j.modules[artifact.Key]
	if module == nil {
		if module, err = j.Device.Load(artifact.Image); err != nil {
			return nil, err
		}
		j.modules[artifact.Key] = module
	}
	return module.Kernel(symbol)
}

// symbolOf finds a kernel that the request named, or a plain one with C or C++ linkage.
func symbolOf(artifact *compiler.Artifact, name string) (string, error) {
	var kernels []string
	for _, k := range artifact.Kernels {
		kernels = append(kernels, k.Symbol)
	}
	found := kernelname.Symbols(name, artifact.Symbols, kernels)
	switch len(found) {
	case 0:
		return name, nil // the module says what it holds instead
	case 1:
		return found[0], nil
	}
	return "", fmt.Errorf("%s has several kernels named %s; give the template's arguments, or one of the symbols %q", artifact.Name, name, found)
}
