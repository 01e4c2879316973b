package measure

import (
	"encoding/binary"
	"fmt"
	"math"
	"strings"

	"github.com/x448/float16"
)

// A Type is that of a buffer's elements.
type Type struct {
	Name string // as in NumPy
	Kind byte   // f for floating point, i for signed, u for unsigned, as in NumPy
	Size int
	// Tolerance is the relative error that a different order of summation may cause.
	Tolerance float64
}

// ParseType returns the type with a name, which is NumPy's or C's.
func ParseType(name string) (Type, error) {
	types := []Type{
		{"float16", 'f', 2, 1e-2}, {"bfloat16", 'f', 2, 5e-2}, {"float32", 'f', 4, 1e-4}, {"float64", 'f', 8, 1e-10},
		{"int8", 'i', 1, 0}, {"int16", 'i', 2, 0}, {"int32", 'i', 4, 0}, {"int64", 'i', 8, 0},
		{"uint8", 'u', 1, 0}, {"uint16", 'u', 2, 0}, {"uint32", 'u', 4, 0}, {"uint64", 'u', 8, 0},
	}
	inC := map[string]string{"half": "float16", "float": "float32", "double": "float64", "int": "int32", "unsigned": "uint32", "size_t": "uint64"}
	var names []string
	for _, t := range types {
		if t.Name == name || t.Name == inC[name] {
			return t, nil
		}
		names = append(names, t.Name)
	}
	return Type{}, fmt.Errorf("there is no type %q; choose from %s", name, strings.Join(names, ", "))
}

// Get returns the element at the start of b.
func (t Type) Get(b []byte) float64 {
	switch {
	case t.Kind == 'f' && t.Size == 4:
		return float64(math.Float32frombits(binary.LittleEndian.Uint32(b)))
	case t.Kind == 'f' && t.Size == 8:
		return math.Float64frombits(binary.LittleEndian.Uint64(b))
	case t.Name == "bfloat16":
		return float64(math.Float32frombits(uint32(binary.LittleEndian.Uint16(b)) << 16))
	case t.Kind == 'f':
		return float64(float16.Frombits(binary.LittleEndian.Uint16(b)).Float32())
	}
	var word [8]byte
	copy(word[8-t.Size:], b)
	bits, spare := binary.LittleEndian.Uint64(word[:]), 64-8*t.Size
	if t.Kind == 'i' {
		return float64(int64(bits) >> spare)
	}
	return float64(bits >> spare)
}

// AppendFloat appends the element nearest to f. The type must be a floating-point one.
func (t Type) AppendFloat(b []byte, f float64) []byte {
	switch bits := math.Float32bits(float32(f)); {
	case t.Size == 4:
		return binary.LittleEndian.AppendUint32(b, bits)
	case t.Size == 8:
		return binary.LittleEndian.AppendUint64(b, math.Float64bits(f))
	case t.Name == "bfloat16":
		return binary.LittleEndian.AppendUint16(b, uint16((bits+0x7fff+bits>>16&1)>>16))
	}
	return binary.LittleEndian.AppendUint16(b, float16.Fromfloat32(float32(f)).Bits())
}

// AppendInt appends the low bytes of i. The type must be an integer one.
func (t Type) AppendInt(b []byte, i int64) []byte {
	var word [8]byte
	binary.LittleEndian.PutUint64(word[:], uint64(i))
	return append(b, word[:t.Size]...)
}

// Holds reports whether an integer type can represent i.
func (t Type) Holds(i int64) bool {
	if t.Kind == 'u' {
		return i >= 0 && i>>(8*t.Size) == 0
	}
	sign := i >> (8*t.Size - 1)
	return sign == 0 || sign == -1
}
