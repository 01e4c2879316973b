package workers

import (
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"
)

func TestAFileInMemoryCountsAsFarAsItIsFilled(t *testing.T) {
	before := keptMemory()
	fd, err := unix.MemfdCreate("header", unix.MFD_CLOEXEC)
	require.NoError(t, err)
	defer unix.Close(fd)
	require.NoError(t, unix.Ftruncate(fd, 64<<20))
	_, err = unix.Write(fd, make([]byte, 8<<20))
	require.NoError(t, err)
	assert.Equal(t, before+8<<20, keptMemory())
}
