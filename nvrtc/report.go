package nvrtc

import (
	"fmt"
	"regexp"
	"slices"
	"strings"
	"sync"

	"github.com/kernelc/kernelc/cuda"
)

// readReport takes the spills from the report of ptxas -v, and removes the report
// from log unless keep is set. The time that it states always goes: a log is
// stored, and must be the same on every compile.
//
//	ptxas info    : Function properties for SYMBOL
//	ptxas         .     8 bytes stack frame, 4 bytes spill stores, 4 bytes spill loads
func readReport(log string, keep bool) (rest string, spills map[string]cuda.Spill) {
	var kept strings.Builder
	symbol := ""
	for line := range strings.Lines(log) {
		text, inReport := strings.CutPrefix(line, "ptxas info    : ")
		if !inReport {
			text, inReport = strings.CutPrefix(line, "ptxas         . ")
		}
		if !inReport || keep && !strings.HasPrefix(text, "Compile time") {
			kept.WriteString(line)
		}
		if !inReport {
			continue
		}
		if name, ok := strings.CutPrefix(text, "Function properties for "); ok {
			symbol = strings.TrimSpace(name)
		}
		var frame int
		var spill cuda.Spill
		_, err := fmt.Sscanf(text, "%d bytes stack frame, %d bytes spill stores, %d bytes spill loads", &frame, &spill.Stores, &spill.Loads)
		if err == nil && spill != (cuda.Spill{}) {
			if spills == nil {
				spills = make(map[string]cuda.Spill)
			}
			spills[symbol] = spill
		}
	}
	if strings.TrimSpace(kept.String()) == "" {
		return "", spills
	}
	return kept.String(), spills
}

// withoutWarningsIn removes the warnings about files under dirs. They are system
// headers to nvcc, which keeps silent about them; NVRTC has no such notion. It also
// removes those about a macro of the stand-ins that is defined anew.
func withoutWarningsIn(log string, dirs []string) string {
	var kept strings.Builder
	for _, message := range messages(log) {
		first, _, _ := strings.Cut(message, "\n")
		system := strings.Contains(first, "): warning #") &&
			slices.ContainsFunc(dirs, func(dir string) bool { return strings.HasPrefix(first, dir+"/") })
		// libcu++ and many sources define anew the macros that the stand-ins have.
		redefines := strings.Contains(first, "): warning #47-D") && (strings.Contains(message, builtinDir) || strings.Contains(message, implicitPath))
		if !system && !redefines && !strings.HasPrefix(first, "Remark: The warnings can be suppressed") {
			kept.WriteString(message)
		}
	}
	return kept.String()
}

// messages cuts a log at its blank lines, and before each message, since
// --brief-diagnostics leaves those lines out. A note stays with its message.
func messages(log string) (all []string) {
	for line := range strings.Lines(log) {
		if last := len(all) - 1; last < 0 || strings.HasSuffix(all[last], "\n\n") || messageStart().MatchString(line) {
			all = append(all, line)
		} else {
			all[last] += line
		}
	}
	return all
}

var messageStart = sync.OnceValue(func() *regexp.Regexp {
	return regexp.MustCompile(`^(\S.*\(\d+\): (warning|remark|[a-z ]*error)|At end of source: |Remark: |\d+ [a-z ]*error|ptxas )`)
})
