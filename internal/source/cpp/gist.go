package cpp

import (
	"strings"

	"github.com/cespare/xxhash/v2"
)

// A Gist sums up some texts without their comments, their blanks and the macros
// that none of them uses. If it has changed, their preprocessed text probably has too.
// It is a guess, and may decide only how work is scheduled. The zero Gist is ready to use.
type Gist struct {
	lines []gistLine
	used  wordSet
	size  int
}

// maxGist bounds the text, and so the time, that a Gist takes.
const maxGist = 8 << 20

type gistLine struct {
	defines string // the name of a macro, if this is a #define
	sum     uint64
}

// AddDefines adds the NAME[=VALUE] arguments of -D options.
func (g *Gist) AddDefines(defs []string) {
	for _, def := range defs {
		g.addLine("#define " + strings.Replace(def, "=", " ", 1))
	}
}

// Fits reports whether there is room for a text of some size.
func (g *Gist) Fits(size int) bool { return g.size+size <= maxGist }

// Add adds a file's text, if it fits.
func (g *Gist) Add(text []byte) {
	if !g.Fits(len(text)) {
		return
	}
	g.size += len(text)
	s := scanner{unit: new(Unit), text: text}
	s.endLines()
	s.spliceLines()
	for ; s.pos < len(s.text); s.pos++ {
		if line := s.readOperand(inOperand); line != "" {
			g.addLine(line)
		}
	}
}

func (g *Gist) addLine(text string) {
	var line gistLine
	dense := strings.Join(strings.Fields(text), "")
	if line.sum = xxhash.Sum64String(dense); strings.HasPrefix(dense, "#define") {
		_, text, _ = strings.Cut(text, "define")
		text = strings.TrimSpace(text)
		line.defines = text[:wordEnd(text, 0)]
	}
	for word := range words(text[len(line.defines):]) {
		g.used.addHash(useKey(word))
	}
	g.lines = append(g.lines, line)
}

// Sum returns the gist of all that was added.
func (g *Gist) Sum() (sum uint64) {
	const prime = 1099511628211
	for _, line := range g.lines {
		if line.defines == "" || g.used.has(line.defines) {
			sum = (sum ^ line.sum) * prime
		}
	}
	return sum
}
