package gpuarray

import (
	"context"
	"errors"
	"fmt"
	"strings"

	"github.com/kernelc/kernelc/compiler"
	"github.com/kernelc/kernelc/launch"
)

// Sort queues sorting the array in ascending order. The sort is stable and changes
// no element's bits: -0 equals +0, and all NaNs are equal and come last. It needs
// free memory of a little more than the array's size, and fails for complex numbers.
func (a *Array[T]) Sort(ctx context.Context) error {
	if err := usable("the array", a.Memory()); err != nil {
		return fmt.Errorf("%s: %w", OpSort, err)
	}
	return a.sort(ctx, OpSort, nil, 0)
}

// SortByKey queues sorting keys as [Array.Sort] does, and moves each value with its
// key. Values whose keys are equal keep their order. The arrays have one length and
// do not overlap.
func SortByKey[K, V Element](ctx context.Context, keys *Array[K], values *Array[V]) error {
	others, err := operands("keys", keys, "values", values)
	switch {
	case err != nil:
		return fmt.Errorf("%s: %w", OpSortByKey, err)
	case keys.Len() != values.Len():
		return fmt.Errorf("%s: there are %d keys and %d values", OpSortByKey, keys.Len(), values.Len())
	case keys.memory.Overlaps(values.memory):
		return fmt.Errorf("%s: the keys overlap the values", OpSortByKey)
	}
	return ordered(keys.memory.Stream(), others, func() error { return keys.sort(ctx, OpSortByKey, values.memory, sizeOf[V]()) })
}

const (
	sortThreads = 256
	sortDigits  = 256 // the values of a byte, of which each pass sorts by one
	countItems  = 16  // keys that a thread has in flight while the digits are counted
)

// sortItems returns how many keys a thread sorts. More make longer runs to write,
// but a tile must fit in 40 kB of shared memory, and its keys in registers.
func sortItems(keySize, valueSize int) int {
	return min(24, 128/keySize, 160/max(valueSize, 1))
}

// sortProgram has the kernel that counts digits, and then a pass for each size of value.
func sortProgram(name string, t dtype, byKey bool) (*program, error) {
	if t.isComplex() {
		return nil, fmt.Errorf("%w: complex numbers cannot be sorted", compiler.ErrInvalid)
	}
	key, sign := wordType(t.size()), uint64(1)<<(8*t.size()-1)
	if strings.HasPrefix(t.name, "unsigned") {
		sign = 0
	}
	infinity := map[string]uint64{"half": 0x1f << 10, "float": 0xff << 23, "double": 0x7ff << 52}[t.name]
	text := "#include <cub/block/block_scan.cuh>\n" + cudaSource("tickets.cuh", "sort.cuh") +
		fmt.Sprintf("using Order = kc::Order<%s, %#xull, %#xull>;\n", key, sign, infinity)

	entries := []entry{{
		bounds: fmt.Sprint(sortThreads),
		params: "long long n, const Order::Key* keys, kc::SortState* state",
		call:   fmt.Sprintf("kc::count_digits<Order, %d, %d>(n, keys, state)", sortThreads, countItems),
	}}
	valueSizes, resident := []int{0}, 3
	if byKey {
		// With values, the registers of three blocks do not fit in a multiprocessor.
		valueSizes, resident = []int{1, 2, 4, 8, 16}, 2
	}
	for _, size := range valueSizes {
		entries = append(entries, entry{
			suffix: fmt.Sprint(passSuffix, size),
			bounds: fmt.Sprintf("%d, %d", sortThreads, resident),
			params: fmt.Sprintf("long long n, int pass, const Order::Key* keys, Order::Key* sorted_keys, const %s* values, %[1]s* sorted_values, kc::SortState* state", wordType(max(size, 1))),
			call:   fmt.Sprintf("kc::sort_pass<Order, %d, %d, %t>(n, pass, keys, sorted_keys, values, sorted_values, state)", sortThreads, sortItems(t.size(), size), byKey),
		})
	}
	return assemble(name, text, entries...), nil
}

// sort sorts the array, and with it values, if their elements' size is not 0.
func (a *Array[T]) sort(ctx context.Context, op Op, values *launch.Memory, valueSize int) error {
	s, n, passes := a.memory.Stream(), a.Len(), sizeOf[T]()
	k, err := a.kernels(ctx, op)
	if err != nil || n < 2 {
		return err
	}
	count, pass := k.entries[""], k.entries[fmt.Sprint(passSuffix, valueSize)]
	tiles := ceilDiv(n, sortThreads*sortItems(sizeOf[T](), valueSize))

	// One allocation holds kc::SortState with the tiles' words, and a spare for each array.
	stateSize := 8 * (8 + 8*sortDigits + tiles*sortDigits)
	keysAt := roundUp(stateSize)
	valuesAt := keysAt + roundUp(a.memory.Size())
	return withTemporary(s, valuesAt+n*valueSize, func(m *launch.Memory) error {
		state, stateErr := m.Slice(0, stateSize)
		spareKeys, keysErr := m.Slice(keysAt, a.memory.Size())
		spareValues, valuesErr := m.Slice(valuesAt, n*valueSize)
		if err := errors.Join(stateErr, keysErr, valuesErr); err != nil {
			return err
		}
		from, to := pairs{a.memory, values}, pairs{spareKeys, spareValues}
		if valueSize == 0 {
			from.values = spareValues // which is empty
		}
		// The last pass has to write the caller's arrays.
		if passes%2 == 1 {
			if err := errors.Join(s.Copy(to.keys, from.keys), s.Copy(to.values, from.values)); err != nil {
				return err
			}
			from, to = to, from
		}

		if err := s.Fill(state, 0); err != nil {
			return err
		}
		blocks := min(ceilDiv(n, sortThreads*countItems), 8*s.Device().Multiprocessors)
		if err := count.Launch(grid(s, blocks, sortThreads), int64(n), a, state); err != nil {
			return err
		}
		for i := range passes {
			if err := pass.Launch(grid(s, tiles, sortThreads), int64(n), int32(i), from.keys, to.keys, from.values, to.values, state); err != nil {
				return err
			}
			from, to = to, from
		}
		return nil
	})
}

// pairs is what a pass of a sort reads or writes.
type pairs struct{ keys, values *launch.Memory }

// roundUp returns the next size at which memory is aligned as an allocation is.
func roundUp(size int) int { return ceilDiv(size, 256) * 256 }
