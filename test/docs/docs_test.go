// Package docs_test checks that the manual's links lead somewhere, and that the
// README's program does what it says.
package docs_test

import (
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/kernelc/kernelc/internal/testkit/testenv"
)

var (
	code    = regexp.MustCompile("(?s)```.*?```")
	link    = regexp.MustCompile(`\]\(([^):]+)\)`)
	heading = regexp.MustCompile(`(?m)^#+ (.*)$`)
)

func read(t *testing.T, path string) string {
	t.Helper()
	text, err := os.ReadFile(path)
	require.NoError(t, err)
	return string(text)
}

func anchors(page string) (list []string) {
	for _, m := range heading.FindAllStringSubmatch(code.ReplaceAllString(page, ""), -1) {
		words := regexp.MustCompile(`[^\w -]`).ReplaceAllString(strings.ToLower(m[1]), "")
		list = append(list, strings.ReplaceAll(words, " ", "-"))
	}
	return list
}

func TestEveryLinkLeadsSomewhereAndTheREADMEToEveryPage(t *testing.T) {
	readme := filepath.Join(testenv.Root(), "README.md")
	pages, err := filepath.Glob(filepath.Join(testenv.Root(), "docs", "*.md"))
	require.NoError(t, err)
	require.NotEmpty(t, pages)
	for _, page := range pages {
		assert.Contains(t, read(t, readme), "(docs/"+filepath.Base(page)+")")
	}
	for _, page := range append(pages, readme, filepath.Join(testenv.Root(), "CONTRIBUTING.md")) {
		for _, m := range link.FindAllStringSubmatch(code.ReplaceAllString(read(t, page), ""), -1) {
			file, anchor, _ := strings.Cut(m[1], "#")
			target := page
			if file != "" {
				target = filepath.Join(filepath.Dir(page), file)
			}
			if _, err := os.Stat(target); assert.NoError(t, err, page) && anchor != "" {
				assert.Contains(t, anchors(read(t, target)), anchor, "%s links to %s", page, m[1])
			}
		}
	}
}

func TestTheREADMEsProgramCompilesOnceAndThenHits(t *testing.T) {
	_, program, _ := strings.Cut(read(t, filepath.Join(testenv.Root(), "README.md")), "## In a Go program\n\n```go\n")
	program, _, _ = strings.Cut(program, "```")
	dir := t.TempDir()
	source := testenv.WriteFile(t, filepath.Join(dir, "main.go"),
		`package main; import ("context"; "fmt"; "log"; "github.com/kernelc/kernelc/compiler"); `+program)
	build := exec.CommandContext(t.Context(), "go", "build", "-o", filepath.Join(dir, "main"), source)
	build.Dir = testenv.Root()
	out, err := build.CombinedOutput()
	require.NoError(t, err, "%s", out)

	for _, origin := range []string{"compiled", "local"} {
		run := exec.CommandContext(t.Context(), filepath.Join(dir, "main"))
		run.Env = append(os.Environ(), "XDG_CACHE_HOME="+dir, "CUDA_HOME="+testenv.Toolkit(t))
		out, err := run.CombinedOutput()
		require.NoError(t, err, "%s", out)
		assert.Regexp(t, `^_Z5twiceIfEvPT_ [1-9]\d+ `+origin+"\n$", string(out))
	}
}
