package isolated

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"reflect"
	"slices"
	"time"
	"unsafe"

	"github.com/kernelc/kernelc/internal/base/wire"
	"github.com/kernelc/kernelc/internal/tuning/measure"
	"github.com/kernelc/kernelc/launch"
)

// A Recipe says how to make a kernel's arguments, and which of them to check.
type Recipe struct {
	Arguments []Argument
	Tolerance *measure.Tolerance
	WarmL2    bool
	Timeout   time.Duration
}

// An Argument is a buffer, or else a number, whose value comes with each candidate's shape.
type Argument struct {
	Name     string
	Type     measure.Type
	IsBuffer bool
	// A buffer has Count elements. They come from File, or all equal Fill, or else are
	// random: from 0 to 1, or for integers from 0 to Below.
	Count int
	File  string
	Fill  []byte
	Below int
	// Checked makes a buffer an output. Expected, if set, is the file with its right content.
	Checked  bool
	Expected string
}

func (r *Recipe) code(c *wire.Coder) {
	wire.Slice(c, &r.Arguments, func(c *wire.Coder, a *Argument) {
		c.String(&a.Name)
		wire.Field(c, &a.Type, func(r *wire.Reader) measure.Type {
			t, _ := measure.ParseType(r.String()) // it was written from a type
			return t
		}, func(w *wire.Writer, t measure.Type) { w.String(t.Name) })
		c.Bool(&a.IsBuffer)
		c.Int(&a.Count)
		c.String(&a.File)
		c.Bytes(&a.Fill)
		c.Int(&a.Below)
		c.Bool(&a.Checked)
		c.String(&a.Expected)
	})
	wire.Optional(c, &r.Tolerance, func(c *wire.Coder, t *measure.Tolerance) { t.Code(c) })
	c.Bool(&r.WarmL2)
	wire.Number(c, &r.Timeout)
}

// setUp puts the arguments on a device, where they stay until the process ends.
func (r *Recipe) setUp(ctx context.Context, device *launch.Device) (measure.Setup, error) {
	setup := measure.Setup{Device: device, WarmL2: r.WarmL2, Timeout: r.Timeout}
	buffers := make([]*launch.Memory, len(r.Arguments))
	checksReals := slices.ContainsFunc(r.Arguments, func(a Argument) bool { return a.Checked && a.Type.Kind == 'f' })
	for i, a := range r.Arguments {
		if !a.IsBuffer {
			continue
		}
		var err error
		if buffers[i], err = device.Alloc(a.Count * a.Type.Size); err == nil {
			err = a.upload(ctx, buffers[i], a.File, uint64(i))
		}
		if err != nil {
			return setup, fmt.Errorf("argument %s: %w", a.Name, err)
		}
		if a.Checked {
			out := measure.Output{Name: a.Name, Memory: buffers[i], Type: a.Type}
			if a.Type.Kind == 'f' || !checksReals { // beside real numbers, integers are indexes or counts
				out.Tolerance = r.Tolerance
			}
			setup.Outputs = append(setup.Outputs, out)
		} else {
			setup.Inputs = append(setup.Inputs, buffers[i])
		}
	}
	if slices.ContainsFunc(r.Arguments, func(a Argument) bool { return a.Expected != "" }) {
		setup.Reference = func(ctx context.Context) (err error) {
			for i, a := range r.Arguments {
				if a.Expected != "" {
					err = errors.Join(err, a.upload(ctx, buffers[i], a.Expected, 0))
				}
			}
			return err
		}
	}
	setup.Launch = func(_ *launch.Module, kernel *launch.Kernel, shape measure.Shape) error {
		args := make([]any, len(r.Arguments))
		for i, a := range r.Arguments {
			if a.IsBuffer {
				args[i] = typedBuffer{buffers[i], goType(a.Type)}
			} else {
				value := reflect.New(goType(a.Type))
				copy(unsafe.Slice((*byte)(value.UnsafePointer()), a.Type.Size), shape.Values[i])
				args[i] = value.Elem().Interface()
			}
		}
		return kernel.Launch(shape.Config, args...)
	}
	return setup, nil
}

// upload fills a buffer from a file, or without one as the argument says.
func (a *Argument) upload(ctx context.Context, to *launch.Memory, file string, seed uint64) error {
	var data []byte
	switch random := rand.New(rand.NewPCG(seed, 1)); {
	case file != "":
		var err error
		if data, err = readArray(file, a.Type, a.Count); err != nil {
			return err
		}
	case len(a.Fill) > 0:
		data = slices.Repeat(a.Fill, a.Count)
	default:
		data = make([]byte, 0, to.Size())
		for range a.Count {
			if a.Type.Kind == 'f' {
				data = a.Type.AppendFloat(data, random.Float64())
			} else {
				data = a.Type.AppendInt(data, random.Int64N(int64(a.Below)))
			}
		}
	}
	return to.Stream().Upload(ctx, to, data)
}

// A typedBuffer lets a launch refuse an argument whose type is not its parameter's.
type typedBuffer struct {
	memory  *launch.Memory
	element reflect.Type
}

func (b typedBuffer) Memory() *launch.Memory    { return b.memory }
func (b typedBuffer) ElementType() reflect.Type { return b.element }

// goType returns a type that a launch takes for t. It does not tell signed from unsigned.
func goType(t measure.Type) reflect.Type {
	types := map[int]reflect.Type{1: reflect.TypeFor[int8](), 2: reflect.TypeFor[int16](), 4: reflect.TypeFor[int32](), 8: reflect.TypeFor[int64]()}
	if t.Kind == 'f' {
		types = map[int]reflect.Type{2: reflect.TypeFor[[2]byte](), 4: reflect.TypeFor[float32](), 8: reflect.TypeFor[float64]()}
	}
	return types[t.Size]
}
