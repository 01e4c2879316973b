// Package plan brings a request into normal form: its source read, its options
// parsed and sorted, and its ID worked out. It reads the files that the request
// names, and writes nothing.
package plan

import (
	"cmp"
	"crypto/sha256"
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"path"
	"slices"
	"strings"

	"github.com/kernelc/kernelc/cuda"
	"github.com/kernelc/kernelc/internal/base/errs"
	"github.com/kernelc/kernelc/internal/base/paths"
	"github.com/kernelc/kernelc/internal/base/wire"
	"github.com/kernelc/kernelc/internal/nvidia/cmdline"
	"github.com/kernelc/kernelc/internal/nvidia/nvrtccall"
	"github.com/kernelc/kernelc/internal/source/inputs"
)

// A Request is a compiler.Request, which documents the fields.
type Request struct {
	Source, File, Name, Dir, Arch, Backend string
	Emit                                   cuda.Format
	Include, Defines, Options, Names       []string
	Headers                                map[string]string
	FS                                     fs.FS
}

// A Plan is a request in normal form, for one back end. It is immutable.
type Plan struct {
	// ID stands for all of the request that is not a path. Entries are found by it.
	ID      wire.Digest
	Backend string
	// Label is what results call the kernel.
	Label string
	Job   cuda.Job
	// Options are Job.Options, parsed.
	Options cmdline.List
	// Call takes their place if the plan is another program's call of NVRTC. See package nvrtccall.
	Call *nvrtccall.Options
	// Units, if any, make the plan a link.
	Units [][]byte
	// Untracked says why the options keep the result from being stored, or is empty.
	Untracked string
	// ReadOptions says that some options came from a file.
	ReadOptions bool
	// Likeness is that of the request, or zero for a link or a replay.
	Likeness Likeness
}

// String tells the plan from the other variants of its kernel.
func (p *Plan) String() string {
	return strings.Join(slices.Concat([]string{p.Label, p.Arch()}, p.Job.Defines, p.Job.Names), " ")
}

// Arch returns the plan's targets as a user would list them.
func (p *Plan) Arch() string { return strings.Join(p.Job.Archs, ",") }

// A Backend is what planning must know of a compiler. Its driver supplies it.
type Backend struct {
	Name string
	// Preprocesses says that it runs the host's compiler, and so can give preprocessed text and objects.
	Preprocesses bool
	// TakesCalls says that it serves other programs' calls of NVRTC.
	TakesCalls bool
	// Before and After hold the options that the environment puts around a request's.
	Before, After Variable
	// Dirs are the include directories that the environment adds.
	Dirs inputs.Env
}

// A Variable is one of the environment's.
type Variable struct{ Name, Value string }

// A Planner makes plans. Its errors match errs.ErrInvalid.
type Planner struct {
	// Backends are in order of preference.
	Backends []Backend
	// KeptPath, if set, says where a source given as text will be kept for debuggers.
	KeptPath func(name string, text []byte) string
}

// Backend returns the back end with a name.
func (pl *Planner) Backend(name string) (Backend, error) {
	for _, b := range pl.Backends {
		if b.Name == name {
			return b, nil
		}
	}
	return Backend{}, errs.Invalid(fmt.Errorf("there is no back end %q; choose %s", name, strings.Join(pl.Candidates(Request{}), " or ")))
}

// Candidates returns the back ends whose entries can answer a request.
func (pl *Planner) Candidates(req Request) (names []string) {
	if req.Backend != "" {
		return []string{req.Backend}
	}
	for _, b := range pl.Backends {
		if b.Preprocesses || req.Emit != cuda.Preprocessed && req.Emit != cuda.Object {
			names = append(names, b.Name)
		}
	}
	return names
}

// A Draft is a request whose source has been read, which for a pipe can happen only once.
type Draft struct {
	// Request has the files of its FS in Source and Headers.
	Request
	planner  *Planner
	job      cuda.Job
	likeness Likeness
	// options are Request.Options, parsed. badOption says that the last one is incomplete.
	options   cmdline.List
	badOption error
	call      *nvrtccall.Options
}

// Read begins the plans of a request.
func (pl *Planner) Read(req Request) (d Draft, err error) {
	d = Draft{Request: req, planner: pl, likeness: req.Likeness()}
	if nvrtccall.Is(req.Options) {
		if d.call, err = pl.parseCall(req); err == nil {
			d.job, err = readCall(req, d.call)
		}
		return d, errs.Invalid(err)
	}
	d.options, d.badOption = cmdline.Parse(req.Options)
	switch {
	case req.Source == "" && req.File == "":
		err = errors.New("the request has neither a source nor a file")
	case req.Source != "" && req.File != "":
		err = fmt.Errorf("the request has both a source and the file %s", req.File)
	case req.FS != nil:
		d.Request, err = inline(req, d.options)
	}
	if err == nil {
		d.job, err = readSource(d.Request)
	}
	return d, errs.Invalid(err)
}

// Plans returns the request's plan for each of some back ends.
func (d *Draft) Plans(backends ...string) (plans []*Plan, err error) {
	for _, backend := range backends {
		p := &Plan{Backend: backend, Label: cmp.Or(d.Name, d.job.Name), Job: d.job, Call: d.call, Likeness: d.likeness}
		if err := d.fill(p); err != nil {
			return nil, errs.Invalid(fmt.Errorf("%s: %w", p.Label, err))
		}
		plans = append(plans, p)
	}
	return plans, nil
}

// AllPlans returns a request's plan for every back end whose entries can answer it.
func (pl *Planner) AllPlans(req Request) ([]*Plan, error) {
	draft, err := pl.Read(req)
	if err != nil {
		return nil, err
	}
	return draft.Plans(pl.Candidates(req)...)
}

// fill completes a plan whose job holds only the request's texts.
func (d *Draft) fill(p *Plan) error {
	if p.Call != nil {
		p.ID = p.callID(false)
		return nil
	}
	pl := d.planner
	backend, err := pl.Backend(p.Backend)
	if err := cmp.Or(err, d.badOption); err != nil {
		return err
	}
	job := &p.Job
	job.Format, job.Names = cmp.Or(d.Emit, cuda.Cubin), slices.Clone(d.Names)
	options, readFiles, err := d.gatherOptions(backend)
	if err != nil {
		return err
	}
	job.Include, job.SystemInclude, job.Defines, job.Forced = options.Include, options.SystemInclude, options.Defines, options.Forced
	job.Options, p.Options, p.ReadOptions = options.Rest.Words(), options.Rest, readFiles
	if job.Archs, err = targets(d.Arch, options.Archs, job.Format); err != nil {
		return err
	}
	if err := pl.check(p, backend); err != nil {
		return err
	}
	if p.needsDir(backend.Dirs) {
		if job.Dir, err = paths.AsCompiled(d.Dir); err != nil {
			return err
		}
	}
	pl.finish(p)
	return nil
}

// Replay returns the plan of a job that an entry recorded, with its file as it is now.
func (pl *Planner) Replay(backendName, label string, job cuda.Job) (*Plan, error) {
	p := &Plan{Backend: backendName, Label: label, Job: job}
	backend, err := pl.Backend(backendName)
	if err != nil {
		return nil, err
	}
	p.Options, err = cmdline.Parse(job.Options)
	if err := cmp.Or(err, pl.check(p, backend)); err != nil {
		return nil, errs.Invalid(err)
	}
	if job.File != "" {
		text, regular, err := readFile(job.Dir, job.File)
		if !regular {
			return nil, errs.Invalid(cmp.Or(err, errors.New(job.File+" is no longer a regular file")))
		}
		p.Job.Source = text
	}
	pl.finish(p)
	return p, nil
}

func (pl *Planner) check(p *Plan, backend Backend) error {
	job := &p.Job
	switch {
	case !slices.Contains([]cuda.Format{cuda.Cubin, cuda.PTX, cuda.Fatbin, cuda.LTOIR, cuda.Preprocessed, cuda.Object}, job.Format):
		return fmt.Errorf("there is no format %q; choose cubin, ptx, fatbin, ltoir or object", job.Format)
	case job.Format == cuda.Preprocessed && !backend.Preprocesses:
		return fmt.Errorf("only %s can preprocess", strings.Join(pl.Candidates(Request{Emit: cuda.Preprocessed}), " or "))
	case job.Format == cuda.Object && !backend.Preprocesses:
		return fmt.Errorf("only %s can compile host code for an object", strings.Join(pl.Candidates(Request{Emit: cuda.Object}), " or "))
	}
	for _, list := range [][]string{{job.Name}, job.Include, job.SystemInclude, job.Forced, job.Defines, job.Options, job.Names} {
		for _, text := range list {
			if text == "" || strings.ContainsRune(text, 0) {
				return fmt.Errorf("%q cannot be a name, a directory, a define or an option", text)
			}
		}
	}
	return nil
}

// needsDir reports whether the working directory can matter. Where it cannot, a
// hit needs no look at it.
func (p *Plan) needsDir(env inputs.Env) bool {
	job := &p.Job
	for _, dirs := range [][]string{job.Include, job.SystemInclude, env.Plain, env.System} {
		if slices.ContainsFunc(dirs, func(dir string) bool { return !path.IsAbs(dir) }) {
			return true
		}
	}
	return job.File != "" || len(job.Forced) > 0 || p.ReadOptions || p.Options.Debug() || p.Options.SelectsProgram()
}

// finish derives the rest of a compile's plan from its job.
func (pl *Planner) finish(p *Plan) {
	if p.Job.File == "" && pl.KeptPath != nil && p.Options.Debug() {
		p.Job.SourcePath = pl.KeptPath(p.Job.Name, p.Job.Source)
	}
	p.Untracked, p.ID = p.Options.Opaque(), p.digest(p.keyedOptions())
	if p.Job.Format == cuda.Object {
		p.Untracked = p.Options.OpaqueForObject()
	}
}

// keyedOptions leaves out the options that cannot change the output.
func (p *Plan) keyedOptions() []string {
	if !p.Options.Has("threads") {
		return p.Job.Options
	}
	return slices.DeleteFunc(slices.Clone(p.Options), func(o cmdline.Option) bool { return o.Name == "threads" }).Words()
}

// Is reports whether an entry's request is this plan, under either of its IDs.
func (p *Plan) Is(request wire.Digest) bool { return request == p.ID || request == p.FormerID() }

// FormerID returns the ID that the first release gave the request, which counted every
// option. For a call it returns the ID that counts the program's whole name.
func (p *Plan) FormerID() wire.Digest {
	if p.Call != nil {
		return p.callID(true)
	}
	if !p.Options.Has("threads") {
		return p.ID
	}
	return p.digest(p.Job.Options)
}

func (p *Plan) digest(options []string) wire.Digest {
	job := &p.Job
	w := wire.Labelled("request 1")
	w.String(p.Backend)
	w.String(string(job.Format))
	w.Strings(job.Archs)
	w.String(job.Name)
	w.Bool(job.File != "")
	w.Bool(job.SourcePath != "") // the path itself counts with the toolchain's
	w.Digest(sha256.Sum256(job.Source))
	w.Digest(digestHeaders(job.Headers))
	for _, list := range [][]string{job.Defines, job.Forced, options, job.Names} {
		w.Strings(list)
	}
	wire.List(&w, p.Units, func(unit []byte) { w.Digest(sha256.Sum256(unit)) })
	return w.Sum()
}

func digestHeaders(headers map[string][]byte) wire.Digest {
	if len(headers) == 0 {
		return wire.Digest{}
	}
	w := wire.Labelled("headers")
	wire.List(&w, slices.Sorted(maps.Keys(headers)), func(name string) {
		w.String(name)
		w.Digest(sha256.Sum256(headers[name]))
	})
	return w.Sum()
}
