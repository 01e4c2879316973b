package memory

import (
	"syscall"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/kernelc/kernelc/cache"
	"github.com/kernelc/kernelc/cache/storetest"
	"github.com/kernelc/kernelc/internal/service/disk"
)

func TestConformance(t *testing.T) {
	storetest.Run(t, func(*testing.T) cache.Store { return New(0) })
}

func TestTheLeastRecentlyUsedRecordGivesWay(t *testing.T) {
	s := New(25)
	for _, name := range []string{"a", "b", "b"} {
		require.NoError(t, s.Put(t.Context(), storetest.Key(name), make([]byte, 10)))
	}
	_, err := s.Get(t.Context(), storetest.Key("a"))
	require.NoError(t, err)
	require.NoError(t, s.Put(t.Context(), storetest.Key("c"), make([]byte, 10)))
	assert.ErrorIs(t, s.Put(t.Context(), storetest.Key("d"), make([]byte, 26)), syscall.EFBIG)

	_, err = s.Get(t.Context(), storetest.Key("b"))
	assert.ErrorIs(t, err, cache.ErrNotFound)
	assert.Equal(t, disk.Usage{Entries: 2, Size: 20, Evicted: 1}, s.Usage())
}
