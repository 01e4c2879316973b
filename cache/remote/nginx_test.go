package remote

import (
	"io/fs"
	"os"
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/kernelc/kernelc/cache"
	"github.com/kernelc/kernelc/internal/testkit/stores"
	"github.com/kernelc/kernelc/internal/testkit/testenv"
)

func startNginx(t *testing.T) *stores.Nginx {
	t.Helper()
	path, err := stores.FindNginx()
	if err != nil {
		testenv.Missing(t, "nginx")
	}
	s, err := stores.StartNginx(path, t.TempDir())
	require.NoError(t, err)
	t.Cleanup(s.Kill)
	return s
}

func TestNginxServesWithoutLeases(t *testing.T) {
	s, ctx, key := startNginx(t), t.Context(), keyOf("k")
	writer, reader := newClient(t, s.URL, stores.ReadWriteToken), newClient(t, s.URL, stores.ReadOnlyToken)
	for _, c := range []*Client{writer, reader} {
		unlock, err := c.Lock(ctx, key)
		require.NoError(t, err)
		defer unlock()
	}
	require.NoError(t, writer.Put(ctx, key, []byte("cubin")))
	assert.ErrorIs(t, reader.Put(ctx, key, []byte("other")), fs.ErrPermission)

	got, err := reader.Get(ctx, key)
	require.NoError(t, err)
	assert.Equal(t, "cubin", string(got))
	_, err = newClient(t, s.URL, "wrong").Get(ctx, key)
	assert.ErrorContains(t, err, "refused the token")
}

func TestTheClientCatchesDamageThatNginxCannot(t *testing.T) {
	s, ctx, key := startNginx(t), t.Context(), keyOf("k")
	c := newClient(t, s.URL, stores.ReadWriteToken)
	require.NoError(t, c.Put(ctx, key, []byte("cubin")))
	require.NoError(t, os.Truncate(filepath.Join(s.Root, recordPath(key)), 20))

	_, err := c.Get(ctx, key)
	require.ErrorIs(t, err, cache.ErrDamaged)
	require.NoError(t, c.Put(ctx, key, []byte("cubin")))
	_, err = c.Get(ctx, key)
	assert.NoError(t, err)
}

func TestTheManualShowsTheTestedNginxConfiguration(t *testing.T) {
	manual, err := os.ReadFile(filepath.Join(testenv.Root(), "docs", "kernelcd.md"))
	require.NoError(t, err)
	assert.Contains(t, string(manual), stores.NginxRights)
	assert.Contains(t, string(manual), stores.NginxLocation)
}
