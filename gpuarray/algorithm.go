package gpuarray

import (
	"crypto/sha256"
	"errors"
	"fmt"
	"math/bits"
	"strings"

	"github.com/kernelc/kernelc/launch"
)

// An entry is a kernel that hands its parameters to a function in a header.
type entry struct {
	suffix string // what follows the program's symbol in the kernel's; empty for the first
	bounds string // the arguments of __launch_bounds__
	params string
	call   string
}

// assemble makes a program of some text and its entry points.
func assemble(name, text string, entries ...entry) *program {
	sum := sha256.Sum256(fmt.Append(nil, text, entries))
	p := &program{name: name, symbol: fmt.Sprintf("kc_%s_%x", name, sum[:8]), source: text}
	for _, e := range entries {
		p.addEntry(e)
	}
	return p
}

func (p *program) addEntry(e entry) {
	p.source += fmt.Sprintf("extern \"C\" __global__ void __launch_bounds__(%s) %s%s(%s) { %s; }\n", e.bounds, p.symbol, e.suffix, e.params, e.call)
	p.suffixes = append(p.suffixes, e.suffix)
}

func (t dtype) isComplex() bool { return strings.HasPrefix(t.name, "complex") }

func (t dtype) isInteger() bool { return t.wide == uint64C }

// wordType returns a C type in which elements of a size are moved without being looked at.
func wordType(size int) string {
	return [...]string{"unsigned char", "unsigned short", uint32C, uint64C, "uint4"}[bits.TrailingZeros(uint(size))]
}

// operands checks the two arrays of a call, which the errors call by the given
// names. The work goes in the first's stream, and the result is for [ordered].
func operands(firstName string, first launch.Buffer, secondName string, second launch.Buffer) (others []*launch.Stream, err error) {
	a, b := first.Memory(), second.Memory()
	if err := errors.Join(usable(firstName, a), usable(secondName, b)); err != nil {
		return nil, err
	}
	if d := a.Stream().Device(); b.Device() != d || a.Device() != d {
		return nil, fmt.Errorf("%s is on %v, its stream on %v, and %s on %v", firstName, a.Device(), d, secondName, b.Device())
	}
	return []*launch.Stream{b.Stream()}, nil
}

func usable(name string, m *launch.Memory) error {
	if m == nil {
		return fmt.Errorf("%s is nil", name)
	}
	if err := m.Err(); err != nil {
		return fmt.Errorf("%s has no %w", name, err)
	}
	return nil
}

// withTemporary lends size bytes from the pool to work. In a capture, the graph keeps them.
func withTemporary(s *launch.Stream, size int, work func(*launch.Memory) error) error {
	m, err := s.AllocPooled(size)
	if err != nil {
		return err
	}
	return errors.Join(work(m), m.Close())
}

// grid returns the shape of a launch in one dimension.
func grid(s *launch.Stream, blocks, threads int) launch.Config {
	return launch.Config{Grid: launch.Dim{X: blocks}, Block: launch.Dim{X: threads}, Stream: s}
}

func ceilDiv(a, b int) int { return (a + b - 1) / b }
