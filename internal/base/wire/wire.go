// Package wire is the one binary encoding of what the compiler hashes and stores.
//
//	int     = unsigned varint
//	bool    = int (0 or 1)
//	bytes   = int (length), then that many bytes
//	list(x) = int (count), then that many x
//	digest  = 32 bytes
//
// A value has exactly one encoding and no encoding is a prefix of another, so
// different sequences of fields never hash alike. Decoding copies nothing but
// strings, and never allocates more than the input can justify.
package wire

import (
	"crypto/sha256"
	"encoding/binary"
	"errors"
	"math/bits"
)

// Digest is a SHA-256 sum.
type Digest = [sha256.Size]byte

// ErrMalformed reports input that no Writer wrote.
var ErrMalformed = errors.New("malformed data")

// A Writer appends fields to itself.
type Writer []byte

// Labelled starts a value that is to be hashed. The label keeps digests of
// different kinds apart.
func Labelled(label string) Writer {
	w := make(Writer, 0, 256)
	w.String(label)
	return w
}

// extend adds n bytes and returns them. Unlike append through a pointer, it lets the
// Writer stay on its owner's stack, which saves a hit several allocations.
func (w *Writer) extend(n int) []byte {
	end := len(*w)
	if end+n > cap(*w) {
		larger := make(Writer, end, max(end+n, 2*cap(*w)))
		copy(larger, *w)
		*w = larger
	}
	*w = (*w)[:end+n]
	return (*w)[end:]
}

// Uint appends a number.
func (w *Writer) Uint(n uint64) {
	binary.PutUvarint(w.extend((bits.Len64(n|1)+6)/7), n) // seven bits to a byte
}

// Int appends a count or a size.
func (w *Writer) Int(n int) { w.Uint(uint64(n)) }

// Bool appends a flag.
func (w *Writer) Bool(b bool) {
	if b {
		w.Uint(1)
	} else {
		w.Uint(0)
	}
}

// Bytes appends bytes and their length.
func (w *Writer) Bytes(b []byte) { w.Int(len(b)); copy(w.extend(len(b)), b) }

// String appends text and its length.
func (w *Writer) String(s string) { w.Int(len(s)); copy(w.extend(len(s)), s) }

// Strings appends a list of texts.
func (w *Writer) Strings(list []string) { List(w, list, w.String) }

// Digest appends a digest.
func (w *Writer) Digest(d Digest) { copy(w.extend(len(d)), d[:]) }

// Sum returns the digest of all that was appended.
func (w *Writer) Sum() Digest { return sha256.Sum256(*w) }

// List appends a list, calling put for each item.
func List[T any](w *Writer, list []T, put func(T)) {
	w.Int(len(list))
	for _, item := range list {
		put(item)
	}
}

// A Reader takes fields from encoded data. After a fault it yields zero values,
// so that a caller checks Close once.
type Reader struct {
	rest []byte
	bad  bool
}

// NewReader returns a Reader of data.
func NewReader(data []byte) *Reader { return &Reader{rest: data} }

// Close reports whether the data was well formed and has been read to its end.
func (r *Reader) Close() error {
	if r.bad || len(r.rest) > 0 {
		return ErrMalformed
	}
	return nil
}

// More reports whether any data is left.
func (r *Reader) More() bool { return len(r.rest) > 0 }

// Uint takes a number.
func (r *Reader) Uint() uint64 {
	n, size := binary.Uvarint(r.rest)
	if size <= 0 {
		r.fail()
		return 0
	}
	r.rest = r.rest[size:]
	return n
}

// Int takes a count or a size. It is never negative.
func (r *Reader) Int() int {
	n := int(r.Uint())
	if n < 0 {
		r.fail()
		return 0
	}
	return n
}

// Bool takes a flag.
func (r *Reader) Bool() bool { return r.Uint() != 0 }

// Bytes takes bytes, which alias the input.
func (r *Reader) Bytes() []byte { return r.take(r.Int()) }

// String takes text.
func (r *Reader) String() string { return string(r.Bytes()) }

// Digest takes a digest.
func (r *Reader) Digest() (d Digest) {
	copy(d[:], r.take(len(d)))
	return d
}

func (r *Reader) take(n int) []byte {
	if n > len(r.rest) {
		r.fail()
		return nil
	}
	b := r.rest[:n:n]
	r.rest = r.rest[n:]
	return b
}

func (r *Reader) fail() { r.rest, r.bad = nil, true }
