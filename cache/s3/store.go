// Package s3 is a [cache.Store] with leases in a bucket of Amazon S3, or of any
// service that speaks its protocol.
//
// A record whose Put has returned is in the bucket, which may expire it at any
// time. Requests that fail in passing are repeated. A call fails when the service
// has made no progress for two seconds, and further ones then fail at once until
// it answers again. No error holds a credential. A [Store] is safe for concurrent
// use, and any number of processes may share one bucket.
package s3

import (
	"bytes"
	"context"
	"errors"
	"io"
	"log/slog"
	"net/http"
	"net/url"
	"path"
	"strings"
	"sync/atomic"
	"time"

	"github.com/aws/aws-sdk-go-v2/aws"
	"github.com/aws/aws-sdk-go-v2/aws/middleware"
	"github.com/aws/aws-sdk-go-v2/service/s3"

	"github.com/kernelc/kernelc/cache"
	"github.com/kernelc/kernelc/internal/base/transfer"
	"github.com/kernelc/kernelc/internal/service/guard"
	"github.com/kernelc/kernelc/internal/service/lease"
)

// The objects, version 1:
//
//	PREFIX "/v1/" 2hex "/" 64hex    the bytes of cache.Seal, below the key's first two digits
//	PREFIX "/v1/leases/" 64hex      a leaseObject, in JSON
func (s *Store) recordName(key cache.Key) *string {
	name := key.String()
	return new(path.Join(s.prefix, "v1", name[:2], name))
}

func (s *Store) leaseName(key cache.Key) *string {
	return new(path.Join(s.prefix, "v1", "leases", key.String()))
}

// Config describes a [Store].
type Config struct {
	// URL is s3://BUCKET or s3://BUCKET/PREFIX. The bucket must exist.
	URL string
	// AWS gives the endpoint, the region and the credentials. If it is nil they
	// come from the AWS_* variables and the files that the AWS tools read.
	AWS *aws.Config
	// LockWait is the longest wait for the holder of a lease who shows no sign
	// of life. Zero means 30 seconds.
	LockWait time.Duration
	// Logger hears for whom Lock waits; failures are returned, not logged. Nil discards.
	Logger *slog.Logger

	_ [0]func() // leaves room for fields that cannot be compared
}

// A Store is a [cache.Store], a [cache.Locker] and a [cache.Leaser].
type Store struct {
	name           string
	bucket, prefix string
	client         *s3.Client
	closeIdle      func()
	guard          *guard.Guard
	locker         *lease.Locker

	// unconditional is set once the service has refused a conditional write as unknown.
	unconditional atomic.Bool
}

// New returns a store. It reads the settings, but does not ask the service.
func New(ctx context.Context, cfg Config) (*Store, error) {
	// The URL is not quoted in errors, for somebody may have put a key into it.
	u, err := url.Parse(cfg.URL)
	if err != nil || u.Scheme != "s3" || u.Host == "" || u.User != nil || strings.ContainsAny(cfg.URL, "?#") || u.Port() != "" {
		return nil, errors.New("an S3 store's URL must look like s3://BUCKET/PREFIX; the endpoint and the credentials come from the AWS_* variables")
	}
	s := &Store{bucket: u.Host, prefix: strings.Trim(path.Clean("/"+u.Path), "/")}
	s.name = "s3://" + path.Join(s.bucket, s.prefix)
	if s.client, s.closeIdle, err = newClient(ctx, cfg.AWS); err != nil {
		return nil, err
	}
	s.guard = guard.New(s.name, attempt(s.download(s.recordName(cache.Key{}), firstBytes, new(object))))
	s.locker = lease.NewLocker(lease.NewQueue(s), s.name, cfg.LockWait, cfg.Logger)
	return s, nil
}

// String returns the store's URL.
func (s *Store) String() string { return s.name }

// Close closes idle connections, and makes later calls fail.
func (s *Store) Close() error {
	s.guard.Close()
	s.closeIdle()
	return nil
}

// Get returns the record under key, verified.
func (s *Store) Get(ctx context.Context, key cache.Key) ([]byte, error) {
	found, err := s.get(ctx, s.recordName(key), nil)
	if err != nil {
		return nil, err
	}
	return cache.Unseal(key, found.data)
}

// firstBytes is a range that holds the version of a record's format.
var firstBytes = new("bytes=0-63")

// Put stores a record, and returns once the service has it. It first reads the
// start of the old one, and writes nothing if that fails.
//
// Without the right to write, the error is [io/fs.ErrPermission].
func (s *Store) Put(ctx context.Context, key cache.Key, data []byte) error {
	switch old, err := s.get(ctx, s.recordName(key), firstBytes); {
	case err == nil:
		if _, err := cache.Unseal(key, old.data); errors.Is(err, cache.ErrNewerFormat) {
			return nil
		}
	case errors.Is(err, cache.ErrNotFound), statusOf(err) == http.StatusRequestedRangeNotSatisfiable: // the latter is an empty object
	default:
		return err
	}
	return s.put(ctx, s3.PutObjectInput{Key: s.recordName(key)}, cache.Seal(key, data))
}

// PutIfAbsent stores a record unless the key has one, which is not an error.
// A service without conditional writes replaces that one.
func (s *Store) PutIfAbsent(ctx context.Context, key cache.Key, data []byte) error {
	err := s.putIf(ctx, s3.PutObjectInput{Key: s.recordName(key), IfNoneMatch: new("*")}, cache.Seal(key, data))
	if lostRace(err) {
		return nil
	}
	return err
}

// Lock takes the lease on key, and renews it until unlock is called. It waits as
// long as another holder keeps renewing, and logs who that is. It returns without
// the lease if that holder has been silent for LockWait.
func (s *Store) Lock(ctx context.Context, key cache.Key) (unlock func(), err error) {
	return s.locker.Lock(ctx, key)
}

// An object is what a download found.
type object struct {
	data []byte
	etag *string
	// modified and now are by the service's clock, in whole seconds. They are zero if it did not say.
	modified, now time.Time
}

func (s *Store) get(ctx context.Context, name, span *string) (found object, err error) {
	err = s.guard.Do(ctx, attempt(s.download(name, span, &found)))
	return found, err
}

func (s *Store) download(name, span *string, into *object) request {
	return func(ctx context.Context, watchdog *transfer.Watchdog) error {
		out, err := s.client.GetObject(ctx, &s3.GetObjectInput{Bucket: &s.bucket, Key: name, Range: span})
		if err != nil {
			return err
		}
		defer out.Body.Close()
		size := int64(-1)
		if out.ContentLength != nil {
			size = *out.ContentLength
		}
		now, _ := middleware.GetServerTime(out.ResultMetadata)
		*into = object{etag: out.ETag, modified: aws.ToTime(out.LastModified), now: now}
		into.data, err = transfer.ReadBody(watchdog.Receiving(out.Body), size, transfer.MaxRecord)
		return err
	}
}

func (s *Store) put(ctx context.Context, in s3.PutObjectInput, data []byte) error {
	in.Bucket, in.ContentLength = &s.bucket, new(int64(len(data)))
	return s.guard.Do(ctx, attempt(func(ctx context.Context, watchdog *transfer.Watchdog) error {
		// The SDK may read the body twice, the first time to sign it.
		body := bytes.NewReader(data)
		in.Body = struct {
			io.Reader
			io.Seeker
		}{watchdog.Sending(body), body}
		_, err := s.client.PutObject(ctx, &in)
		return err
	}))
}
