package cpp

import (
	"strings"

	"github.com/cespare/xxhash/v2"
)

// A Gist sums up some texts without their comments, their blanks and the macros
// that their code cannot come to use. If it has changed, their preprocessed text probably has too.
// It is a guess, and may decide only how work is scheduled. The zero Gist is ready to use.
type Gist struct {
	size   int
	code   uint64  // sums up the lines that are no #define
	used   wordSet // has their words
	macros []gistMacro
}

type gistMacro struct {
	definition
	sum uint64 // of the line, and of the code before it
}

// maxGist bounds the text, and so the time, that a Gist takes.
const maxGist = 8 << 20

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
	dense := strings.Join(strings.Fields(text), "")
	sum := mix(g.code, xxhash.Sum64String(dense))
	if !strings.HasPrefix(dense, "#define") {
		g.code = sum
		for word := range words(text) {
			g.used.addHash(useKey(word))
		}
		return
	}
	_, text, _ = strings.Cut(text, "define")
	text = strings.TrimSpace(text)
	n := wordEnd(text, 0)
	g.macros = append(g.macros, gistMacro{definition{name: text[:n], rest: text[n:]}, sum})
}

func mix(sum, next uint64) uint64 { return (sum ^ next) * 1099511628211 } // FNV's prime

// Sum returns the gist of all that was added.
func (g *Gist) Sum() uint64 {
	var live []gistMacro
	unused := map[string][]gistMacro{}
	for _, m := range g.macros {
		if g.used.has(m.name) {
			live = append(live, m)
		} else {
			unused[m.name] = append(unused[m.name], m)
		}
	}
	sum := g.code
	for ; len(live) > 0; live = live[1:] {
		sum = mix(sum, live[0].sum)
		for word := range words(live[0].rest) {
			live = append(live, unused[word]...)
			delete(unused, word)
		}
	}
	return sum
}
