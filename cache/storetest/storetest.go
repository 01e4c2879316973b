// Package storetest checks that a [cache.Store] keeps the promises of that
// interface, and those of [cache.Locker] and [cache.Leaser] if it is one:
//
//	func TestMyStore(t *testing.T) {
//		storetest.Run(t, func(t *testing.T) cache.Store { return mystore.New(t.TempDir()) })
//	}
//
// Later releases may check more, but only what those interfaces promise.
package storetest

import (
	"bytes"
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"math/rand/v2"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/kernelc/kernelc/cache"
)

// Key returns a key that depends only on name.
func Key(name string) cache.Key { return sha256.Sum256([]byte(name)) }

// Data returns size incompressible bytes that depend only on name.
func Data(name string, size int) []byte {
	data := make([]byte, size)
	_, _ = rand.NewChaCha8(Key(name)).Read(data) // It never fails.
	return data
}

// Run tests the stores that open returns. Each must be empty, have room for
// 16 MiB, and show a Put to the Gets that follow it.
func Run(t *testing.T, open func(*testing.T) cache.Store) {
	for _, test := range []struct {
		name string
		run  func(*testing.T, cache.Store)
	}{
		{"AbsentKeyIsNotFound", absentKey},
		{"RecordsOfAnySizeComeBack", roundTrip},
		{"PutReplaces", replace},
		{"KeysThatDifferInOneBitAreDistinct", nearKeys},
		{"CallersOwnTheirSlices", ownership},
		{"EndedContextIsAnErrorAndNoMiss", endedContext},
		{"ReadersNeverSeePartOfAPut", atomicity},
		{"LockExcludes", ifItHas("locks", lockExcludes)},
		{"LocksOfOtherKeysAreFree", ifItHas("locks", independentLocks)},
		{"WaitForALockEndsWithItsContext", ifItHas("locks", cancelledWait)},
		{"SecondUnlockDoesNothing", ifItHas("locks", unlockTwice)},
		{"ALeaseHasOneHolder", ifItHas("leases", oneHolder)},
		{"OnlyItsHolderReleasesALease", ifItHas("leases", onlyHolderReleases)},
		{"ALeaseRunsOut", ifItHas("leases", leaseRunsOut)},
	} {
		t.Run(test.name, func(t *testing.T) { test.run(t, open(t)) })
	}
}

func requireHolds(t *testing.T, s cache.Store, key cache.Key, want []byte) {
	t.Helper()
	got, err := s.Get(t.Context(), key)
	require.NoError(t, err)
	require.True(t, bytes.Equal(want, got), "put %d bytes and got %d others", len(want), len(got))
}

func absentKey(t *testing.T, s cache.Store) {
	_, err := s.Get(t.Context(), Key("a"))
	require.ErrorIs(t, err, cache.ErrNotFound)
	require.NoError(t, s.Put(t.Context(), Key("b"), []byte("b")))
	_, err = s.Get(t.Context(), Key("a"))
	require.ErrorIs(t, err, cache.ErrNotFound)
}

func roundTrip(t *testing.T, s cache.Store) {
	for _, size := range []int{0, 1, 4096, 1<<20 + 1, 5 << 20} {
		name := fmt.Sprint(size)
		require.NoError(t, s.Put(t.Context(), Key(name), Data(name, size)))
		requireHolds(t, s, Key(name), Data(name, size))
	}
}

func replace(t *testing.T, s cache.Store) {
	for _, text := range []string{"first", "the second is longer", "3"} {
		require.NoError(t, s.Put(t.Context(), Key("k"), []byte(text)))
		requireHolds(t, s, Key("k"), []byte(text))
	}
}

func nearKeys(t *testing.T, s cache.Store) {
	keys := []cache.Key{{}, {0: 1}, {0: 0x80}, {16: 1}, {31: 1}}
	for _, key := range keys {
		require.NoError(t, s.Put(t.Context(), key, key[:]))
	}
	for _, key := range keys {
		requireHolds(t, s, key, key[:])
	}
}

func ownership(t *testing.T, s cache.Store) {
	data := Data("k", 100)
	require.NoError(t, s.Put(t.Context(), Key("k"), data))
	clear(data)
	got, err := s.Get(t.Context(), Key("k"))
	require.NoError(t, err)
	clear(got)
	requireHolds(t, s, Key("k"), Data("k", 100))
}

func endedContext(t *testing.T, s cache.Store) {
	ctx, cancel := context.WithCancel(t.Context())
	cancel()
	_, err := s.Get(ctx, Key("k"))
	require.ErrorIs(t, err, context.Canceled)
	require.ErrorIs(t, s.Put(ctx, Key("k"), []byte("too late")), context.Canceled)
	require.NoError(t, s.Put(t.Context(), Key("k"), []byte("still usable")))
	requireHolds(t, s, Key("k"), []byte("still usable"))
}

func atomicity(t *testing.T, s cache.Store) {
	// Each version can be recognised from its first byte.
	version := func(n byte) []byte { return bytes.Repeat([]byte{n}, 1000+int(n)*20_000) }
	require.NoError(t, s.Put(t.Context(), Key("k"), version(0)))
	var workers sync.WaitGroup
	for n := range byte(6) {
		workers.Go(func() {
			for range 15 {
				assert.NoError(t, s.Put(t.Context(), Key("k"), version(n)))
				got, err := s.Get(t.Context(), Key("k"))
				if assert.NoError(t, err) && assert.NotEmpty(t, got) {
					assert.True(t, bytes.Equal(version(got[0]), got), "got a mixture")
				}
			}
		})
	}
	workers.Wait()
}

// ifItHas skips a test for a store that lacks the optional interface I.
func ifItHas[I any](what string, test func(*testing.T, cache.Store, I)) func(*testing.T, cache.Store) {
	return func(t *testing.T, s cache.Store) {
		if optional, ok := s.(I); ok {
			test(t, s, optional)
		} else {
			t.Skip("the store has no " + what)
		}
	}
}

func lockExcludes(t *testing.T, s cache.Store, l cache.Locker) {
	var made atomic.Int32
	var workers sync.WaitGroup
	for range 8 {
		workers.Go(func() {
			unlock, err := l.Lock(t.Context(), Key("k"))
			if !assert.NoError(t, err) {
				return
			}
			defer unlock()
			if _, err := s.Get(t.Context(), Key("k")); errors.Is(err, cache.ErrNotFound) {
				made.Add(1)
				time.Sleep(20 * time.Millisecond)
				assert.NoError(t, s.Put(t.Context(), Key("k"), []byte("made")))
			}
		})
	}
	workers.Wait()
	require.EqualValues(t, 1, made.Load())
}

func independentLocks(t *testing.T, _ cache.Store, l cache.Locker) {
	ctx, cancel := context.WithTimeout(t.Context(), 20*time.Second)
	defer cancel()
	for _, name := range []string{"a", "b"} {
		unlock, err := l.Lock(ctx, Key(name))
		require.NoError(t, err)
		t.Cleanup(unlock)
	}
}

func requireHeld(t *testing.T, l cache.Locker, key cache.Key) {
	t.Helper()
	ctx, cancel := context.WithTimeout(t.Context(), 100*time.Millisecond)
	defer cancel()
	_, err := l.Lock(ctx, key)
	require.ErrorIs(t, err, context.DeadlineExceeded)
}

func cancelledWait(t *testing.T, _ cache.Store, l cache.Locker) {
	ctx, cancel := context.WithCancel(t.Context())
	unlock, err := l.Lock(ctx, Key("k"))
	cancel() // The lock outlives the context that took it.
	require.NoError(t, err)
	requireHeld(t, l, Key("k"))
	unlock()

	unlock, err = l.Lock(t.Context(), Key("k"))
	require.NoError(t, err)
	unlock()
}

func unlockTwice(t *testing.T, _ cache.Store, l cache.Locker) {
	first, err := l.Lock(t.Context(), Key("k"))
	require.NoError(t, err)
	first()
	second, err := l.Lock(t.Context(), Key("k"))
	require.NoError(t, err)
	defer second()
	first()
	requireHeld(t, l, Key("k"))
}
