package compiler

import (
	"maps"
	"slices"
	"strings"

	"github.com/kernelc/kernelc/internal/core/entry"
	"github.com/kernelc/kernelc/internal/core/plan"
	"github.com/kernelc/kernelc/internal/core/store"
)

// The core cannot import this package, so it has twins of some public types.
// This file converts between them.

func (r *Request) core() plan.Request {
	return plan.Request{
		Source: r.Source, File: r.File, Name: r.Name, Dir: r.Dir, Arch: r.Arch, Backend: string(r.Backend), Emit: r.Emit,
		Include: r.Include, Defines: r.Defines, Options: r.Options, Names: r.Names, Headers: r.Headers, FS: r.FS,
	}
}

func (b *Batch) core() []plan.Request {
	return convert(b.Requests, func(r Request) plan.Request { return r.core() })
}

// recordOf returns a request without an FS as Config.Record is to see it. Its lists are copies, which that may change.
func recordOf(r plan.Request, p *plan.Plan) Request {
	if p.Job.File == "" { // it may have been a pipe
		r.File, r.Source, r.Name = "", string(p.Job.Source), p.Job.Name
	}
	return Request{
		Source: r.Source, File: r.File, Name: r.Name, Dir: p.Job.Dir, Arch: r.Arch, Backend: Backend(r.Backend), Emit: r.Emit,
		Include: slices.Clone(r.Include), Defines: slices.Clone(r.Defines), Options: slices.Clone(r.Options), Names: slices.Clone(r.Names), Headers: maps.Clone(r.Headers),
	}
}

// requestOf returns the request that made an entry, in normal form.
func requestOf(e *entry.Entry, was *entry.Provenance) Request {
	job := &was.Job
	req := Request{
		Source: string(job.Source), File: job.File, Name: was.Label, Dir: job.Dir,
		Arch: strings.Join(job.Archs, ","), Backend: Backend(e.Backend), Emit: job.Format,
		Include: job.Include, Defines: job.Defines, Options: job.Options, Names: job.Names,
	}
	for _, dir := range job.SystemInclude {
		req.Options = append(req.Options, "-isystem", dir)
	}
	for _, name := range job.Forced {
		req.Options = append(req.Options, "-include", name)
	}
	if len(job.Headers) > 0 {
		req.Headers = map[string]string{}
		for name, text := range job.Headers {
			req.Headers[name] = string(text)
		}
	}
	return req
}

// newArtifact returns an entry as the maker of a plan should see it.
func newArtifact(p *plan.Plan, found store.Result) *Artifact {
	a := artifactOf(found.Entry, p.Label, found.Origin)
	a.Log = found.LogFor(&p.Job)
	return a
}

func artifactOf(e *entry.Entry, name, origin string) *Artifact {
	return &Artifact{
		Name: name, Arch: e.Arch, Format: e.Format, Backend: Backend(e.Backend), Version: e.Version, Key: e.Key, Origin: Origin(origin),
		Image: e.Image, Symbols: e.Symbols, Log: e.Log, HoldsPaths: e.HoldsPaths, NamesSource: e.NamesSource, Headers: e.UnpackHeaders(),
		Kernels: convert(e.Kernels, func(k entry.Kernel) Kernel { return Kernel(k) }),
	}
}

func filesOf(files []entry.File) []File {
	return convert(files, func(f entry.File) File { return File(f) })
}

func convert[From, To any](list []From, each func(From) To) (converted []To) {
	if len(list) > 0 {
		converted = make([]To, len(list))
	}
	for i, item := range list {
		converted[i] = each(item)
	}
	return converted
}
