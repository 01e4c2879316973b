package compiler_test

import (
	"errors"
	"flag"
	"fmt"
	"math/rand/v2"
	"os"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/kernelc/kernelc/compiler"
	"github.com/kernelc/kernelc/internal/testkit/testenv"
)

var (
	worldSeed  = flag.Uint64("world.seed", 1, "the first seed of TestRandomEditsNeverServeAStaleResult")
	worldSeeds = flag.Uint64("world.seeds", 12, "how many seeds it tries in its long form")
)

// Each result is compared with what the compiler gives for the same request
// with a unique name for an unused type, which no entry can match.
//
// Package rapid would shrink a failure, but at a compile for each step that
// takes too long. A failure prints its seed and its edits instead.
func TestRandomEditsNeverServeAStaleResult(t *testing.T) {
	t.Parallel()
	eachBackend(t, func(t *testing.T, backend compiler.Backend) {
		worlds, steps := uint64(1), 30
		if testenv.Long() {
			worlds, steps = *worldSeeds, 60
		}
		cfg := newConfig(t)
		for seed := *worldSeed; seed < *worldSeed+worlds; seed++ {
			t.Run(fmt.Sprint("seed", seed), func(t *testing.T) { wander(t, cfg, backend, seed, steps) })
		}
	})
}

// randomPrologue makes each of the macros X_, Y_, Z_ and D_ a digit of V, 1 if it is not defined.
const randomPrologue = `enum { X_ = 1, Y_ = 1, Z_ = 1 };
typedef int UNIQUE;
#define PASTE(a, b) a##b
#define PASTED_HEADER <y.h>
#include <many.h>
#include "x.h"
#if __has_include(<y.h>)
#include PASTE(PASTED, _HEADER)
#endif
#define NAME "sub/z.h"
#if __has_include("sub/z.h")
#include NAME
#endif
#define V (X_ * 1000 + Y_ * 100 + Z_ * 10 + D_)
#ifndef D_
#define D_ 1
#endif`

// directories matches those of the paths in a log. A hit names a header where
// it lay, even if an identical one is now found elsewhere.
var directories = regexp.MustCompile(`\S*/`)

func wander(t *testing.T, cfg compiler.Config, backend compiler.Backend, seed uint64, steps int) {
	if backend == compiler.NVCC && seed%3 == 0 { // behind a wrapper, nvcc runs twice, and often at once
		cfg.NVCC = testenv.WriteScript(t, t.TempDir()+"/nvcc", fmt.Sprintf(`exec %q "$@"`, testenv.NVCC(t)))
	}
	w := &wanderer{world: newWorld(t, cfg, backend, randomPrologue), rand: rand.New(rand.NewPCG(seed, 0))}
	w.req.Defines = []string{noRuntime} // so that the time goes into more steps
	var many strings.Builder
	for i := range seed % 2 * 40 { // with so many files, a scan begins before its compile ends
		w.write(fmt.Sprintf("last/many/%d.h", i), fmt.Sprint("// ", i))
		fmt.Fprintf(&many, "#include \"many/%d.h\"\n", i)
	}
	w.write("last/many.h", many.String())
	w.write("last/x.h", "")
	w.req.Include = []string{"a", "b", "link", "last"}
	w.write("options", "")
	w.req.Options = []string{"--options-file", "options"}
	reference := open(t, cfg)

	hits, images := 0, map[string]bool{}
	for step := range steps {
		for range 1 + w.rand.IntN(3) {
			w.edit()
		}
		if step == steps/2 || testenv.Long() && w.rand.IntN(20) == 0 {
			// From here on the status of files is trusted, by this process and by others.
			settle()
			_, _ = w.try()
			w.edit()
		}
		got, gotErr := w.try()

		unique := w.req
		unique.Defines = append(slices.Clone(unique.Defines), fmt.Sprintf("UNIQUE=type_%d_%d", seed, step))
		if backend == compiler.NVCC {
			reference = open(t, w.cfg)
		}
		want, wantErr := reference.Compile(t.Context(), unique)
		story := strings.Join(w.story, "\n")
		if refused := new(compiler.CompileError); errors.As(wantErr, &refused) {
			require.ErrorAs(t, gotErr, &refused, story)
			continue
		}
		require.NoError(t, errors.Join(wantErr, gotErr), story)
		require.Equal(t, compiler.Compiled, want.Origin)
		require.Equal(t, string(want.Image), string(got.Image), story)
		require.Equal(t, directories.ReplaceAllString(want.Log, ""), directories.ReplaceAllString(got.Log, ""), story)
		w.note("=> %d, %s", storedValue(t, got), got.Origin)
		images[string(got.Image)] = true
		if got.Origin != compiler.Compiled {
			hits++
		}
		require.NotEqual(t, compiler.Compiled, w.compile().Origin, "asked again, it must hit:\n%s", story)
	}
	t.Logf("%d hits and %d images in %d steps", hits, len(images), steps)
	require.Greater(t, len(images), 1, "the edits changed nothing")
}

type wanderer struct {
	*world
	rand  *rand.Rand
	story []string
}

func (w *wanderer) note(format string, args ...any) {
	w.story = append(w.story, fmt.Sprintf(format, args...))
}

func (w *wanderer) pick(choices ...string) string { return choices[w.rand.IntN(len(choices))] }

func (w *wanderer) try() (*compiler.Artifact, error) {
	if w.running == nil || w.rand.IntN(4) == 0 {
		w.running = open(w.t, w.cfg)
	}
	return w.running.Compile(w.t.Context(), w.req)
}

// header returns a text for a header. There are few, so that old states recur.
// Headers include only later letters, so that they cannot form a cycle.
func (w *wanderer) header(name string) string {
	macro := strings.ToUpper(name[len(name)-3:len(name)-2]) + "_"
	text := w.pick("", "", "#pragma once\n") + fmt.Sprintf("#undef %s\n#define %[1]s %s", macro, w.pick("2", "3", "4"))
	text = w.pick("", "", "// a comment\n", "#define BUILT __DATE__ __FILE__\n") + text
	// The line of a warning, and of a value, must follow the comments above them.
	text += w.pick("", "", "", "\n#warning here", "\n#pragma nv_diag_suppress 1234567 // "+w.pick("a", "b"), fmt.Sprintf("\n#undef %s\n#define %[1]s (__builtin_LINE() %% 10)", macro))
	if w.rand.IntN(8) == 0 {
		text += fmt.Sprintf("\n#undef %s\n#define %[1]s (sizeof(__FILE__) %% 10)", macro) // this gives the source's path
	} else if w.rand.IntN(8) == 0 {
		text += fmt.Sprintf("\n#undef %s\n#ifndef %[1]sOWN\n#define %[1]sOWN\nenum { %[1]sPATH = sizeof(__FILE__) };\n#endif\n#define %[1]s (%[1]sPATH %% 10)", macro)
	}
	optional := func(name string) string { return fmt.Sprintf("\n#if __has_include(%s)\n#include %[1]s\n#endif", name) }
	switch macro {
	case "X_":
		text += w.pick("", optional(`"y.h"`), optional(`"../c/y.h"`), optional("<sub/z.h>"), "\n#include_next <x.h>")
	case "Y_":
		text += w.pick("", "", optional(`"sub/z.h"`))
	}
	return text
}

func (w *wanderer) edit() {
	dir, name := w.pick("src", "a", "b", "c"), w.pick("x.h", "y.h", "sub/z.h")
	path := dir + "/" + name
	info, err := os.Lstat(w.path(path))
	regular := err == nil && info.Mode().IsRegular()

	switch kind := w.rand.IntN(17); {
	case kind < 3 && regular:
		text := w.header(name)
		w.note("forge %s: %q", path, text)
		w.forge(path, text)
	case kind < 6:
		text := w.header(name)
		w.note("write %s: %q", path, text)
		w.remove(path)
		w.write(path, text)
	case kind < 8:
		w.note("remove %s", path)
		w.remove(path)
	case kind == 8 && dir != "c":
		w.note("link %s to c's", path)
		w.link(path, strings.Repeat("../", strings.Count(path, "/"))+"c/"+name)
	case kind < 10:
		target := w.pick("a", "c", "src", "nowhere")
		w.note("link link to %s", target)
		w.link("link", target)
	case kind == 10:
		include := slices.Clone(w.req.Include)
		w.rand.Shuffle(3, func(i, j int) { include[i], include[j] = include[j], include[i] })
		w.note("search %v", include)
		w.req.Include = include
	case kind == 11, kind == 15:
		options := w.pick("", "-DD_=2", "-DD_=3", "-Ic", "-Isrc", "-isystem c", "-isystem a", "-isystem link", "-include x.h")
		options += w.pick("", "", "", "", " -lineinfo")
		if w.req.Backend == compiler.NVCC {
			options += w.pick("", "", " -DUNUSED", " -Xcompiler -pipe", " -Xcompiler -Ic", " -Xcompiler -DD_=4", " --threads 2")
		}
		w.note("options %q", options)
		w.write("options", options)
	case kind == 12 && w.req.Backend == compiler.NVCC:
		pair := w.pick("CPATH=", "CPATH=c", "CPATH=b", "CPLUS_INCLUDE_PATH=c", "CPLUS_INCLUDE_PATH=b", "NVCC_PREPEND_FLAGS=", "NVCC_PREPEND_FLAGS=-Ic", "SLURM_JOB_ID=1")
		w.note("set %s", pair)
		w.setenv(pair)
	case kind == 13:
		w.req.Headers = nil
		if w.rand.IntN(2) == 0 {
			w.req.Headers = map[string]string{name: w.header(name)}
		}
		w.note("in memory %q", w.req.Headers)
	case kind == 14 && w.rand.IntN(2) == 0:
		w.req.File = w.pick("src/k.cu", "./src/k.cu", "src/../src/k.cu")
		w.note("call the source %s", w.req.File)
	case kind == 14:
		w.note("move the tree")
		moved := w.t.TempDir() + "/tree"
		w.rename(".", moved)
		w.req.Dir = moved
	default:
		w.note("touch everything")
		touchAll(w.t, w.req.Dir)
	}
}
