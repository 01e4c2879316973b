package inputs

import (
	"context"
	"flag"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"pgregory.net/rapid"

	"github.com/kernelc/kernelc/cache"
	"github.com/kernelc/kernelc/cuda"
	"github.com/kernelc/kernelc/internal/base/wire"
	"github.com/kernelc/kernelc/internal/nvidia/cmdline"
	"github.com/kernelc/kernelc/internal/testkit/testenv"
)

// A world is a source tree and a toolchain's headers, with no compiler.
type world struct {
	t     testing.TB
	dir   string
	job   *cuda.Job
	sys   *System
	notes cache.Store
}

func newWorld(t testing.TB) *world {
	w := &world{t: t, dir: t.TempDir(), notes: cache.NewDir(cache.DirConfig{Path: t.TempDir()})}
	w.job = &cuda.Job{Dir: w.dir, File: "src/k.cu", Source: []byte("#include \"a.h\"\n#include <lib/b.h>\n"), Include: []string{"one", "two"}}
	w.write("src/k.cu", string(w.job.Source))
	w.write("two/a.h", "#if __has_include(<maybe.h>)\n#endif\n")
	w.write("two/lib/b.h", "#include \"../a.h\"\n#include \"../lib/b.h\"\n")
	var runtime strings.Builder
	for i := range 60 { // enough for a directory to be listed
		fmt.Fprintf(&runtime, "#include <std%d.h>\n", i)
		w.write(fmt.Sprintf("sys/std%d.h", i), "")
	}
	w.write("sys/runtime.h", runtime.String())
	w.write("one/unrelated.txt", "")
	w.sys = NewSystem([]string{w.path("local"), w.path("sys")}, []string{"runtime.h"}, nil)
	return w
}

func (w *world) path(name string) string { return filepath.Join(w.dir, name) }
func (w *world) write(name, text string) { testenv.WriteFile(w.t, w.path(name), text) }
func (w *world) searchPath() *SearchPath { return SearchPathOf(w.job, Env{}, w.sys) }

func (w *world) subject() Subject {
	options, err := cmdline.Parse(w.job.Options)
	require.NoError(w.t, err)
	return Subject{w.job, options, w.searchPath()}
}

// tracker returns one for which all files are stable, so that it relies on status alone.
func (w *world) tracker() *Tracker {
	t := NewTracker(w.notes)
	t.now = func() time.Time { return time.Now().Add(time.Hour) }
	return t
}

func (w *world) observe(t *Tracker) (user, system Observation) {
	scan := t.Scan(context.Background(), w.subject(), w.sys, new(cuda.Output))
	require.Empty(w.t, scan.Untracked)
	return scan.Observe(w.t.Context(), 0, 0)
}

func (w *world) sums(t *Tracker, user, system Observation) [2]wire.Digest {
	u, err := t.Check(w.t.Context(), user.Recipe, w.searchPath())
	require.NoError(w.t, err)
	s, err := t.Check(w.t.Context(), system.Recipe, w.sys.SearchPath())
	require.NoError(w.t, err)
	return [2]wire.Digest{u.Digest, s.Digest}
}

// tick lets the kernel's clock for timestamps advance, as racyWindow would.
func tick() { time.Sleep(fineTick) }

func TestStatusNeverHidesAChange(t *testing.T) {
	for name, test := range map[string]struct {
		change       func(w *world)
		user, system bool
	}{
		"nothing":                        {change: func(*world) {}},
		"an unrelated file":              {change: func(w *world) { w.write("one/other.h", "") }},
		"a rival in the toolchain":       {change: func(w *world) { w.write("sys/a.h", "") }, system: true},
		"a touch":                        {change: func(w *world) { require.NoError(t, os.Chtimes(w.path("two/a.h"), time.Now(), time.Now())) }},
		"a shadow beside the source":     {change: func(w *world) { w.write("src/a.h", "") }, user: true},
		"a shadow in a subdirectory":     {change: func(w *world) { w.write("one/lib/b.h", "") }, user: true},
		"a shadow of a system header":    {change: func(w *world) { w.write("one/std7.h", "") }, user: true},
		"a shadow that a listing denied": {change: func(w *world) { w.write("one/std59.h", "") }, user: true},
		"a shadow of a forced header":    {change: func(w *world) { w.write("runtime.h", "") }, user: true},
		"a file that is tested for":      {change: func(w *world) { w.write("two/maybe.h", "") }, user: true},
		"a system file that is tested":   {change: func(w *world) { w.write("sys/maybe.h", "") }, system: true},
		"a new directory of the system":  {change: func(w *world) { w.write("local/std7.h", "") }, system: true},
		"an edit of the system's":        {change: func(w *world) { w.write("sys/std7.h", "x") }, system: true},
		"an edit that keeps size and mtime": {user: true, change: func(w *world) {
			info, err := os.Stat(w.path("two/a.h"))
			require.NoError(t, err)
			w.write("two/a.h", "#if __has_include(<maybe.h>)\n#endif ")
			require.NoError(t, os.Chtimes(w.path("two/a.h"), info.ModTime(), info.ModTime()))
		}},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			w := newWorld(t)
			tick()
			running := w.tracker()
			user, system := w.observe(running)
			test.change(w)
			for _, tracker := range []*Tracker{w.tracker(), running} {
				sums := w.sums(tracker, user, system)
				assert.Equal(t, []bool{test.user, test.system}, []bool{sums[0] != user.Sum, sums[1] != system.Sum})
			}
		})
	}
}

func TestANewProcessReadsNoHeaderWhoseStatusIsUnchanged(t *testing.T) {
	w := newWorld(t)
	user, system := w.observe(w.tracker())
	fresh := w.tracker()
	assert.Equal(t, [2]wire.Digest{user.Sum, system.Sum}, w.sums(fresh, user, system))
	assert.Zero(t, fresh.files.Len())
}

func TestAFileChangedMomentsAgoIsReadEachTime(t *testing.T) {
	w := newWorld(t)
	tracker := NewTracker(w.notes)
	tracker.now = func() time.Time { return time.Unix(0, StampOf(w.path("two/a.h")).Ctime).Add(time.Second) }
	user, _ := w.observe(tracker)
	assert.Nil(t, tracker.loadSum(t.Context(), statCacheKey(user.Recipe, w.searchPath())))
	f, err := tracker.Read(w.path("two/a.h"))
	require.NoError(t, err)
	assert.False(t, f.Unchanged(w.path("two/a.h")))
}

func TestTheStatCacheAgreesWithAFreshLookAfterRandomEdits(t *testing.T) {
	names := []string{"src/a.h", "one/a.h", "one/lib/b.h", "one/lib", "two/a.h", "two/maybe.h", "one/std3.h", "local/std3.h", "target.h", "two"}
	if !testenv.Long() {
		require.NoError(t, flag.Set("rapid.checks", "25"))
	}
	rapid.Check(t, func(rt *rapid.T) {
		w := newWorld(t)
		running := w.tracker()
		user, system := w.observe(running)
		for step := range 3 {
			tick()
			path := w.path(rapid.SampledFrom(names).Draw(rt, "path"))
			_ = os.RemoveAll(path) // the edits may fail: any outcome is a world to compare in
			_ = os.MkdirAll(filepath.Dir(path), 0o755)
			switch rapid.SampledFrom([]string{"remove", "write", "link", "mkdir"}).Draw(rt, "edit") {
			case "write":
				_ = os.WriteFile(path, fmt.Append(nil, step), 0o644)
			case "link":
				_ = os.Symlink(w.path(rapid.SampledFrom(names).Draw(rt, "target")), path)
			case "mkdir":
				_ = os.Mkdir(path, 0o755)
			}
			want := w.sums(NewTracker(cache.NewDir(cache.DirConfig{Path: t.TempDir()})), user, system)
			require.Equal(rt, want, w.sums(w.tracker(), user, system))
			require.Equal(rt, want, w.sums(running, user, system))
		}
	})
}

func TestAnEditBetweenTwoScansShowsEvenIfItIsUndone(t *testing.T) {
	for name, edit := range map[string]func(w *world){
		"content": func(w *world) {
			w.write("two/a.h", "other")
			w.write("two/a.h", "#if __has_include(<maybe.h>)\n#endif\n")
		},
		"a link on the way": func(w *world) {
			require.NoError(t, os.Remove(w.path("link")))
			require.NoError(t, os.Symlink("two", w.path("link")))
		},
		"a system header": func(w *world) { w.write("sys/std1.h", "") },
		"a new shadow":    func(w *world) { w.write("one/std1.h", "") },
	} {
		t.Run(name, func(t *testing.T) {
			w := newWorld(t)
			require.NoError(t, os.Symlink("two", w.path("link")))
			w.job.Include[1] = "link"
			tracker := NewTracker(w.notes)
			tick()
			before := tracker.Survey(context.Background(), w.subject())
			since := func() error {
				after := tracker.Scan(context.Background(), w.subject(), w.sys, new(cuda.Output))
				after.Observe(t.Context(), 0, 0)
				return after.Since(before)
			}
			w.write("one/output.cubin", "")
			require.NoError(t, since())
			tick()
			edit(w)
			assert.ErrorIs(t, since(), ErrEdited)
		})
	}
}

func TestTheClockIsNoticedWhereverCodeGetsItFrom(t *testing.T) {
	for name, change := range map[string]func(w *world){
		"a define":             func(w *world) { w.job.Defines = []string{"T=__TIME__"} },
		"a define of the host": func(w *world) { w.job.Options = []string{"-Xcompiler", "-O2,-DT=__TIME__"} },
		"a template's name":    func(w *world) { w.job.Names = []string{"k<__TIME__[7]>"} },
		"a system header":      func(w *world) { w.write("sys/std1.h", "#define T __DATE__") },
	} {
		w := newWorld(t)
		w.job.Headers = map[string][]byte{"uses.h": []byte("auto t = T;")}
		w.job.Forced = append(w.job.Forced, "uses.h")
		change(w)
		assert.NotEmpty(t, w.tracker().Scan(context.Background(), w.subject(), w.sys, new(cuda.Output)).ClockIn, name)
	}
}

func TestAFileThatWasReadAndCannotBeExplainedMakesTheScanIncomplete(t *testing.T) {
	w := newWorld(t)
	scan := w.tracker().Scan(context.Background(), w.subject(), w.sys, &cuda.Output{Read: []string{"two/a.h", "one/unrelated.txt"}})
	assert.Contains(t, scan.Incomplete, "one/unrelated.txt")
}

func TestAHeaderThatAppearsAfterItsDirectoryWasListedIsAnEdit(t *testing.T) {
	w := newWorld(t)
	scan := NewTracker(w.notes).Scan(t.Context(), w.subject(), w.sys, new(cuda.Output))
	require.True(t, scan.snapshot.listings[w.path("one")].lacks("std59.h"))
	require.NotContains(t, scan.snapshot.stamps, w.path("one/std59.h"), "it was not asked for by name")
	w.write("one/output.cubin", "")
	require.NoError(t, scan.Unchanged())
	w.write("one/std59.h", "")
	assert.ErrorIs(t, scan.Unchanged(), ErrEdited)
}

func TestAPredictionIsVouchedForUnlessItMayHaveOverlookedSomething(t *testing.T) {
	for name, test := range map[string]struct {
		system, user       string
		inPlace, whenMoved bool
	}{
		"nothing special":             {inPlace: true, whenMoved: true},
		"a site's macro for the path": {system: "#define WHERE sizeof(__FILE__)", user: "int n = WHERE;", inPlace: true},
		"the same, unused":            {system: "#define WHERE sizeof(__FILE__)", inPlace: true, whenMoved: true},
		"a pragma that names a file":  {user: `#pragma GCC dependency "f"`},
		"a clock in pieces":           {system: "#define BUILTIN(x) __##x##__", user: "auto t = BUILTIN(TIME);"},
	} {
		w := newWorld(t)
		w.write("sys/std1.h", test.system)
		w.write("two/a.h", test.user)
		user, system := w.observe(w.tracker())
		for source, want := range map[string]bool{"src/k.cu": test.inPlace, "elsewhere/k.cu": test.whenMoved} {
			pr := Prediction{Key: wire.Digest{source[0]}, User: user.Recipe, System: system.Recipe}
			pr.Paths = func() []string { return []string{source, "two/a.h", "two/lib/b.h"} }
			assert.Equal(t, want, w.tracker().Vouch(t.Context(), pr, w.subject(), w.sys), "%s, from %s", name, source)
		}
	}
}

func TestASurveyCountsTheHeadersThatItNamesButDoesNotFollow(t *testing.T) {
	w := newWorld(t)
	var many strings.Builder
	for i := range 100 {
		fmt.Fprintf(&many, "#include <h%d.h>\n", i)
		w.write(fmt.Sprintf("two/h%d.h", i), "#include <deep.h>\n")
	}
	w.write("two/a.h", many.String())
	tracker := w.tracker()
	before := tracker.Survey(t.Context(), w.subject()).Digest()
	w.observe(tracker)
	assert.Equal(t, before, tracker.Survey(t.Context(), w.subject()).Digest(), "what a process has parsed plays no part")
	w.write("two/h99.h", "// edited\n")
	assert.NotEqual(t, before, tracker.Survey(t.Context(), w.subject()).Digest())
}
