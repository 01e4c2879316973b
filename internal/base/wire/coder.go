package wire

import (
	"encoding/binary"
	"errors"
	"io"
	"maps"
	"slices"
)

// A Coder either reads or writes the fields that it is shown, so that one
// function describes a format in both directions. Writing changes no field.
type Coder struct {
	reading bool
	r       Reader
	w       Writer
}

// Encode returns the fields that code shows its Coder. size is a guess at their length.
func Encode(size int, code func(*Coder)) []byte {
	c := Coder{w: make(Writer, 0, size)}
	code(&c)
	return c.w
}

// Decode fills the fields that code shows its Coder. It fails unless they take up exactly data.
func Decode(data []byte, code func(*Coder)) error {
	c := Coder{reading: true, r: Reader{rest: data}}
	code(&c)
	return c.r.Close()
}

// Field codes a value by the given pair of functions.
func Field[T any](c *Coder, v *T, read func(*Reader) T, write func(*Writer, T)) {
	if c.reading {
		*v = read(&c.r)
	} else {
		write(&c.w, *v)
	}
}

// Int codes a count or a size.
func (c *Coder) Int(v *int) { Field(c, v, (*Reader).Int, (*Writer).Int) }

// Number codes any value of an integer type. A negative one takes ten bytes.
func Number[T ~int64 | ~uint32 | ~uint64 | ~uintptr](c *Coder, v *T) {
	if c.reading {
		*v = T(c.r.Uint())
	} else {
		c.w.Uint(uint64(*v))
	}
}

// Bool codes a flag.
func (c *Coder) Bool(v *bool) { Field(c, v, (*Reader).Bool, (*Writer).Bool) }

// Digest codes a digest.
func (c *Coder) Digest(v *Digest) { Field(c, v, (*Reader).Digest, (*Writer).Digest) }

// Bytes codes bytes. Those that are read alias the input.
func (c *Coder) Bytes(v *[]byte) { Field(c, v, (*Reader).Bytes, (*Writer).Bytes) }

// String codes a text.
func (c *Coder) String(v *string) { Field(c, v, (*Reader).String, (*Writer).String) }

// Strings codes a list of texts.
func (c *Coder) Strings(v *[]string) { Slice(c, v, (*Coder).String) }

// Slice codes a list. An empty one is read as nil.
func Slice[T any](c *Coder, items *[]T, code func(*Coder, *T)) {
	n := len(*items)
	c.Int(&n)
	if c.reading {
		*items = nil
		if n > len(c.r.rest) { // every item takes a byte at least
			c.r.fail()
		} else if n > 0 {
			*items = make([]T, n)
		}
	}
	for i := 0; i < len(*items) && !c.r.bad; i++ {
		code(c, &(*items)[i])
	}
}

// Map codes a map as a list of keys and values, in order of the keys. An empty one is read as nil.
func Map[V any](c *Coder, m *map[string]V, code func(*Coder, *V)) {
	var keys []string
	if !c.reading {
		keys = slices.Sorted(maps.Keys(*m))
	}
	Slice(c, &keys, func(c *Coder, key *string) {
		c.String(key)
		value := (*m)[*key]
		code(c, &value)
		if !c.reading {
			return
		}
		if *m == nil {
			*m = map[string]V{}
		}
		(*m)[*key] = value
	})
}

// Optional codes a flag, and then the value if there is one.
func Optional[T any](c *Coder, v **T, code func(*Coder, *T)) {
	present := *v != nil
	c.Bool(&present)
	if !present {
		return
	}
	if c.reading {
		*v = new(T)
	}
	code(c, *v)
}

// Send writes a message to a stream: its length in 8 bytes, low byte first, and then its fields.
func Send(w io.Writer, code func(*Coder)) error {
	message := Encode(256, code)
	_, err := w.Write(append(binary.LittleEndian.AppendUint64(nil, uint64(len(message))), message...))
	return err
}

// Receive reads what Send wrote.
func Receive(r io.Reader, code func(*Coder)) error {
	var length uint64
	if err := binary.Read(r, binary.LittleEndian, &length); err != nil {
		return err
	}
	if length > 1<<36 { // as with a program that writes text
		return errors.New("it does not speak kernelc's protocol")
	}
	message := make([]byte, length)
	if _, err := io.ReadFull(r, message); err != nil {
		return err
	}
	return Decode(message, code)
}
