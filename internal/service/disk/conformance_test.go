package disk

import (
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/kernelc/kernelc/cache"
	"github.com/kernelc/kernelc/cache/storetest"
)

func TestItKeepsThePromisesOfAStore(t *testing.T) {
	storetest.Run(t, func(t *testing.T) cache.Store { return open(t, Config{Dir: t.TempDir(), Worker: true}) })
}

func TestPutRepairsDamageAndLeavesANewerFormatAlone(t *testing.T) {
	inBothPlaces(t, func(t *testing.T, worker bool) {
		s, ctx := open(t, Config{Dir: t.TempDir(), Worker: worker}), t.Context()
		plant(t, s, keyOf(1), cache.Seal(keyOf(1), []byte("cubin"))[:50])
		plant(t, s, keyOf(2), []byte("KCRD\x02\x00\xfd\xff"))
		_, err := s.Get(ctx, keyOf(1))
		require.ErrorIs(t, err, cache.ErrDamaged)

		put(t, s, 1, 10)
		put(t, s, 2, 10)
		_, err = s.Get(ctx, keyOf(1))
		assert.NoError(t, err)
		_, err = s.Get(ctx, keyOf(2))
		assert.ErrorIs(t, err, cache.ErrNewerFormat)
	})
}
