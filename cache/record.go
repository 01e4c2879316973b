package cache

import (
	"encoding/binary"
	"fmt"

	"github.com/cespare/xxhash/v2"
)

// Integers are little-endian.
//
//	record   = preamble key length data checksum
//	preamble = "KCRD" version:u16 ^version:u16
//	key      = 32 bytes
//	length   = u64, of data
//	checksum = u64, XXH64 of all that precedes it
//
// Every version keeps the preamble. The complement is there so that a flipped
// bit cannot pass for a newer format, which nobody would repair.
const (
	recordMagic   = "KCRD"
	recordVersion = 1

	preambleSize   = 8
	lengthOffset   = preambleSize + len(Key{})
	headerSize     = lengthOffset + 8
	checksumSize   = 8
	recordOverhead = headerSize + checksumSize
)

// Seal frames data as the record for key, for a Store to keep or send.
func Seal(key Key, data []byte) []byte {
	record := appendPreamble(make([]byte, 0, len(data)+recordOverhead), recordMagic, recordVersion)
	record = append(record, key[:]...)
	record = binary.LittleEndian.AppendUint64(record, uint64(len(data)))
	record = append(record, data...)
	return binary.LittleEndian.AppendUint64(record, xxhash.Sum64(record))
}

// Unseal verifies that record was sealed for key and returns its data, which
// shares record's memory. The error is ErrDamaged or ErrNewerFormat.
func Unseal(key Key, record []byte) ([]byte, error) {
	if err := checkHeader(record, int64(len(record))); err != nil {
		return nil, err
	}
	end := len(record) - checksumSize
	if xxhash.Sum64(record[:end]) != binary.LittleEndian.Uint64(record[end:]) {
		return nil, fmt.Errorf("%w: wrong checksum", ErrDamaged)
	}
	if owner := recordKey(record); owner != key {
		return nil, fmt.Errorf("%w: it is the record of key %s", ErrDamaged, owner)
	}
	return record[headerSize:end:end], nil
}

// checkHeader reports whether head can begin a record of size bytes.
func checkHeader(head []byte, size int64) error {
	if err := checkPreamble(head, recordMagic, recordVersion); err != nil {
		return err
	}
	if len(head) < headerSize || size < int64(recordOverhead) || dataLength(head) != uint64(size)-uint64(recordOverhead) {
		return fmt.Errorf("%w: wrong length (%d bytes)", ErrDamaged, size)
	}
	return nil
}

func recordKey(header []byte) Key     { return Key(header[preambleSize:]) }
func dataLength(header []byte) uint64 { return binary.LittleEndian.Uint64(header[lengthOffset:]) }

func appendPreamble(b []byte, magic string, version uint16) []byte {
	b = binary.LittleEndian.AppendUint16(append(b, magic...), version)
	return binary.LittleEndian.AppendUint16(b, ^version)
}

func checkPreamble(head []byte, magic string, known uint16) error {
	if len(head) < preambleSize || string(head[:len(magic)]) != magic {
		return fmt.Errorf("%w: it does not begin with %q", ErrDamaged, magic)
	}
	version, complement := binary.LittleEndian.Uint16(head[4:]), binary.LittleEndian.Uint16(head[6:])
	switch {
	case version != ^complement || version < known:
		return fmt.Errorf("%w: bad version", ErrDamaged)
	case version > known:
		return fmt.Errorf("%w (format %d; this one reads %d)", ErrNewerFormat, version, known)
	}
	return nil
}
