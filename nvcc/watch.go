package nvcc

import (
	"cmp"
	"context"
	"os"
	"path/filepath"
	"slices"
	"sync"

	"golang.org/x/sync/errgroup"

	"github.com/kernelc/kernelc/cuda"
	"github.com/kernelc/kernelc/internal/base/paths"
	"github.com/kernelc/kernelc/internal/nvidia/cmdline"
	"github.com/kernelc/kernelc/internal/nvidia/preprocessed"
)

// This file watches the compiles whose stages only nvcc itself can run. A further
// call of nvcc preprocesses the job with -dI, whose output cicc could not read.

// keptTexts matches the outputs of the preprocessor among the files that nvcc keeps.
const keptTexts = "*.ii"

// A sighting is what that call showed. It is nil if the call failed, and the
// compile itself then says what is wrong.
type sighting struct {
	*cuda.Output
	texts []*preprocessed.Text
}

// severalPasses reports whether nvcc may preprocess the job more than once.
func (w *workspace) severalPasses() bool {
	return len(w.job.Archs) > 1 || w.job.Format == cuda.Object || len(w.options.Only("generate-code")) > 1
}

// watcher returns a workspace of its own for preprocessing a job, and the command that
// does so. That uses -E, or for several passes -M, which leaves each one's text among the kept files.
func (t *Toolchain) watcher(env []string, job *cuda.Job, options cmdline.List) (*workspace, command, error) {
	w, err := newWorkspace(env, job, options)
	if err != nil {
		return nil, command{}, err
	}
	w.watching = true
	flags := []string{"-Xcompiler", "-dI"}
	if job.Format == cuda.LTOIR {
		flags = append(flags, "-rdc=true")
	}
	c, err := t.command(w, flags...)
	if err != nil {
		w.close()
	}
	return w, c, err
}

func (t *Toolchain) watch(ctx context.Context, w *workspace, c command) (_ *sighting, err error) {
	f := follower{pattern: w.path(imageFile)}
	if w.severalPasses() {
		f.pattern = w.path(keptTexts)
	}
	var r result
	if f.during(func() { r, err = c.run(ctx) }); err != nil || r.status != 0 {
		return nil, err
	}
	if w.severalPasses() {
		host, _ := filepath.Glob(w.path("*.cpp4.*")) // the pattern is valid
		for i := 0; i < len(host) && w.job.Format != cuda.Object; i++ {
			_ = os.Remove(host[i]) // what is left only adds dependencies
		}
	}
	s := &sighting{texts: f.all()}
	if s.Output, err = t.seen(w, s.texts, w.log(r.output)); err != nil || len(s.texts) == 0 {
		return nil, nil
	}
	return s, nil
}

// hasRead reports whether all of some files were seen, under any spelling. One may have gone
// between two runs, and an object's last stage may read more than what stands in for it.
func (s *sighting) hasRead(dir string, files []string) bool {
	if slices.Equal(s.Read, files) {
		return true
	}
	seen := slices.Sorted(slices.Values(s.Read))
	return !slices.ContainsFunc(files, func(file string) bool {
		_, found := slices.BinarySearch(seen, file)
		return !found && !slices.ContainsFunc(seen, func(other string) bool {
			return filepath.Base(other) == filepath.Base(file) && paths.Same(paths.Join(dir, other), paths.Join(dir, file))
		})
	})
}

// matches reports whether a compile gave its later stages the very texts
// that were seen. A wrapper may add options only to real compiles.
func (s *sighting) matches(kept []*preprocessed.Text) bool {
	return len(kept) == len(s.texts) && !slices.ContainsFunc(kept, func(text *preprocessed.Text) bool {
		return !slices.ContainsFunc(s.texts, func(seen *preprocessed.Text) bool { return seen.Tokens == text.Tokens })
	})
}

// twice has nvcc preprocess, and after the pause compile. A wrapper's commands
// cannot be run without it, since it may set variables or change the output.
func (t *Toolchain) twice(ctx context.Context, w *workspace, pause Pause) (*cuda.Output, error) {
	watcher, preprocess, err := t.watcher(w.env, w.job, w.options)
	if err != nil {
		return nil, err
	}
	defer watcher.close()
	ctx, cancel := context.WithCancel(ctx)
	f := follower{pattern: w.path(keptTexts)}
	compile := sync.OnceValues(func() (out *cuda.Output, err error) {
		f.during(func() { out, err = t.whole(ctx, w) })
		return out, err
	})
	var eager sync.WaitGroup
	defer eager.Wait()
	defer cancel()
	eager.Go(func() {
		if pause.Unlikely != nil && pause.Unlikely() {
			_, _ = compile()
		}
	})

	// What the later stages are told shows in a dry run. It is one of -c, so that
	// nothing which counts compiles takes it for one.
	dryrun := preprocess
	dryrun.args = slices.Concat(preprocess.args[:1], []string{"--dryrun", "-c"}, preprocess.args[2:])
	var plan result
	var g errgroup.Group
	g.Go(func() (err error) { plan, err = dryrun.run(ctx); return err })
	s, err := t.watch(ctx, watcher, preprocess)
	if err := cmp.Or(g.Wait(), err); err != nil {
		return nil, err
	}
	planned := parsePlan(plan.output)
	if s == nil || !planned.complete() || !slices.Equal(planned.location(), t.Location) {
		if err := pause.unmet(nil); err != nil {
			return nil, err
		}
		return compile()
	}

	later := slices.Concat(planned.settings(roleCICC), planned.settings(rolePtxas), w.job.Archs, []string{string(w.job.Format)}, w.options.PastPreprocessor().Words())
	if stop, err := t.ask(ctx, pause, watcher, *s, later); stop || err != nil {
		return s.Output, err
	}
	out, err := compile()
	if err == nil && s.hasRead(w.job.Dir, out.Read) && s.matches(f.all()) {
		addSeen(out, s.Output)
	}
	return out, err
}

// sideBySide compiles a job and watches it at the same time.
func (t *Toolchain) sideBySide(ctx context.Context, w *workspace) (out *cuda.Output, err error) {
	watcher, preprocess, err := t.watcher(w.env, w.job, w.options)
	if err != nil {
		return nil, err
	}
	defer watcher.close()
	var s *sighting
	g, ctx := errgroup.WithContext(ctx)
	g.Go(func() (err error) { s, err = t.watch(ctx, watcher, preprocess); return err })
	g.Go(func() (err error) { out, err = t.whole(ctx, w); return err })
	if err := g.Wait(); err != nil {
		return nil, err
	}
	// Without line markers the lines are broken elsewhere, so the texts cannot be compared.
	if s != nil && slices.Equal(s.Read, out.Read) {
		addSeen(out, s.Output)
	}
	return out, nil
}
