package wire

import (
	"bytes"
	"compress/flate"
	"io"
	"sync"
)

const (
	// Below packFrom bytes, inflating takes longer than reading what it saves.
	packFrom    = 8 << 10
	maxUnpacked = 1 << 30
)

// A deflater takes a megabyte, and a miss packs several lists.
var deflaters = sync.Pool{New: func() any {
	z, _ := flate.NewWriter(nil, flate.DefaultCompression) // fails only for a wrong level
	return z
}}

// Pack compresses data if it is long:
//
//	packed = 0x00 data | 0x01 DEFLATE(data)
func Pack(data []byte) []byte {
	if len(data) < packFrom {
		return append([]byte{0}, data...)
	}
	// Writing to memory, none of these calls can fail.
	buf := bytes.NewBuffer([]byte{1})
	z, _ := deflaters.Get().(*flate.Writer)
	defer deflaters.Put(z)
	z.Reset(buf)
	_, _ = z.Write(data)
	_ = z.Close()
	return buf.Bytes()
}

// DecodePacked is Decode for what Pack returned.
func DecodePacked(packed []byte, code func(*Coder)) error {
	if len(packed) == 0 || packed[0] > 1 {
		return ErrMalformed
	}
	if packed[0] == 0 {
		return Decode(packed[1:], code)
	}
	data, err := io.ReadAll(io.LimitReader(flate.NewReader(bytes.NewReader(packed[1:])), maxUnpacked))
	if err != nil {
		return ErrMalformed
	}
	return Decode(data, code)
}
