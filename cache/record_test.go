package cache

import (
	"bytes"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func newerRecord(k Key) []byte {
	return append(appendPreamble(nil, recordMagic, recordVersion+1), k[:]...)
}

func flip(b []byte, bit int) []byte {
	b = bytes.Clone(b)
	b[bit/8] ^= 1 << (bit % 8)
	return b
}

func TestKeySurvivesItsTextForms(t *testing.T) {
	text, err := key(1).MarshalText()
	require.NoError(t, err)
	assert.Equal(t, key(1).String(), string(text))
	var parsed Key
	require.NoError(t, parsed.UnmarshalText(text))
	assert.Equal(t, key(1), parsed)

	for _, bad := range []string{"", "ab", string(text) + "00", strings.Repeat("g", 64)} {
		_, err := ParseKey(bad)
		assert.ErrorContains(t, err, "64 hexadecimal digits")
	}
}

func TestRecordFormatIsStable(t *testing.T) {
	fresh := Seal(key(1), []byte("a cubin"))
	stored := golden(t, "record.v1", fresh)
	assert.Equal(t, stored, fresh)
	data, err := Unseal(key(1), stored)
	require.NoError(t, err)
	assert.Equal(t, "a cubin", string(data))
}

func TestEveryFlippedBitAndEveryCutIsDamage(t *testing.T) {
	record := Seal(key(1), []byte("a cubin"))
	spoiled := [][]byte{append(slices.Clone(record), 0), make([]byte, len(record)), Seal(key(2), []byte("a cubin"))}
	for bit := range 8 * len(record) {
		spoiled = append(spoiled, flip(record, bit), record[:bit/8])
	}
	for _, bad := range spoiled {
		_, err := Unseal(key(1), bad)
		require.ErrorIs(t, err, ErrDamaged, "%x", bad)
	}
}

func FuzzUnseal(f *testing.F) {
	f.Add(Seal(key(1), []byte("a cubin")))
	f.Add(Seal(key(1), nil))
	f.Add(newerRecord(key(1)))
	f.Fuzz(func(t *testing.T, record []byte) {
		if data, err := Unseal(key(1), record); err == nil {
			require.Equal(t, record, Seal(key(1), data))
		} else {
			require.True(t, isMiss(err), "%v", err)
		}
	})
}
