package inputs

import (
	"os"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/kernelc/kernelc/internal/testkit/testenv"
)

func TestStampingARunEqualsStampingEachPath(t *testing.T) {
	dir := t.TempDir()
	t.Chdir(dir)
	testenv.WriteFile(t, "d/file", "text")
	testenv.WriteFile(t, "d/sub/file", "other text")
	require.NoError(t, os.Symlink("d/sub", "link"))
	require.NoError(t, os.Symlink("loop", "d/loop"))
	require.NoError(t, os.Symlink("file", "d/alias"))

	var paths []string
	for _, parent := range []string{"", "d/", dir + "/d/", "link/../", "absent/", "d/file/", "d/loop/", "d//"} {
		for _, name := range []string{"", "file", "alias", "absent", "loop", "sub", ".", "..", "sub/file"} {
			paths = append(paths, parent+name)
		}
	}
	stamps := make([]Stamp, len(paths))
	stampEach(paths, stamps, 0)
	for i, path := range paths {
		assert.Equal(t, StampOf(path), stamps[i], path)
	}
}
