package measure

import (
	"math"
	"slices"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/kernelc/kernelc/launch"
)

func typeNamed(t *testing.T, name string) Type {
	typ, err := ParseType(name)
	require.NoError(t, err)
	return typ
}

func TestOnlyADifferenceWithinTheTolerancePasses(t *testing.T) {
	nan, inf := float32(math.NaN()), float32(math.Inf(1))
	for _, c := range []struct {
		got, want float32
		tolerance *Tolerance
		passes    bool
	}{
		{100.005, 100, nil, true}, {100.1, 100, nil, false}, {1e-6, 0, nil, true}, {0.1, 0, nil, false},
		{nan, 1, nil, false}, {1, nan, nil, false}, {-nan, nan, nil, true}, {1, inf, nil, false}, {-inf, inf, nil, false}, {inf, inf, nil, true},
		{1.0000001, 1, &Tolerance{}, false}, {1.4, 1, &Tolerance{Absolute: 0.5}, true}, {14, 10, &Tolerance{Relative: 0.5}, true},
	} {
		// One huge element must not widen the default for the others.
		others := append(slices.Repeat([]float32{1}, 20), 1e12, inf)
		e := expect(typeNamed(t, "float"), launch.Bytes(append(slices.Clone(others), c.want)), c.tolerance)
		assert.Equal(t, c.passes, e.compare(launch.Bytes(append(others, c.got))) == nil, "%+v", c)
	}
}

func TestOneWrongElementIsFoundAnywhereInALargeOutput(t *testing.T) {
	want := slices.Repeat([]int64{1 << 60}, 1<<19+3)
	e := expect(typeNamed(t, "int64"), launch.Bytes(want), nil)
	require.NoError(t, e.compare(launch.Bytes(want)))
	for _, i := range []int{0, 511, 512, len(want)/2 - 1, len(want) / 2, len(want) - 1} {
		got := slices.Clone(want)
		got[i]++
		assert.Error(t, e.compare(launch.Bytes(got)), i)
	}
}

func TestElementsAreWrittenAndReadAsTheDeviceHoldsThem(t *testing.T) {
	for name, want := range map[string][]byte{
		"half": {0, 0xc2}, "bfloat16": {0x40, 0xc0}, "float": {0, 0, 0x40, 0xc0}, "double": {0, 0, 0, 0, 0, 0, 8, 0xc0}, "int8": {0xfd}, "int": {0xfd, 0xff, 0xff, 0xff},
	} {
		typ := typeNamed(t, name)
		if typ.Kind == 'f' {
			assert.Equal(t, want, typ.AppendFloat(nil, -3), name)
		} else {
			assert.Equal(t, want, typ.AppendInt(nil, -3), name)
		}
		assert.Equal(t, -3.0, typ.Get(want), name)
	}
	assert.Equal(t, 253.0, typeNamed(t, "uint8").Get([]byte{0xfd, 1}))
	assert.True(t, typeNamed(t, "int8").Holds(-128) && typeNamed(t, "uint64").Holds(math.MaxInt64))
	assert.False(t, typeNamed(t, "int8").Holds(128) || typeNamed(t, "uint8").Holds(-1) || typeNamed(t, "uint8").Holds(256))
}
