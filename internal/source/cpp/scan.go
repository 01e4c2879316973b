package cpp

import (
	"bytes"
	"slices"
	"strings"
)

// A scanner makes one pass over a file, in one dialect.
type scanner struct {
	unit     *Unit
	dialect  dialect
	disputed dialect // the quirks under which this text would read differently

	text    []byte
	splices []int // the offsets in text at which a line break was removed
	pos     int
	line    [2]int // the last answer of restOfLine

	mode    mode
	operand []byte // the current directive so far, each comment replaced by a blank
	copied  int    // the offset in text up to which operand is complete
}

// A mode says what kind of line is being scanned.
type mode uint8

const (
	inCode    mode = iota
	inInert        // a directive in which nothing is expanded
	inDefine       // the text is kept
	inOperand      // the text is kept, and is expanded where it stands
)

// scan adds one reading of text to u, and returns the quirks that would alter it.
func scan(u *Unit, text []byte, d dialect) dialect {
	s := scanner{unit: u, dialect: d, text: text}
	s.endLines()
	s.replaceTrigraphs()
	s.spliceLines()
	for ; s.pos < len(s.text); s.pos++ {
		s.mode = inCode
		s.skipBlanks()
		if s.acceptHash() {
			s.directive()
		}
		s.finishLine()
	}
	return s.disputed
}

func (s *scanner) directive() {
	s.skipBlanks()
	name := s.text[s.pos:wordEnd(s.text, s.pos)]
	s.pos += len(name)
	u := s.unit
	switch string(name) {
	case "define":
		text := s.readOperand(inDefine)
		if n := wordEnd(text, 0); n > 0 {
			u.macros = append(u.macros, definition{name: text[:n], rest: text[n:]})
			u.lendsOnce = u.lendsOnce || strings.Contains(text, "once") && slices.Contains(slices.Collect(words(text[n:])), "once")
		}
	case "if", "elif":
		u.conditions = append(u.conditions, site{string(name), s.readOperand(inOperand)})
	case "include", "include_next", "import", "embed":
		u.lendsOnce = u.lendsOnce || string(name) == "import"
		spelled := s.headerName(Ref{Next: string(name) == "include_next"})
		at := site{string(name), s.readOperand(inOperand)}
		if !spelled {
			u.includes = append(u.includes, at)
		}
		if at.directive == "embed" { // limit(...) is a constant expression
			u.conditions = append(u.conditions, at)
		}
	case "error", "warning", "ifdef", "ifndef", "elifdef", "elifndef", "else", "endif", "undef":
		s.mode = inInert
	}
}

// headerName reads "name" or <name>, in which no byte is special, and records it as a ref.
func (s *scanner) headerName(ref Ref) bool {
	s.skipBlanks()
	if s.pos == len(s.text) || s.text[s.pos] != '<' && s.text[s.pos] != '"' {
		return false
	}
	closer := byte('>')
	if ref.Quoted = s.text[s.pos] == '"'; ref.Quoted {
		closer = '"'
	}
	name, _, closed := bytes.Cut(s.restOfLine(s.pos+1), []byte{closer})
	if !closed {
		return false
	}
	if ref.Name = string(name); ref.Name != "" {
		s.unit.refs = append(s.unit.refs, ref)
	}
	if !ref.Quoted && strings.Contains(ref.Name, "/*") && s.quirk(noHeaderName) {
		return true
	}
	s.pos += len(name) + 2
	return true
}

// readOperand returns the rest of a directive without its comments.
func (s *scanner) readOperand(m mode) string {
	s.skipBlanks()
	s.mode, s.operand, s.copied = m, s.operand[:0], s.pos
	s.finishLine()
	s.operand = append(s.operand, s.text[s.copied:s.pos]...)
	s.mode = inCode
	return string(bytes.TrimRight(s.operand, " \t"))
}

// finishLine advances to the line feed that ends the logical line. Nearly all time is spent here.
func (s *scanner) finishLine() {
	text, i := s.text, s.pos
	for i < len(text) {
		c := text[i]
		class := classes[c]
		if class&(wordy|special) == 0 {
			i++
			continue
		}
		start := i
		if class&wordy != 0 {
			for i++; i < len(text) && classes[text[i]]&wordy != 0; i++ {
				class &= classes[text[i]]
			}
			if class&volatile == 0 && i-start < len("__has_embed") && !isDigit(c) && (i == len(text) || text[i] != '"') {
				s.mention(start, i)
				continue
			}
		}
		s.pos = i
		switch {
		case c == '\n':
			return
		case c == '/':
			if !s.skipComment() {
				s.pos++
			} else if s.mode == inCode && s.directiveAfterComment(start) {
				return
			}
		case class&special != 0:
			s.skipLiteral()
		case isDigit(c):
			s.skipNumber(start)
		default:
			s.identifier(start, class)
		}
		i = s.pos
	}
	s.pos = i
}

// directiveAfterComment reports whether the comment just skipped ends the line
// in this dialect, and if so stops on its last byte as if on a line feed.
func (s *scanner) directiveAfterComment(start int) bool {
	end := s.pos
	if bytes.IndexByte(s.text[start:end], '\n') < 0 {
		return false
	}
	s.skipBlanks()
	if s.acceptHash() && s.quirk(commentBreaks) {
		s.pos = end - 1
		return true
	}
	return false
}

// mention notes an identifier of the code proper, where NVRTC also evaluates __has_include.
func (s *scanner) mention(start, end int) {
	if s.mode == inCode {
		s.unit.code.add(s.text[start:end])
	}
}

// identifier looks at the word that ends at s.pos.
func (s *scanner) identifier(start int, class byte) {
	word := s.text[start:s.pos]
	switch string(word) {
	case "R", "LR", "uR", "UR", "u8R":
		s.skipRawString()
	}
	if s.mode == inInert {
		return
	}
	switch string(word) {
	case "__builtin_FILE", "__builtin_FILE_NAME", "__builtin_source_location", "source_location":
		s.unit.builtinPath = true
	case hasInclude, hasIncludeNext, hasEmbed:
		// In a #define the name is relative to the file that uses the macro.
		if s.mode != inDefine {
			s.skipBlanks()
			if s.accept("(") && s.headerName(Ref{Probe: true, Next: string(word) == hasIncludeNext}) {
				return
			}
		}
	default:
		if class&volatile != 0 {
			s.unit.notePiece(word)
		}
	}
	s.mention(start, start+len(word))
}

func (s *scanner) skipNumber(start int) {
	s.pos = numberEnd(s.text, start)
	for s.pos+1 < len(s.text) && s.text[s.pos] == '\'' && classes[s.text[s.pos+1]]&wordy != 0 && !s.quirk(noSeparators) {
		s.pos = numberEnd(s.text, s.pos+1)
	}
}

func (s *scanner) skipLiteral() {
	end, closed := literalEnd(s.text, s.pos)
	if !closed && bytes.Contains(s.text[s.pos:end], []byte("/*")) && s.quirk(loneQuotes) {
		end = s.pos + 1
	}
	s.pos = end
}

// skipRawString skips "delimiter(...)delimiter" if that is what follows.
func (s *scanner) skipRawString() {
	const maxDelimiter = 16
	rest := s.text[s.pos:]
	open := bytes.IndexByte(rest[:min(len(rest), maxDelimiter+2)], '(')
	if open < 1 || rest[0] != '"' || bytes.ContainsAny(rest[1:open], " \t\n)\\") {
		return
	}
	closer := []byte(")" + string(rest[1:open]) + `"`)
	limit := len(s.text)
	if s.mode != inCode {
		limit = s.pos + len(s.restOfLine(s.pos))
	}
	for end := s.pos + open; ; {
		n := bytes.Index(s.text[end:limit], closer)
		if n < 0 {
			return
		}
		end += n + len(closer)
		// Lines are not joined in a raw string, so a closer with a splice in it is none.
		if s.splicesBefore(end) != s.splicesBefore(end-len(closer)+1) {
			end -= len(closer) - 1
			continue
		}
		if !mayLeaveGroup(s.text[s.pos:end]) || !s.quirk(noRawStrings) {
			s.pos = end
		}
		return
	}
}

// mayLeaveGroup reports whether a raw string has a line like #else or #endif.
// Only so can its text become live, without an error, where raw strings are unknown.
func mayLeaveGroup(raw []byte) bool {
	for line := range bytes.Lines(raw) {
		if rest, ok := bytes.CutPrefix(bytes.TrimSpace(line), []byte("#")); ok {
			if rest = bytes.TrimSpace(rest); bytes.HasPrefix(rest, []byte("el")) || bytes.HasPrefix(rest, []byte("endif")) {
				return true
			}
		}
	}
	return false
}

// skipBlanks skips white space and comments, but not the end of the line.
func (s *scanner) skipBlanks() {
	for {
		i := s.pos
		for i < len(s.text) && classes[s.text[i]]&blank != 0 {
			i++
		}
		s.pos = i
		if i == len(s.text) || s.text[i] != '/' || !s.skipComment() {
			return
		}
	}
}

func (s *scanner) skipComment() bool {
	start := s.pos
	switch {
	case s.accept("//"):
		s.pos += len(s.restOfLine(s.pos))
	case s.accept("/*"):
		if n := bytes.Index(s.text[s.pos:], []byte("*/")); n >= 0 {
			s.pos += n + 2
		} else {
			s.pos = len(s.text)
		}
	default:
		return false
	}
	if s.mode == inDefine || s.mode == inOperand {
		s.operand = append(append(s.operand, s.text[s.copied:start]...), ' ')
		s.copied = s.pos
	}
	return true
}

func (s *scanner) accept(prefix string) bool {
	end := s.pos + len(prefix)
	if end > len(s.text) || string(s.text[s.pos:end]) != prefix {
		return false
	}
	s.pos = end
	return true
}

func (s *scanner) acceptHash() bool { return s.accept("#") || s.accept("%:") }

// restOfLine searches a long line once, however often it is asked.
func (s *scanner) restOfLine(from int) []byte {
	if from < s.line[0] || from >= s.line[1] {
		s.line = [2]int{from, len(s.text)}
		if n := bytes.IndexByte(s.text[from:], '\n'); n >= 0 {
			s.line[1] = from + n
		}
	}
	return s.text[from:s.line[1]]
}

func (s *scanner) splicesBefore(offset int) int {
	n, _ := slices.BinarySearch(s.splices, offset)
	return n
}
