package build

import (
	"context"
	"maps"
	"slices"
	"sync"

	"github.com/kernelc/kernelc/cuda"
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

	early      *inputs.EarlyScan // nil for a call
	background sync.WaitGroup
	scan       *inputs.Scan // of what the preprocessor saw, once background is done

	// keys is set if the compiler paused, and reused is the entry that they led to.
	keys   *secondKeys
	reused *entry.Entry
}

// lookup is called after the preprocessor. The dependencies are known by then, and
// are checked while the later stages run.
func (c *compile) lookup(seen *cuda.Output, key, exact [32]byte) (stop bool) {
	c.background.Go(func() { c.scan = c.early.Finish(c.ctx, seen) })
	c.keys = newSecondKeys(c.q, seen, key, exact)
	c.reused = c.keys.find(c.reuse)
	return c.reused != nil
}

func (c *compile) dependencies(out *cuda.Output) *inputs.Scan {
	c.background.Wait()
	if c.q.Call != nil {
		return c.scanCall(out)
	}
	if c.scan != nil && out.Includes != nil {
		return c.scan
	}
	return c.early.Finish(c.ctx, out)
}

// newEntry returns all of an entry but for its provenance and its bytes.
func (c *compile) newEntry(scan *inputs.Scan, headers []inputs.Header, out *toolchain.Output) (*entry.Entry, error) {
	q := c.q
	e := &entry.Entry{
		Request: q.ID, Toolchain: q.Toolchain.ID(), Backend: q.Backend, Version: out.Version, Arch: q.Arch(), Format: q.Job.Format,
		Image: out.Image, Symbols: out.Symbols, Kernels: kernelsOf(&out.Output), Log: out.Log,
		NamesSource: namesSource(&q.Job, &out.Output), Headers: entry.PackHeaders(out.Headers),
	}
	if old := c.reused; old != nil {
		e.Image, e.Symbols, e.Kernels, e.Log = old.Image, old.Symbols, old.Kernels, old.Log
	}
	var userPaths, systemPaths inputs.Embedded
	if q.Call != nil {
		var err error
		if e.Request, userPaths, err = pathsInCall(q, scan, e.Image); err != nil {
			return nil, err
		}
	} else {
		scan.AddQuoted(quoted(q, e.Log, out.Layout))
		userPaths, systemPaths = pathsInImage(q, scan, headers, e.Image)
	}
	e.HoldsPaths = userPaths != 0 || e.Request != q.ID
	e.User, e.System = scan.Observe(c.ctx, userPaths, systemPaths)
	e.System.Sum = q.Want.SystemSum(e.System.Sum)
	return e, nil
}

func seal(q *Query, e *entry.Entry, headers []inputs.Header) (*entry.Entry, error) {
	p := entry.Provenance{Label: q.Label, Job: q.Job, Files: entry.Texts(&q.Job), Programs: q.Toolchain.ProgramFiles(), Settings: q.Toolchain.Settings}
	for _, h := range headers {
		p.Files = append(p.Files, entry.NewFile(entry.RoleHeader, h.Path, h.Sum))
	}
	e.Provenance = p.Encode()
	return entry.Decode(e.Encode())
}

// quoted returns the files on disk whose lines a log or an image may quote.
func quoted(q *Query, log string, layout map[string][32]byte) []string {
	names := placesIn(log)
	if q.allOptions().Has("source-in-ptx") {
		names = slices.AppendSeq(names, maps.Keys(layout))
	}
	slices.Sort(names)
	return slices.DeleteFunc(slices.Compact(names), func(name string) bool {
		_, inMemory := q.Job.Headers[name]
		return inMemory || name == "" || name == q.Job.Name || name == q.Job.SourcePath
	})
}

// placesIn returns the file of each message in a log.
func placesIn(log string) (files []string) {
	for _, d := range diagnostic.Parse(log) {
		if d.File != "" {
			files = append(files, d.File)
		}
	}
	return files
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
