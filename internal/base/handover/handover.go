// Package handover lets a lock tell its caller whether somebody else had it first.
//
// A caller that has waited for a holder, and then finds nothing stored, knows
// that the work gives nothing to share. Lock's signature is public and has no
// room for that, so it travels in the context.
package handover

import (
	"context"
	"sync/atomic"
	"time"
)

// contested is how long a lock that says nothing must take to count as having been held.
const contested = time.Second

type reportKey struct{}

// Observe returns a context for one call of Lock. Afterwards, released reports
// whether the call waited for a holder that then gave the lock up.
func Observe(ctx context.Context) (_ context.Context, released func() bool) {
	start, report := time.Now(), new(atomic.Pointer[bool])
	return context.WithValue(ctx, reportKey{}, report), func() bool {
		if said := report.Load(); said != nil {
			return *said
		}
		return time.Since(start) >= contested
	}
}

// Observed reports whether the caller of Lock wants to hear of a release. Such a
// caller needs no lock once it has waited for one, and Lock may return without it.
func Observed(ctx context.Context) bool { return ctx.Value(reportKey{}) != nil }

// Report is for Lock to call. A holder that died did not give the lock up: a
// job that was killed must not make every node of the next one compile.
func Report(ctx context.Context, released bool) {
	if report, ok := ctx.Value(reportKey{}).(*atomic.Pointer[bool]); ok {
		report.Store(&released)
	}
}
