package api_test

import (
	"io/fs"
	"os"
	"regexp"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/kernelc/kernelc/internal/testkit/testenv"
)

// What differs between back ends belongs in a driver, or in its plan.Backend.
func TestOnlyTheDriversBranchOnABackEndsName(t *testing.T) {
	branch := regexp.MustCompile(`(==|!=|case) (compiler\.)?NV(CC|RTC)\b|(?i:backend)\)? [!=]= "nv|case "nv(cc|rtc)"`)
	require.Regexp(t, branch, `if req.Backend != "nvrtc" {`)
	root := os.DirFS(testenv.Root())
	require.NoError(t, fs.WalkDir(root, ".", func(path string, entry fs.DirEntry, err error) error {
		switch {
		case err != nil:
			return err
		case entry.IsDir() && path != "." && (path[0] == '.' || strings.HasSuffix(path, "driver") || entry.Name() == "registry"):
			return fs.SkipDir
		case !strings.HasSuffix(path, ".go") || strings.HasSuffix(path, "_test.go"):
			return nil
		}
		text, err := fs.ReadFile(root, path)
		assert.Empty(t, string(branch.Find(text)), path)
		return err
	}))
}
