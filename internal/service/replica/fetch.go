package replica

import (
	"context"
	"sync"
	"sync/atomic"
	"time"

	"github.com/kernelc/kernelc/cache"
	"github.com/kernelc/kernelc/internal/base/backoff"
)

const (
	// holdFor is how long a slow fetch that the disk cannot keep stays in memory,
	// for the readers who could not wait for it and ask again.
	holdFor = 30 * time.Second
	// maxHeld limits the bytes of the fetches that have answered and are not on the disk.
	maxHeld = 128 << 20
)

// fetches lets all who miss one key at the same time share one read of the store.
type fetches struct {
	mu     sync.Mutex
	active map[cache.Key]*fetch
	held   atomic.Int64 // bytes
}

type fetch struct {
	done chan struct{}
	data []byte
	err  error

	keeping    sync.Mutex // held while the result goes to the disk
	superseded bool       // by an upload, so that the result may be the older record
}

// fetch reads a record from the store, and keeps a copy. The caller must not change the result.
func (r *Replica) fetch(ctx context.Context, key cache.Key) ([]byte, error) {
	for first := true; ; first = false {
		f, joined := r.begin(key)
		select {
		case <-f.done:
		case <-ctx.Done():
			return nil, context.Cause(ctx)
		}
		// A read that began before this call may have just missed an upload through
		// another replica, and a false miss costs a compile. The next one began after.
		if !first || !joined || !isMiss(f.err) {
			return f.data, f.err
		}
	}
}

// begin returns the fetch of key that is under way, or else a new one.
func (r *Replica) begin(key cache.Key) (f *fetch, joined bool) {
	r.fetches.mu.Lock()
	defer r.fetches.mu.Unlock()
	if f := r.fetches.active[key]; f != nil {
		return f, true
	}
	f = &fetch{done: make(chan struct{}), err: r.life.Err()}
	if f.err != nil {
		close(f.done)
		return f, false
	}
	r.fetches.active[key] = f
	r.background.Go(func() { r.run(key, f) })
	return f, false
}

// run makes a fetch. Readers get its result from memory until the disk has it.
func (r *Replica) run(key cache.Key, f *fetch) {
	answer := sync.OnceFunc(func() { close(f.done) })
	defer answer()
	defer r.fetches.end(key, f)

	start := time.Now()
	data, err := r.store.Get(r.life, key)
	f.data, f.err = data, r.failed(r.life, err)
	if err != nil {
		return
	}
	r.fetched.Add(1)
	slow := time.Since(start) >= fetchWait

	size := int64(len(data))
	fits := r.fetches.held.Add(size) <= maxHeld
	defer r.fetches.held.Add(-size)
	if fits {
		answer()
	}
	f.keeping.Lock()
	onDisk := f.superseded || r.keep(key, data)
	f.keeping.Unlock()
	if fits && slow && !onDisk {
		_ = backoff.Sleep(r.life, holdFor) // Close cuts it short
	}
}

func (fs *fetches) end(key cache.Key, f *fetch) {
	fs.mu.Lock()
	defer fs.mu.Unlock()
	if fs.active[key] == f {
		delete(fs.active, key)
	}
}

// supersede keeps a fetch that is under way from writing over an upload's copy.
func (fs *fetches) supersede(key cache.Key) {
	fs.mu.Lock()
	f := fs.active[key]
	fs.mu.Unlock()
	if f != nil {
		f.keeping.Lock()
		f.superseded = true
		f.keeping.Unlock()
		fs.end(key, f)
	}
}
