package remote

import (
	"context"
	"errors"
	"net/http"
	"time"

	"github.com/kernelc/kernelc/cache"
	"github.com/kernelc/kernelc/internal/base/handover"
	"github.com/kernelc/kernelc/internal/service/lease"
)

// Lock takes the lease on key, and renews it until unlock is called. It waits
// as long as another holder keeps renewing, and logs who that is.
//
// Lock returns without the lease if that holder has been silent for LockWait,
// if the server has no leases, or if the token is read-only.
func (c *Client) Lock(ctx context.Context, key cache.Key) (unlock func(), err error) {
	// Only new leases are spared. Those that are held must still be renewed and released.
	if _, err := c.leaseOutage.check(); err != nil {
		handover.Report(ctx, false)
		return func() {}, nil
	}
	return c.locker.Lock(ctx, key)
}

// serverLeases is the lease.Source of a Client.
type serverLeases struct{ *Client }

// Take leaves it to the server to choose the TTL and the wait.
func (c serverLeases) Take(ctx context.Context, key cache.Key, want cache.Lease, _ time.Duration) (cache.Lease, error) {
	last := c.leaseOutage.Load()
	reply, err := c.do(ctx, request{method: http.MethodPost, path: leasePath(key), holder: want.Holder})
	if err != nil {
		return cache.Lease{}, err
	}
	ttl, hasTTL := getDuration(reply.header, headerTTL)
	if hasTTL && reply.status == http.StatusOK {
		c.leaseOutage.end(last)
		want.TTL = ttl
		return want, nil
	}
	if idle, ok := getDuration(reply.header, headerIdle); ok && reply.status == http.StatusConflict {
		return cache.Lease{Process: reply.header.Get(headerProcess), Idle: idle, TTL: ttl}, nil
	}
	c.locker.Log.DebugContext(ctx, "the remote cache grants no lease", "url", c.shown, "status", reply.status)
	if reply.storeIsDown() {
		return cache.Lease{}, lease.ErrNone
	}
	return cache.Lease{}, c.leaseOutage.begin(lease.ErrNone, reply.outage())
}

func (c serverLeases) Release(ctx context.Context, key cache.Key, holder string) error {
	// After a stall the lease is left to run out. That saves a second wait, and keeps
	// others from compiling while a replica finishes the upload.
	for _, b := range []*breaker{&c.uploadOutage, &c.leaseOutage} {
		if _, err := b.check(); errors.Is(err, errNoProgress) {
			return err
		}
	}
	_, err := c.do(ctx, request{method: http.MethodDelete, path: leasePath(key), holder: holder})
	return err
}
