package record_test

import (
	"encoding/hex"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/kernelc/kernelc/cache"
	"github.com/kernelc/kernelc/internal/base/wire"
	"github.com/kernelc/kernelc/internal/core/entry"
	"github.com/kernelc/kernelc/internal/tuning/record"
)

func samples() map[string]*record.Record {
	variant := record.Variant{Kernel: "gemm<float>", Defines: []string{"BM=64", "BN=32"}}
	winner := record.Trial{
		Variant: variant, Digest: wire.Digest{1}, Status: record.Timed, Time: 412 * time.Microsecond, Final: 410 * time.Microsecond,
		Runs: 10, Registers: 96, Shared: 8192, Spilled: 4,
	}
	effort := record.Effort{Variants: 2, Time: 3 * time.Second}
	return map[string]*record.Record{
		"choices": {Key: cache.Key{2}, Label: "gemm.cu", Choices: record.Choices{{
			Written: 1_798_000_000e9, Target: record.Target{Model: "NVIDIA H200", Arch: "sm_90"}, Backend: "nvrtc", Version: "13.0.88",
			Toolchain: wire.Digest{3}, Source: wire.Digest{4}, Headers: wire.Digest{10}, Space: wire.Digest{5}, Setup: wire.Digest{6}, Trials: cache.Key{7},
			Problem: record.Problem{"M": 1024, "N": 512}, Effort: effort, Complete: true, Winner: winner,
			Checks: []record.Check{{Variant: variant, Key: cache.Key{8}}},
		}}},
		"trials": {Key: cache.Key{7}, Label: "gemm.cu", Trials: &record.Trials{Written: 1_798_000_000e9, Space: wire.Digest{5}, Effort: effort, List: []record.Trial{
			winner, {Variant: record.Variant{Kernel: "slow"}, Digest: wire.Digest{9}, Status: record.Hung, Reason: "it did not end within 10s"},
		}}},
	}
}

func TestRecordsMatchTheirGoldenFiles(t *testing.T) {
	for name, want := range samples() {
		text, err := os.ReadFile(filepath.Join("testdata", name+".v1.hex"))
		require.NoError(t, err, "it would hold %x", want.Encode())
		data, err := hex.DecodeString(strings.TrimSpace(string(text)))
		require.NoError(t, err)
		got, err := record.Decode(want.Key, data)
		require.NoError(t, err)
		assert.Equal(t, want, got)
		assert.Equal(t, data, want.Encode())

		_, err = entry.Decode(data)
		assert.ErrorIs(t, err, cache.ErrNewerFormat, "a release that knows only entries must leave it alone")
		_, err = record.Decode(cache.Key{}, data)
		assert.ErrorIs(t, err, cache.ErrDamaged, "under another key")
		for n := range data {
			_, err = record.Decode(want.Key, data[:n])
			require.ErrorIs(t, err, cache.ErrDamaged, "cut to %d bytes", n)
		}
	}
}

func newTier(t *testing.T) record.Tier {
	dir := cache.NewDir(cache.DirConfig{Path: t.TempDir()})
	return record.Tier{Tier: cache.NewTier("test", dir, nil), Dir: dir}
}

func choiceFor(size int, written int64) *record.Record {
	r := samples()["choices"]
	r.Choices[0].Problem, r.Choices[0].Written = record.Problem{"N": size}, written
	return r
}

func TestResultsThatArriveTogetherAreAllKeptAndTheNewerOfTwoWins(t *testing.T) {
	tiers, key := record.Tiers{newTier(t)}, choiceFor(0, 0).Key
	var wg sync.WaitGroup
	for i := range 8 {
		wg.Go(func() { tiers.Put(t.Context(), choiceFor(i%4, int64(i))) })
	}
	wg.Wait()
	var written []int64
	for _, choice := range tiers.Get(t.Context(), key, nil).Choices {
		written = append(written, choice.Written)
	}
	assert.Equal(t, []int64{7, 6, 5, 4}, written)
}

func TestWhatAFarTierAddsIsCopiedToTheNearest(t *testing.T) {
	tiers, key := record.Tiers{newTier(t), newTier(t)}, choiceFor(0, 0).Key
	tiers[:1].Put(t.Context(), choiceFor(1, 1))
	tiers[1:].Put(t.Context(), choiceFor(2, 2))
	assert.Len(t, tiers.Get(t.Context(), key, func(*record.Record) bool { return true }).Choices, 1)
	assert.Len(t, tiers.Get(t.Context(), key, func(r *record.Record) bool { return len(r.Choices) == 2 }).Choices, 2)
	assert.Len(t, tiers[:1].Get(t.Context(), key, nil).Choices, 2)
}

func TestADamagedRecordIsReplacedAndANewerOneIsNot(t *testing.T) {
	for tag, replaced := range map[int]bool{65537: true, 65538: false} {
		tier, r := newTier(t), choiceFor(1, 1)
		var stored wire.Writer
		stored.Int(tag)
		require.NoError(t, tier.Put(t.Context(), r.Key, stored))
		record.Tiers{tier}.Put(t.Context(), r)
		assert.Equal(t, replaced, record.Tiers{tier}.Get(t.Context(), r.Key, nil) != nil)
	}
}
