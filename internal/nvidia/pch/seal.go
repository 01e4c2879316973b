package pch

import (
	"encoding/binary"
	"errors"
	"io"
	"os"

	"github.com/cespare/xxhash/v2"
	"golang.org/x/sync/errgroup"

	"github.com/kernelc/kernelc/internal/base/wire"
)

// A stored header is NVRTC's own file and a seal, which NVRTC never reads. Sums
// are XXH64, and the numbers in the footer are 8 bytes, low byte first.
//
//	file   = image seal footer
//	seal   = digest (key) size (of image) 4*sum (of each quarter of image) bytes (facts)
//	footer = size (of seal) sum (of seal) "kcpch001"
const (
	magic      = "kcpch001"
	footerSize = 16 + len(magic)
	maxSeal    = 64 << 20
)

// ErrDamaged means that a file is not the header that was stored under its key.
var ErrDamaged = errors.New("the precompiled header is damaged")

// A Seal vouches for a stored header.
type Seal struct {
	key  wire.Digest
	size int64
	sums [4]uint64 // several, so that they can be checked at once
	// Facts are whatever its maker wants known.
	Facts []byte
}

func (s *Seal) code(c *wire.Coder) {
	c.Digest(&s.key)
	wire.Number(c, &s.size)
	for i := range s.sums {
		wire.Number(c, &s.sums[i])
	}
	c.Bytes(&s.Facts)
}

// AddSeal appends a seal to an image, and returns the whole.
func AddSeal(image *os.File, key wire.Digest, facts []byte) (*io.SectionReader, error) {
	info, err := image.Stat()
	if err != nil {
		return nil, err
	}
	s := &Seal{key: key, size: info.Size(), Facts: facts}
	if s.sums, err = sumsOf(image, s.size); err != nil {
		return nil, err
	}
	seal := wire.Encode(len(facts)+128, s.code)
	footer := binary.LittleEndian.AppendUint64(nil, uint64(len(seal)))
	footer = binary.LittleEndian.AppendUint64(footer, xxhash.Sum64(seal))
	n, err := image.WriteAt(append(append(seal, footer...), magic...), s.size)
	return io.NewSectionReader(image, 0, s.size+int64(n)), err
}

// ReadSeal returns the seal of a file of the given size, without looking at the image.
func ReadSeal(file io.ReaderAt, size int64, key wire.Digest) (*Seal, error) {
	var footer [footerSize]byte
	end := size - int64(footerSize)
	if _, err := file.ReadAt(footer[:], end); err != nil || string(footer[16:]) != magic {
		return nil, ErrDamaged
	}
	length := binary.LittleEndian.Uint64(footer[:])
	if length > maxSeal {
		return nil, ErrDamaged
	}
	seal, s := make([]byte, length), new(Seal)
	_, err := file.ReadAt(seal, end-int64(length))
	if err != nil || xxhash.Sum64(seal) != binary.LittleEndian.Uint64(footer[8:]) {
		return nil, ErrDamaged
	}
	if wire.Decode(seal, s.code) != nil || s.key != key || s.size != end-int64(length) {
		return nil, ErrDamaged
	}
	return s, nil
}

// Check reads the whole image.
func (s *Seal) Check(file io.ReaderAt) error {
	if sums, err := sumsOf(file, s.size); err != nil || sums != s.sums {
		return ErrDamaged
	}
	return nil
}

func sumsOf(file io.ReaderAt, size int64) (sums [4]uint64, err error) {
	var g errgroup.Group
	for i := range int64(len(sums)) {
		g.Go(func() error {
			from, to := size*i/4, size*(i+1)/4
			h := xxhash.New()
			_, err := io.CopyBuffer(h, io.NewSectionReader(file, from, to-from), make([]byte, 256<<10))
			sums[i] = h.Sum64()
			return err
		})
	}
	err = g.Wait()
	return sums, err
}
