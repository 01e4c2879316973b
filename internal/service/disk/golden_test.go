package disk

import (
	"archive/zip"
	"os"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/kernelc/kernelc/cache"
)

// The directory was written by Badger 4.9.6. An upgrade that cannot open it needs a migration.
func TestADirectoryOfVersion1OpensWhole(t *testing.T) {
	inBothPlaces(t, func(t *testing.T, worker bool) {
		archive, err := zip.OpenReader("testdata/v1.zip")
		require.NoError(t, err)
		defer archive.Close()
		dir := t.TempDir()
		require.NoError(t, os.CopyFS(dir, archive))

		s := open(t, Config{Dir: dir, Worker: worker})
		assert.EqualValues(t, 3, s.Usage().Entries)
		for key, want := range map[cache.Key]string{{1}: "a cubin", {2}: "", {3}: strings.Repeat("in the value log ", 256)} {
			got, err := s.Get(t.Context(), key)
			require.NoError(t, err)
			assert.Equal(t, want, string(got))
		}
	})
}
