package nvrtc

import (
	"strings"

	"github.com/kernelc/kernelc/internal/nvidia/toolkit"
)

// includePrefix returns the start of source that can be precompiled: its leading
// directives and comments, as far as the last #include among them, or the #endif
// that closes it. It returns "" if there is none.
//
// Where those name a heavy library, the prefix ends with the last of NVIDIA's
// headers. The user's own are edited, and use the defines that make variants.
func includePrefix(source string) string {
	ends := includeEnds(source)
	if len(ends) == 0 {
		return ""
	}
	if toolkit.NamesHeavyLibrary(source[:ends[len(ends)-1]]) {
		for len(ends) > 1 {
			last := source[ends[len(ends)-2]:ends[len(ends)-1]]
			if toolkit.NamesHeavyLibrary(last) || toolkit.NamesHeader(last, "cuda/", "cuda_", "cooperative_groups", "mma.h") {
				break
			}
			ends = ends[:len(ends)-1]
		}
	}
	return source[:ends[len(ends)-1]]
}

// includeEnds returns the places where a prefix of source could end.
func includeEnds(source string) (ends []int) {
	depth, included := 0, false
	for at := 0; at < len(source); {
		text, next, ok := logicalLine(source, at)
		if !ok {
			break
		}
		at = next
		text = strings.TrimSpace(text)
		if text == "" {
			continue
		}
		directive, ok := strings.CutPrefix(text, "#")
		if !ok {
			break
		}
		directive = strings.TrimSpace(directive)
		switch directive[:len(directive)-len(strings.TrimLeft(directive, "abcdefghijklmnopqrstuvwxyz"))] {
		case "include":
			included = true
		case "if", "ifdef", "ifndef":
			depth++
		case "endif":
			depth--
		case "define", "undef", "else", "elif", "pragma", "error":
		default: // such as #line, after which NVRTC precompiles nothing
			return ends
		}
		if included && depth == 0 {
			ends, included = append(ends, at), false
		}
	}
	return ends
}

// logicalLine returns the line that starts at source[at], with its continuations
// and without its comments, and where the next one starts. It fails at a line
// that does not end.
func logicalLine(source string, at int) (text string, next int, ok bool) {
	var b strings.Builder
	inComment, inString := false, false
	for i := at; i < len(source); i++ {
		switch rest := source[i:]; {
		case strings.HasPrefix(rest, "\\\n"):
			i++
		case rest[0] == '\n':
			return b.String(), i + 1, true
		case inComment:
		case inString && rest[0] == '\\':
			i++
		case !inString && strings.HasPrefix(rest, "//"):
			inComment = true
		case !inString && strings.HasPrefix(rest, "/*"):
			length := strings.Index(rest[2:], "*/")
			if length < 0 {
				return "", 0, false
			}
			b.WriteByte(' ')
			i += length + 3
		default:
			inString = inString != (rest[0] == '"')
			b.WriteByte(rest[0])
		}
	}
	return "", 0, false
}
