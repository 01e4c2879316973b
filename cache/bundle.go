package cache

import (
	"bytes"
	"compress/flate"
	"crypto/sha256"
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"maps"
	"slices"
)

// Integers are little-endian.
//
//	bundle   = preamble expanded packed body digest
//	preamble = "KCBN" version:u16 ^version:u16
//	expanded = u64, the size of the records
//	packed   = u64, the size of body
//	body     = DEFLATE of record..., in rising order of their keys
//	digest   = SHA-256 of all that precedes it
//
// A bundle holds keys and no paths, so it cannot name a file. Zstandard would
// make it smaller, but its package adds a twentieth to every start of kernelc.
const (
	bundleMagic      = "KCBN"
	bundleVersion    = 1
	bundleHeaderSize = preambleSize + 16
)

// ErrTooLarge means that a bundle expands past the limit given to ReadBundle,
// or that one record is larger than all of a Dir may be.
var ErrTooLarge = errors.New("too large")

// WriteBundle writes records to w as one compressed, checksummed stream. With
// one release of kernelc, the same records always give the same bytes.
func WriteBundle(w io.Writer, records map[Key][]byte) error {
	var body bytes.Buffer
	// With a valid level, and writing to memory, the encoder cannot fail.
	encoder, _ := flate.NewWriter(&body, flate.DefaultCompression)
	var expanded uint64
	for _, key := range slices.SortedFunc(maps.Keys(records), compareKeys) {
		n, _ := encoder.Write(Seal(key, records[key]))
		expanded += uint64(n)
	}
	_ = encoder.Close()
	_, err := w.Write(frameBundle(expanded, body.Bytes()))
	return err
}

func frameBundle(expanded uint64, body []byte) []byte {
	bundle := appendPreamble(make([]byte, 0, bundleHeaderSize+len(body)+sha256.Size), bundleMagic, bundleVersion)
	bundle = binary.LittleEndian.AppendUint64(bundle, expanded)
	bundle = binary.LittleEndian.AppendUint64(bundle, uint64(len(body)))
	bundle = append(bundle, body...)
	digest := sha256.Sum256(bundle)
	return append(bundle, digest[:]...)
}

func compareKeys(a, b Key) int { return bytes.Compare(a[:], b[:]) }

// ReadBundle returns all the records of a bundle, verified, or none. They may
// take up to limit bytes. Unless reading r fails, the error is ErrDamaged,
// ErrNewerFormat or ErrTooLarge. Nothing is expanded before the whole stream
// has been verified.
func ReadBundle(r io.Reader, limit int64) (map[Key][]byte, error) {
	expanded, body, err := readFrame(r, uint64(max(limit, 0)))
	if err != nil {
		return nil, err
	}
	records, err := expand(body, expanded)
	if err != nil && !isMiss(err) {
		err = fmt.Errorf("%w: %w", ErrDamaged, err)
	}
	if err != nil {
		return nil, fmt.Errorf("bundle is %w", err)
	}
	return records, nil
}

func readFrame(r io.Reader, limit uint64) (expanded uint64, body []byte, err error) {
	// The buffer grows with what arrives, not with what the header claims.
	var buf bytes.Buffer
	if _, err := buf.ReadFrom(io.LimitReader(r, bundleHeaderSize)); err != nil {
		return 0, nil, err
	}
	switch err := checkPreamble(buf.Bytes(), bundleMagic, bundleVersion); {
	case errors.Is(err, ErrNewerFormat):
		return 0, nil, fmt.Errorf("bundle was %w", err)
	case err != nil:
		return 0, nil, fmt.Errorf("not a kernelc bundle, or %w", err)
	case buf.Len() < bundleHeaderSize:
		return 0, nil, fmt.Errorf("bundle is %w: truncated", ErrDamaged)
	}
	expanded = binary.LittleEndian.Uint64(buf.Bytes()[preambleSize:])
	packed := binary.LittleEndian.Uint64(buf.Bytes()[preambleSize+8:])
	if expanded > min(limit, 1<<60) {
		return 0, nil, fmt.Errorf("bundle is %w: it expands to %d bytes and the limit is %d", ErrTooLarge, expanded, limit)
	}
	if packed > expanded+expanded/64+1024 { // more than DEFLATE adds to what it cannot compress
		return 0, nil, fmt.Errorf("bundle is %w: impossible sizes", ErrDamaged)
	}

	want := int64(packed) + sha256.Size
	switch got, err := buf.ReadFrom(io.LimitReader(r, want+1)); {
	case err != nil:
		return 0, nil, err
	case got < want:
		return 0, nil, fmt.Errorf("bundle is %w: truncated by %d bytes", ErrDamaged, want-got)
	case got > want:
		return 0, nil, fmt.Errorf("bundle is %w: other data follows it", ErrDamaged)
	}
	signed := buf.Next(buf.Len() - sha256.Size)
	if sha256.Sum256(signed) != [sha256.Size]byte(buf.Bytes()) {
		return 0, nil, fmt.Errorf("bundle is %w: wrong checksum", ErrDamaged)
	}
	return expanded, signed[bundleHeaderSize:], nil
}

// expand returns the records in body, which must take exactly size bytes.
func expand(body []byte, size uint64) (map[Key][]byte, error) {
	decoder := flate.NewReader(bytes.NewReader(body))
	defer decoder.Close()

	records := map[Key][]byte{}
	var previous Key
	for size > 0 {
		record, err := nextRecord(decoder, size)
		if err != nil {
			return nil, err
		}
		key := recordKey(record)
		if len(records) > 0 && compareKeys(previous, key) >= 0 {
			return nil, errors.New("records out of order")
		}
		if records[key], err = Unseal(key, record); err != nil {
			return nil, err
		}
		previous, size = key, size-uint64(len(record))
	}
	if n, err := io.ReadFull(decoder, make([]byte, 1)); n > 0 {
		return nil, errOverlong
	} else if !errors.Is(err, io.EOF) {
		return nil, err
	}
	return records, nil
}

var errOverlong = errors.New("it expands past its stated size")

// nextRecord reads a record of at most room bytes.
func nextRecord(r io.Reader, room uint64) ([]byte, error) {
	record := bytes.NewBuffer(make([]byte, 0, headerSize))
	if _, err := io.CopyN(record, r, int64(headerSize)); err != nil {
		return nil, err
	}
	if err := checkPreamble(record.Bytes(), recordMagic, recordVersion); err != nil {
		return nil, err
	}
	length := dataLength(record.Bytes())
	if length > room || length+uint64(recordOverhead) > room {
		return nil, errOverlong
	}
	if _, err := io.CopyN(record, r, int64(length)+checksumSize); err != nil {
		return nil, err
	}
	return bytes.Clone(record.Bytes()), nil // Drop the buffer's spare room.
}
