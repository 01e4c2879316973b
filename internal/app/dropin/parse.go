package dropin

import (
	"cmp"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/kernelc/kernelc/compiler"
	"github.com/kernelc/kernelc/cuda"
	"github.com/kernelc/kernelc/internal/nvidia/cmdline"
)

// A call is a command line that is fully understood.
type call struct {
	// version says that it is --version, and nothing else matters.
	version bool
	// request has no Arch if the command line names none.
	request compiler.Request
	// options are request.Options.
	options cmdline.List
	// output is the file to write, or "" for standard output.
	output string
	rule   rule
}

// A parser holds the options that decide what a call is. Each may come once:
// nvcc warns of a repeat, or refuses it.
type parser struct {
	phase, file, output, outputDir, arch, language string
	// generated is the target of the first -gencode.
	generated string
	// options are the others, in order, with lists taken apart.
	options cmdline.List
	rule    rule
	files   int
}

// parse reads a command line as nvcc does, or says what in it is not understood.
// It lets through much that nvcc will refuse.
func parse(args []string) (*call, error) {
	var p parser
	if err := p.words(args); err != nil {
		return nil, err
	}
	if p.options.Has("device-c", "device-w") {
		if p.phase = cmp.Or(p.phase, "compile"); p.phase != "compile" || len(p.options.Only("device-c", "device-w", "relocatable-device-code")) > 1 {
			return nil, fmt.Errorf("-dc or -dw: %w", errRepeated)
		}
	}
	rest := p.options.Split().Rest
	reason := rest.Opaque()
	if p.phase == "compile" {
		reason = rest.OpaqueForObject()
	}
	if reason != "" {
		return nil, errors.New(reason)
	}
	if p.phase == "version" && len(args) == 1 {
		return &call{version: true}, nil
	}
	format := map[string]compiler.Format{
		"cubin": compiler.Cubin, "ptx": compiler.PTX, "fatbin": compiler.Fatbin, "preprocess": compiler.Preprocessed, "compile": compiler.Object,
	}[p.phase]
	switch {
	case format == "" || p.file == "", p.language != "cu" && (p.language != "" || filepath.Ext(p.file) != ".cu"):
		return nil, errNoCompile
	case format == compiler.Preprocessed && (p.options.Has("debug", "device-debug") || slices.Contains(p.options.Host(), "-g")):
		return nil, errors.New("the preprocessor would record the working directory")
	}
	c := &call{request: compiler.Request{File: p.file, Backend: compiler.NVCC, Emit: format}}
	var err error
	if c.request.Arch, err = p.target(format); err != nil {
		return nil, err
	}
	c.options, c.request.Options = p.options, p.options.Words()
	if c.output, err = p.outputPath(format); err != nil {
		return nil, err
	}
	c.rule = p.rule
	return c, c.rule.complete(&p, c.output)
}

func (p *parser) words(words []string) error {
	options, err := cmdline.Parse(words)
	if err == nil {
		options, err = options.Expand(p.readOptions)
	}
	if err != nil {
		return err
	}
	for _, o := range options {
		if err := p.option(o); err != nil {
			return fmt.Errorf("%s: %w", strings.Join(o.Words, " "), err)
		}
	}
	return nil
}

var (
	errNoCompile = errors.New("it does not compile one CUDA file without linking it")
	errRepeated  = errors.New("it repeats or contradicts an earlier word")
	errSpecial   = errors.New("it has characters that nvcc or its shell treat specially")
)

func once(field *string, value string) error {
	switch {
	case *field != "":
		return errRepeated
	case !isOrdinary(value, " "):
		return errSpecial
	}
	*field = value
	return nil
}

func (p *parser) option(o cmdline.Option) error {
	switch o.Name {
	case "":
		if strings.HasPrefix(o.Words[0], "-") {
			return errors.New("it is not an option that is known to be harmless")
		}
		return once(&p.file, o.Words[0])
	case "cubin", "ptx", "fatbin", "preprocess", "compile", "version":
		if strings.Contains(o.Words[0], "=") {
			return errSpecial
		}
		return once(&p.phase, o.Name)
	case "generate-dependencies-with-compile", withoutSystemHeaders:
		return once(&p.rule.kind, o.Name)
	case "generate-dependency-targets":
		p.rule.phony = true
		return nil
	case "dependency-output":
		return once(&p.rule.file, o.Value)
	case "dependency-target-name":
		return once(&p.rule.target, o.Value)
	case "output-file":
		return once(&p.output, o.Value)
	case "output-directory":
		return once(&p.outputDir, o.Value)
	case "gpu-architecture":
		return once(&p.arch, o.Value)
	case "x":
		return once(&p.language, o.Value)
	case "define-macro", "undefine-macro", "include-path", "system-include", "pre-include":
		items, err := splitValues(o)
		for _, item := range items {
			p.options = p.options.With(o.Name, strings.ReplaceAll(item, ",", `\,`))
		}
		return err
	case "generate-code":
		if p.generated == "" {
			p.generated = lastArch(o.Value)
		}
	}
	if o.Value != "" && !isOrdinary(strings.TrimLeft(o.Value, "-"), " ,"+alsoOrdinary(o)) {
		return errSpecial
	}
	p.options = append(p.options, o)
	return nil
}

// generate adds a -gencode before all that the command line has, which is where nvcc puts the code for -arch.
func (p *parser) generate(virtual, code string) {
	value := "arch=" + virtual + ",code=" + code
	at := slices.IndexFunc(p.options, func(o cmdline.Option) bool { return o.Name == "generate-code" })
	if at < 0 {
		at = len(p.options)
	}
	p.options = slices.Insert(p.options, at, cmdline.Option{Name: "generate-code", Value: value, Words: []string{"-gencode", value}})
}

func (p *parser) readOptions(o cmdline.Option, file string) ([]string, error) {
	const maxFiles, maxSize = 15, 1 << 20
	p.files++
	// A pipe must be left unread for nvcc.
	info, err := os.Stat(file)
	if err != nil || !info.Mode().IsRegular() || info.Size() > maxSize || p.files > maxFiles || !isOrdinary(o.Value, " ,") || !isOrdinary(file, " ") {
		return nil, fmt.Errorf("%s is not a small regular file with a plain name, or there are too many", file)
	}
	text, err := os.ReadFile(file)
	if err != nil {
		return nil, err
	}
	return splitFile(string(text))
}

// target returns the request's architecture. What -arch alone cannot say stays
// in the options, where it takes precedence.
func (p *parser) target(format compiler.Format) (string, error) {
	hasCode, hasGencode := p.options.Has("gpu-code"), p.options.Has("generate-code")
	switch {
	case p.arch == "" && !hasCode && !hasGencode:
		return "", nil
	case p.arch == "" && !hasCode && p.generated != "":
		return p.generated, nil
	}
	arch, err := cuda.ParseArch(p.arch)
	virtual := "compute_" + strings.TrimPrefix(arch, "sm_")
	plain := strings.TrimRight(virtual, "af")
	switch {
	case err != nil, hasGencode && (hasCode || !format.HoldsSeveralArchs()):
	case p.options.Has("dlink-time-opt", "lto") && (hasGencode || plain != virtual || p.arch == virtual && !hasCode): // -gencode would mean something else
	case p.arch == arch && !hasCode && format.HoldsSeveralArchs() && (plain != virtual || hasGencode):
		p.generate(virtual, "["+arch+","+virtual+"]")
		// nvcc's fatbin for sm_90a also has PTX for sm_90, which the compiler's leaves out.
		if plain != virtual {
			p.generate(plain, plain)
		}
		return arch, nil
	case p.arch == arch && !hasCode, p.arch == virtual && hasCode:
		return arch, nil
	case p.arch == virtual:
		p.generate(virtual, virtual)
		return arch, nil
	}
	return "", errors.New("its architectures are not named in one plain way")
}

// lastArch returns the last architecture that a -gencode mentions, or "".
func lastArch(specification string) (last string) {
	for _, word := range strings.FieldsFunc(specification, func(c rune) bool { return strings.ContainsRune(`=,[]" `, c) }) {
		if arch, err := cuda.ParseArch(word); err == nil && (word == arch || word == "compute_"+arch[len("sm_"):]) {
			last = arch
		}
	}
	return last
}

func (p *parser) outputPath(format compiler.Format) (string, error) {
	path := p.output
	switch {
	case p.outputDir != "" && (path != "" || format == compiler.Preprocessed):
		return "", errors.New("its output is named twice")
	case path == "" && format == compiler.Preprocessed:
		return "", nil
	case path == "":
		name := filepath.Base(p.file)
		path = cmp.Or(p.outputDir, ".") + "/" + strings.TrimSuffix(name, filepath.Ext(name)) + "." + strings.Replace(string(format), string(compiler.Object), "o", 1)
	}
	if output, err := os.Stat(path); err == nil {
		if source, err := os.Stat(p.file); err != nil || os.SameFile(source, output) {
			return "", errors.New("its source is missing or is its output")
		}
	}
	return path, nil
}
