package nvcc

import (
	"errors"
	"strings"

	"github.com/kernelc/kernelc/internal/base/paths"
)

// read returns the files that the preprocessor read, for all architectures.
func (t *Toolchain) read(w *workspace) ([]string, error) {
	lists, err := w.kept(".d")
	if err != nil {
		return nil, err
	}
	respell := t.respeller()
	seen := map[string]bool{undot(w.job.File): true, stdinPath: w.viaStdin()}
	var files []string
	for _, list := range lists {
		for _, file := range parseDependencies(list) {
			if !seen[file] && !strings.HasPrefix(file, w.root+"/") {
				seen[file] = true
				files = append(files, respell(file))
			}
		}
	}
	if len(lists) == 0 {
		return nil, errors.New("the host compiler ignored -MD")
	}
	return files, nil
}

// undot spells a path as the host compiler lists it.
func undot(path string) string {
	for strings.HasPrefix(path, "./") {
		path = strings.TrimLeft(path[2:], "/")
	}
	return path
}

// respeller undoes gcc's resolving of the paths of system headers, so that each
// begins with one of IncludeDirs.
func (t *Toolchain) respeller() func(string) string {
	var spelled, real []string
	for _, dir := range t.IncludeDirs[t.SystemFrom:] {
		if resolved := paths.Physical(dir); resolved != dir {
			spelled, real = append(spelled, dir+"/"), append(real, resolved+"/")
		}
	}
	return func(file string) string {
		for i := range real {
			if rest, ok := strings.CutPrefix(file, real[i]); ok && !strings.HasPrefix(file, spelled[i]) {
				return spelled[i] + rest
			}
		}
		return file
	}
}

// parseDependencies returns the prerequisites of the one rule that -MD writes:
//
//	rule = target ":" { " " [ "\\\n " ] path } "\n"
//
// In a path "$" is doubled, and a backslash precedes "#", a space or a tab.
// Backslashes just before a space or tab are doubled. All else stands for itself.
func parseDependencies(text string) []string {
	_, text, _ = strings.Cut(strings.TrimSuffix(text, "\n"), ":")
	var paths []string
	var path []byte
	flush := func() {
		if len(path) > 0 {
			paths, path = append(paths, string(path)), path[:0]
		}
	}
	for text != "" {
		if plain := strings.IndexAny(text, `\ $`); plain > 0 {
			path, text = append(path, text[:plain]...), text[plain:]
		}
		rest := strings.TrimLeft(text, `\`)
		slashes := text[:len(text)-len(rest)]
		switch {
		case len(path) == 0 && strings.HasPrefix(text, "\\\n"):
			text = text[2:]
		case len(slashes)%2 == 1 && strings.IndexAny(rest, " \t") == 0:
			path, text = append(append(path, slashes[:len(slashes)/2]...), rest[0]), rest[1:]
		case slashes != "" && strings.HasPrefix(rest, "#"):
			path, text = append(path, slashes[1:]...), rest
		case slashes != "":
			path, text = append(path, slashes...), rest
		case text[0] == ' ':
			flush()
			text = text[1:]
		case strings.HasPrefix(text, "$$"):
			path, text = append(path, '$'), text[2:]
		default:
			path, text = append(path, text[0]), text[1:]
		}
	}
	flush()
	return paths
}
