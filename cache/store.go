// Package cache keeps opaque records under 32-byte keys.
//
// A Store returns exactly the bytes that were put under a key, or an error:
// every record is checksummed, bound to its key and replaced atomically. It may
// forget any record at any time. The checksum detects accidents, not forgery,
// so whoever can write to a store is trusted.
//
// Everything here is safe for concurrent use, and any number of processes on
// any number of hosts may use one Dir. Locks only save work: two callers can
// hold the same one, and nothing may depend on their exclusion.
//
// Records and bundles are held in memory whole.
package cache

import (
	"cmp"
	"context"
	"encoding/hex"
	"errors"
	"fmt"
	"log/slog"
	"time"
)

// A Key names a record. It should be a digest: stores rely on keys being spread evenly.
type Key [32]byte

// String returns the key as 64 hexadecimal digits.
func (k Key) String() string { return hex.EncodeToString(k[:]) }

// MarshalText returns the form that String does.
func (k Key) MarshalText() ([]byte, error) { return hex.AppendEncode(nil, k[:]), nil }

// UnmarshalText accepts what ParseKey does.
func (k *Key) UnmarshalText(text []byte) (err error) {
	*k, err = ParseKey(string(text))
	return err
}

// ParseKey is the inverse of Key.String.
func ParseKey(s string) (Key, error) {
	var k Key
	if len(s) == hex.EncodedLen(len(k)) {
		if _, err := hex.Decode(k[:], []byte(s)); err == nil {
			return k, nil
		}
	}
	return Key{}, fmt.Errorf("%q is not a key: want 64 hexadecimal digits", s)
}

// The reasons for which a working store has no answer. Test for them with errors.Is.
var (
	// ErrNotFound means that there is no record under the key.
	ErrNotFound = errors.New("not in the cache")
	// ErrDamaged means that a record failed verification. The next Put repairs it.
	ErrDamaged = errors.New("damaged")
	// ErrNewerFormat means that a later release wrote the record, and may still want it.
	ErrNewerFormat = errors.New("written by a newer kernelc")
)

// A Store holds records. It must be safe for concurrent use.
type Store interface {
	// Get returns the verified bytes last put under key, which the caller may
	// keep and change, and marks them as recently used. The error is
	// ErrNotFound, ErrDamaged or ErrNewerFormat unless the store itself failed.
	Get(ctx context.Context, key Key) ([]byte, error)

	// Put atomically replaces the record under key, and does not retain data.
	// It leaves a record of a newer format alone, which is not an error.
	Put(ctx context.Context, key Key, data []byte) error
}

// A Locker is a Store whose users can agree on who makes a missing record.
type Locker interface {
	// Lock waits for as long as a live caller holds key, and takes over from
	// one that shows no sign of life. The lock outlives ctx, until unlock is
	// called; calling it again does nothing.
	Lock(ctx context.Context, key Key) (unlock func(), err error)
}

// A Lease is a lock that runs out unless its holder renews it.
type Lease struct {
	// Holder is a random name that the holder has chosen. It is never empty.
	Holder string
	// Process is "PID@HOST", for the logs of those who wait.
	Process string
	// TTL is how long the lease lasts after each renewal.
	TTL time.Duration
	// Idle is how long ago the holder last renewed it.
	Idle time.Duration
}

// A Leaser is a Store that keeps leases beside its records. All servers in front
// of one such store share its leases, and remember nothing of them themselves.
type Leaser interface {
	// TakeLease gives the lease on key to want.Holder, unless another holder has
	// it and it has not run out. It returns the lease as it then stands, without
	// waiting. Taking a lease again renews it.
	TakeLease(ctx context.Context, key Key, want Lease) (Lease, error)

	// ReleaseLease ends the lease on key if holder has it.
	ReleaseLease(ctx context.Context, key Key, holder string) error
}

// isMiss reports whether err comes from a store in working order.
func isMiss(err error) bool {
	return errors.Is(err, ErrNotFound) || errors.Is(err, ErrDamaged) || errors.Is(err, ErrNewerFormat)
}

func orDiscard(logger *slog.Logger) *slog.Logger {
	return cmp.Or(logger, slog.New(slog.DiscardHandler))
}
