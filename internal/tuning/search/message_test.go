package search

import (
	"encoding/hex"
	"os"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/kernelc/kernelc/cache"
	"github.com/kernelc/kernelc/internal/base/wire"
	"github.com/kernelc/kernelc/internal/tuning/measure"
	"github.com/kernelc/kernelc/internal/tuning/record"
)

func TestAMessageMatchesItsGoldenFile(t *testing.T) {
	trial := record.Trial{Variant: record.Variant{Kernel: "k", Defines: []string{"T=1"}}, Digest: wire.Digest{1}, Registers: 2}
	want := message{
		Failure: "failure", Busy: true,
		Hello:    hello{"host", "model", "device", 3, wire.Digest{4}, wire.Digest{5}, wire.Digest{6}, wire.Digest{7}},
		Plan:     plan{[]job{{8, trial.Variant, true}}, []job{{9, trial.Variant, false}}, 10, 11},
		Built:    []built{{trial, cache.Key{12}, record.Inputs{Tracked: true, Content: wire.Digest{13}}, "13.0"}},
		Measured: []measured{{wire.Digest{14}, measure.Outcome{Status: record.Timed, Time: 15, Runs: 16}}},
		Verdict:  &verdict{wire.Digest{17}, record.Choice{Winner: trial}, true, 18, &record.Trials{List: []record.Trial{trial}}},
	}
	data := wire.Encode(0, want.code)
	golden, err := os.ReadFile("testdata/message.v1.hex")
	require.NoError(t, err, "it would hold %x", data)
	assert.Equal(t, strings.TrimSpace(string(golden)), hex.EncodeToString(data))
	var got message
	require.NoError(t, wire.Decode(data, got.code))
	assert.Equal(t, want, got)
}
