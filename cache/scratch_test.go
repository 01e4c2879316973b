package cache

import (
	"errors"
	"io"
	"io/fs"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func scratch(size int) *io.SectionReader {
	return io.NewSectionReader(strings.NewReader(strings.Repeat("s", size)), 0, int64(size))
}

func TestScratchFilesCountAndGoBeforeAnyRecord(t *testing.T) {
	t.Parallel()
	const limit = 1 << 20
	d := NewDir(DirConfig{Path: t.TempDir(), MaxSize: limit})
	put(t, d, 0)
	require.NoError(t, d.PutScratch(t.Context(), key(1), scratch(limit/5)))
	requireMiss(t, d, 1, ErrNotFound)
	first, err := d.OpenScratch(t.Context(), key(1))
	require.NoError(t, err)
	defer first.Close()
	assert.Greater(t, usage(t, d).Size, int64(limit/5))

	for i := range 10 {
		require.NoError(t, d.PutScratch(t.Context(), key(2+i), scratch(limit/5)))
	}
	assert.LessOrEqual(t, usage(t, d).Size, int64(limit))
	requireHit(t, d, 0)
	_, err = d.OpenScratch(t.Context(), key(1))
	require.ErrorIs(t, err, fs.ErrNotExist)
	data, err := io.ReadAll(first)
	require.NoError(t, err)
	assert.Len(t, data, limit/5)

	require.ErrorIs(t, d.PutScratch(t.Context(), key(1), scratch(limit/3)), ErrTooLarge)
}

func TestScratchFilesNeverCrossANetwork(t *testing.T) {
	t.Parallel()
	d := NewDir(DirConfig{Path: t.TempDir()})
	require.NoError(t, d.PutScratch(t.Context(), key(1), scratch(10)))
	pretendNFS(d.sys, d.cfg.Path)
	_, err := d.OpenScratch(t.Context(), key(1))
	require.ErrorIs(t, err, errors.ErrUnsupported)
	require.ErrorIs(t, d.PutScratch(t.Context(), key(2), scratch(10)), errors.ErrUnsupported)
}
