package plan

import (
	"bytes"
	"cmp"
	"crypto/sha256"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/kernelc/kernelc/cuda"
	"github.com/kernelc/kernelc/internal/base/paths"
	"github.com/kernelc/kernelc/internal/base/wire"
	"github.com/kernelc/kernelc/internal/nvidia/nvrtccall"
)

// parseCall returns the options of a call, and refuses one that is to be changed.
func (pl *Planner) parseCall(req Request) (*nvrtccall.Options, error) {
	backend, _ := pl.Backend(req.Backend) // an unknown one takes none
	if !backend.TakesCalls || req.File != "" || req.Arch != "" || req.Emit != "" || len(req.Include)+len(req.Defines) > 0 {
		return nil, errors.New("a call of NVRTC (--libnvrtc) is repeated as it was recorded, so give it no other architecture, back end, format, include directory, define or file")
	}
	return nvrtccall.Parse(req.Options)
}

// readCall returns the job of a call. Unlike other requests, it may have an empty
// source, and headers in memory under any name.
func readCall(req Request, options *nvrtccall.Options) (job cuda.Job, err error) {
	job = cuda.Job{
		Name: cmp.Or(req.Name, nvrtccall.DefaultName), Source: []byte(req.Source), Headers: map[string][]byte{},
		Options: slices.Clone(req.Options), Names: slices.Clone(req.Names), Format: nvrtccall.Format,
		// NVRTC gets only Options. These say what they mean for the headers.
		Archs: []string{options.Arch}, Include: options.Include, Forced: options.Forced, Defines: options.Defines,
	}
	size := len(job.Source)
	for name, text := range req.Headers {
		job.Headers[name], size = []byte(text), size+len(text)
	}
	if size > MaxSourceSize {
		return job, tooLarge(job.Name)
	}
	if CallMentions(&job, "\x00") {
		return job, fmt.Errorf("%s holds a NUL byte", job.Name)
	}
	job.Dir, err = paths.AsCompiled(req.Dir)
	return job, err
}

// CallMentions reports whether a text is part of a call's source, headers in memory, macros or names.
func CallMentions(job *cuda.Job, text string) bool {
	for _, header := range job.Headers {
		if bytes.Contains(header, []byte(text)) {
			return true
		}
	}
	return bytes.Contains(job.Source, []byte(text)) ||
		slices.ContainsFunc(slices.Concat(job.Defines, job.Forced, job.Names), func(word string) bool { return strings.Contains(word, text) })
}

// callID returns one of a call's two IDs. Programs such as CuPy name each source by
// a path in a new temporary directory, so the usual ID leaves that directory out.
// A result that holds the name is filed under the other one.
func (p *Plan) callID(wholeName bool) wire.Digest {
	job := &p.Job
	name, words := job.Name, job.Options[1:]
	if !p.Call.Debug {
		words = p.Call.Portable
		if !wholeName && nvrtccall.NameDir(name) != "" {
			name = name[strings.LastIndexByte(name, '/'):]
		}
	}
	w := wire.Labelled("call 1")
	w.Bool(name == job.Name)
	w.String(name)
	w.Digest(sha256.Sum256(job.Source))
	w.Digest(digestHeaders(job.Headers))
	w.Strings(words)
	w.Strings(job.Names)
	return w.Sum()
}
