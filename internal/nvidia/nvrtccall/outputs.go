package nvrtccall

import (
	"fmt"
	"strings"

	"github.com/kernelc/kernelc/internal/base/wire"
)

// Version is that of Outputs. It is a part of every call's key, so raise it too
// when a change to kernelc makes any call give other outputs.
const Version = 1

// Kinds returns what NVRTC's pairs of functions such as nvrtcGetPTXSize and
// nvrtcGetPTX can give, besides the log. No release has them all.
func Kinds() []string { return []string{"PTX", "CUBIN", "LTOIR", "NVVM", "OptiXIR", "TileIR"} }

// Outputs are all that NVRTC gives for a program that compiled, but for its lowered names.
//
//	outputs = int (version) list(bytes) (log) list(bytes bytes) (images)
type Outputs struct {
	// Log is cut at each mention of the program's name, which may differ among the calls that share it.
	Log []string
	// Images holds, by kind, the very bytes that the library gives.
	Images map[string][]byte
}

// CutLog returns the value of Outputs.Log for a program with a name.
func CutLog(log, name string) (pieces []string) {
	start := 0
	for at := 0; ; {
		i := strings.Index(log[at:], name)
		if i < 0 {
			return append(pieces, log[start:])
		}
		i += at
		at = i + len(name)
		// Otherwise it is a part of a longer path.
		if (i == 0 || strings.IndexByte(" \n\"", log[i-1]) >= 0) && (at == len(log) || strings.IndexByte(" \n\"():,", log[at]) >= 0) {
			pieces, start = append(pieces, log[start:i]), at
		}
	}
}

// LogFor returns the log of a program with a name.
func (o *Outputs) LogFor(name string) string { return strings.Join(o.Log, name) }

// Encode returns the image of a call's entry.
func (o *Outputs) Encode() []byte { return wire.Encode(0, o.code) }

// Decode is the inverse of Encode.
func Decode(image []byte) (*Outputs, error) {
	o := new(Outputs)
	if wire.NewReader(image).Int() != Version || wire.Decode(image, o.code) != nil {
		return nil, fmt.Errorf("the outputs of NVRTC: %w", wire.ErrMalformed)
	}
	return o, nil
}

func (o *Outputs) code(c *wire.Coder) {
	c.Int(new(Version))
	c.Strings(&o.Log)
	wire.Map(c, &o.Images, (*wire.Coder).Bytes)
}
