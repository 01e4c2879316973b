package isolated

import (
	"bufio"
	"bytes"
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"os"
	"regexp"
	"strconv"
	"strings"

	"github.com/kernelc/kernelc/internal/tuning/measure"
)

// An Array describes a file of numpy.save.
type Array struct {
	Type  measure.Type
	Count int
	start int64
}

const maxHeader = 1 << 16

// Inspect reads the header of a .npy file, and checks that the elements are all there.
func Inspect(path string) (Array, error) {
	f, err := os.Open(path)
	if err != nil {
		return Array{}, err
	}
	defer f.Close()
	info, err := f.Stat()
	if err != nil {
		return Array{}, err
	}
	a, err := readHeader(bufio.NewReader(f), info.Size())
	if err != nil {
		return Array{}, fmt.Errorf("%s: %w", path, err)
	}
	return a, nil
}

// readHeader follows numpy.lib.format: the magic, two bytes of version, the length of
// the header in two bytes or from version 2 in four, and a Python dictionary.
func readHeader(r io.Reader, size int64) (a Array, _ error) {
	notArray := errors.New("it is not a .npy file, as numpy.save writes")
	var start [12]byte
	if _, err := io.ReadFull(r, start[:10]); err != nil || string(start[:6]) != "\x93NUMPY" {
		return a, notArray
	}
	if a.start = 10; start[6] > 1 {
		_, _ = io.ReadFull(r, start[10:]) // the next read fails too
		a.start = 12
	}
	header := make([]byte, min(binary.LittleEndian.Uint32(start[8:]), maxHeader))
	_, err := io.ReadFull(r, header)
	a.start += int64(len(header))
	descr := regexp.MustCompile(`'descr':\s*('(.)(.)(\d+)'|\[|'[^']*')`).FindStringSubmatch(string(header))
	shape := regexp.MustCompile(`'shape':\s*\(([\d, ]*)\)`).FindStringSubmatch(string(header))
	if err != nil || descr == nil || shape == nil {
		return a, notArray
	}
	width, _ := strconv.Atoi(descr[4])
	kind := map[string]string{"f": "float", "i": "int", "u": "uint", "b": "uint"}[descr[3]]
	if a.Type, err = measure.ParseType(kind + strconv.Itoa(8*width)); err != nil || descr[2] == ">" {
		return a, fmt.Errorf("its type is %s, and only little-endian integers and real numbers can be read; convert it with astype", descr[1])
	}
	if strings.Contains(string(header), "'fortran_order': True") {
		return a, errors.New(`it is stored by columns (fortran_order), as a transposed array is; save numpy.ascontiguousarray(a), or a.ravel(order="F") if the kernel expects columns`)
	}
	count := 1.0
	for extent := range strings.FieldsFuncSeq(shape[1], func(r rune) bool { return r == ',' || r == ' ' }) {
		n, _ := strconv.ParseFloat(extent, 64) // it holds only digits
		count *= n
	}
	if count*float64(a.Type.Size) != float64(size-a.start) {
		return a, fmt.Errorf("its shape (%s) does not fit its %d bytes of elements", shape[1], size-a.start)
	}
	a.Count = int(count)
	return a, nil
}

// Check returns an error unless the array has count elements of a type.
func (a Array) Check(t measure.Type, count int) error {
	if a.Type != t || a.Count != count {
		return fmt.Errorf("it holds %d elements of %s, but the argument has %d of %s", a.Count, a.Type.Name, count, t.Name)
	}
	return nil
}

func readArray(path string, t measure.Type, count int) ([]byte, error) {
	data, err := os.ReadFile(path)
	if err != nil {
		return nil, err
	}
	a, err := readHeader(bytes.NewReader(data), int64(len(data)))
	if err == nil {
		err = a.Check(t, count)
	}
	if err != nil {
		return nil, fmt.Errorf("%s: %w", path, err)
	}
	return data[a.start:], nil
}
