package inputs

import (
	"crypto/sha256"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func TestALargeFileIsReadOnceForANodeUntilItChanges(t *testing.T) {
	w := newWorld(t)
	isRead := func(tracker *Tracker, content string) bool {
		sum, err := tracker.FileSum(t.Context(), w.path("x.npy"))
		require.NoError(t, err)
		assert.Equal(t, sha256.Sum256([]byte(content)), sum)
		return tracker.files.Len() > 0
	}
	w.write("x.npy", "one")
	assert.True(t, isRead(NewTracker(w.notes), "one"))
	assert.True(t, isRead(w.tracker(), "one"), "the status of a new file is not to be trusted")
	assert.False(t, isRead(w.tracker(), "one"))
	w.write("x.npy", "other")
	assert.True(t, isRead(w.tracker(), "other"))
}
