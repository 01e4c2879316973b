package disk

import (
	"cmp"
	"slices"
	"sync"

	"github.com/kernelc/kernelc/cache"
)

// An index knows the size and the last use of every record, so that a hit writes
// nothing and a miss reads nothing. It lives in memory: after Open, the order of
// use starts as the order of writing. It holds no pointers, which keeps a million
// entries out of the garbage collector's way.
type index struct {
	mu      sync.Mutex
	entries map[cache.Key]entry
	clock   uint64 // counts uses
	size    int64
	evicted int64
	garbage int64 // bytes replaced or evicted, and not yet collected
	writes  int   // since the last collection
}

type entry struct {
	size int64
	used uint64
}

// touch marks key as used and reports whether it is there.
func (x *index) touch(key cache.Key) bool {
	x.mu.Lock()
	defer x.mu.Unlock()
	e, ok := x.entries[key]
	if ok {
		x.clock++
		x.entries[key] = entry{e.size, x.clock}
	}
	return ok
}

func (x *index) add(key cache.Key, size int64) {
	x.mu.Lock()
	defer x.mu.Unlock()
	replaced := x.entries[key].size
	x.size += size - replaced
	x.garbage += replaced
	x.writes++
	x.clock++
	x.entries[key] = entry{size, x.clock}
}

// oldest returns the least recently used keys, enough of them to free the given
// bytes. It spares the newest, which may be the one that needs the room.
func (x *index) oldest(bytes int64) []cache.Key {
	type candidate struct {
		key cache.Key
		entry
	}
	x.mu.Lock()
	all := make([]candidate, 0, len(x.entries))
	for key, e := range x.entries {
		all = append(all, candidate{key, e})
	}
	x.mu.Unlock()

	slices.SortFunc(all, func(a, b candidate) int { return cmp.Compare(a.used, b.used) })
	var keys []cache.Key
	for i := 0; bytes > 0 && i < len(all)-1; i++ {
		keys = append(keys, all[i].key)
		bytes -= all[i].size
	}
	return keys
}

func (x *index) remove(keys []cache.Key) {
	x.mu.Lock()
	defer x.mu.Unlock()
	for _, key := range keys {
		x.size -= x.entries[key].size
		x.garbage += x.entries[key].size
		delete(x.entries, key)
	}
	x.evicted += int64(len(keys))
}

// takeGarbage reports whether a collection is due, and if so starts counting afresh.
// The garbage is worth one at an eighth of the store, and at least floor. Nothing else
// merges the tree, so it is also due when the writes have made several tables.
func (x *index) takeGarbage(floor int64) bool {
	x.mu.Lock()
	defer x.mu.Unlock()
	if x.garbage < max(x.size/8, floor) && x.writes < 400_000 {
		return false
	}
	x.garbage, x.writes = 0, 0
	return true
}

func (x *index) usage() Usage {
	x.mu.Lock()
	defer x.mu.Unlock()
	return Usage{Entries: int64(len(x.entries)), Size: x.size, Evicted: x.evicted}
}
