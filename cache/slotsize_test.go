package cache

import (
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"
)

func TestTheCapFollowsWhatCompilesUse(t *testing.T) {
	t.Parallel()
	dir := t.TempDir()
	onNode := func() *Slots { // of 64 cores and 12 GiB
		s := NewSlots(SlotsConfig{Path: dir, Count: 24})
		s.setup.Do(s.prepare)
		s.memory = 12 << 30
		return s
	}
	ours, theirs := onNode(), onNode()
	assert.Equal(t, 12, theirs.Count())
	ours.Used(100 << 20)
	assert.Equal(t, 24, theirs.Count())
	ours.Used(4 << 30)
	ours.Used(100 << 20)
	require.Equal(t, 2, theirs.Count())

	for range 2 {
		release, err := ours.Acquire(soon(t))
		require.NoError(t, err)
		defer release()
	}
	_, err := theirs.Acquire(within(t, 100*time.Millisecond))
	require.Error(t, err)

	old := unix.NsecToTimeval(time.Now().Add(-2 * peakLife).UnixNano())
	require.NoError(t, unix.Lutimes(ours.peakPath(), []unix.Timeval{old, old}))
	assert.Equal(t, 12, theirs.Count())
	release, err := theirs.Acquire(soon(t))
	require.NoError(t, err)
	release()
}
