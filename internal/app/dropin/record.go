package dropin

import (
	"path/filepath"
	"slices"

	"github.com/kernelc/kernelc/compiler"
)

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
