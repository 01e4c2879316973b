package nvcc

import (
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/kernelc/kernelc/cuda"
	"github.com/kernelc/kernelc/internal/base/paths"
	"github.com/kernelc/kernelc/internal/nvidia/cmdline"
	"github.com/kernelc/kernelc/internal/nvidia/preprocessed"
)

// A Pause interrupts a compile after the preprocessor.
type Pause struct {
	// Lookup is told what the preprocessor made of the job. Returning true ends the compile there.
	//
	// seen has no image. key stands for all that the later stages are given, but
	// for seen.Layout and the directories of the source and of the compile. exact
	// covers those directories too. It equals key where the output records them.
	Lookup func(seen *cuda.Output, key, exact [32]byte) (stop bool)
	// Unlikely, if set, is asked where nvcc has to run twice, and may run beside Lookup. If it says
	// that Lookup will hardly end the compile, the second run does not wait for the first.
	Unlikely func() bool
	// Required makes a job that cannot be paused fail with errors.ErrUnsupported.
	Required bool
}

// CompileUnless is Compile with a pause. If that stops it, the output is the one
// that Lookup saw.
//
// It runs nvcc's stages itself, so the pause costs nothing. Where it cannot, as
// behind a wrapper, it runs nvcc twice, once to preprocess. A job whose output is
// preprocessed text is watched in the same way, but not paused. If a compile
// could not be watched, Output.Includes is nil.
func (t *Toolchain) CompileUnless(ctx context.Context, env []string, job cuda.Job, pause Pause) (*cuda.Output, error) {
	return t.inWorkspace(env, job, func(w *workspace) (*cuda.Output, error) {
		switch {
		case pause.Lookup == nil, w.options.Opaque() != "", w.job.Format == cuda.Object && w.options.OpaqueForObject() != "":
			return t.unpaused(ctx, w, pause)
		case w.job.Format == cuda.Preprocessed, slices.Contains(w.options.Host(), "-P"):
			if pause.Required {
				return nil, errors.ErrUnsupported
			}
			return t.sideBySide(ctx, w)
		case t.Scripted, w.severalPasses() && w.options.Threaded(): // only nvcc runs the passes side by side
			return t.twice(ctx, w, pause)
		}
		return t.inStages(ctx, w, pause)
	})
}

func (t *Toolchain) unpaused(ctx context.Context, w *workspace, pause Pause) (*cuda.Output, error) {
	if err := pause.unmet(nil); err != nil {
		return nil, err
	}
	return t.whole(ctx, w)
}

// inStages asks nvcc for its commands, and runs them.
func (t *Toolchain) inStages(ctx context.Context, w *workspace, pause Pause) (*cuda.Output, error) {
	dryrun, err := t.command(w, "--dryrun")
	if err != nil {
		return nil, err
	}
	r, err := dryrun.run(ctx)
	if err != nil {
		return nil, err
	}
	s, understood := parseStages(r.output)
	if r.status != 0 {
		return t.unpaused(ctx, w, pause) // which says what is wrong
	}
	if !understood {
		return t.twice(ctx, w, pause)
	}
	log := withoutPlan(r.output)
	run := func(lines []string) error {
		c := dryrun
		c.args, c.env = []string{"/bin/sh", "-ec", strings.Join(lines, "\n")}, slices.Concat(c.env, s.variables)
		r, err := c.run(ctx)
		log += r.output
		if err == nil && r.status != 0 {
			return t.failure(w, result{w.log(log), r.status}, t.shown(w))
		}
		return err
	}

	var texts []*preprocessed.Text
	for _, pass := range s.passes {
		f := follower{pattern: pass.output}
		if f.during(func() { err = run([]string{"exec " + pass.line + " -dI"}) }); err != nil {
			return nil, err
		}
		text, err := f.text(pass.output)
		if err != nil {
			return nil, scratchError(w.root, err)
		}
		texts = append(texts, text)
	}
	seen, err := t.seen(w, texts, w.log(log))
	if err != nil {
		return nil, err
	}
	saw := sighting{seen, texts}
	if stop, err := t.ask(ctx, pause, w, saw, s.later); stop || err != nil {
		return seen, err
	}
	for i, pass := range s.passes {
		if err := os.WriteFile(pass.output, texts[i].Plain(), 0o600); err != nil {
			return nil, scratchError(w.root, err)
		}
	}
	if err := run(s.later); err != nil {
		return nil, err
	}
	out, err := t.collect(w, w.log(log))
	if err == nil && saw.hasRead(w.job.Dir, out.Read) {
		addSeen(out, seen)
	}
	return out, err
}

// seen gathers what the preprocessor was seen to do in a workspace.
func (t *Toolchain) seen(w *workspace, texts []*preprocessed.Text, log string) (seen *cuda.Output, err error) {
	seen = &cuda.Output{Log: log, Includes: []cuda.Include{}, Strings: map[string]bool{}, Layout: map[string][32]byte{}}
	if seen.Read, err = t.read(w); err != nil {
		return nil, &cuda.ToolchainError{Problem: "the preprocessor did not list the files that it read for " + w.name(), Command: t.shown(w), Err: err}
	}
	for i, text := range texts {
		seen.AsksPosition = seen.AsksPosition || text.AsksPosition
		maps.Copy(seen.Strings, text.Strings)
		if text.Asserts[w.job.SourcePath] { // an image would not show it, since debug information has the same path
			seen.Strings[w.job.SourcePath] = true
		}
		for _, include := range text.Includes {
			if !w.viaStdin() || include.Name != w.input() {
				seen.Includes = append(seen.Includes, w.located(include))
			}
		}
		for name, layout := range text.Layout {
			name = strings.TrimPrefix(name, w.root)
			earlier := seen.Layout[name]
			seen.Layout[name] = sha256.Sum256(slices.Concat(earlier[:], []byte{byte(i)}, layout))
		}
	}
	if w.job.Format == cuda.Object {
		seen.Headers = w.headers(texts)
	}
	return seen, nil
}

func addSeen(out, seen *cuda.Output) {
	out.Includes, out.Strings, out.Layout, out.AsksPosition = seen.Includes, seen.Strings, seen.Layout, seen.AsksPosition
	out.Headers = seen.Headers
}

// ask works out the keys of some preprocessed texts and the commands that they go to, and calls Lookup.
func (t *Toolchain) ask(ctx context.Context, p Pause, w *workspace, s sighting, later []string) (stop bool, err error) {
	seen, object := s.Output, w.job.Format == cuda.Object
	if object {
		last, err := t.watchLastStage(ctx, w, seen)
		if last == nil || err != nil {
			seen.Includes = nil
			return false, p.unmet(err)
		}
		later = slices.Concat(later, last)
	}
	commands := strings.ReplaceAll(strings.Join(later, " "), w.root, "")
	key, exact := sha256.New(), sha256.New()
	fmt.Fprintf(key, "%q %q %q", w.placeless(commands), w.job.Names, seen.Log)
	fmt.Fprintf(exact, "%q %q %q %q", commands, w.job.Names, seen.Log, w.job.Dir)
	for _, text := range s.texts {
		key.Write(text.Tokens[:])
		exact.Write(text.Tokens[:])
	}
	// These record the working directory, or name and even quote the source's lines.
	options := slices.Concat(w.options, cmdline.Added(t.Settings))
	if options.Debug() || options.Has("source-in-ptx") || w.job.Format == cuda.LTOIR || options.LTO() {
		key = exact
	}
	if object && options.HostDebug() { // and so does this
		key = exact
	}
	// A relocatable object exports a name that its path makes unique, and if it exports no other, its compile.
	// Variants of one source are linked together even if their defines leave them all empty.
	if object && options.Relocatable() {
		fmt.Fprintf(exact, "%q %q", w.job.Defines, w.options.Host())
		key = exact
	}
	return p.Lookup(seen, [32]byte(key.Sum(nil)), [32]byte(exact.Sum(nil))), nil
}

// unmet returns the error of a compile that goes on without its pause, after err.
func (p Pause) unmet(err error) error {
	if err == nil && p.Required {
		return errors.ErrUnsupported
	}
	return err
}

// placeless takes out of the later stages' commands what changes only the hash
// in internal names: where the source lies, and the seed. Units that are linked
// together need their seeds. The last stage's include path counts by what is found in it.
func (w *workspace) placeless(commands string) string {
	words := strings.Fields(commands)
	for i := 1; i < len(words); i++ {
		if words[i-1] == "--frandom-seed" && !slices.Contains(words, "--device-c") && !w.options.Has("frandom-seed") {
			words[i] = ""
		}
		if words[i-1] == "-isystem" || strings.HasPrefix(words[i], `-I"`) {
			words[i] = ""
		}
	}
	commands = strings.Join(words, " ")
	if w.direct {
		for _, path := range []string{paths.Physical(paths.Join(w.job.Dir, w.job.File)), w.job.File} {
			commands = strings.ReplaceAll(commands, `"`+path+`"`, `"`+filepath.Base(path)+`"`)
		}
	}
	return commands
}

// located says where an #include stood in the terms of the job.
func (w *workspace) located(include cuda.Include) cuda.Include {
	if include.From == w.input() {
		include.From = ""
	} else if name, ok := strings.CutPrefix(include.From, w.memoryDir()+"/"); ok {
		include.From, include.InMemory = filepath.Clean(name), true
	}
	return include
}
