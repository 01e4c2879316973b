package cpp

import "github.com/cespare/xxhash/v2"

// A wordSet holds the hashes of identifiers. It is an open-addressed table because
// every identifier passes through it in Parse. A collision can cost only a needless miss.
type wordSet struct {
	slots []uint64 // a power of two, at most half in use; 0 if free
	used  int
}

func (s *wordSet) find(hash uint64) *uint64 {
	mask := uint64(len(s.slots) - 1)
	i := hash & mask
	for s.slots[i] != hash && s.slots[i] != 0 {
		i = (i + 1) & mask
	}
	return &s.slots[i]
}

// inUse keeps a hash from being 0.
const inUse = 1 << 63

func (s *wordSet) add(word []byte) { s.addHash(xxhash.Sum64(word) | inUse) }

func (s *wordSet) addHash(hash uint64) {
	if old := s.slots; 2*s.used >= len(old) {
		s.slots = make([]uint64, max(64, 2*len(old)))
		for _, hash := range old {
			*s.find(hash) = hash
		}
	}
	if slot := s.find(hash); *slot == 0 {
		*slot = hash
		s.used++
	}
}

func (s *wordSet) has(word string) bool {
	return s.used > 0 && *s.find(useKey(word)) != 0
}
