package machine

import (
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func TestAListOfCPUsHasSpansAndSingleOnes(t *testing.T) {
	set := ParseCPUs("0-3,8,10-13\n")
	assert.Equal(t, 9, set.Count())
	assert.Zero(t, ParseCPUs(""))
}

func FuzzCPUList(f *testing.F) {
	f.Add("0-3,8")
	f.Add("3-1,-,65535")
	f.Fuzz(func(t *testing.T, list string) {
		set := ParseCPUs(list + ",7")
		require.True(t, set.IsSet(7))
	})
}
