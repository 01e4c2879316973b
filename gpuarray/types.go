package gpuarray

import (
	"reflect"

	"github.com/x448/float16"
)

// Element is the set of types that an array can hold.
type Element interface {
	int8 | int16 | int32 | int64 | uint8 | uint16 | uint32 | uint64 |
		float16.Float16 | float32 | float64 | complex64 | complex128
}

// A dtype is an element type as Go and C know it.
type dtype struct {
	goType reflect.Type
	name   string // in C
	sum    string // in which sums are formed; unsigned, so that they may wrap
	wide   string // in which Arange computes
}

func (t dtype) size() int { return int(t.goType.Size()) }

const (
	uint32C = "unsigned int"
	uint64C = "unsigned long long"
)

func dtypes() [13]dtype {
	return [...]dtype{
		{reflect.TypeFor[int8](), "signed char", uint32C, uint64C},
		{reflect.TypeFor[int16](), "short", uint32C, uint64C},
		{reflect.TypeFor[int32](), "int", uint32C, uint64C},
		{reflect.TypeFor[int64](), "long long", uint64C, uint64C},
		{reflect.TypeFor[uint8](), "unsigned char", uint32C, uint64C},
		{reflect.TypeFor[uint16](), "unsigned short", uint32C, uint64C},
		{reflect.TypeFor[uint32](), uint32C, uint32C, uint64C},
		{reflect.TypeFor[uint64](), uint64C, uint64C, uint64C},
		{reflect.TypeFor[float16.Float16](), "half", "float", "float"},
		{reflect.TypeFor[float32](), "float", "float", "double"},
		{reflect.TypeFor[float64](), "double", "double", "double"},
		{reflect.TypeFor[complex64](), "complex<float>", "complex<float>", "complex<double>"},
		{reflect.TypeFor[complex128](), "complex<double>", "complex<double>", "complex<double>"},
	}
}

func dtypeOf[T Element]() dtype {
	for _, t := range dtypes() {
		if t.goType == reflect.TypeFor[T]() {
			return t
		}
	}
	panic("unreachable: every Element has a dtype")
}

// dtypeNamed finds a C type by any of its usual names. Plain char is not among
// them, since its sign depends on the host.
func dtypeNamed(name string) (dtype, bool) {
	if canonical, ok := map[string]string{
		"int8_t": "signed char", "int16_t": "short", "int32_t": "int", "int64_t": "long long", "long": "long long",
		"uint8_t": "unsigned char", "uint16_t": "unsigned short", "uint32_t": uint32C, "unsigned": uint32C,
		"uint64_t": uint64C, "unsigned long": uint64C, "size_t": uint64C, "__half": "half",
	}[name]; ok {
		name = canonical
	}
	for _, t := range dtypes() {
		if t.name == name {
			return t, true
		}
	}
	return dtype{}, false
}
