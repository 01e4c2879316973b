package gpuarray

import (
	"crypto/sha256"
	"embed"
	"fmt"
	"slices"
	"strings"

	"github.com/kernelc/kernelc/compiler"
)

//go:embed cuda/*.cuh
var cudaSources embed.FS

// cudaSource returns the text of embedded headers.
func cudaSource(names ...string) (text string) {
	for _, name := range names {
		data, err := cudaSources.ReadFile("cuda/" + name)
		if err != nil {
			panic(err) // unreachable: the names are constants
		}
		text += string(data)
	}
	return text
}

const (
	// The best all round of eleven combinations tried on an H100.
	blockThreads  = 256
	packsInFlight = 4
	packBytes     = 16

	shiftedSuffix = "_shifted" // the entry point for arrays that are aligned differently
	finishSuffix  = "_finish"  // the entry point that reduces the blocks' results
	passSuffix    = "_pass"    // with the size of the values, the entry point for a pass of a sort
)

const identifierBytes = "_0123456789abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ"

// A shape is how a block covers a tile; see cuda/tile.cuh.
type shape struct{ threads, unroll, width int }

func (s shape) tile() int { return s.threads * s.unroll * s.width }

// A program is a generated source and what is needed to call it.
type program struct {
	name   string
	symbol string // unique to the source
	source string
	params []param
	lead   int  // the parameter to whose alignment the tiles are laid
	shifts bool // whether there are other streamed arrays, which may be aligned differently
	shape  shape
	result *results // nil unless it is a reduction

	suffixes []string // what follows symbol in the name of each entry point
}

func newProgram(name, params, preamble, code string, result *results) (*program, error) {
	p := &program{name: name, result: result, lead: -1}
	if strings.Trim(name, identifierBytes) != "" {
		return nil, fmt.Errorf("%w: kernel name %q has more than letters, digits and _", compiler.ErrInvalid, name)
	}
	var err error
	if p.params, err = parseParams(params, preamble, code); err != nil {
		return nil, fmt.Errorf("%w: kernel %s: %w", compiler.ErrInvalid, name, err)
	}
	// Misaligned loads are cheap and misaligned stores are not, so an output leads if it can.
	streams := 0
	for i, q := range p.params {
		if !q.streamed {
			continue
		}
		streams++
		if lead := p.params[max(p.lead, 0)]; p.lead < 0 || q.size() > lead.size() || q.size() == lead.size() && q.written() && !lead.written() {
			p.lead = i
		}
	}
	p.shifts = streams > 1
	p.shape = shape{threads: blockThreads, unroll: max(1, packsInFlight/streams), width: packBytes / p.params[p.lead].size()}
	return p, nil
}

func (p *program) request(arch string) compiler.Request {
	return compiler.Request{Name: p.name + ".cu", Source: p.source, Arch: arch, Backend: compiler.NVRTC}
}

// generate assembles the source. operation is the body of struct Operation, which
// holds the user's code.
func (p *program) generate(preamble, operation string) {
	p.source = prelude(tokenize(preamble + "\n" + operation))
	p.source += fmt.Sprintf("namespace kc { constexpr int threads = %d, unroll = %d, width = %d; }\n", p.shape.threads, p.shape.unroll, p.shape.width)
	pattern, head, args := "elementwise", "kc::Plan plan", "plan"
	if p.result != nil {
		pattern, head, args = "reduction", fmt.Sprintf("%s, %s* partials, %s* result", head, p.result.cType(), p.result.stored.name), args+", partials, result"
	}
	p.source += cudaSource("tile.cuh", pattern+".cuh")
	p.source += fmt.Sprintf("%s\nstruct Operation {\n%s};\n", p.quote("Preamble", preamble), operation)

	// The entry points follow from head and from what has been written so far.
	sum := sha256.Sum256([]byte(p.source + head))
	p.symbol = fmt.Sprintf("kc_%s_%x", p.name, sum[:8])
	for i, q := range p.params {
		head += fmt.Sprintf(", %s p%d", p.entryType(i), i)
		if q.array {
			args += fmt.Sprintf(", p%d", i)
			continue
		}
		// A number comes by value, or else from the device.
		head += fmt.Sprintf(", const %s* from%d", q.dtype.name, i)
		args += fmt.Sprintf(", from%d ? *from%[1]d : p%[1]d", i)
	}
	const bounds = "kc::threads"
	p.addEntry(entry{bounds: bounds, params: head, call: "kc::" + pattern + "<Operation, true>(" + args + ")"})
	if p.shifts {
		p.addEntry(entry{suffix: shiftedSuffix, bounds: bounds, params: head, call: "kc::" + pattern + "<Operation, false>(" + args + ")"})
	}
	if p.result != nil {
		params := "const " + p.result.cType() + "* partials, int count, " + p.result.stored.name + "* result"
		p.addEntry(entry{suffix: finishSuffix, bounds: bounds, params: params, call: "kc::finish<Operation>(partials, count, result)"})
	}
}

// prelude declares only the types that the code names, since headers cost compile time.
func prelude(tokens []string) (text string) {
	if slices.Contains(tokens, "half") || slices.Contains(tokens, "__half") {
		text += "#include <cuda_fp16.h>\n"
	}
	if slices.ContainsFunc(tokens, func(t string) bool { return strings.HasSuffix(t, "_t") }) {
		text += "#include <stdint.h>\n"
	}
	if slices.Contains(tokens, "complex") {
		text += cudaSource("complex.cuh")
	}
	return text
}

// quote sets the user's text on lines of its own, which diagnostics call name.field.
func (p *program) quote(field, text string) string {
	return fmt.Sprintf("\n#line 1 \"%s.%s\"\n%s\n", p.name, field, text)
}

// declare lists the parameters under the user's names, each with the type that typeOf gives.
func (p *program) declare(typeOf func(i int) string) string {
	var list []string
	for i, q := range p.params {
		list = append(list, typeOf(i)+" "+q.name)
	}
	return strings.Join(list, ", ")
}

// entryType is the type with which a parameter arrives.
func (p *program) entryType(i int) string {
	return p.params[i].cType(fmt.Sprintf("kc::Streamed<%%s, %t>", i == p.lead))
}

// elementType is the type with which the user's code sees a parameter.
func (p *program) elementType(i int) string { return p.params[i].cType("kc::Element<%s>") }

// cType spells the parameter's type, with the format wrapper if it is streamed.
func (p param) cType(wrapper string) string {
	name := p.dtype.name
	if !p.written() {
		name = "const " + name
	}
	switch {
	case p.streamed:
		return fmt.Sprintf(wrapper, name)
	case p.array:
		return name + "*"
	}
	return name
}
