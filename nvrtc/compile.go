package nvrtc

import (
	"bytes"
	"cmp"
	"context"
	"fmt"
	"os"
	"path"
	"slices"
	"strconv"
	"strings"

	"github.com/kballard/go-shellquote"

	"github.com/kernelc/kernelc/cuda"
	"github.com/kernelc/kernelc/internal/base/paths"
	"github.com/kernelc/kernelc/internal/nvidia/cmdline"
	"github.com/kernelc/kernelc/internal/nvidia/diagnostic"
	"github.com/kernelc/kernelc/internal/nvidia/nvrtccall"
	"github.com/kernelc/kernelc/internal/nvidia/pch"
)

// Compile compiles job.Source. When ctx ends it returns at once; the compiler
// stops where it next can. The error is a *cuda.CompileError, a *cuda.ToolchainError or
// the context's.
//
// #include "x" looks first in the directory of the file that holds it, and then
// goes on as #include <x> does, which looks in exactly these places:
//
//  1. job.Headers, as one directory
//  2. job.Include, but for those that job.SystemInclude names too
//  3. the first of Toolchain.IncludeDirs
//  4. job.SystemInclude
//  5. the rest of Toolchain.IncludeDirs
//  6. Toolchain.Builtins, as one directory
//
// A toolkit directory that holds the host's C library too, as Debian's /usr/include
// does, comes last of all, wherever the job names it.
//
// A source given as text lies at the top of job.Headers, and ".." leads nowhere
// from there. An absolute name is read as it is. Each of job.Forced is looked for
// in job.Dir and then as <x>. Relative paths mean job.Dir; the process's working
// directory and environment play no part. Output.Read lists the files on disk
// that were read.
//
// The names that nvcc supplies with no #include, such as M_PI and uint, are declared
// first, unless they clash with the source's own.
//
// Where sources begin with the same heavy #include lines, such as CUB's, the
// second compile precompiles them for the rest, or already the first, as outlook
// advises. They may differ in defines that those headers do not use. The output is the same.
func (l *Library) Compile(ctx context.Context, job cuda.Job, outlook Outlook) (*cuda.Output, error) {
	if job.Format == nvrtccall.Format {
		return l.call(ctx, &job)
	}
	p, err := l.plan(&job)
	if err != nil {
		return nil, err
	}
	parts := make([]part, len(job.Archs))
	for i, arch := range job.Archs {
		if parts[i], err = l.compileFor(ctx, p, arch, outlook); err != nil {
			return nil, err
		}
	}
	if job.Format == cuda.Fatbin {
		return merge(parts)
	}
	return parts[0].Output, nil
}

// A plan is a job in NVRTC's terms, for any architecture.
type plan struct {
	job *cuda.Job
	// shown is the source's name in errors.
	shown string
	unit  unit
	translation
}

func (l *Library) plan(job *cuda.Job) (*plan, error) {
	p := &plan{job: job, shown: cmp.Or(job.File, job.Name, "kernel.cu")}
	if err := l.check(job, p.shown); err != nil {
		return nil, err
	}
	options, err := cmdline.Parse(job.Options)
	if err != nil {
		return nil, refuse(p.shown, err.Error(), "")
	}
	if p.translation, err = translate(p.shown, options, job.Format); err != nil {
		return nil, err
	}
	p.unit = unit{
		name: p.shown,
		// NVRTC takes the byte 0xff (Latin-1's ÿ) for the end of the source. The escape
		// means the same in a comment or a literal.
		source: strings.ReplaceAll(string(decode(job.Source)), "\xff", `\377`),
		names:  slices.Compact(slices.Sorted(slices.Values(job.Names))),
		debug:  options.Debug(),
	}
	if job.File == "" {
		// NVRTC would search the directory of the name, so only #line may have one.
		p.unit.name = path.Base(p.shown)
		if named := cmp.Or(job.SourcePath, p.shown); named != p.unit.name {
			p.unit.source = `#line 1 "` + strings.NewReplacer(`\`, `\\`, `"`, `\"`, "\n", `\n`).Replace(named) + "\"\n" + p.unit.source
		}
	}
	p.unit.options = slices.Concat(l.api.release.fixedOptions(), l.api.release.seed(job, options, p.relocatable), p.words, l.inputOptions(job))
	return p, nil
}

func (l *Library) check(job *cuda.Job, name string) error {
	switch {
	case !slices.Contains([]cuda.Format{cuda.Cubin, cuda.PTX, cuda.Fatbin, cuda.LTOIR}, job.Format):
		return refuse(name, fmt.Sprintf("NVRTC cannot emit %q", job.Format), "use the nvcc back end")
	case len(job.Archs) == 0, len(job.Archs) > 1 && job.Format != cuda.Fatbin:
		return refuse(name, fmt.Sprintf("%d architectures were given for one %s", len(job.Archs), job.Format), "name one, or several for a fatbin")
	}
	for _, arch := range job.Archs {
		if err := l.checkArch(name, arch); err != nil {
			return err
		}
	}
	// C would take a NUL for the end of the text.
	if i := bytes.IndexByte(job.Source, 0); i >= 0 {
		line := 1 + bytes.Count(job.Source[:i], []byte("\n"))
		err := refuse(name, "the source holds a NUL byte", "save it as UTF-8 text")
		err.Diagnostics[0].File, err.Diagnostics[0].Line = name, line
		err.Log = fmt.Sprintf("%s(%d): error: %s", name, line, err.Log)
		return err
	}
	for _, word := range slices.Concat(job.Defines, job.Names, job.Options, job.Include, job.SystemInclude, job.Forced) {
		if strings.ContainsAny(word, "\x00\n") {
			return refuse(name, strconv.Quote(word)+" holds a NUL byte or a line break", "")
		}
	}
	return nil
}

// inputOptions spell out the search order that Compile describes.
func (l *Library) inputOptions(job *cuda.Job) []string {
	var options []string
	add := func(option string, values []string, spell func(string) string) {
		for _, value := range values {
			options = append(options, option+spell(value))
		}
	}
	add(defineOption, job.Defines, strings.Clone)
	if len(job.Headers) > 0 {
		options = append(options, "--include-path="+headersDir)
	}
	add("--include-path=", l.searchPath(job), func(dir string) string {
		if strings.TrimRight(dir, " \t") != dir {
			dir += "/" // NVRTC would drop the blanks
		}
		return place(job, dir)
	})
	options = append(options, "--pre-include="+implicitPath)
	add("--pre-include=", job.Forced, func(name string) string {
		if isFile(place(job, name)) {
			return place(job, name)
		}
		return name
	})
	return options
}

// place spells a path of the job's for the compiler, whose working directory is
// Headers if the source is given as text.
func place(job *cuda.Job, name string) string {
	if job.File == "" && !path.IsAbs(name) {
		return job.Dir + "/" + name
	}
	return name
}

func (l *Library) searchPath(job *cuda.Job) []string {
	without := func(dirs, others []string) []string {
		return slices.DeleteFunc(slices.Clone(dirs), func(dir string) bool {
			return slices.ContainsFunc(others, func(other string) bool { return paths.Same(paths.Join(job.Dir, dir), paths.Join(job.Dir, other)) })
		})
	}
	toolkit := l.toolchain.IncludeDirs
	first := min(1, len(toolkit))
	// As for gcc, a directory that is named both ways is a system one.
	dirs := slices.Concat(without(job.Include, job.SystemInclude), toolkit[:first], job.SystemInclude, toolkit[first:])
	return slices.Concat(without(dirs, l.hostDirs), []string{builtinDir}, l.hostDirs)
}

func (l *Library) compileFor(ctx context.Context, p *plan, arch string, outlook Outlook) (part, error) {
	u := p.unit
	switch virtual := "--gpu-architecture=compute_" + strings.TrimPrefix(arch, "sm_"); p.job.Format {
	case cuda.PTX:
		u.options = slices.Concat(u.options, []string{virtual})
	case cuda.LTOIR:
		u.options = slices.Concat(u.options, []string{virtual, "--dlink-time-opt"})
	default: // only ptxas's report tells of spills
		u.options = slices.Concat(u.options, []string{"--gpu-architecture=" + arch, "--ptxas-options=-v"})
	}

	r, err := l.compileWithImplicitNames(ctx, p.job, u, outlook)
	if err != nil {
		return part{}, err
	}
	log, spills := readReport(r.log, p.verbose)
	if p.job.File == "" {
		log = strings.ReplaceAll(log, headersDir+"/", "")
		if p.job.SourcePath != "" {
			log = strings.ReplaceAll(log, p.job.SourcePath, p.shown)
		}
	}
	if r.status != success {
		return part{}, l.failure(p, u, r, log)
	}
	output := &cuda.Output{Image: r.cubin, Log: log, Symbols: r.symbols, Spills: spills, Read: r.trace.read}
	if l.api.probed().traces && len(l.toolchain.IncludeDirs) > 0 { // with no directory, a search leaves no trace
		output.Tried = r.trace.tried()
	}
	switch p.job.Format {
	case cuda.PTX:
		output.Image = r.ptx
	case cuda.LTOIR:
		output.Image = r.ltoir
	}
	if len(output.Image) == 0 {
		return part{}, refuse(p.shown, fmt.Sprintf("NVRTC made no %s with options %q", p.job.Format, p.job.Options), "leave out the option that chooses another output")
	}
	return part{output, arch, r.ptx}, nil
}

// runUnit compiles u as job sees the world. header, if not nil, is the precompiled
// one that u reads or writes.
func (l *Library) runUnit(ctx context.Context, job *cuda.Job, u unit, header *os.File) (result, error) {
	v := newView(ctx, job, l.builtins)
	v.texts[implicitPath] = []byte(u.implicit)
	if header != nil {
		v.pch, v.texts[definesPath] = header, []byte(u.defines)
		v.keepsHeap, v.systemDirs = pch.From(ctx).InWorker, l.systemDirs()
	}
	r, err := onThread(ctx, l.api.libc, job.CPUs, func() (result, error) {
		if err := l.api.probed().err; err != nil {
			return result{}, err
		}
		r := l.api.run(v, u)
		if v.fault != nil {
			return r, refuse(cmp.Or(job.File, job.Name), v.fault.Error(), "check its permissions and its file system")
		}
		return r, nil
	})
	quiet := l.systemDirs()
	for _, dir := range job.SystemInclude {
		quiet = append(quiet, strings.TrimSuffix(place(job, dir), "/"))
	}
	r.log = withoutWarningsIn(r.log, quiet)
	return r, err
}

func (l *Library) systemDirs() []string {
	return append([]string{builtinDir}, l.toolchain.IncludeDirs...)
}

func (l *Library) failure(p *plan, u unit, r result, log string) error {
	status := r.status
	command := "nvrtc " + shellquote.Join(append(slices.Clone(u.options), p.shown)...)
	if status != invalidOption && status != compilationFailed && status != invalidName {
		return &cuda.ToolchainError{
			Problem: fmt.Sprintf("NVRTC %s failed on %s with %s", l.version(), p.shown, l.api.describe(status)),
			Command: command, Output: log, Hint: "check the memory limit, or try the nvcc back end",
		}
	}
	if status == invalidOption {
		if err := p.refusedOption(p.shown, log, l.api.release); err != nil {
			err.Command = command
			return err
		}
	}
	log = cmp.Or(log, l.api.describe(status))
	return &cuda.CompileError{Name: p.shown, Diagnostics: diagnostic.Parse(log), Log: log, Command: command, Hint: l.hint(log, r.trace.read)}
}
