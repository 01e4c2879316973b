package lease

import (
	"context"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/kernelc/kernelc/cache"
	"github.com/kernelc/kernelc/internal/base/handover"
)

// A script is a Source that shows some leases of others, and then grants one.
type script struct {
	others  []cache.Lease
	granted bool
}

func (s *script) Take(_ context.Context, _ cache.Key, want cache.Lease, _ time.Duration) (cache.Lease, error) {
	if len(s.others) == 0 {
		s.granted = true
		return want, nil
	}
	next := s.others[0]
	s.others = s.others[1:]
	return next, nil
}

func (*script) Release(context.Context, cache.Key, string) error { return nil }

func TestWaitersDoNotTakeTurnsAfterALiveHolder(t *testing.T) {
	alive := cache.Lease{Process: "1@a", TTL: 10 * time.Second, Idle: time.Second}
	dead := cache.Lease{Process: "1@a", TTL: 10 * time.Second, Idle: 9 * time.Second}
	next := cache.Lease{Process: "2@b", TTL: 10 * time.Second}
	for name, c := range map[string]struct {
		others             []cache.Lease
		observed, waitsOut bool
	}{
		"the holder gave way to a waiter":      {[]cache.Lease{alive, next, next}, true, false},
		"the holder is still at work":          {[]cache.Lease{alive, alive}, true, true},
		"the holder died":                      {[]cache.Lease{alive, dead, next, next}, true, true},
		"the server does not say for how long": {[]cache.Lease{{Process: "1@a"}, {Process: "2@b"}}, true, true},
		"the caller wants the lock itself":     {[]cache.Lease{alive, next, next}, false, true},
	} {
		source, ctx, released := &script{others: c.others}, t.Context(), func() bool { return true }
		if c.observed {
			ctx, released = handover.Observe(ctx)
		}
		unlock, err := NewLocker(source, "test", 0, nil).Lock(ctx, cache.Key{})
		require.NoError(t, err)
		unlock()
		assert.Equal(t, c.waitsOut, source.granted, name)
		assert.True(t, released(), name)
	}
}
