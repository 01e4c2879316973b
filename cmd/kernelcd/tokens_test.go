package main

import (
	"log/slog"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/text/encoding/unicode"

	"github.com/kernelc/kernelc/internal/testkit/testenv"
)

func TestATokenFileHasTokensRightsAndCommentsHoweverItIsSaved(t *testing.T) {
	text, err := os.ReadFile("testdata/tokens.golden")
	require.NoError(t, err)
	clean := string(text)
	wide, err := unicode.UTF16(unicode.LittleEndian, unicode.UseBOM).NewEncoder().String(clean)
	require.NoError(t, err)
	for _, saved := range []string{clean, wide, "\ufeff" + strings.NewReplacer("\n", "\r\n", " ro", " RO").Replace(clean)} {
		got, err := loadTokens(testenv.WriteFile(t, t.TempDir()+"/tokens", saved), slog.New(slog.DiscardHandler))
		require.NoError(t, err)
		assert.Equal(t, tokens{readWrite: []string{"example-1", "example#2"}, readOnly: []string{"example-3", "example-4"}}, got)
	}
}

func TestADoubtfulTokenFileIsRefusedWithoutBeingQuoted(t *testing.T) {
	for text, want := range map[string]string{
		"":                 "no token",
		"# secret\n":       "no token",
		"a\nsecret rx":     "line 2",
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

func TestReplicasThatMakeOneTokenFileAgreeOnItsToken(t *testing.T) {
	path := filepath.Join(t.TempDir(), "tokens")
	first, err := loadTokens(path, slog.New(slog.DiscardHandler))
	require.NoError(t, err)
	require.NoError(t, makeTokenFile(path)) // by one that had also found none
	second, err := readTokens(path)
	require.NoError(t, err)
	assert.Equal(t, first, second)
}
