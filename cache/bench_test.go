package cache

import (
	"fmt"
	"os"
	"path/filepath"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
)

// filled returns a store at its limit, in which record 0 has 4 kB.
func filled(b *testing.B, entries int) *Dir {
	d := newDir(b, DirConfig{MaxEntries: int64(entries)})
	for _, shard := range d.shards() {
		require.NoError(b, d.mkdir(shard))
	}
	for n := 1; n < entries; n++ {
		require.NoError(b, os.WriteFile(d.recordPath(key(n)), nil, 0o644))
	}
	require.NoError(b, d.Put(b.Context(), key(0), dataOf(key(0), 4096)))
	return d
}

// against times call, and reports it as a multiple of a plain file operation.
func against(b *testing.B, unit string, peer, call func() error) {
	for b.Loop() {
		if err := call(); err != nil {
			b.Fatal(err)
		}
	}
	ours, began := b.Elapsed(), time.Now()
	for range b.N {
		if err := peer(); err != nil {
			b.Fatal(err)
		}
	}
	b.ReportMetric(float64(ours)/float64(time.Since(began)), unit)
}

func BenchmarkDir(b *testing.B) {
	plain, data := filepath.Join(b.TempDir(), "k.cubin"), dataOf(key(0), 4096)
	write := func() error { return os.WriteFile(plain, data, 0o644) }
	read := func() error { _, err := os.ReadFile(plain); return err }
	require.NoError(b, write())
	for _, entries := range []int{100, 100_000} {
		b.Run(fmt.Sprint(entries), func(b *testing.B) {
			d, k, ctx := filled(b, entries), key(0), b.Context()
			for name, store := range map[string]Store{"Get": d, "TierGet": NewTier("local", d, nil)} {
				b.Run(name, func(b *testing.B) {
					b.ReportAllocs()
					against(b, "x-ReadFile", read, func() error { _, err := store.Get(ctx, k); return err })
				})
			}
			n := entries
			b.Run("PutWhenFull", func(b *testing.B) {
				against(b, "x-WriteFile", write, func() error { n++; return d.Put(ctx, key(n), data) })
			})
		})
	}
}

func BenchmarkDefaultDirs(b *testing.B) {
	env := []string{"HOME=" + b.TempDir()}
	for b.Loop() {
		DefaultDirs(env, nil)
	}
}

func BenchmarkSlot(b *testing.B) {
	slots := NewSlots(SlotsConfig{Path: b.TempDir()})
	for b.Loop() {
		release, err := slots.Acquire(b.Context())
		require.NoError(b, err)
		release()
	}
}
