// Package nvccdriver is the driver for nvcc.
package nvccdriver

import (
	"context"
	"errors"
	"slices"
	"strings"
	"time"

	"github.com/kernelc/kernelc/cache"
	"github.com/kernelc/kernelc/cuda"
	"github.com/kernelc/kernelc/internal/base/envlist"
	"github.com/kernelc/kernelc/internal/base/wire"
	"github.com/kernelc/kernelc/internal/core/plan"
	"github.com/kernelc/kernelc/internal/core/toolchain"
	"github.com/kernelc/kernelc/internal/source/inputs"
	"github.com/kernelc/kernelc/nvcc"
)

// These variables become options of the request, and so never reach nvcc.
const prependVariable, appendVariable = "NVCC_PREPEND_FLAGS", "NVCC_APPEND_FLAGS"

type driver struct {
	*toolchain.Host
	env []string // what nvcc is given
}

// New returns the driver.
func New(host *toolchain.Host) toolchain.Driver {
	return &driver{host, envlist.Without(nvcc.Environ(host.Env), prependVariable, appendVariable)}
}

func (d *driver) Backend() plan.Backend {
	variable := func(name string) plan.Variable { return plan.Variable{Name: name, Value: envlist.Get(d.Env, name)} }
	b := plan.Backend{Name: "nvcc", Preprocesses: true, Before: variable(prependVariable), After: variable(appendVariable)}
	b.Dirs.Plain, b.Dirs.System = nvcc.SearchDirs(d.env)
	return b
}

func (d *driver) Locate() toolchain.Location {
	path, err := nvcc.Find(d.NVCC, d.Env)
	site := append(envlist.Without(d.env, "TMPDIR"), path) // a request's -ccbin may look anywhere on the PATH
	return toolchain.Location{Site: site, Err: err, Absent: errors.Is(err, nvcc.ErrNotFound)}
}

func (*driver) Selector(p *plan.Plan) string { return strings.Join(hostOptionsOf(p), "\x00") }

// hostOptionsOf is nvcc.HostOptions for a plan.
func hostOptionsOf(p *plan.Plan) (options []string) {
	if hostCompiler, _ := p.Options.HostCompiler(); hostCompiler != "" {
		options = []string{"-ccbin", hostCompiler}
	}
	if p.Job.Format == cuda.Object {
		options = append(options, "-c")
	}
	return options
}

func (d *driver) Identify(ctx context.Context, p *plan.Plan) (*toolchain.Toolchain, error) {
	path, err := nvcc.Find(d.NVCC, d.Env)
	if err != nil {
		return nil, err
	}
	hostOptions := hostOptionsOf(p)
	w := wire.Labelled("nvcc note 1")
	w.String(nvcc.SearchKey(path, d.env, hostOptions))
	key := w.Sum()

	t := d.recall(ctx, key, hostOptions)
	if t == nil {
		// Of the processes that start together on a node, one does the work.
		unlock, err := d.Lock(ctx, key)
		if err != nil {
			return nil, err
		}
		defer unlock()
		t = d.recall(ctx, key, hostOptions)
	}
	if t == nil {
		if t, err = d.probe(ctx, key, path, hostOptions); err != nil {
			return nil, err
		}
	}
	// The include paths count by what is found in them, and not by their text.
	variables := envlist.Without(nvcc.Keyed(d.env), "CPATH", "CPLUS_INCLUDE_PATH")
	return &toolchain.Toolchain{
		Path: t.found.Path, Programs: t.found.Programs, Files: t.note.Files, Settings: slices.Concat(t.found.Settings, variables),
		Headers: inputs.NewSystem(t.found.IncludeDirs, t.found.Forced, nil).Defining(addedDefines(t.found.Settings)), Pauses: true, Tool: t,
	}, nil
}

// addedDefines returns the macros that the preprocessor gets from a wrapper, and
// that can lead to a file or to the clock. Those of nvcc itself are numbers.
func addedDefines(settings []string) (defines []string) {
	for i, setting := range settings {
		define, ok := strings.CutPrefix(setting, "host compiler: -D")
		if ok && define == "" && i+1 < len(settings) {
			define = strings.TrimPrefix(settings[i+1], "host compiler: ")
		}
		if _, value, _ := strings.Cut(define, "="); ok && strings.Trim(value, "0123456789") != "" {
			defines = append(defines, define)
		}
	}
	return defines
}

// recall returns the toolchain in the note under key, if that still holds.
func (d *driver) recall(ctx context.Context, key cache.Key, hostOptions []string) *tool {
	t := newTool(d, new(nvcc.Toolchain))
	if !d.ReadNote(ctx, key, &t.note) || inputs.StampsOf(t.found.Watch) != t.note.Watched {
		return nil
	}
	files, same := d.Recheck(t.found.Programs, t.note.Files)
	if !same {
		return nil
	}
	if t.found.Scripted {
		if now, err := nvcc.Resolve(ctx, t.found.Path, d.env, hostOptions); err != nil || now.Fingerprint != t.found.Fingerprint {
			return nil
		}
	}
	if !slices.EqualFunc(files, t.note.Files, inputs.File.Equal) {
		t.note.Files = files
		d.WriteNote(ctx, key, &t.note)
	}
	return t
}

// probe asks nvcc what it runs, and leaves a note under key.
func (d *driver) probe(ctx context.Context, key cache.Key, path string, hostOptions []string) (*tool, error) {
	start := time.Now()
	found, err := nvcc.Identify(ctx, path, d.env, hostOptions)
	if err != nil {
		return nil, err
	}
	t := newTool(d, found)
	t.note.Watched = inputs.StampsOf(found.Watch)
	if t.note.Files, err = d.Hash(found.Programs, nil); err != nil {
		return nil, err
	}
	d.Log.Debug("identified nvcc", "path", path, "version", found.Version, "took", time.Since(start))
	// The status was taken after the probe, and must not hide a change during it.
	if !slices.ContainsFunc(found.Watch, func(path string) bool { return inputs.StampOf(path).ChangedSince(start) }) {
		d.WriteNote(ctx, key, &t.note)
	}
	return t, nil
}

// A tool is one identified nvcc, with its note.
type tool struct {
	driver *driver
	found  *nvcc.Toolchain
	note   toolchain.Note
}

func newTool(d *driver, t *nvcc.Toolchain) *tool {
	//	detail = list(bytes (role) bytes (path)) int (SystemFrom) { bytes } { list(bytes) } { bool }
	detail := func(c *wire.Coder) {
		wire.Slice(c, &t.Programs, toolchain.CodeProgram)
		c.Int(&t.SystemFrom)
		for _, text := range [...]*string{&t.Path, &t.Version, &t.Fingerprint} {
			c.String(text)
		}
		for _, list := range [...]*[]string{&t.Settings, &t.Watch, &t.Location, &t.IncludeDirs, &t.Forced, &t.Archs} {
			c.Strings(list)
		}
		for _, flag := range [...]*bool{&t.Scripted, &t.HostScripted, &t.GCC} {
			c.Bool(flag)
		}
	}
	return &tool{d, t, toolchain.Note{Detail: detail}}
}

func (t *tool) Describe() (version string, archs []string, err error) {
	return t.found.Version, t.found.Archs, nil
}

func (t *tool) Run(ctx context.Context, task toolchain.Task) (*cuda.Output, error) {
	out, err := t.found.CompileUnless(ctx, t.driver.env, task.Job, nvcc.Pause{Lookup: task.Lookup, Unlikely: task.Unlikely, Required: task.OnlyLookup})
	if errors.Is(err, nvcc.ErrSwitched) {
		return nil, toolchain.ErrReplaced
	}
	return out, err
}

func (t *tool) Unmoved() bool {
	path, err := nvcc.Find(t.driver.NVCC, t.driver.Env)
	return err == nil && path == t.found.Path && inputs.StampsOf(t.found.Watch) == t.note.Watched
}

func (*tool) Close() error { return nil }
