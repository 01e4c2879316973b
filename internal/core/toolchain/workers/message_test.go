package workers

import (
	"bytes"
	"errors"
	"reflect"
	"strconv"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/kernelc/kernelc/cuda"
	"github.com/kernelc/kernelc/internal/base/wire"
	"github.com/kernelc/kernelc/internal/core/toolchain"
)

// filled returns a value with something in every field, so that a field which is
// added later, and which no message carries, fails these tests.
func filled[T any]() (v T) {
	fill(reflect.ValueOf(&v).Elem(), new(int))
	return v
}

func fill(v reflect.Value, serial *int) {
	*serial++
	switch v.Kind() {
	case reflect.Struct:
		for _, field := range v.Fields() {
			fill(field, serial)
		}
	case reflect.Slice:
		v.Set(reflect.MakeSlice(v.Type(), 1, 1))
		fill(v.Index(0), serial)
	case reflect.Array:
		fill(v.Index(0), serial)
	case reflect.Map:
		v.Set(reflect.MakeMap(v.Type()))
		element := reflect.New(v.Type().Elem()).Elem()
		fill(element, serial)
		v.SetMapIndex(reflect.ValueOf("key"), element)
	case reflect.String:
		v.SetString(strconv.Itoa(*serial))
	case reflect.Bool:
		v.SetBool(true)
	default:
		v.Set(reflect.ValueOf(*serial).Convert(v.Type()))
	}
}

func pass(t *testing.T, from, to func(*wire.Coder)) {
	var socket bytes.Buffer
	require.NoError(t, wire.Send(&socket, from))
	require.NoError(t, wire.Receive(&socket, to))
}

func TestAnOrderCarriesTheWholeJob(t *testing.T) {
	sent, got := order{toolchain.Task{Job: filled[cuda.Job](), Units: [][]byte{{1}, {2}}, InBatch: true}, true, true}, order{}
	pass(t, sent.code, got.code)
	assert.Equal(t, sent, got)
}

func TestAReplyCarriesTheWholeResult(t *testing.T) {
	output := &toolchain.Output{Output: filled[cuda.Output](), Version: "13.0"}
	output.Includes, output.Strings, output.Layout, output.AsksPosition, output.Headers = nil, nil, nil, false, nil
	for _, output.Tried = range [][]string{nil, {}, {"a.h"}} {
		var got reply
		pass(t, finalReply(output, nil).code, got.code)
		assert.Equal(t, output, got.output)
	}

	compileError := filled[cuda.CompileError]()
	for _, failure := range []error{&compileError, &cuda.ToolchainError{Problem: "a", Command: "b", Output: "c", Hint: "d", Err: errors.New("e")}} {
		var got reply
		pass(t, finalReply(nil, failure).code, got.code)
		assert.Equal(t, failure, got.err)
	}
}

func TestTextIsNoMessage(t *testing.T) {
	assert.ErrorContains(t, wire.Receive(strings.NewReader("Usage: kernelc COMMAND"), new(reply).code), "does not speak")
}
