// Package remote is the HTTP tier: a [Client] that is a [cache.Store], and the
// [Handler] that kernelcd serves.
//
// Records cross the wire sealed, and each side verifies what it receives. The
// client needs only GET and PUT, so any WebDAV server will do; leases are an
// extra that it uses where it finds them. No call waits more than a few seconds
// for a server that makes no progress. Both types are safe for concurrent use.
package remote

import (
	"net/http"
	"strconv"
	"strings"
	"time"

	"github.com/kernelc/kernelc/cache"
)

// The protocol, version 1. Every request carries "Authorization: Bearer TOKEN".
//
//	record = "/v1/" 2hex "/" 64hex    the key, below its own first two digits
//	lease  = "/v1/leases/" 64hex
//
//	GET, HEAD record   200 with the bytes of cache.Seal, or 404
//	PUT record         204; 413 if too long; 422 if the seal is wrong; 503 if busy
//	POST lease         takes or renews it for Kernelc-Holder, who may add Kernelc-Process
//	                   200 with Kernelc-Lease-Ttl; after leasePoll, 409 with
//	                   Kernelc-Lease-Idle and the holder's Kernelc-Process, and
//	                   since the second release with Kernelc-Lease-Ttl too
//	DELETE lease       204; releases it if Kernelc-Holder holds it
//
// Durations are whole milliseconds. An unknown token gets 401, and a read-only
// one gets 403 for all but GET and HEAD. A request that needs a store which is
// out of reach gets 503 with "Kernelc-Store: down".
const (
	pathPrefix = "/v1/"
	leaseDir   = "leases"

	headerHolder  = "Kernelc-Holder"     // a random name, which only the holder knows
	headerProcess = "Kernelc-Process"    // PID "@" HOST, for those who wait
	headerTTL     = "Kernelc-Lease-Ttl"  // how long the lease lasts unless renewed
	headerIdle    = "Kernelc-Lease-Idle" // how long ago its holder last renewed it
	headerStore   = "Kernelc-Store"      // "down" if asking again at once is of no use

	// leasePoll is how long the server keeps a request for a lease that is
	// taken. It is short so that a waiter can tell a frozen server from a slow compile.
	leasePoll = 500 * time.Millisecond
)

func recordPath(key cache.Key) string {
	name := key.String()
	return pathPrefix + name[:2] + "/" + name
}

func leasePath(key cache.Key) string { return pathPrefix + leaseDir + "/" + key.String() }

// parsePath is the inverse of recordPath and leasePath.
func parsePath(path string) (key cache.Key, lease, ok bool) {
	rest, ok := strings.CutPrefix(path, pathPrefix)
	if !ok {
		return key, false, false
	}
	dir, name, _ := strings.Cut(rest, "/")
	key, err := cache.ParseKey(name)
	if err != nil || name != strings.ToLower(name) {
		return key, false, false
	}
	return key, dir == leaseDir, dir == leaseDir || dir == name[:2]
}

func setDuration(h http.Header, name string, d time.Duration) {
	h.Set(name, strconv.FormatInt(d.Milliseconds(), 10))
}

func getDuration(h http.Header, name string) (time.Duration, bool) {
	ms, err := strconv.ParseUint(h.Get(name), 10, 32)
	return time.Duration(ms) * time.Millisecond, err == nil
}
