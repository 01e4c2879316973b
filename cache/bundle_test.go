package cache

import (
	"bytes"
	"compress/flate"
	"io"
	"math/rand/v2"
	"slices"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func sampleRecords() map[Key][]byte {
	return map[Key][]byte{key(1): []byte("a cubin"), key(2): {}, key(3): dataOf(key(3), 4096)}
}

func bundleOf(t testing.TB, records map[Key][]byte) []byte {
	var buf bytes.Buffer
	require.NoError(t, WriteBundle(&buf, records))
	return buf.Bytes()
}

// forge makes a bundle with a good digest around any content.
func forge(t testing.TB, claimed int, content ...[]byte) []byte {
	var body bytes.Buffer
	encoder, err := flate.NewWriter(&body, flate.BestSpeed)
	require.NoError(t, err)
	_, err = encoder.Write(slices.Concat(content...))
	require.NoError(t, err)
	require.NoError(t, encoder.Close())
	return frameBundle(uint64(claimed), body.Bytes())
}

func TestBundleIsReproducibleAndReadsBack(t *testing.T) {
	noise := make([]byte, 300_000)
	_, _ = rand.NewChaCha8(key(0)).Read(noise)
	for _, records := range []map[Key][]byte{{}, sampleRecords(), {key(1): noise}} {
		bundle := bundleOf(t, records)
		assert.Equal(t, bundle, bundleOf(t, records))
		got, err := ReadBundle(bytes.NewReader(bundle), 1<<20)
		require.NoError(t, err)
		assert.Equal(t, records, got)
	}
	assert.Less(t, len(bundleOf(t, sampleRecords())), 1024)
}

func TestStoredBundleStaysReadable(t *testing.T) {
	got, err := ReadBundle(bytes.NewReader(golden(t, "bundle.v1", bundleOf(t, sampleRecords()))), 1<<20)
	require.NoError(t, err)
	assert.Equal(t, sampleRecords(), got)
}

func TestBundleWithAnyFlippedBitOrCutIsRefused(t *testing.T) {
	bundle := bundleOf(t, sampleRecords())
	for bit := range 8 * len(bundle) {
		for _, bad := range [][]byte{flip(bundle, bit), bundle[:bit/8]} {
			records, err := ReadBundle(bytes.NewReader(bad), 1<<20)
			require.Error(t, err)
			require.Nil(t, records)
		}
	}
}

func TestBadBundlesAreRefusedForTheirReasonWithoutReadingOn(t *testing.T) {
	low, high, bomb := Seal(Key{1}, nil), Seal(Key{2}, nil), Seal(Key{1}, make([]byte, 4<<20))
	for _, test := range []struct {
		bundle []byte
		is     error
		says   string
	}{
		{[]byte("\x1f\x8b a tar archive that names ../../etc"), ErrDamaged, "not a kernelc bundle"},
		{appendPreamble(nil, bundleMagic, bundleVersion+1), ErrNewerFormat, "format 2"},
		{forge(t, len(bomb), bomb), ErrTooLarge, "the limit is 1048576"},
		{forge(t, 100_000, bomb), ErrDamaged, "past its stated size"},
		{forge(t, len(low), low, high), ErrDamaged, "past its stated size"},
		{forge(t, 1000, low), ErrDamaged, "EOF"},
		{forge(t, 2*len(low), high, low), ErrDamaged, "out of order"},
		{forge(t, 2*len(low), low, flip(high, 100)), ErrDamaged, "checksum"},
		{forge(t, 100, newerRecord(Key{}), low), ErrNewerFormat, "format 2"},
		{frameBundle(10, make([]byte, 5000)), ErrDamaged, "impossible sizes"},
	} {
		records, err := ReadBundle(bytes.NewReader(test.bundle), 1<<20)
		assert.ErrorIs(t, err, test.is)
		assert.ErrorContains(t, err, test.says)
		assert.Nil(t, records)
	}
	endless := io.MultiReader(bytes.NewReader(bundleOf(t, sampleRecords())), rand.NewChaCha8(key(0)))
	_, err := ReadBundle(endless, 1<<40)
	assert.ErrorContains(t, err, "other data follows")
}

func FuzzReadBundle(f *testing.F) {
	bundle := bundleOf(f, sampleRecords())
	f.Add(bundle, uint16(0))
	f.Add(bundle[bundleHeaderSize:len(bundle)-32], uint16(4096+7+3*recordOverhead))
	f.Fuzz(func(t *testing.T, junk []byte, claimed uint16) {
		for _, bundle := range [][]byte{junk, frameBundle(uint64(claimed), junk)} {
			records, err := ReadBundle(bytes.NewReader(bundle), 1<<16)
			size := 0
			for _, data := range records {
				size += len(data)
			}
			require.LessOrEqual(t, size, 1<<16)
			require.Equal(t, err != nil, records == nil)
		}
	})
}
