package dropin

import (
	"bytes"
	"context"
	"errors"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/kernelc/kernelc/compiler"
)

// PyCUDA preprocesses on every hit, each time under a new random file name. So
// that the result can be reused, such a source is preprocessed as text under a
// placeholder, for which the real name is then put wherever __FILE__ left it.
const (
	placeholderName = "kernelc-placeholder-name.cu"
	placeholderPath = keptDir + placeholderName
)

// namelessSource returns the text of a call's source, if it is to be
// preprocessed and only __FILE__ and its kin can tell it from a copy elsewhere.
func namelessSource(c *call) (string, bool) {
	if c.request.Emit != compiler.Preprocessed || !slices.Contains(c.options.Host(), "-P") || c.options.Debug() {
		return "", false
	}
	return movableSource(c)
}

// movableSource returns the text of a call's source, if a copy elsewhere would include the same files.
func movableSource(c *call) (string, bool) {
	req := c.request
	text, err := os.ReadFile(req.File)
	source := string(text)
	if err != nil || source == "" || exists("cuda_runtime.h") {
		return "", false
	}
	dir, _ := filepath.Split(req.File)
	all := source + "\n#define " + strings.Join(c.options.Split().Defines, "\n#define ")
	return source, !strings.Contains(all, "kernelc-placeholder") && !strings.Contains(all, "__TIMESTAMP__") && !mayLookIn(dir, all)
}

// mayLookIn reports whether a source in dir could find a file beside itself:
// because a directive quotes the name of one, or includes what a macro says.
func mayLookIn(dir, source string) bool {
	source = strings.NewReplacer("\\\r\n", "", "\\\n", "", "%:", "#").Replace(source)
	for line := range strings.Lines(source) {
		if !strings.Contains(line, "#") {
			continue
		}
		for _, name := range strings.Split(line, `"`)[1:] {
			if exists(dir + name) {
				return true
			}
		}
		for _, operand := range strings.Split(line, "include")[1:] {
			operand = strings.TrimLeft(operand, " \t(")
			if !strings.HasPrefix(operand, "<") && !strings.HasPrefix(operand, `"`) {
				return true
			}
		}
	}
	return false
}

func exists(path string) bool {
	info, err := os.Stat(path)
	return err == nil && !info.IsDir()
}

func (s *server) preprocessNameless(ctx context.Context, req compiler.Request, source string) ([]byte, error) {
	file := req.File
	req.File, req.Name, req.Source = "", placeholderPath, source
	artifact, err := s.compiler.Compile(ctx, req)
	if err != nil {
		return nil, err
	}
	if artifact.Log != "" {
		return nil, errors.New("the preprocessor's warnings quote the file")
	}
	s.cfg.Logger.Info("served", "name", file, "format", artifact.Format, "origin", artifact.Origin)
	if !bytes.Contains(artifact.Image, []byte(placeholderName)) {
		return artifact.Image, nil // saves copying megabytes
	}
	text := bytes.ReplaceAll(artifact.Image, []byte(placeholderPath), []byte(file))
	return bytes.ReplaceAll(text, []byte(placeholderName), []byte(filepath.Base(file))), nil
}
