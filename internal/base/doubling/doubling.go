// Package doubling plans a reduction by recursive doubling, in which P ranks all
// learn the result in about log P exchanges.
//
// Every rank combines the same operands in the same order, so all get the same
// bits, even from an operation that is not associative.
package doubling

import "math/bits"

// A Step is one exchange with a peer. What is sent is the rank's value before the step.
type Step struct {
	Peer int
	Send bool
	Use  Use
}

// A Use says what a rank does with the value that it receives.
type Use int

// The uses of a received value.
const (
	Nothing  Use = iota // none is received
	AsLeft              // it is combined with the rank's own, as the left operand
	AsRight             // likewise, as the right operand
	AsResult            // it replaces the rank's own
)

// Steps returns a rank's part in a reduction over size ranks.
func Steps(rank, size int) []Step {
	// Doubling needs a power of two, so the first ranks pair off, and the odd one acts for both.
	active := 1 << (bits.Len(uint(size)) - 1)
	pairs := size - active
	paired := rank < 2*pairs
	if paired && rank%2 == 0 {
		return []Step{{Peer: rank + 1, Send: true}, {Peer: rank + 1, Use: AsResult}}
	}
	var steps []Step
	place := rank - pairs // among the active ranks
	if paired {
		steps, place = append(steps, Step{Peer: rank - 1, Use: AsLeft}), rank/2
	}
	for bit := 1; bit < active; bit *= 2 {
		other := place ^ bit
		step := Step{Peer: min(2*other+1, other+pairs), Send: true, Use: AsRight}
		if other < place {
			step.Use = AsLeft
		}
		steps = append(steps, step)
	}
	if paired {
		steps = append(steps, Step{Peer: rank - 1, Send: true})
	}
	return steps
}

// Combine sets each result to the "sum", "min" or "max" of the operands at its place.
func Combine[T int32 | int64 | uint32 | uint64 | float32 | float64, Op ~string](op Op, result, left, right []T) {
	for i := range result {
		switch op {
		case "sum":
			result[i] = left[i] + right[i]
		case "min":
			result[i] = min(left[i], right[i])
		case "max":
			result[i] = max(left[i], right[i])
		}
	}
}
