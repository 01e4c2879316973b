package cuda

import (
	"testing"

	"github.com/stretchr/testify/assert"
)

func TestArchitecturesAreReadAsPeopleWriteThem(t *testing.T) {
	for text, want := range map[string]string{
		"sm_90": "sm_90", "90": "sm_90", "9.0": "sm_90", "compute_90": "sm_90", "SM_90": "sm_90", "sm90a": "sm_90a", "10.0f": "sm_100f",
		"": "", "9": "", "sm_": "", "+90": "", "090": "", "9.00": "", "sm_90b": "", "sm_90;ls": "", "native": "",
	} {
		got, err := ParseArch(text)
		assert.Equal(t, want, got, text)
		assert.Equal(t, want == "", err != nil, text)
	}
}

func FuzzParseArch(f *testing.F) {
	f.Add("compute_90a")
	f.Fuzz(func(t *testing.T, text string) {
		if arch, err := ParseArch(text); err == nil {
			assert.Regexp(t, `^sm_\d{2,3}[af]?$`, arch)
		}
	})
}
