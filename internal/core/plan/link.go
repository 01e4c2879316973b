package plan

import (
	"cmp"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/kernelc/kernelc/cuda"
	"github.com/kernelc/kernelc/internal/base/errs"
	"github.com/kernelc/kernelc/internal/nvidia/cmdline"
)

// Link returns the plan that links some images. Of req, only Name, Arch, Emit
// and Options count. The result is filed under the given back end.
func (pl *Planner) Link(req Request, units [][]byte, backend Backend) (*Plan, error) {
	p := &Plan{
		Backend: backend.Name, Label: cmp.Or(req.Name, "linked"), Units: units,
		Job: cuda.Job{Name: "linked", Format: cmp.Or(req.Emit, cuda.Cubin), Options: slices.Clone(req.Options)},
	}
	var err error
	p.Job.Archs, err = targets(req.Arch, nil, cuda.Cubin)
	if err := cmp.Or(checkUnits(units), err, pl.check(p, backend)); err != nil {
		return nil, errs.Invalid(fmt.Errorf("%s: %w", p.Label, err))
	}
	// nvJitLink's own options read no file. Those that it hands on to another tool may.
	p.Options, _ = cmdline.Parse(req.Options) // the link reports an incomplete option
	handedOn := slices.DeleteFunc(slices.Clone(p.Options), func(o cmdline.Option) bool {
		return !strings.HasPrefix(o.Words[0], "-X") && o.Name != "ptxas-options"
	})
	p.Untracked, p.ID = handedOn.Opaque(), p.digest(p.Job.Options)
	return p, nil
}

func checkUnits(units [][]byte) error {
	if len(units) == 0 {
		return errors.New("there is nothing to link")
	}
	if i := slices.IndexFunc(units, func(unit []byte) bool { return len(unit) == 0 }); i >= 0 {
		return fmt.Errorf("unit %d is empty", i)
	}
	return nil
}
