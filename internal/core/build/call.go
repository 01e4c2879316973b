package build

import (
	"context"
	"slices"
	"strings"

	"github.com/kernelc/kernelc/cuda"
	"github.com/kernelc/kernelc/internal/base/wire"
	"github.com/kernelc/kernelc/internal/core/plan"
	"github.com/kernelc/kernelc/internal/nvidia/nvrtccall"
	"github.com/kernelc/kernelc/internal/source/inputs"
)

// storedCall returns the query for a call while compiling is off. The program has
// chosen its NVRTC, so the entries of no other will do.
func (b *Builder) storedCall(ctx context.Context, p *plan.Plan) (*Query, error) {
	tc, err := b.Toolchain(ctx, p)
	if err != nil {
		return nil, err
	}
	q := b.query(p, tc.Headers)
	q.Want.Toolchain = tc
	return q, nil
}

// deliverEarly lets the program that made a call go on, unless it is likely to change the files that
// are yet to be scanned. It returns their status from before that, or nil if the program has to wait.
func (c *compile) deliverEarly(out *cuda.Output) *inputs.Installed {
	deliver := nvrtccall.Early(c.ctx)
	if deliver == nil {
		return nil
	}
	files := c.Tracker.Installed(&c.q.Job, out.Tried)
	if files != nil {
		deliver(out)
	}
	return files
}

// scanCall finds the dependencies of a call.
func (c *compile) scanCall(out *cuda.Output) *inputs.Scan {
	job := &c.q.Job
	mentioned := func(dir string) bool { return plan.CallMentions(job, dir) }
	return c.Tracker.ScanCall(c.ctx, job, c.q.Want.SearchPath, c.q.Toolchain.Headers, out, mentioned)
}

// pathsInCall is pathsInImage for a call. It also returns the ID to file the entry
// under, which depends on whether the outputs may hold the program's name.
func pathsInCall(q *Query, scan *inputs.Scan, image []byte) (id wire.Digest, embedded inputs.Embedded, err error) {
	job, options := &q.Job, q.Call
	outputs, err := nvrtccall.Decode(image)
	if err != nil {
		return id, 0, err
	}
	// A cubin is made from the PTX, and so holds no path that this lacks.
	text := slices.Concat(outputs.Images["PTX"], []byte(strings.Join(outputs.Log, "\n")))
	holdsPathIn := func(dir string) bool { return dir != "" && holdsText(text, lastElement(dir)+"/") }

	id = q.ID
	if options.Debug || scan.UsesName || holdsText(text, lastElement(job.Name)) || plan.CallMentions(job, job.Name) {
		id = q.FormerID()
	}
	if options.Debug || scan.UsesPath || holdsPathIn(nvrtccall.NameDir(job.Name)) || slices.ContainsFunc(job.Include, holdsPathIn) {
		embedded |= inputs.EmbeddedPaths
	}
	if options.Opaque || holdsPathIn(job.Dir) || embedded != 0 && inputs.CallIsRelative(job) {
		embedded |= inputs.EmbeddedWorkDir
	}
	return id, embedded, nil
}
