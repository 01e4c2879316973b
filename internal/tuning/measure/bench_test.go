package measure

import (
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/kernelc/kernelc/internal/testkit/fakecuda"
	"github.com/kernelc/kernelc/internal/tuning/record"
	"github.com/kernelc/kernelc/launch"
)

func TestOverwrittenCopiesOfTheBuffersEndTheBench(t *testing.T) {
	device := fakecuda.New(t, fakecuda.Config{}).Open(t).Devices()[0]
	input, err := device.Alloc(4)
	require.NoError(t, err)
	require.NoError(t, input.Stream().Upload(t.Context(), input, []byte("good")))
	b := NewBench(Setup{Device: device, Inputs: []*launch.Memory{input}})
	require.NoError(t, b.prepare(t.Context()))
	assert.Equal(t, record.Wrong, b.wrong(assert.AnError).Status)

	require.NoError(t, b.stream.Upload(t.Context(), b.buffers[0].first, []byte("evil")))
	assert.Equal(t, record.Faulted, b.wrong(assert.AnError).Status)
	_, err = b.Measure(t.Context(), Order{})
	assert.ErrorIs(t, err, ErrLost, "later variants must not get the overwritten input")
}
