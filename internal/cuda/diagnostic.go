package cuda

import (
	"regexp"
	"strconv"
	"strings"
	"sync"
)

// The severities of a Diagnostic.
const (
	SeverityError   = "error"
	SeverityWarning = "warning"
	SeverityNote    = "note"
)

// Diagnostic is one message of a compiler. File and Line are zero where the
// message names no place.
type Diagnostic struct {
	File     string
	Line     int
	Severity string
	Message  string
}

// diagnosticForms match one line each, into file, line, severity and message.
var diagnosticForms = sync.OnceValue(func() []*regexp.Regexp {
	const severity = `((?:fatal |catastrophic |internal |command-line )?(?i:error)|fatal|(?i:warning)|remark|note)(?: #\d+(?:-D)?)?\s*: (.*)$`
	return []*regexp.Regexp{
		regexp.MustCompile(`^(\S.*?)\((\d+)\): ` + severity),                           // cicc and NVRTC
		regexp.MustCompile(`^(\S.*?):(\d+)(?::\d+)?: ` + severity),                     // gcc and clang
		regexp.MustCompile(`^ptxas (.*?), line (\d+); ` + severity),                    // ptxas
		regexp.MustCompile(`^()()(?:At end of source: |[\w<>+.-]+\s*:? )?` + severity), // any tool, with no place
	}
})

// ParseLog returns the diagnostics in the text of gcc, clang, nvcc, cicc, ptxas
// or NVRTC. It skips quoted source and other continuation lines.
func ParseLog(log string) []Diagnostic {
	var all []Diagnostic
	for line := range strings.Lines(log) {
		line = strings.TrimRight(line, "\r\n")
		for _, form := range diagnosticForms() {
			if m := form.FindStringSubmatch(line); m != nil {
				number, _ := strconv.Atoi(m[2]) // zero for no place
				all = append(all, Diagnostic{File: m[1], Line: number, Severity: severityOf(m[3]), Message: m[4]})
				break
			}
		}
	}
	return all
}

func severityOf(word string) string {
	switch strings.ToLower(word) {
	case "warning":
		return SeverityWarning
	case "remark", "note":
		return SeverityNote
	default:
		return SeverityError
	}
}
