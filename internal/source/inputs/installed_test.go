package inputs

import (
	"errors"
	"os"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func TestAnyChangeToWhatACallLookedAtIsNoticed(t *testing.T) {
	for name, c := range map[string]struct {
		change  func(w *world)
		noticed bool
	}{
		"a file goes":        {func(w *world) { require.NoError(t, os.Remove(w.path("two/a.h"))) }, true},
		"a file comes":       {func(w *world) { w.write("one/a.h", "") }, true},
		"a file changes":     {func(w *world) { w.write("two/a.h", "") }, true},
		"other files change": {func(w *world) { w.write("one/b.h", ""); w.write("output", "") }, false},
	} {
		w := newWorld(t)
		tried := []string{w.dir, w.path("one"), w.path("one/a.h"), w.path("two/a.h")}
		tracker := NewTracker(w.notes)
		assert.Nil(t, tracker.Installed(w.job, tried), "the files are new")

		tracker.now = func() time.Time { return time.Now().Add(2 * installedAge) }
		files := tracker.Installed(w.job, tried)
		require.NotNil(t, files)
		c.change(w)
		assert.Equal(t, c.noticed, errors.Is(files.Unchanged(), ErrEdited), name)
	}
}
