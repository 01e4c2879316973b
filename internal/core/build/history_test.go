package build

import (
	"encoding/hex"
	"fmt"
	"os"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/kernelc/kernelc/cache"
	"github.com/kernelc/kernelc/internal/core/plan"
)

func historyIn(path string) *History {
	dir := cache.NewDir(cache.DirConfig{Path: path})
	return &History{Notes: dir.Notes(), Lock: dir.Lock}
}

func variant(file, define, arch string) *plan.Plan {
	return &plan.Plan{Likeness: (&plan.Request{File: file, Defines: []string{define}, Arch: arch}).Likeness()}
}

func TestAnEstimateComesFromTheClosestRelatives(t *testing.T) {
	path := t.TempDir()
	h := historyIn(path)
	h.Add(variant("src/k.cu", "N=1", "sm_90"), time.Hour)
	h.Add(variant("src/k.cu", "N=1", "sm_90"), 1*time.Second)
	h.Add(variant("src/k.cu", "N=1", "sm_80"), 3*time.Second)
	h.Add(variant("src/k.cu", "N=2", "sm_90"), 8*time.Second)
	h.Save()

	forecast := historyIn(path).Forecast(t.Context())
	for want, p := range map[time.Duration]*plan.Plan{
		1 * time.Second: variant("src/k.cu", "N=1", "sm_90"),
		2 * time.Second: variant("moved/k.cu", "N=1", "sm_100"),
		4 * time.Second: variant("src/k.cu", "N=3", "sm_90"),
		0:               variant("src/other.cu", "N=1", "sm_90"),
	} {
		took, known := forecast.Estimate(p.Likeness)
		assert.Equal(t, want, took)
		assert.Equal(t, want > 0, known)
	}

	// The golden file holds the key, the hashes and the encoding to version 1.
	note, err := h.Notes.Get(t.Context(), historyKey())
	require.NoError(t, err)
	golden, err := os.ReadFile("testdata/history.v1.hex")
	require.NoError(t, err)
	assert.Equal(t, string(golden), fmt.Sprintln(historyKey(), hex.EncodeToString(note)))
}

func TestProcessesAddToOneBoundedHistory(t *testing.T) {
	path := t.TempDir()
	require.NoError(t, historyIn(path).Notes.Put(t.Context(), historyKey(), []byte("\xffdamage")))
	var processes sync.WaitGroup
	for i := range 2 {
		processes.Go(func() {
			h := historyIn(path)
			h.Add(variant(fmt.Sprint(i, ".cu"), "N", "sm_90"), time.Second)
			h.Save()
		})
	}
	processes.Wait()
	h := historyIn(path)
	assert.Len(t, h.saved(t.Context()), 2)

	for i := range 3 * maxTimings {
		h.Add(variant("k.cu", fmt.Sprint("N=", i), "sm_90"), time.Duration(i))
	}
	h.Save()
	saved := h.saved(t.Context())
	require.Len(t, saved, maxTimings)
	assert.EqualValues(t, 2*maxTimings, saved[0].took)
}
