package main

import (
	"os"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func TestATokenFileHasTokensRightsAndComments(t *testing.T) {
	text, err := os.ReadFile("testdata/tokens.golden")
	require.NoError(t, err)
	for _, newline := range []string{"\n", "\r\n"} {
		got, err := parseTokens(strings.ReplaceAll(string(text), "\n", newline))
		require.NoError(t, err)
		assert.Equal(t, tokens{readWrite: []string{"example-1", "example#2"}, readOnly: []string{"example-3", "example-4"}}, got)
	}
}

func TestADoubtfulTokenFileIsRefusedWithoutBeingQuoted(t *testing.T) {
	for text, want := range map[string]string{
		"":                 "no token",
		"# secret\n":       "no token",
		"a\nsecret RO":     "line 2",
		"secret ro secret": "line 1",
		"secret\n ro":      "line 2",
		"\n\nsecret\u200b": "line 3",
	} {
		_, err := parseTokens(text)
		require.ErrorContains(t, err, want, "%q", text)
		assert.NotContains(t, err.Error(), "secret")
	}
}

func FuzzParseTokens(f *testing.F) {
	f.Add("a\nb ro # c\n\n# d")
	f.Add("a b")
	f.Fuzz(func(t *testing.T, text string) {
		found, err := parseTokens(text)
		if err != nil {
			return
		}
		lines := slices.Clone(found.readWrite)
		for _, token := range found.readOnly {
			lines = append(lines, token+" ro")
		}
		again, err := parseTokens(strings.Join(lines, "\n"))
		require.NoError(t, err)
		require.Equal(t, found, again)
	})
}
