package badger_test

import (
	"fmt"
	"os"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/kernelc/kernelc/cache"
	"github.com/kernelc/kernelc/cache/badger"
	"github.com/kernelc/kernelc/cache/storetest"
)

func open(t *testing.T, dir string) *badger.Store {
	s, err := badger.Open(badger.Config{Dir: dir})
	require.NoError(t, err)
	t.Cleanup(func() { require.NoError(t, s.Close()) })
	return s
}

func TestItKeepsThePromisesOfAStore(t *testing.T) {
	storetest.Run(t, func(t *testing.T) cache.Store { return open(t, t.TempDir()) })
}

func TestASecondOpenGetsAHeldError(t *testing.T) {
	dir := t.TempDir()
	open(t, dir)
	_, err := badger.Open(badger.Config{Dir: dir})
	var held *badger.HeldError
	require.ErrorAs(t, err, &held)
	assert.ErrorContains(t, held, fmt.Sprintf("%s is held by process %d ", dir, os.Getpid()))
}
