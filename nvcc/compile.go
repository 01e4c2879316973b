package nvcc

import (
	"cmp"
	"context"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"

	"github.com/kernelc/kernelc/cuda"
	"github.com/kernelc/kernelc/internal/nvidia/cubin"
	"github.com/kernelc/kernelc/internal/nvidia/diagnostic"
)

// Compile runs nvcc once, under Environ(env).
//
// For a job with File and without Names, the image has the bytes that nvcc gives
// on a command line. For a source given as text they do not depend on where the
// scratch directory is. A fatbin also holds PTX for its newest architecture, and
// unlike that of -arch=sm_90a, none for the plain sm_90. A -gencode among the
// options that names the first of Archs replaces them all.
//
// An include is looked for in this order:
//
//  1. if it is quoted, the directory of the including file. For a source given
//     as text, that is the directory that job.Headers form, and never job.Dir;
//  2. job.Headers, job.Include, t.IncludeDirs[:t.SystemFrom] and CPATH;
//  3. job.SystemInclude, the toolkit's part of t.IncludeDirs[t.SystemFrom:],
//     CPLUS_INCLUDE_PATH and the host compiler's part.
//
// A directory that is in both 2 and 3 counts only in 3. The headers of t.Forced
// and job.Forced are looked for in job.Dir and then from 2 on; but a source given
// as text skips job.Dir if none of its paths is relative.
//
// The error is a *cuda.CompileError, a *cuda.ToolchainError, ErrSwitched or the context's.
func (t *Toolchain) Compile(ctx context.Context, env []string, job cuda.Job) (*cuda.Output, error) {
	return t.inWorkspace(env, job, func(w *workspace) (*cuda.Output, error) { return t.whole(ctx, w) })
}

// inWorkspace checks a job, and gives it a scratch directory for as long as compile runs.
func (t *Toolchain) inWorkspace(env []string, job cuda.Job, compile func(*workspace) (*cuda.Output, error)) (*cuda.Output, error) {
	job.Format = cmp.Or(job.Format, cuda.Cubin)
	if err := t.check(&job); err != nil {
		return nil, err
	}
	options, err := parseOptions((&workspace{job: &job}).name(), env, job.Options)
	if err != nil {
		return nil, err
	}
	w, err := newWorkspace(env, &job, options)
	if err != nil {
		return nil, err
	}
	defer w.close()
	var sweeping sync.WaitGroup
	sweeping.Go(func() { sweepScratch(filepath.Dir(w.root)) })
	defer sweeping.Wait()
	return compile(w)
}

// command returns the call of nvcc for a job, with further flags at its end.
func (t *Toolchain) command(w *workspace, flags ...string) (command, error) {
	args, err := t.arguments(w, w.env)
	program, env := Invocation(t.Path, Environ(w.env))
	c := command{args: slices.Concat([]string{program}, args, flags), env: env, dir: w.dir(w.env), scratch: w.root, cpus: w.job.CPUs}
	if w.viaStdin() {
		c.stdin = w.path(stdinFile)
	}
	return c, err
}

// whole has nvcc do all of a compile.
func (t *Toolchain) whole(ctx context.Context, w *workspace) (*cuda.Output, error) {
	c, err := t.command(w)
	if err != nil {
		return nil, err
	}
	r, err := c.run(ctx)
	if err != nil {
		return nil, err
	}
	ran := parsePlan(r.output)
	r.output = w.log(r.output)
	if r.status != 0 {
		return nil, t.failure(w, r, t.shown(w))
	}
	if t.Scripted {
		if err := t.checkWrapper(ctx, w, ran, c.args[1:]); err != nil {
			return nil, err
		}
	}
	return t.collect(w, r.output)
}

// check refuses, before anything is started, a job that cannot succeed.
func (t *Toolchain) check(job *cuda.Job) error {
	name := (&workspace{job: job}).name()
	switch {
	case !slices.Contains([]cuda.Format{cuda.Cubin, cuda.PTX, cuda.Fatbin, cuda.LTOIR, cuda.Preprocessed, cuda.Object}, job.Format):
		return refuse(name, fmt.Sprintf("nvcc has no format %q", job.Format))
	case len(job.Archs) == 0:
		return refuse(name, "no architecture was named")
	case len(job.Archs) > 1 && !job.Format.HoldsSeveralArchs():
		return refuse(name, "only a fatbin or an object holds several architectures")
	case len(job.Names) > 0 && job.Format == cuda.Preprocessed:
		return refuse(name, "names cannot be instantiated by preprocessing")
	case len(job.Names) > 0 && job.Format == cuda.Object:
		return refuse(name, "an object takes no names; instantiate them in its source")
	}
	for _, arch := range job.Archs {
		if !slices.Contains(t.Archs, arch) {
			return diagnostic.UnsupportedArch(name, "nvcc "+t.Version, arch, t.Archs)
		}
	}
	return nil
}

// collect gathers what a successful run left in the workspace.
func (t *Toolchain) collect(w *workspace, log string) (*cuda.Output, error) {
	broken := func(problem string, err error) error {
		return &cuda.ToolchainError{
			Problem: "nvcc reported success on " + w.name() + ", but " + problem,
			Command: t.shown(w),
			Output:  log,
			Hint:    "check the free space in TMPDIR, and any wrapper around nvcc or the host compiler",
			Err:     err,
		}
	}
	out := &cuda.Output{Log: log}
	var err error
	if out.Image, err = t.image(w); err == nil {
		err = checkImage(w.job.Format, out.Image)
	}
	if err != nil {
		return nil, broken("its output is unusable", err)
	}
	if out.Read, err = t.read(w); err != nil {
		return nil, broken("did not list the files that it read", err)
	}
	if out.Symbols, err = w.symbols(); err != nil {
		return nil, err
	}
	if w.job.Format == cuda.Cubin {
		out.Spills = cubin.Spills(out.Image)
	}
	if w.job.Format == cuda.Preprocessed {
		out.Image = []byte(w.unscratch(string(out.Image)))
	}
	return out, nil
}

func (t *Toolchain) image(w *workspace) ([]byte, error) {
	if !t.keepsLTOIR(w.job) {
		return os.ReadFile(w.path(imageFile))
	}
	kept, err := w.kept(".ltoir")
	if len(kept) != 1 {
		return nil, cmp.Or(err, fmt.Errorf("it left %d files of LTO-IR", len(kept)))
	}
	return []byte(kept[0]), nil
}

// log returns nvcc's output as if the source had been named on its command line.
func (w *workspace) log(output string) string {
	if !w.options.Has("verbose") {
		output = withoutPlan(output)
	}
	output = w.unscratch(output)
	switch file := w.job.File; {
	case file == "" && w.job.SourcePath != "":
		output = strings.ReplaceAll(output, w.job.SourcePath, w.name())
	case file != "" && !w.direct:
		output = "\n" + strings.ReplaceAll(output, "In file included from <command-line>:\n", "")
		output = strings.NewReplacer("\n./"+file, "\n"+file, " ./"+file, " "+file).Replace(output)[1:]
	}
	return output
}

// shown returns the command as users should see it: with the text that went around
// the shell, and without the options by which this package watches the compile.
func (t *Toolchain) shown(w *workspace) string {
	job := w.job
	var a arguments
	program, _ := entryPoint(t.Path)
	a.add(program)
	a.addTarget(t, w)
	a.add(job.Options...)
	for _, pair := range slices.Concat(pairs("-D", job.Defines...), pairs("-I", job.Include...)) {
		a.add(pair[0] + pair[1])
	}
	for _, pair := range append(pairs("-isystem", job.SystemInclude...), pairs("-include", job.Forced...)...) {
		a.add(pair[:]...)
	}
	return command{args: append(a.words, w.name())}.String()
}
