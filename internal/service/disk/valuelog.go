package disk

import (
	"bytes"
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"reflect"
	"slices"
	"sync"

	"github.com/dgraph-io/badger/v4"

	"github.com/kernelc/kernelc/cache"
)

// This file holds all that depends on the inside of Badger, which has no call that
// says where a value is. A value that is not tiny lies in a file NNNNNN.vlog:
//
//	entry   = meta:1 user:1 keyLength:uvarint valueLength:uvarint expiry:uvarint key value crc:4
//	key     = cache.Key version:8
//	pointer = file:4 length:4 offset:4    of an entry; in the tree, and in the machine's byte order
//
// An entry never changes, and its file stays until a rewrite has moved all that is alive in it.

// A pointer is the place of an entry. Files are numbered from 1.
type pointer struct{ File, Length, Offset uint32 }

// A placement says where a record is.
type placement struct {
	Key     cache.Key
	Version uint64
	At      pointer
	Tiny    []byte // the record itself, if the tree holds it; At is then zero
}

func (p placement) size() int64 {
	// As in Badger's own estimate, the entry's header is taken to be the shortest.
	const overhead = int64(6 + len(cache.Key{}) + 8 + 4)
	if p.At.File == 0 {
		return int64(len(p.Tiny))
	}
	return int64(p.At.Length) - overhead
}

func placementOf(item *badger.Item) (p placement, err error) {
	const isPointer = 1 << 1
	p = placement{Key: cache.Key(item.Key()), Version: item.Version()}
	fields := reflect.ValueOf(item).Elem()
	if fields.FieldByName("meta").Uint()&isPointer == 0 {
		p.Tiny, err = item.ValueCopy(nil)
		return p, err
	}
	_, err = binary.Decode(fields.FieldByName("vptr").Bytes(), binary.NativeEndian, &p.At)
	return p, err
}

// valueOf returns the value in an entry, or nil if that is not a whole entry of key.
func valueOf(entry []byte, key cache.Key) []byte {
	var lengths [3]uint64
	rest := entry[min(2, len(entry)):]
	for i := range lengths {
		var n int
		if lengths[i], n = binary.Uvarint(rest); n <= 0 {
			return nil
		}
		rest = rest[n:]
	}
	const keyLength = len(key) + 8
	if len(rest) < keyLength+4 || lengths[1] != uint64(len(rest)-keyLength-4) || !bytes.HasPrefix(rest, key[:]) {
		return nil
	}
	return rest[keyLength : len(rest)-4]
}

// A valueReader reads records from the files of a database that another process
// has open, or none. It maps nothing, so no state of the disk can end the process.
type valueReader struct {
	dir string
	// reading is held for reading from the lookup of a pointer to the end of its use.
	reading sync.RWMutex

	mu       sync.RWMutex
	pointers map[cache.Key]pointer
	tiny     map[cache.Key][]byte

	files sync.Map // of numbers to *os.File
}

func newValueReader(dir string) *valueReader {
	return &valueReader{dir: dir, pointers: map[cache.Key]pointer{}, tiny: map[cache.Key][]byte{}}
}

func (r *valueReader) learn(placements ...placement) {
	for _, p := range placements {
		r.mu.Lock()
		if p.At.File == 0 {
			r.tiny[p.Key] = p.Tiny
			delete(r.pointers, p.Key)
		} else {
			r.pointers[p.Key] = p.At
			delete(r.tiny, p.Key)
		}
		r.mu.Unlock()
	}
}

func (r *valueReader) forget(keys []cache.Key) {
	r.mu.Lock()
	defer r.mu.Unlock()
	for _, key := range keys {
		delete(r.pointers, key)
		delete(r.tiny, key)
	}
}

// closeFiles waits for the reads under way. Later ones use what has been learnt since.
func (r *valueReader) closeFiles() {
	r.reading.Lock()
	defer r.reading.Unlock()
	for _, f := range r.files.Range {
		_ = f.(*os.File).Close()
	}
	r.files.Clear()
}

func (r *valueReader) read(dst []byte, key cache.Key) ([]byte, error) {
	r.reading.RLock()
	defer r.reading.RUnlock()
	r.mu.RLock()
	at, inLog := r.pointers[key]
	tiny, inTree := r.tiny[key]
	r.mu.RUnlock()
	if inTree {
		return append(dst, tiny...), nil
	} else if !inLog {
		return nil, cache.ErrNotFound
	}

	dst = slices.Grow(dst, int(at.Length))
	entry := dst[len(dst):][:at.Length]
	f, err := r.open(at.File)
	if err == nil {
		_, err = f.ReadAt(entry, int64(at.Offset))
	}
	if errors.Is(err, io.EOF) || errors.Is(err, fs.ErrNotExist) {
		return nil, valueMissing(r.dir)
	} else if err != nil {
		return nil, fmt.Errorf("cannot read from %s: %w", r.dir, err)
	}
	value := valueOf(entry, key)
	if value == nil {
		return nil, valueMissing(r.dir)
	}
	return append(dst, value...), nil
}

func (r *valueReader) open(number uint32) (*os.File, error) {
	if f, ok := r.files.Load(number); ok {
		return f.(*os.File), nil
	}
	f, err := os.Open(filepath.Join(r.dir, fmt.Sprintf("%06d.vlog", number)))
	if err != nil {
		return nil, err
	}
	if first, lost := r.files.LoadOrStore(number, f); lost {
		return first.(*os.File), f.Close()
	}
	return f, nil
}
