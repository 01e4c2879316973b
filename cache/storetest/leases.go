package storetest

import (
	"fmt"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/kernelc/kernelc/cache"
)

func take(t *testing.T, l cache.Leaser, holder string, ttl time.Duration) cache.Lease {
	t.Helper()
	held, err := l.TakeLease(t.Context(), Key("k"), cache.Lease{Holder: holder, Process: "1@" + holder, TTL: ttl})
	assert.NoError(t, err)
	return held
}

func oneHolder(t *testing.T, _ cache.Store, l cache.Leaser) {
	var granted atomic.Int32
	var rivals sync.WaitGroup
	for i := range 8 {
		rivals.Go(func() {
			if name := fmt.Sprint("rival", i); take(t, l, name, time.Hour).Holder == name {
				granted.Add(1)
			}
		})
	}
	rivals.Wait()
	require.EqualValues(t, 1, granted.Load())
}

func onlyHolderReleases(t *testing.T, _ cache.Store, l cache.Leaser) {
	require.NoError(t, l.ReleaseLease(t.Context(), Key("k"), "nobody"))
	take(t, l, "a", time.Hour)
	require.NoError(t, l.ReleaseLease(t.Context(), Key("k"), "b"))
	held := take(t, l, "b", time.Minute)
	require.Equal(t, cache.Lease{Holder: "a", Process: "1@a", TTL: time.Hour, Idle: held.Idle}, held)

	require.NoError(t, l.ReleaseLease(t.Context(), Key("k"), "a"))
	require.Equal(t, "b", take(t, l, "b", time.Hour).Holder)
}

func leaseRunsOut(t *testing.T, _ cache.Store, l cache.Leaser) {
	take(t, l, "a", time.Hour)
	time.Sleep(100 * time.Millisecond)
	require.GreaterOrEqual(t, take(t, l, "b", time.Hour).Idle, 50*time.Millisecond)

	// The renewal's TTL is the one that counts.
	require.Equal(t, "a", take(t, l, "a", 50*time.Millisecond).Holder)
	require.Eventually(t, func() bool { return take(t, l, "b", time.Hour).Holder == "b" }, time.Minute, 20*time.Millisecond)
	require.Equal(t, "b", take(t, l, "a", time.Hour).Holder)
}
