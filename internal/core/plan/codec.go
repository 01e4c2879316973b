package plan

import (
	"github.com/kernelc/kernelc/cuda"
	"github.com/kernelc/kernelc/internal/base/wire"
	"github.com/kernelc/kernelc/internal/nvidia/cmdline"
	"github.com/kernelc/kernelc/internal/nvidia/nvrtccall"
)

// Encode returns a request's plans as they travel to the rank that compiles:
//
//	plans = list(plan)
//	plan  = digest (ID) { bytes } { list(bytes) } bytes (source)
//	        list(bytes bytes) (headers) bool (read options) int int int (likeness)
//
// The version is that of package collective's messages. A link never travels,
// and the rank that compiles chooses the CPUs.
func Encode(plans []*Plan) []byte {
	return wire.Encode(0, func(c *wire.Coder) { wire.Slice(c, &plans, code) })
}

// Decode is the inverse of Encode. It returns at least one plan, or an error.
func Decode(data []byte) (plans []*Plan, err error) {
	if wire.Decode(data, func(c *wire.Coder) { wire.Slice(c, &plans, code) }) != nil || len(plans) == 0 {
		return nil, wire.ErrMalformed
	}
	for _, p := range plans {
		if p.Job.Format != nvrtccall.Format {
			p.Options, _ = cmdline.Parse(p.Job.Options) // they were whole when the plan was made
		} else if p.Call, err = nvrtccall.Parse(p.Job.Options); err != nil {
			return nil, wire.ErrMalformed
		}
	}
	return plans, nil
}

func code(c *wire.Coder, plan **Plan) {
	if *plan == nil {
		*plan = new(Plan)
	}
	p := *plan
	c.Digest(&p.ID)
	c.String(&p.Backend)
	c.String(&p.Label)
	c.String(&p.Untracked)
	CodeJob(c, &p.Job)
	c.Bool(&p.ReadOptions)
	p.Likeness.Code(c)
}

// CodeJob codes all of a job but its CPUs, for another rank or a worker.
func CodeJob(c *wire.Coder, job *cuda.Job) {
	for _, text := range []*string{&job.Dir, &job.File, &job.Name, &job.SourcePath, (*string)(&job.Format)} {
		c.String(text)
	}
	for _, list := range []*[]string{&job.Include, &job.SystemInclude, &job.Forced, &job.Defines, &job.Options, &job.Names, &job.Archs} {
		c.Strings(list)
	}
	c.Bytes(&job.Source)
	wire.Map(c, &job.Headers, (*wire.Coder).Bytes)
}
