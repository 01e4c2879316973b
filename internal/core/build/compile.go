package build

import (
	"context"
	"slices"
	"strings"
	"sync"

	"github.com/kernelc/kernelc/cuda"
	"github.com/kernelc/kernelc/internal/base/paths"
	"github.com/kernelc/kernelc/internal/base/wire"
	"github.com/kernelc/kernelc/internal/core/entry"
	"github.com/kernelc/kernelc/internal/core/toolchain"
	"github.com/kernelc/kernelc/internal/nvidia/cubin"
	"github.com/kernelc/kernelc/internal/nvidia/diagnostic"
	"github.com/kernelc/kernelc/internal/source/inputs"
)

// A compile is the work that goes on beside one run of a compiler.
type compile struct {
	*Builder
	ctx   context.Context
	q     *Query
	reuse func(*entry.Want) *entry.Entry

	stopReading func()
	background  sync.WaitGroup
	scan        *inputs.Scan // of what the preprocessor saw, once background is done

	// The second keys, if the compiler paused, and the entry that one of them led to.
	key, exact wire.Digest
	reused     *entry.Entry
}

func (b *Builder) newCompile(ctx context.Context, q *Query, reuse func(*entry.Want) *entry.Entry) *compile {
	reading, stop := context.WithCancel(ctx)
	c := &compile{Builder: b, ctx: ctx, q: q, reuse: reuse, stopReading: stop}
	if q.Toolchain.FirstUse() {
		c.background.Go(func() { b.Tracker.ReadAhead(reading, &q.Job, q.Want.SearchPath, q.Toolchain.Headers) })
	}
	return c
}

func (c *compile) stop() {
	c.stopReading()
	c.background.Wait()
}

// lookup is called after the preprocessor. The dependencies are known by then, and
// are checked while the later stages run.
func (c *compile) lookup(seen *cuda.Output, key, exact [32]byte) (stop bool) {
	c.stop()
	c.background.Go(func() { c.scan = c.Tracker.Scan(c.ctx, &c.q.Job, c.q.Want.SearchPath, c.q.Toolchain.Headers, seen) })
	c.findBySecondKey(seen, key, exact)
	return c.reused != nil
}

// findBySecondKey works out the two forms of the second key, and tries both. The
// exact one also covers the user's files as they are written, since warnings and
// debug information quote and measure those.
func (c *compile) findBySecondKey(seen *cuda.Output, key, exact [32]byte) {
	second := func(text [32]byte) wire.Writer {
		w := wire.Labelled("second key 1")
		w.Digest(c.q.Toolchain.ID())
		w.Digest(text)
		return w
	}
	loose, strict := second(key), second(exact)
	for _, text := range entry.Texts(&c.q.Job) {
		strict.String(text.SHA256)
	}
	for _, path := range seen.Read {
		if !slices.ContainsFunc(c.q.Toolchain.Headers.Dirs(), func(dir string) bool { return strings.HasPrefix(path, dir+"/") }) {
			file, _ := c.Tracker.Read(paths.Join(c.q.Job.Dir, path)) // the scan notices one that cannot be read
			strict.Digest(file.Sum)
		}
	}
	c.key, c.exact = loose.Sum(), strict.Sum()
	if key == exact {
		c.key = c.exact
	}
	for _, request := range slices.Compact([]wire.Digest{c.key, c.exact}) {
		if c.reused == nil && c.reuse != nil {
			c.reused = c.reuse(&entry.Want{Label: c.q.Label, Request: request, Former: request, SearchPath: new(inputs.SearchPath), Tracker: c.Tracker, Log: c.Log})
		}
	}
}

// secondKey returns the key to file an output under, or zero if the compile did
// not go by what the preprocessor was seen to produce.
func (c *compile) secondKey(out *cuda.Output, log string) wire.Digest {
	switch {
	case out.Includes == nil:
		return wire.Digest{}
	case slices.ContainsFunc(diagnostic.Parse(log), func(d cuda.Diagnostic) bool { return d.File != "" }):
		return c.exact
	}
	return c.key
}

func (c *compile) dependencies(out *cuda.Output) *inputs.Scan {
	c.stop()
	if c.q.IsCall() {
		return c.scanCall(out)
	}
	if c.scan != nil && out.Includes != nil {
		return c.scan
	}
	return c.Tracker.Scan(c.ctx, &c.q.Job, c.q.Want.SearchPath, c.q.Toolchain.Headers, out)
}

func (c *compile) newEntry(scan *inputs.Scan, out *toolchain.Output) (*entry.Entry, error) {
	q, headers := c.q, scan.Headers()
	e := &entry.Entry{
		Request: q.ID, Toolchain: q.Toolchain.ID(), Backend: q.Backend, Version: out.Version, Arch: q.Arch(), Format: q.Job.Format,
		Image: out.Image, Symbols: out.Symbols, Kernels: kernelsOf(&out.Output), Log: out.Log,
	}
	if old := c.reused; old != nil {
		e.Image, e.Symbols, e.Kernels, e.Log = old.Image, old.Symbols, old.Kernels, old.Log
	}
	var userPaths, systemPaths inputs.Embedded
	if q.IsCall() {
		var err error
		if e.Request, userPaths, err = pathsInCall(q, scan, e.Image); err != nil {
			return nil, err
		}
	} else {
		userPaths, systemPaths = pathsInImage(q, scan.UsesPath, headers, e.Image)
	}
	e.HoldsPaths = userPaths != 0 || e.Request != q.ID
	e.User, e.System = scan.Observe(c.ctx, userPaths, systemPaths)
	e.System.Sum = q.Want.SystemSum(e.System.Sum)

	p := entry.Provenance{Label: q.Label, Job: q.Job, Files: entry.Texts(&q.Job), Programs: q.Toolchain.ProgramFiles(), Settings: q.Toolchain.Settings}
	for _, h := range headers {
		p.Files = append(p.Files, entry.NewFile(entry.RoleHeader, h.Path, h.Sum))
	}
	e.Provenance = p.Encode()
	return entry.Decode(e.Encode())
}

func kernelsOf(out *cuda.Output) []entry.Kernel {
	info, err := cubin.Parse(out.Image)
	if err != nil {
		return nil // only a cubin describes its kernels
	}
	kernels := make([]entry.Kernel, len(info.Kernels))
	for i, k := range info.Kernels {
		spill := out.Spills[k.Symbol]
		kernels[i] = entry.Kernel{
			Symbol: k.Symbol, Registers: k.Registers, SharedBytes: k.SharedBytes, LocalBytes: k.LocalBytes,
			SpillStores: spill.Stores, SpillLoads: spill.Loads,
		}
		for _, param := range k.Params {
			kernels[i].ParamSizes = append(kernels[i].ParamSizes, param.Size)
		}
	}
	return kernels
}
