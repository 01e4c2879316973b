package disk

import (
	"context"
	"fmt"
	"slices"
	"time"

	"github.com/kernelc/kernelc/cache"
)

// load builds the index from the keys alone, and applies a limit that may have
// been lowered since the last run.
func (s *Store) load() error {
	x := &s.index
	x.entries = map[cache.Key]entry{}
	err := s.db.each(func(key cache.Key, size int64, version uint64) {
		x.entries[key] = entry{size, version}
		x.size += size
		x.clock = max(x.clock, version)
	})
	if err != nil {
		return fmt.Errorf("cannot read %s: %w", s.dir, err)
	}
	if len(x.entries) > 0 {
		// The last run may have left garbage.
		s.wakeCollector()
	}
	return s.evict()
}

// evict applies the size limit, with s.write held. It frees a tenth more than it
// must, so that the index is sorted rarely.
func (s *Store) evict() error {
	if size := s.index.usage().Size; s.maxSize > 0 && size > s.maxSize {
		keys := s.index.oldest(size - s.maxSize + s.maxSize/10)
		for batch := range slices.Chunk(keys, 1000) {
			if err := requireSpace(s.dir, memTableSize); err != nil {
				s.log.Warn("cannot evict", "error", err)
				return nil // the next Put that finds room goes on
			}
			if err := s.db.remove(batch); err != nil {
				return fmt.Errorf("cannot evict from %s: %w", s.dir, err)
			}
			s.index.remove(batch)
		}
		s.log.Info("evicted", "entries", len(keys), "size", size-s.index.usage().Size)
	}
	if s.index.takeGarbage(logFileSize(s.maxSize)) {
		s.wakeCollector()
	}
	return nil
}

func (s *Store) wakeCollector() {
	select {
	case s.wake <- struct{}{}:
	default:
	}
}

func (s *Store) collector(ctx context.Context) {
	// The garbage may be what keeps uploads out, and then nothing else would wake the collector.
	var retry <-chan time.Time
	for {
		select {
		case <-ctx.Done():
			return
		case <-s.wake:
		case <-retry:
		}
		if err := s.collect(ctx); err != nil {
			s.log.WarnContext(ctx, "cannot collect the value log", "error", err)
			retry = time.After(time.Minute)
		}
	}
}

// collect gives the space of dead records back, by rewriting each file of the
// value log of which a quarter is dead.
func (s *Store) collect(ctx context.Context) error {
	// The margin is for what other programs write meanwhile.
	if err := requireTreeSpace(s.dir, 2*memTableSize); err != nil {
		return err
	}
	if err := s.compact(); err != nil {
		return err
	}
	for ctx.Err() == nil {
		if found, err := s.rewrite(); !found || err != nil {
			return err
		}
	}
	return nil
}

func (s *Store) rewrite() (found bool, err error) {
	// A rewrite reads the newest version without a lock, so no write may run beside it.
	s.write.Lock()
	defer s.write.Unlock()
	if err := requireSpace(s.dir, logFileSize(s.maxSize)+memTableSize); err != nil {
		return false, err
	}
	return s.db.rewrite()
}

func (s *Store) compact() error {
	s.write.Lock()
	defer s.write.Unlock()
	return s.db.compact()
}
