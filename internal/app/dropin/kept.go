package dropin

import (
	"context"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/kernelc/kernelc/compiler"
)

// TileLang and others compile with -lineinfo in a directory that they remove at
// once. Its path in the image is of no use to a profiler, and makes every call a
// miss. Under kernelc run, such a source is compiled as text instead, so that
// the line information names the copy which the node tier keeps.

// RunVariable is set in the environment of the programs that kernelc run starts.
const RunVariable = "NVCC_UNDER_KERNELC_RUN"

// keptDir stands for the source's directory in the request's name, and so in warnings.
const keptDir = "kernelc-placeholder-directory/"

// wantsKeptCopy reports whether a call asks for line information on a source, at a real path, that will not last.
func wantsKeptCopy(c *call, path string) bool {
	o := c.options
	return os.Getenv(RunVariable) != "" && c.request.Emit != compiler.Preprocessed &&
		o.Has("generate-line-info") && !o.HostDebug() && !o.Relocatable() && isTemporary(path)
}

// isTemporary reports whether a real path lies below TMPDIR, /dev/shm or any directory named tmp.
func isTemporary(path string) bool {
	temp, err := filepath.EvalSymlinks(os.TempDir())
	return err == nil && strings.HasPrefix(path, temp+"/") || strings.HasPrefix(path, "/dev/shm/") ||
		slices.Contains(strings.Split(filepath.Dir(path), "/"), "tmp")
}

// compileKept returns nil if more than the line information would tell the copy from the source.
func (s *server) compileKept(ctx context.Context, c *call) (*compiler.Artifact, error) {
	source, movable := movableSource(c)
	if !movable {
		return nil, nil
	}
	req := c.request
	req.File, req.Name, req.Source = "", keptDir+filepath.Base(req.File), source
	artifact, err := s.compiler.Compile(ctx, req)
	if err != nil || artifact.NamesSource {
		return nil, err
	}
	named := *artifact
	named.Name, named.Log = c.request.File, strings.ReplaceAll(artifact.Log, req.Name, c.request.File)
	return &named, nil
}

// withSourceText returns a Config.Record that also passes on the text of a call's
// source, if that will be gone when the recording is replayed and a copy would do.
func withSourceText(record func(compiler.Request) error, c *call) func(compiler.Request) error {
	return func(req compiler.Request) error {
		path, err := realPath(c.request.File)
		o := c.options.Split()
		relative := slices.ContainsFunc(slices.Concat(o.Include, o.SystemInclude, o.Forced), func(path string) bool { return !filepath.IsAbs(path) })
		if err == nil && req.File != "" && isTemporary(path) && !relative {
			if source, movable := movableSource(c); movable {
				req.Source = source
			}
		}
		return record(req)
	}
}
