package remote

import (
	"context"
	"sync"
	"time"

	"github.com/kernelc/kernelc/cache"
)

// maxLeases bounds the memory that a runaway client can take.
const maxLeases = 1 << 16

// leases is the server's table of who is compiling what. It lives in memory:
// after a restart, each holder's next renewal takes its lease again.
type leases struct {
	ttl time.Duration

	mu   sync.Mutex
	held map[cache.Key]*lease
}

type lease struct {
	holder  string
	process string
	renewed time.Time
	expiry  *time.Timer
	ended   chan struct{}
}

type outcome int

const (
	granted outcome = iota
	taken
	tableFull
)

// acquire takes or renews a lease, and waits for another holder until ctx ends.
// With taken, it also returns that holder's lease as it then is.
func (t *leases) acquire(ctx context.Context, key cache.Key, holder, process string) (outcome, lease) {
	for {
		result, rival := t.try(key, holder, process)
		if result != taken {
			return result, lease{}
		}
		select {
		case <-rival.ended:
		case <-ctx.Done():
			t.mu.Lock()
			defer t.mu.Unlock()
			return taken, *rival
		}
	}
}

func (t *leases) try(key cache.Key, holder, process string) (outcome, *lease) {
	t.mu.Lock()
	defer t.mu.Unlock()
	switch l := t.held[key]; {
	case l != nil && l.holder != holder:
		return taken, l
	case l != nil:
		l.renewed = time.Now()
		l.expiry.Reset(t.ttl)
	case len(t.held) >= maxLeases:
		return tableFull, nil
	default:
		t.held[key] = &lease{
			holder:  holder,
			process: process,
			renewed: time.Now(),
			expiry:  time.AfterFunc(t.ttl, func() { t.release(key, holder) }),
			ended:   make(chan struct{}),
		}
	}
	return granted, nil
}

func (t *leases) release(key cache.Key, holder string) {
	t.mu.Lock()
	defer t.mu.Unlock()
	if l := t.held[key]; l != nil && l.holder == holder {
		l.expiry.Stop()
		close(l.ended)
		delete(t.held, key)
	}
}
