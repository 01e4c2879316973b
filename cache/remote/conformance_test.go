package remote

import (
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/kernelc/kernelc/cache"
	"github.com/kernelc/kernelc/cache/badger"
	"github.com/kernelc/kernelc/cache/storetest"
	"github.com/kernelc/kernelc/internal/testkit/stores"
)

func TestAClientOfTheHandlerKeepsThePromisesOfAStore(t *testing.T) {
	storetest.Run(t, func(t *testing.T) cache.Store {
		store, err := badger.Open(badger.Config{Dir: t.TempDir()})
		require.NoError(t, err)
		t.Cleanup(func() { require.NoError(t, store.Close()) })
		return newClient(t, newServer(t, HandlerConfig{Store: store}).URL, writerToken)
	})
}

func TestAClientOfNginxKeepsThePromisesOfAStore(t *testing.T) {
	storetest.Run(t, func(t *testing.T) cache.Store {
		// The wrapper hides Lock, since nginx has no leases.
		return struct{ cache.Store }{newClient(t, startNginx(t).URL, stores.ReadWriteToken)}
	})
}
