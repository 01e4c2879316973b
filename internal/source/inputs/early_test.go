package inputs

import (
	"cmp"
	"fmt"
	"os"
	"slices"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/kernelc/kernelc/cuda"
	"github.com/kernelc/kernelc/internal/base/wire"
)

// traced returns what NVRTC would be seen to do in a world.
func (w *world) traced() *cuda.Output {
	out := &cuda.Output{Read: []string{"two/a.h", "two/lib/b.h", w.path("sys/runtime.h")}}
	for i := range 60 {
		out.Read = append(out.Read, w.path(fmt.Sprintf("sys/std%d.h", i)))
	}
	out.Tried = append(slices.Clone(out.Read), "src/a.h", "one/a.h", "one/maybe.h", "two/maybe.h")
	return out
}

// early is one compile of a new variant. during runs once the guess has been followed.
func (w *world) early(t *Tracker, define string, out *cuda.Output, during func()) (scan *Scan, guessed bool) {
	job := *w.job
	job.Defines = []string{define}
	w.job = &job
	e := t.Begin(w.t.Context(), w.subject(), w.sys)
	defer e.Close()
	<-e.walked
	during()
	scan = e.Finish(w.t.Context(), out)
	return scan, e.walker != nil && scan.user == e.walker.user
}

func TestAnEarlyScanFindsWhatALateOneDoes(t *testing.T) {
	for name, change := range map[string]func(w *world){
		"an edit":                        func(w *world) { w.write("two/a.h", "#if __has_include(<other.h>)\n#endif\n") },
		"an edit of the system's":        func(w *world) { w.write("sys/std7.h", "x") },
		"a file that is tested for":      func(w *world) { w.write("two/maybe.h", "") },
		"a shadow that a listing denied": func(w *world) { w.write("one/std59.h", "") },
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			w := newWorld(t)
			tracker := w.tracker()
			compile := func(define string, out *cuda.Output, wantGuessed bool) Observation {
				early, guessed := w.early(tracker, define, out, func() {})
				assert.Equal(t, wantGuessed, guessed)
				late := w.tracker().Scan(t.Context(), w.subject(), w.sys, out)
				var user, system Observation
				for _, embedded := range []Embedded{EmbeddedPaths, 0} {
					user, system = early.Observe(t.Context(), embedded, 0)
					wantUser, wantSystem := late.Observe(t.Context(), embedded, 0)
					assert.Equal(t, [2]Observation{wantUser, wantSystem}, [2]Observation{user, system})
				}
				assert.Equal(t, late.ClockIn, early.ClockIn)
				assert.Equal(t, late.Incomplete, early.Incomplete)
				require.NoError(t, early.Unchanged())
				return Observation{Recipe: user.Recipe, Sum: wire.Digest(slices.Concat(user.Sum[:16], system.Sum[:16]))}
			}
			first := compile("V=1", w.traced(), false)
			assert.Equal(t, first, compile("V=2", w.traced(), true))
			assert.Equal(t, first, compile("V=3", w.traced(), true))
			compile(`V=_Pragma("once") once`, w.traced(), true)
			tick()
			change(w)
			assert.NotEqual(t, first, compile("V=4", w.traced(), true))

			other := w.traced()
			other.Tried = append(other.Tried, "one/new.h")
			compile("V=5", other, false)
			compile("V=6", other, true)
		})

		t.Run(name+" during the compile", func(t *testing.T) {
			t.Parallel()
			w := newWorld(t)
			tracker := w.tracker()
			w.early(tracker, "V=1", w.traced(), func() {})
			w.early(tracker, "V=2", w.traced(), func() {})
			scan, guessed := w.early(tracker, "V=3", w.traced(), func() { tick(); change(w) })
			require.True(t, guessed)
			assert.ErrorIs(t, scan.Unchanged(), ErrEdited)
		})
	}
}

// judged returns what keeps the next variant from being stored.
func (w *world) judged(t *Tracker, during func()) error {
	tick()
	before := t.Survey(w.t.Context(), w.subject())
	before.snapshot.taken = time.Now()
	after, _ := w.early(t, "V=1", w.traced(), during)
	return cmp.Or(after.Since(before), after.Unchanged())
}

func TestANewFileBetweenTwoVariantsIsNoEdit(t *testing.T) {
	w := newWorld(t)
	tracker, unpacked := w.tracker(), time.Now().Add(-time.Hour)
	require.NoError(t, os.Chtimes(w.path("two"), unpacked, unpacked))
	for i := range 5 {
		if i == 3 {
			w.write("two/README", "")
		}
		require.NoError(t, w.judged(tracker, func() {}), i)
	}
}

func TestAnEarlyScanNoticesADirectoryThatWasSwappedAndPutBack(t *testing.T) {
	w := newWorld(t)
	w.job.Source = []byte("#include \"a.h\"\n#define B <lib/b.h>\n#include B\n")
	w.write("src/k.cu", string(w.job.Source))
	tracker := w.tracker()
	require.NoError(t, w.judged(tracker, func() {}))
	assert.ErrorIs(t, w.judged(tracker, func() {
		tick()
		require.NoError(t, os.Rename(w.path("two/lib"), w.path("away")))
		require.NoError(t, os.Rename(w.path("away"), w.path("two/lib")))
		w.write("two/lib/stamp", "")
	}), ErrEdited)
}

func TestOnlyTheVariantThatNamesTheClockHasIt(t *testing.T) {
	w := newWorld(t)
	w.write("two/a.h", "auto v = V;")
	tracker := w.tracker()
	for _, define := range []string{"V=1", "V=2", "V=__DATE__", "V=3"} {
		scan, _ := w.early(tracker, define, w.traced(), func() {})
		assert.Equal(t, define == "V=__DATE__", scan.ClockIn != "", define)
	}
}

// A change here needs a new version in guessKey.
func TestAGuessKeepsItsBytes(t *testing.T) {
	stored, err := os.ReadFile("testdata/seen.v1")
	require.NoError(t, err)
	job := &cuda.Job{Dir: "/work", File: "/new/k.cu"}
	want := &cuda.Output{Read: []string{"/a.h", "/work/c"}, Tried: []string{"/new/b"}, Includes: []cuda.Include{{From: "m.h", InMemory: true, Name: "a.h", Next: true}}}
	got := new(cuda.Output)
	require.NoError(t, wire.DecodePacked(stored, codeSeen(job, got)))
	assert.Equal(t, want, got)
	assert.Equal(t, stored, wire.Pack(wire.Encode(0, codeSeen(job, want))))
}
