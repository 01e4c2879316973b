package nvcc

import (
	"path/filepath"
	"slices"
	"strings"

	"github.com/kballard/go-shellquote"
)

// planPrefix starts each line that --dryrun and --verbose print.
const planPrefix = "#$ "

// The roles of a toolchain's programs.
const (
	roleNVCC      = "nvcc"
	roleHost      = "host compiler"
	roleCC1       = "cc1plus"
	roleCICC      = "cicc"
	roleLibdevice = "libdevice"
	rolePtxas     = "ptxas"
	roleFatbinary = "fatbinary"
	roleCudafe    = "cudafe++"
	roleAssembler = "as"
)

// plan is what nvcc says that it runs:
//
//	#$ NAME=VALUE
//	#$ PROGRAM WORD...     in shell syntax
//
// among lines of any other kind.
type plan struct {
	variables map[string]string
	// steps holds the first command of each role.
	steps map[string][]string
}

func parsePlan(text string) plan {
	p := plan{variables: map[string]string{}, steps: map[string][]string{}}
	for line := range strings.Lines(text) {
		// A banner without a final newline may come before the prefix.
		_, line, ok := strings.Cut(strings.TrimRight(line, "\r\n"), planPrefix)
		if !ok {
			continue
		}
		if name, value, ok := strings.Cut(line, "="); ok && !strings.ContainsAny(name, ` "/`) {
			p.variables[name] = value
			continue
		}
		words, err := shellquote.Split(line)
		if err != nil || len(words) == 0 {
			continue
		}
		if rest, ok := strings.CutPrefix(words[0], "$CICC_PATH"); ok {
			words[0] = p.variables["CICC_PATH"] + rest
		}
		if role := roleOf(words); role != "" && p.steps[role] == nil {
			p.steps[role] = words
		}
	}
	return p
}

func roleOf(words []string) string {
	switch name := filepath.Base(words[0]); {
	case name == roleCICC, name == rolePtxas, name == roleFatbinary:
		return name
	case slices.Contains(words, "-E") && valueAfter(words, "-D__CUDA_ARCH__=") != "":
		return roleHost
	}
	return ""
}

func valueAfter(words []string, prefix string) string {
	for _, word := range words {
		if value, ok := strings.CutPrefix(word, prefix); ok {
			return value
		}
	}
	return ""
}

// version returns the version that nvcc tells the source. Unlike the text of
// --version, no banner can be mistaken for it. It is "" if the plan lacks it.
func (p plan) version() string {
	var parts []string
	for _, name := range []string{"MAJOR", "MINOR", "BUILD"} {
		part := valueAfter(p.steps[roleHost], "-D__CUDACC_VER_"+name+"__=")
		if part == "" {
			return ""
		}
		parts = append(parts, part)
	}
	return strings.Join(parts, ".")
}

func (p plan) complete() bool {
	return p.version() != "" && p.variables["_HERE_"] != "" && p.steps[roleCICC] != nil && p.steps[rolePtxas] != nil
}

// forced returns the headers that the preprocessor is told to include.
func (p plan) forced() []string {
	var headers []string
	words := p.steps[roleHost]
	for i := 1; i < len(words); i++ {
		if words[i-1] == "-include" {
			headers = append(headers, words[i])
		}
	}
	return headers
}

// settings returns a step's options, without the files of one particular run.
func (p plan) settings(role string) []string {
	words := p.steps[role]
	var kept []string
	for i := 1; i < len(words); i++ {
		switch word := words[i]; {
		case word == "-o", word == "--orig_src_path_name", strings.HasSuffix(word, "_file_name"):
			i++
		case word == "--gen_module_id_file":
		case i+1 < len(words) && words[i+1] == "-o": // the input
		default:
			kept = append(kept, word)
		}
	}
	return kept
}

// portable replaces the toolkit's location in text.
func (p plan) portable(text string) string {
	return strings.ReplaceAll(text, p.variables["_HERE_"]+"/", "$NVCC_DIR/")
}

// withoutPlan removes what --verbose added to a log.
func withoutPlan(log string) string {
	var b strings.Builder
	for line := range strings.Lines(log) {
		if !strings.HasPrefix(line, planPrefix) && !strings.HasPrefix(line, "# --error 0x") {
			b.WriteString(line)
		}
	}
	return b.String()
}

// stages is a plan as lines for a shell.
type stages struct {
	variables []string
	passes    []pass
	later     []string
}

// A pass is one run of the preprocessor, for an architecture or for the host.
type pass struct {
	line, output string
	host         bool
}

// parseStages reports whether a plan has nothing but the commands that are known here.
func parseStages(text string) (s stages, understood bool) {
	for line := range strings.Lines(text) {
		line, ok := strings.CutPrefix(strings.TrimSuffix(line, "\n"), planPrefix)
		if !ok {
			continue
		}
		if name, _, ok := strings.Cut(line, "="); ok && !strings.ContainsAny(name, ` "/`) {
			s.variables = append(s.variables, line)
			continue
		}
		words, err := shellquote.Split(line)
		if err != nil || len(words) < 2 {
			return s, false
		}
		switch role := roleOf(words); {
		case slices.Contains(words, "-E") && words[len(words)-2] == "-o":
			s.passes = append(s.passes, pass{line: line, output: words[len(words)-1], host: role != roleHost})
		case role != "" && role != roleHost, filepath.Base(words[0]) == roleCudafe, slices.Contains(words, "-c") && words[len(words)-2] == "-o":
			s.later = append(s.later, line)
		default:
			return s, false
		}
	}
	if len(s.passes) > 0 && s.passes[0].host { // under -MD it comes last, and so its headers do
		s.passes = append(s.passes[1:], s.passes[0])
	}
	return s, len(s.passes) > 0 && len(s.later) > 0
}
