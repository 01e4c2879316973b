package space_test

import (
	"fmt"
	"math/rand/v2"
	"strconv"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"pgregory.net/rapid"

	"github.com/kernelc/kernelc/internal/base/expr"
	"github.com/kernelc/kernelc/internal/tuning/space"
)

// cube returns a space whose axes A, B, and so on each take the values from 0 to side-1.
func cube(t require.TestingT, axes, side int, where ...string) *space.Space {
	list := make([]space.Axis, axes)
	for i := range list {
		list[i].Name = string(rune('A' + i))
		for value := range side {
			list[i].Values = append(list[i].Values, strconv.Itoa(value))
		}
	}
	var conditions []expr.Source
	for _, text := range where {
		conditions = append(conditions, expr.Source{Text: text})
	}
	s, err := space.New(list, conditions)
	require.NoError(t, err)
	return s
}

func TestListingGivesExactlyThePointsThatHoldInOrder(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		product, sum := rapid.IntRange(0, 9).Draw(t, "product"), rapid.IntRange(1, 4).Draw(t, "sum")
		var want []space.Point
		for i := range 4 * 4 * 4 {
			if a, b, c := i/16, i/4%4, i%4; a*b <= product && (b+c)%sum == 0 {
				want = append(want, space.Point{a, b, c})
			}
		}
		got, err := cube(t, 3, 4, fmt.Sprint("(B + C) % ", sum, " == 0"), fmt.Sprint("A * B <= ", product)).List(64, new(1000))
		require.NoError(t, err)
		assert.Equal(t, want, got)
	})
}

func TestOneConditionGuardsAnotherInEitherOrder(t *testing.T) {
	points, err := cube(t, 3, 2, "A % B == 0", "B * C != 0").List(8, new(100))
	require.NoError(t, err)
	assert.Equal(t, []space.Point{{0, 1, 1}, {1, 1, 1}}, points)

	_, err = cube(t, 3, 2, "A % B == 0").List(8, new(100))
	assert.ErrorContains(t, err, "division by zero with A=0, B=0")
}

func TestABillionPointsAreSampledAndNotListed(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 2))
	for _, where := range [][]string{{"A + I > 3"}, {"A == B", "B == C", "C == D", "D == E", "E == F"}} {
		s := cube(t, 9, 10, where...)
		_, err := s.List(1000, new(1_000_000))
		assert.ErrorIs(t, err, space.ErrTooLarge)
		seen := map[string]bool{}
		for range 100 {
			p, err := s.Sample(random)
			require.NoError(t, err)
			holds, _ := s.Holds(p)
			require.True(t, p != nil && holds, "%v", p)
			seen[p.Key()] = true
		}
		assert.Greater(t, len(seen), 90)
	}

	empty := cube(t, 9, 10, "A + I < 0")
	_, err := empty.List(1000, new(10_000))
	assert.ErrorIs(t, err, space.ErrTooLarge)
	p, err := empty.Sample(random)
	require.NoError(t, err)
	assert.Nil(t, p)
}
