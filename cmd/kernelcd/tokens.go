package main

import (
	"crypto/rand"
	"errors"
	"fmt"
	"io/fs"
	"log/slog"
	"os"
	"path/filepath"
	"strings"

	"github.com/kernelc/kernelc/internal/app/document"
)

type tokens struct{ readWrite, readOnly []string }

// loadTokens reads the token file, after making it if there is none.
func loadTokens(path string, log *slog.Logger) (tokens, error) {
	switch info, err := os.Stat(path); {
	case errors.Is(err, fs.ErrNotExist):
		if err := makeTokenFile(path); err != nil {
			return tokens{}, fmt.Errorf("cannot make the token file %s: %w", path, err)
		}
		log.Warn("made a read-write token; give it to jobs as KERNELC_REMOTE_TOKEN", "file", path)
	case err == nil && info.Mode().Perm()&0o006 != 0:
		log.Warn("every user can open the token file; run chmod 600 on it", "file", path)
	}
	return readTokens(path)
}

func readTokens(path string) (tokens, error) {
	text, err := os.ReadFile(path)
	if err != nil {
		return tokens{}, fmt.Errorf("cannot read the token file: %w", err)
	}
	found, err := parseTokens(document.Decode(text))
	if err != nil {
		return tokens{}, fmt.Errorf("%s: %w", path, err)
	}
	return found, nil
}

// makeTokenFile publishes the file whole, with mode 0600: an empty one, left by
// a kill, would keep the server from ever starting. Of replicas that make one
// file at the same moment, the first wins.
func makeTokenFile(path string) error {
	f, err := os.CreateTemp(filepath.Dir(path), ".tokens")
	if err != nil {
		return err
	}
	defer os.Remove(f.Name())
	_, err = fmt.Fprintln(f, rand.Text())
	if err = errors.Join(err, f.Sync(), f.Close()); err != nil {
		return err
	}
	if err := os.Link(f.Name(), path); err == nil || errors.Is(err, fs.ErrExist) {
		return nil
	}
	return os.Rename(f.Name(), path) // on a file system without links
}

// parseTokens reads this grammar. Its errors never quote the file.
//
//	line  = [token [space "ro"]] [space "#" comment] | "#" comment
//	token = printable ASCII without spaces
func parseTokens(text string) (tokens, error) {
	var found tokens
	for i, line := range strings.Split(text, "\n") {
		var words []string
		for word := range strings.FieldsSeq(line) {
			if word[0] == '#' {
				break
			}
			words = append(words, word)
		}
		switch {
		case len(words) == 0:
		case strings.ContainsFunc(words[0], func(r rune) bool { return r <= ' ' || r > '~' }):
			return tokens{}, fmt.Errorf("line %d: a token must be printable ASCII", i+1)
		case strings.EqualFold(words[0], "ro"):
			// What a script writes when its variable is empty would let anyone in.
			return tokens{}, fmt.Errorf(`line %d: the token before "ro" is missing`, i+1)
		case len(words) == 1:
			found.readWrite = append(found.readWrite, words[0])
		case len(words) == 2 && strings.EqualFold(words[1], "ro"):
			found.readOnly = append(found.readOnly, words[0])
		default:
			return tokens{}, fmt.Errorf(`line %d: only "ro" may follow a token`, i+1)
		}
	}
	if len(found.readWrite)+len(found.readOnly) == 0 {
		return tokens{}, errors.New("it holds no token; add one, or remove the file to have one made")
	}
	return found, nil
}
