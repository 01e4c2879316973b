// Package preprocessed reads the text that the host's preprocessor hands to cicc.
//
// With -dI, gcc and clang also print each #include that they carry out, with a
// computed name resolved. Line markers say in which file it stood:
//
//	marker = "# " line " " quoted-path { " " flag }     1 enters, 2 returns, 3 is a system header
package preprocessed

import (
	"bytes"
	"crypto/sha256"
	"encoding/binary"
	"fmt"
	"hash"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"sync"

	"github.com/kernelc/kernelc/cuda"
)

// A Text is one output of the preprocessor.
type Text struct {
	// Includes has From as the preprocessor spelled it. It is empty for the main file.
	Includes []cuda.Include
	// Entered lists the files that were included, each as often as it was read.
	Entered []cuda.Header
	// Strings holds the stretches of string literals between quotes and backslashes,
	// but for the file's name in an assert, which can reach an image only as it is. Asserts has those.
	Strings, Asserts map[string]bool
	// Tokens is a digest of the text that does not depend on where in which file
	// a line stood. Layout has the rest: for each file that a marker names, the
	// numbers and the indentation of its lines. AsksPosition says that the code can tell those.
	Tokens       [sha256.Size]byte
	Layout       map[string][]byte
	AsksPosition bool

	whole   []byte
	printed [][2]int // where each #include line of whole begins and ends
}

// Plain returns the text without the printed #include lines, which cicc cannot read.
func (t *Text) Plain() []byte {
	plain, from := make([]byte, 0, len(t.whole)), 0
	for _, line := range t.printed {
		plain, from = append(append(plain, t.whole[from:line[0]]...), '\n'), line[1] // the lines after it keep their numbers
	}
	return append(plain, t.whole[from:]...)
}

// Parse accepts any bytes.
func Parse(text []byte) *Text { return NewParser().Finish(text) }

// A Parser gets ahead with a text that is still being written.
type Parser struct {
	*Text
	tokens hash.Hash
	lines  uint64 // of code so far
	offset int    // of the next line

	// The file and the line that come next, and the file's part of Layout.
	name   string
	number uint64
	layout []byte
	// These say whether any line has a built-in function for its position, and whether one
	// outside the standard library names such a function or source_location.
	hasBuiltin, usesPosition bool

	files     []string // the stack of those that are being read
	including bool     // the last line but for markers was an #include
	begun     bool     // the main file has had a line, so the forced includes are over
	// system says whether this is a system header, in which cicc gives no warnings.
	system, wasSystem bool
	rawEnd            string // closes the raw string that is open

	// written has the whole lines so far, and partial what follows them.
	written [][]byte
	partial []byte
	size    int64
}

// NewParser returns a Parser at the start of a text.
func NewParser() *Parser {
	return &Parser{
		Text:   &Text{Strings: map[string]bool{}, Asserts: map[string]bool{}, Layout: map[string][]byte{}},
		tokens: sha256.New(), files: []string{""},
	}
}

// Write takes the next part of the text. It never fails.
func (p *Parser) Write(part []byte) (int, error) {
	text := slices.Concat(p.partial, part)
	end := bytes.LastIndexByte(text, '\n') + 1
	p.parse(text[:end])
	p.written, p.partial, p.size = append(p.written, text[:end]), text[end:], p.size+int64(len(part))
	return len(part), nil
}

// Size returns how much has been written.
func (p *Parser) Size() int64 { return p.size }

// Finish returns Parse(whole), whatever was written before. It ends the use of p.
func (p *Parser) Finish(whole []byte) *Text {
	rest := whole
	for _, lines := range p.written {
		var same bool
		if rest, same = bytes.CutPrefix(rest, lines); !same {
			return Parse(whole)
		}
	}
	p.parse(rest)
	p.enter("", 0)
	p.tokens.Sum(p.Tokens[:0])
	p.AsksPosition, p.whole = p.hasBuiltin && p.usesPosition, whole
	return p.Text
}

func (p *Parser) parse(text []byte) {
	for line := range bytes.Lines(text) {
		p.line(line)
		p.offset += len(line)
	}
}

func (p *Parser) line(line []byte) {
	code := line
	switch {
	case p.rawEnd != "":
	case line[0] == '#' && p.marker(string(bytes.TrimSpace(line))):
		return
	case line[0] == '#' && p.include(string(line)):
		p.printed = append(p.printed, [2]int{p.offset, p.offset + len(line)})
		p.number++
		return
	default:
		for len(code) > 0 && (code[0] == ' ' || code[0] == '\t' || code[0] == '\n') {
			code = code[1:]
		}
	}
	p.number++
	if len(code) == 0 {
		return
	}
	if p.system != p.wasSystem {
		p.tokens.Write([]byte{0})
		p.wasSystem = p.system
	}
	p.tokens.Write(code)
	p.lines++
	for _, n := range [...]uint64{p.lines, p.number, uint64(len(line) - len(code))} {
		p.layout = binary.AppendUvarint(p.layout, n)
	}
	p.including, p.begun = false, p.begun || len(p.files) == 1
	p.notePosition(code)
	if p.rawEnd != "" || bytes.IndexByte(code, '"') >= 0 {
		p.literals(string(code))
	}
}

// assertsOwnPlace is how the assert of glibc 2.38 and later says where it stands.
const assertsOwnPlace = ", __builtin_FILE (), __builtin_LINE (), __extension__ __PRETTY_FUNCTION__)"

// notePosition looks for the means by which code learns where it stands. That the
// library defines source_location, and gives it to the exceptions that it throws itself, tells the user's code nothing.
func (p *Parser) notePosition(code []byte) {
	builtin := bytes.Contains(code, []byte("__builtin_"))
	if builtin && bytes.Contains(code, []byte(assertsOwnPlace)) { // it asks about this line alone, as __FILE__ and __LINE__ would
		code, p.Asserts[p.name] = bytes.ReplaceAll(code, []byte(assertsOwnPlace), nil), true
		fmt.Fprintf(p.tokens, "%q %d", p.name, p.number)
	}
	builtin = builtin && slices.ContainsFunc([]string{"LINE", "COLUMN", "FILE", "source_location"},
		func(name string) bool { return bytes.Contains(code, []byte("__builtin_"+name)) })
	if builtin || bytes.Contains(code, []byte("source_location")) {
		library := strings.HasSuffix(p.name, "/source_location") || strings.HasSuffix(p.name, "/cuda/std/__exception/cuda_error.h")
		p.hasBuiltin, p.usesPosition = p.hasBuiltin || builtin, p.usesPosition || !library
	}
	if p.hasBuiltin && bytes.Contains(code, []byte("cuda_error")) && !strings.Contains(p.name, "/cuda/__") && !strings.Contains(p.name, "/cuda/std/") {
		p.usesPosition = p.usesPosition || placedError().Match(code)
	}
}

// placedError matches the exception of libcu++ that records where it is made.
var placedError = sync.OnceValue(func() *regexp.Regexp { return regexp.MustCompile(`\bcuda_error\b`) })

// enter continues with a line of a file.
func (p *Parser) enter(name string, number uint64) {
	if len(p.layout) > 0 {
		p.Layout[p.name] = p.layout
	}
	p.name, p.number, p.layout = name, number, p.Layout[name]
}

func (p *Parser) marker(line string) bool {
	digits, rest, ok := strings.Cut(strings.TrimPrefix(line, "# "), ` "`)
	end := strings.LastIndexByte(rest, '"')
	number, err := strconv.ParseUint(digits, 10, 64)
	if err != nil || !ok || end < 0 {
		return false
	}
	path, err := strconv.Unquote(`"` + rest[:end+1])
	if err != nil {
		path = rest[:end]
	}
	p.enter(path, number)
	flags := rest[end+1:] + " "
	p.system = strings.Contains(flags, " 3 ")
	switch {
	case strings.Contains(flags, " 1 ") && (p.including || !p.begun && p.forcing()):
		p.files, p.including = append(p.files, path), false
		if !strings.HasPrefix(path, "<") {
			p.Entered = append(p.Entered, cuda.Header{Path: path, System: p.system})
		}
	case strings.Contains(flags, " 1 "): // a marker in the source, as in one that was preprocessed before
		p.files = append(p.files, p.files[len(p.files)-1])
	case strings.Contains(flags, " 2 ") && len(p.files) > 1:
		p.files = p.files[:len(p.files)-1]
	}
	return true
}

// forcing reports whether a file that is entered now comes from the command line.
func (p *Parser) forcing() bool {
	return len(p.files) == 1 || strings.HasPrefix(p.files[len(p.files)-1], "<")
}

func (p *Parser) include(line string) bool {
	directive, operand, _ := strings.Cut(line[1:], " ")
	if directive != "include" && directive != "include_next" && directive != "import" || operand == "" {
		return false
	}
	name, _, _ := strings.Cut(operand[1:], strings.Replace(operand[:1], "<", ">", 1))
	p.including = true
	if from := p.files[len(p.files)-1]; !strings.HasPrefix(from, "<") { // clang prints the forced includes too
		p.Includes = append(p.Includes, cuda.Include{From: from, Name: name, Quoted: operand[0] == '"', Next: directive == "include_next"})
	}
	return true
}

// literals notes the strings of a line, and whether it ends inside a raw one.
func (p *Parser) literals(line string) {
	for piece := range strings.FieldsFuncSeq(p.withoutAssertsPlace(line), func(c rune) bool { return c == '"' || c == '\\' }) {
		p.Strings[piece] = true
	}
	for i := 0; i < len(line); i++ {
		switch c := line[i]; {
		case p.rawEnd != "":
			n := strings.Index(line[i:], p.rawEnd)
			if n < 0 {
				return
			}
			i, p.rawEnd = i+n+len(p.rawEnd)-1, ""
		case c == '"' && isRawPrefix(wordBefore(line, i)):
			delimiter, _, _ := strings.Cut(line[i+1:], "(")
			i, p.rawEnd = i+1+len(delimiter), ")"+delimiter+`"`
		case c == '\'' && isNumber(wordBefore(line, i)): // 1'000
		case c == '"' || c == '\'':
			for i++; i < len(line) && line[i] != c; i++ {
				if line[i] == '\\' {
					i++
				}
			}
		}
	}
}

var assertsPlace = sync.OnceValue(func() *regexp.Regexp {
	return regexp.MustCompile(`, "([^"]*)", \d+, (__extension__ )?__PRETTY_FUNCTION__\)`)
})

func (p *Parser) withoutAssertsPlace(line string) string {
	if !strings.Contains(line, "__PRETTY_FUNCTION__") {
		return line
	}
	for _, place := range assertsPlace().FindAllStringSubmatch(line, -1) {
		p.Asserts[place[1]] = true
	}
	return assertsPlace().ReplaceAllString(line, "")
}

func wordBefore(line string, i int) string {
	before := strings.TrimRightFunc(line[:i], func(c rune) bool {
		return c == '_' || c == '\'' || '0' <= c && c <= '9' || 'a' <= c|0x20 && c|0x20 <= 'z'
	})
	return line[len(before):i]
}

func isRawPrefix(word string) bool {
	return word == "R" || word == "LR" || word == "uR" || word == "UR" || word == "u8R"
}

func isNumber(word string) bool { return word != "" && '0' <= word[0] && word[0] <= '9' }
