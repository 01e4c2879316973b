package pch

import (
	"bytes"
	"context"
	"encoding/hex"
	"io"
	"os"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/kernelc/kernelc/internal/base/wire"
	"github.com/kernelc/kernelc/internal/testkit/testenv"
)

func golden(t *testing.T, name string) []byte {
	text, err := os.ReadFile("testdata/" + name)
	require.NoError(t, err)
	data, err := hex.DecodeString(strings.TrimSpace(string(text)))
	require.NoError(t, err)
	return data
}

var key = wire.Digest{1, 2, 3}

func check(file []byte, key wire.Digest) ([]byte, error) {
	seal, err := ReadSeal(bytes.NewReader(file), int64(len(file)), key)
	if err != nil {
		return nil, err
	}
	return seal.Facts, seal.Check(bytes.NewReader(file))
}

func TestVersion1OfAStoredHeader(t *testing.T) {
	image, err := os.OpenFile(testenv.WriteFile(t, t.TempDir()+"/image", "an image of memory"), os.O_RDWR, 0)
	require.NoError(t, err)
	defer image.Close()
	sealed, err := AddSeal(image, key, []byte("facts"))
	require.NoError(t, err)
	file, err := io.ReadAll(sealed)
	require.NoError(t, err)
	assert.Equal(t, hex.EncodeToString(golden(t, "header.v1.hex")), hex.EncodeToString(file))
	facts, err := check(file, key)
	require.NoError(t, err)
	assert.Equal(t, "facts", string(facts))
}

func TestAnyDamageIsNoticed(t *testing.T) {
	file := golden(t, "header.v1.hex")
	_, err := check(file, wire.Digest{4})
	require.ErrorIs(t, err, ErrDamaged)
	for i := range file {
		flipped := bytes.Clone(file)
		flipped[i] ^= 0x10
		for _, damaged := range [][]byte{flipped, file[:i], file[i+1:]} {
			_, err := check(damaged, key)
			require.ErrorIs(t, err, ErrDamaged, "at byte %d", i)
		}
	}
}

// A oneNote is a store with one note under every key.
type oneNote struct {
	Store
	note []byte
}

func (s *oneNote) Note(context.Context, wire.Digest) []byte              { return s.note }
func (s *oneNote) SetNote(_ context.Context, _ wire.Digest, note []byte) { s.note = note }

func TestOnlyAVerdictAgainstAHeaderExpires(t *testing.T) {
	s := new(oneNote)
	assert.Equal(t, Unseen, VerdictOn(t.Context(), s, key))
	SetVerdict(t.Context(), s, key, Useless)
	assert.Equal(t, Useless, VerdictOn(t.Context(), s, key))
	s.note = wire.Encode(0, (&mark{Useless, time.Now().Add(-2 * retryAfter).Unix()}).code)
	assert.Equal(t, Unseen, VerdictOn(t.Context(), s, key))

	s.note = golden(t, "mark.v1.hex")
	assert.Equal(t, hex.EncodeToString(s.note), hex.EncodeToString(wire.Encode(0, (&mark{Worthwhile, 1_700_000_000}).code)))
	assert.Equal(t, Worthwhile, VerdictOn(t.Context(), s, key))
}
