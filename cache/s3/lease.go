package s3

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"time"

	"github.com/aws/aws-sdk-go-v2/service/s3"

	"github.com/kernelc/kernelc/cache"
	"github.com/kernelc/kernelc/internal/base/backoff"
	"github.com/kernelc/kernelc/internal/base/transfer"
)

// A leaseObject is a lease as it is stored. One that cannot be read has run out.
type leaseObject struct {
	Holder  string `json:"holder"`
	Process string `json:"process"`
	TTL     int64  `json:"ttl_ms"`
	// Renewed is by the writer's clock. It also gives each renewal a new ETag.
	Renewed int64 `json:"renewed_unix_ms"`
}

func encodeLease(l cache.Lease) []byte {
	text, _ := json.Marshal(leaseObject{l.Holder, l.Process, l.TTL.Milliseconds(), time.Now().UnixMilli()}) // strings and numbers always encode
	return text
}

func parseLease(o object) cache.Lease {
	var stored leaseObject
	if json.Unmarshal(o.data, &stored) != nil || stored.Holder == "" {
		return cache.Lease{}
	}
	// The writer's clock is exact but may be wrong. The service's is the same for
	// everyone but counts whole seconds, so it sets the bounds.
	idle := time.Since(time.UnixMilli(stored.Renewed))
	if !o.now.IsZero() && !o.modified.IsZero() {
		age := o.now.Sub(o.modified)
		idle = min(max(idle, age-time.Second), age+time.Second)
	}
	return cache.Lease{Holder: stored.Holder, Process: stored.Process, TTL: time.Duration(stored.TTL) * time.Millisecond, Idle: max(idle, 0)}
}

// TakeLease implements [cache.Leaser] with conditional writes. Where the service
// has none, callers that come at the same moment may all get the lease.
func (s *Store) TakeLease(ctx context.Context, key cache.Key, want cache.Lease) (cache.Lease, error) {
	var retry backoff.Retry
	for tries := 1; ; tries++ {
		write := s3.PutObjectInput{Key: s.leaseName(key)}
		old, err := s.get(ctx, write.Key, nil)
		switch held := parseLease(old); {
		case errors.Is(err, cache.ErrNotFound):
			write.IfNoneMatch = new("*")
		case err != nil:
			return cache.Lease{}, err
		case held.Holder != want.Holder && held.Idle < held.TTL:
			return held, nil
		default:
			write.IfMatch = old.etag
		}

		switch err := s.putIf(ctx, write, encodeLease(want)); {
		case err == nil:
			return want, nil
		case !lostRace(err):
			return cache.Lease{}, err
		case tries == backoff.Attempts:
			// The lease was free at every look, so the service's conditions do not
			// work. Waiting for them would never end, and a second holder only costs work.
			return want, s.put(ctx, s3.PutObjectInput{Key: write.Key}, encodeLease(want))
		case !retry.Wait(ctx, 0):
			return cache.Lease{}, cmp.Or(ctx.Err(), context.DeadlineExceeded)
		}
	}
}

// ReleaseLease implements [cache.Leaser]. Few services can delete on a condition,
// so a lease that runs out during the call may take its successor with it.
func (s *Store) ReleaseLease(ctx context.Context, key cache.Key, holder string) error {
	name := s.leaseName(key)
	return s.guard.Do(ctx, func(ctx context.Context) error {
		// Each attempt looks again, since a deletion whose answer was lost may have let another in.
		var old object
		err := attempt(s.download(name, nil, &old))(ctx)
		if errors.Is(err, cache.ErrNotFound) || err == nil && parseLease(old).Holder != holder {
			return nil
		} else if err != nil {
			return err
		}
		return attempt(func(ctx context.Context, _ *transfer.Watchdog) error {
			_, err := s.client.DeleteObject(ctx, &s3.DeleteObjectInput{Bucket: &s.bucket, Key: name})
			return err
		})(ctx)
	})
}
