package launch

import (
	"errors"
	"fmt"
	"reflect"
	"unsafe"
)

func (c *Call) setArguments(args []any) error {
	k := c.kernel
	if len(args) != len(k.params) {
		problem := "no argument for it"
		if len(args) > len(k.params) {
			problem = "there is none"
		}
		return &ArgumentError{Kernel: k.name, Param: min(len(args), len(k.params)) + 1,
			Err: fmt.Errorf("%s: the kernel takes %d and got %d", problem, len(k.params), len(args))}
	}
	if len(args) == 0 {
		return nil
	}
	last := k.params[len(args)-1]
	c.block = make([]byte, last.Offset+last.Size+1) // an empty last parameter needs an address too
	c.pointers = make([]*byte, len(args))
	for i, p := range k.params {
		c.pointers[i] = &c.block[p.Offset]
		if err := c.setArgument(p, args[i]); err != nil {
			return &ArgumentError{Kernel: k.name, Param: i + 1, Err: err}
		}
	}
	return nil
}

func (c *Call) setArgument(p param, arg any) error {
	value := reflect.ValueOf(arg)
	switch arg := arg.(type) {
	case nil:
		value = reflect.ValueOf(Address(0))
	case Buffer:
		m, err := c.use(arg)
		if err != nil {
			return err
		}
		value = reflect.ValueOf(m.address)
	case *Pinned:
		if arg == nil || arg.res.device != c.kernel.device() {
			return fmt.Errorf("the pinned memory is nil, or was not allocated by %v", c.kernel.device())
		}
		c.uses = append(c.uses, arg.res)
		value = reflect.ValueOf(arg.address)
	}
	t := value.Type()
	if !plain(t) {
		return fmt.Errorf("%T is or holds a reference to host memory; pass a Buffer, a number, or a struct of numbers and Addresses", arg)
	}
	if got := classOf(t); int(t.Size()) != p.Size || !p.class.accepts(got) {
		return fmt.Errorf("it takes %s and got %T, %s%s", p.class.describe(p.Size), arg, got.describe(int(t.Size())), p.advice(got))
	}
	held := reflect.New(t)
	held.Elem().Set(value)
	copy(c.block[p.Offset:], unsafe.Slice((*byte)(held.UnsafePointer()), p.Size))
	return nil
}

func (c *Call) use(b Buffer) (*Memory, error) {
	m, err := memoryOf(b)
	if err != nil {
		return nil, errors.Join(err, errors.New("for a null pointer, pass an untyped nil"))
	}
	if d := c.kernel.device(); m.Device() != d {
		return nil, fmt.Errorf("the buffer is on %v, and the kernel on %v", m.Device(), d)
	}
	c.uses = append(c.uses, m.res)
	return m, m.Err()
}

// plain reports whether the bytes of a value are all there is to it.
func plain(t reflect.Type) bool {
	switch t.Kind() {
	case reflect.Array:
		return plain(t.Elem())
	case reflect.Struct:
		for field := range t.Fields() {
			if !plain(field.Type) {
				return false
			}
		}
		return true
	default:
		return t.Kind() >= reflect.Bool && t.Kind() <= reflect.Complex128
	}
}

func classOf(t reflect.Type) class {
	switch k := t.Kind(); {
	case k == reflect.Uintptr:
		return pointer
	case k == reflect.Float32, k == reflect.Float64:
		return float
	case k >= reflect.Bool && k <= reflect.Uint64:
		return integer
	}
	return opaque
}
