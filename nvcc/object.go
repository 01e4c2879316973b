package nvcc

import (
	"context"
	"encoding/hex"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/kernelc/kernelc/cuda"
	"github.com/kernelc/kernelc/internal/base/paths"
	"github.com/kernelc/kernelc/internal/nvidia/preprocessed"
)

// This file has what an object needs beyond device code. nvcc preprocesses its
// source once more for the host. cudafe++ turns that text into plain C++, and the
// host compiler compiles it together with the fatbin.

// addForObject adds -D, -U or -include options in nvcc's own quoting. A response file
// would also reach the last stage, whose text has been preprocessed already.
func (a *arguments) addForObject(w *workspace, pairs [][2]string) error {
	for _, pair := range pairs {
		if strings.ContainsAny(pair[1], "$`\\\n") || pair[0] == "-include" && !isQuotable(pair[1]) {
			return refuse(w.name(), "for an object, nvcc would hand "+cString(pair[1])+" to a shell; put it into a header with a plain name")
		}
		a.add(pair[0], strings.ReplaceAll(pair[1], ",", `\,`))
	}
	return nil
}

// registration stands in for the code that nvcc adds to register the kernels,
// which has the only includes that the last stage carries out. host_runtime.h reads other files the second time.
const registration = `#define __NV_CUBIN_HANDLE_STORAGE__ static
#define __CUDA_INCLUDE_COMPILER_INTERNAL_HEADERS__
#define __CUDA_ARCH__ 1
#include <crt/host_runtime.h>
#include <crt/host_runtime.h>
#include <fatbinary_section.h>
`

// watchLastStage adds the headers that the host compiler will read to what was seen. It returns words
// that stand for their text and for the host's flags, or nil if the compile is going to fail.
func (t *Toolchain) watchLastStage(ctx context.Context, w *workspace, seen *cuda.Output) ([]string, error) {
	job := cuda.Job{
		Dir: w.job.Dir, Source: []byte(registration), Headers: w.job.Headers, Include: w.job.Include, SystemInclude: w.job.SystemInclude,
		Archs: w.job.Archs[:1], Format: cuda.Preprocessed, CPUs: w.job.CPUs,
	}
	stub, c, err := t.watcher(w.env, &job, w.options.Only("compiler-bindir", "compiler-options", "std").With("x", "c++"))
	if err != nil {
		return nil, err
	}
	defer stub.close()
	s, err := t.watch(ctx, stub, c)
	if s == nil {
		return nil, err
	}
	seen.Read, seen.Includes = append(seen.Read, s.Read...), append(seen.Includes, s.Includes...)
	processor, err := t.nativeProcessor(ctx, w)
	return slices.Concat(w.options.Host(), processor, []string{hex.EncodeToString(s.texts[0].Tokens[:])}), err
}

// nativeProcessor returns what the host compiler makes of flags such as -march=native on this machine.
func (t *Toolchain) nativeProcessor(ctx context.Context, w *workspace) ([]string, error) {
	flags := slices.DeleteFunc(w.options.Host(), func(word string) bool {
		return !strings.HasPrefix(word, "-m") || !strings.Contains(word, "=native") || strings.ContainsFunc(word, isSpecial)
	})
	if len(flags) == 0 {
		return nil, nil
	}
	p, err := newProbe(t.Path, w.env, hostOptionsOf(w.options))
	if err != nil {
		return nil, err
	}
	defer p.close()
	host, err := p.askHost(ctx, p.hostQuestion(flags...))
	return host.options, err
}

// headers lists the files that some passes entered, as nvcc -MD does.
func (w *workspace) headers(texts []*preprocessed.Text) []cuda.Header {
	headers, listed, realDirs := []cuda.Header{}, map[cuda.Header]bool{}, map[string]string{}
	for _, text := range texts {
		for _, h := range text.Entered {
			if listed[h] || strings.HasPrefix(h.Path, w.root+"/") || h.Path == stdinPath {
				continue
			}
			listed[h] = true
			if h.System && w.keepsLinks && filepath.IsAbs(h.Path) {
				h.Path = shortened(h.Path, realDirs)
			}
			headers = append(headers, h)
		}
	}
	return headers
}

// shortened spells a system header as gcc does by default: by its real path, if that is shorter.
func shortened(path string, realDirs map[string]string) string {
	dir, name := filepath.Split(path)
	if _, known := realDirs[dir]; !known {
		realDirs[dir] = paths.Physical(dir)
	}
	real := filepath.Join(realDirs[dir], name)
	if _, err := os.Readlink(real); err == nil {
		real = paths.Physical(real)
	}
	if len(real) < len(path) {
		return real
	}
	return path
}

// addObjectTools adds the programs that only an object needs.
func (t *Toolchain) addObjectTools(ctx context.Context, p *probe, r *resolved) error {
	names := map[string]string{roleCudafe: roleCudafe}
	if t.GCC { // clang has its assembler built in
		c := p.command(r.programs[roleHost], "-print-prog-name=as")
		c.stdoutOnly = true
		err := ask(ctx, c, func(answer result) bool {
			names[roleAssembler] = strings.TrimSpace(answer.output)
			return answer.status == 0 && names[roleAssembler] != ""
		})
		if err != nil {
			return err
		}
	}
	for _, role := range []string{roleCudafe, roleAssembler} {
		path, absent := lookPath(names[role], r.variables["PATH"])
		if names[role] != "" {
			t.Watch = append(t.Watch, absent...)
		}
		if checkExecutable(path) == nil { // otherwise the compile says what is missing
			t.addTool(role, path)
		}
	}
	return nil
}
