package standin

import (
	"errors"

	"github.com/kernelc/kernelc/internal/base/wire"
)

// protocol changes with anything in this file, and with it PROTOCOL in c/program.c.
// In the encoding of package wire, each compile is this exchange on a socket of its own:
//
//	request = bytes (protocol) bytes (obstacle) bytes (library) bytes (directory)
//	          bytes (name) bytes (source) list(bytes) (names of headers) list(bytes) (headers)
//	          list(bytes) (name expressions) list(bytes) (options) list(bytes) (environment)
//	reply   = { 0 } int (verdict) list(bytes bytes) (results) list(bytes bytes) (lowered names)
//
// Each message ends with its sender's side of the socket. A zero is a sign of life.
const protocol = "kernelc libnvrtc 1"

// A request is one call of nvrtcCompileProgram.
type request struct {
	// obstacle, if not empty, is why the library has to pass the call on.
	obstacle             string
	library, dir         string
	name, source         string
	headerNames, headers []string
	expressions, options []string
	env                  []string
}

var errProtocol = errors.New("the stand-in for libnvrtc belongs to another version of kernelc")

func decodeRequest(data []byte) (*request, error) {
	r, version := new(request), ""
	err := wire.Decode(data, func(c *wire.Coder) {
		for _, text := range []*string{&version, &r.obstacle, &r.library, &r.dir, &r.name, &r.source} {
			c.String(text)
		}
		for _, list := range []*[]string{&r.headerNames, &r.headers, &r.expressions, &r.options, &r.env} {
			c.Strings(list)
		}
	})
	if err != nil || version != protocol || len(r.headers) != len(r.headerNames) {
		return nil, errProtocol
	}
	return r, nil
}

// The verdicts.
const (
	passedOn = iota + 1 // the real library is to compile
	served
	refused // the compile fails, and the log says why
)

// logKind is the key of the log among a reply's results.
const logKind = "ProgramLog"

// A reply holds the very bytes that the program gets, and so its texts end in a NUL.
type reply struct {
	verdict int
	// results are by what follows nvrtcGet in a function's name, and lowered by name expression.
	results, lowered map[string][]byte
}

func (r *reply) encode() []byte {
	return wire.Encode(0, func(c *wire.Coder) {
		c.Int(&r.verdict)
		wire.Map(c, &r.results, (*wire.Coder).Bytes)
		wire.Map(c, &r.lowered, (*wire.Coder).Bytes)
	})
}
