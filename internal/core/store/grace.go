package store

import (
	"context"
	"time"

	"github.com/kernelc/kernelc/internal/base/stall"
)

// A caller whose context has ended still waits so long for a publish and for an
// unlock. That is enough for a tier in good health, and others then need not
// repeat the work or wait for a lock to run out.
const (
	publishGrace = 500 * time.Millisecond
	unlockGrace  = 250 * time.Millisecond
)

// unlockWithin calls unlock, but leaves it to finish alone once ctx has ended.
func unlockWithin(ctx context.Context, unlock func()) {
	ctx, cancel := stall.Outlast(ctx, unlockGrace)
	defer cancel()
	go func() {
		defer cancel()
		unlock()
	}()
	<-ctx.Done()
}
