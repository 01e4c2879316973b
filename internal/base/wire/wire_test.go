package wire_test

import (
	"bytes"
	"encoding/binary"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/kernelc/kernelc/internal/base/wire"
)

func sample() wire.Writer {
	var w wire.Writer
	w.Int(300)
	w.Bool(true)
	w.Strings([]string{"a", "", "bc"})
	w.Bytes([]byte{0xff})
	return w
}

func read(input []byte) (fields []any, err error) {
	err = wire.Decode(input, func(c *wire.Coder) {
		var (
			n    int
			flag bool
			list []string
			data []byte
		)
		c.Int(&n)
		c.Bool(&flag)
		c.Strings(&list)
		c.Bytes(&data)
		fields = []any{n, flag, list, data}
	})
	return fields, err
}

func TestFieldsComeBackAsWritten(t *testing.T) {
	require.Equal(t, "\xac\x02\x01\x03\x01a\x00\x02bc\x01\xff", string(sample()))
	fields, err := read(sample())
	require.NoError(t, err)
	assert.Equal(t, []any{300, true, []string{"a", "", "bc"}, []byte{0xff}}, fields)
}

func TestShortAndLongInputIsMalformed(t *testing.T) {
	inputs := [][]byte{append(sample(), 0), []byte("\x00\x00\xff\xff\xff\xff\xff\xff\xff\x7f")}
	for n := range sample() {
		inputs = append(inputs, sample()[:n])
	}
	for _, input := range inputs {
		_, err := read(input)
		assert.ErrorIs(t, err, wire.ErrMalformed, "%q", input)
	}
}

func TestOnlyLongDataIsCompressed(t *testing.T) {
	for size, compressed := range map[int]bool{10: false, 100_000: true} {
		var w wire.Writer
		w.Bytes(bytes.Repeat([]byte("x"), size))
		packed := wire.Pack(w)
		assert.Equal(t, compressed, len(packed) < size)
		var data []byte
		code := func(c *wire.Coder) { c.Bytes(&data) }
		require.NoError(t, wire.DecodePacked(packed, code))
		assert.Len(t, data, size)
		assert.ErrorIs(t, wire.DecodePacked(packed[:len(packed)/2], code), wire.ErrMalformed)
	}
}

func TestAWriterGrowsAndItsNumbersAreVarints(t *testing.T) {
	var w wire.Writer
	var want []byte
	for shift := range 65 {
		for _, n := range []uint64{1<<shift - 1, 1 << shift} {
			w.Uint(n)
			want = binary.AppendUvarint(want, n)
		}
	}
	assert.Equal(t, want, []byte(w))
}
