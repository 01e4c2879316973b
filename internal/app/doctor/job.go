package doctor

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"strconv"

	"github.com/kernelc/kernelc/internal/base/machine"
	"github.com/kernelc/kernelc/internal/base/stall"
	"github.com/kernelc/kernelc/mpi"
	"github.com/kernelc/kernelc/nvcc"
)

// jobTimeouts is how many probes' deadlines a job may take: starting MPI, the
// rank's own probe, the node's three stages, and gathering.
const jobTimeouts = 6

const settingsFact = "settings"

const jobRemedy = "check that every rank runs kernelc doctor --mpi and that a plain MPI program starts here; run kernelc doctor on the node alone"

// examineJob leaves MPI to a child, which stands in for this rank as it would behind a shell script.
func examineJob(ctx context.Context, opts Options) *Report {
	library := ask(ctx, request{Probe: probeLibrary, Options: opts}, os.Environ(), opts.Timeout)
	if checks := library.checks("mpi", libraryRemedy); count(checks, Fault) > 0 {
		if library.Absent {
			return newReport(examineNode(ctx, opts))
		}
		// The launcher ends all ranks when the first fails, so each is brief.
		return newReport(checks)
	}
	job := ask(ctx, request{Probe: probeJob, Options: opts}, os.Environ(), jobTimeouts*opts.Timeout)
	if checks := job.checks("job", jobRemedy); len(checks) > 0 {
		return newReport(append(library.Checks, checks...))
	}
	return job.Report
}

// A rank is what one process of a job has to say.
type rank struct {
	Host     string
	Node     string   // the world rank of its node's leader
	GPUs     []string // the UUIDs of those that it sees
	Facts    map[string]string
	Findings []Check // of its node, if it is the leader
}

func (e *exam) job(ctx context.Context) {
	c := Check{Name: "job"}
	job, err := e.join(ctx)
	if _, mismatched := errors.AsType[*mpi.MismatchError](err); mismatched {
		e.add(c.failure(err))
		return
	}
	if err == nil {
		e.findings.Report, err = e.gather(ctx, job)
	}
	if err != nil {
		e.add(c.failing(Fault, err.Error(), jobRemedy))
		return
	}
	e.finish() // A fault in Finalize must not cost the report.
	_ = job.Finalize(ctx)
}

// join starts MPI, and gives up on an MPI_Init that waits for ranks which never come.
func (e *exam) join(ctx context.Context) (*mpi.Job, error) {
	wait, cancel := context.WithTimeoutCause(context.WithoutCancel(ctx), e.Timeout, fmt.Errorf("MPI did not start within %v", e.Timeout))
	defer cancel()
	return stall.Await(wait, func() (*mpi.Job, error) { return mpi.Init(ctx, mpi.Config{Library: e.Settings.MPILib}) })
}

// gather returns the report on rank 0.
func (e *exam) gather(ctx context.Context, job *mpi.Job) (*Report, error) {
	world := job.World()
	node, err := world.Node(ctx)
	if err != nil {
		return nil, err
	}
	me := e.describeRank(ctx, job.Info())
	leader, err := node.Bcast(ctx, []byte(strconv.Itoa(world.Rank())), 0)
	if err != nil {
		return nil, err
	}
	me.Node = string(leader)
	if node.Rank() == 0 {
		me.Findings = examineNode(ctx, e.Options)
	}
	data, err := json.Marshal(me)
	if err != nil {
		return nil, err
	}
	parts, err := world.Gather(ctx, data, 0)
	if err != nil || world.Rank() != 0 {
		return nil, err
	}
	ranks := make([]rank, len(parts))
	for i, part := range parts {
		if err := json.Unmarshal(part, &ranks[i]); err != nil {
			return nil, fmt.Errorf("rank %d does not run this kernelc doctor: %w", i, err)
		}
	}
	return compare(ranks), nil
}

// describeRank notes what a launcher or a wrapper may set for each rank.
func (e *exam) describeRank(ctx context.Context, info mpi.Info) rank {
	path, _ := nvcc.Find(e.Settings.NVCC, os.Environ()) // The leader's check says why there is none.
	me := rank{Host: machine.Name(), Facts: map[string]string{
		"nvcc path":        cmp.Or(path, "none"),
		"mpi library path": info.Path,
		"mpi cuda enabled": strconv.FormatBool(info.CUDA.Enabled),
		settingsFact:       cmp.Or(e.SettingsError, "valid"),
	}}
	for _, dev := range ask(ctx, request{Probe: probeDriver, Options: e.Options}, os.Environ(), e.Timeout).Driver.Devices {
		me.GPUs = append(me.GPUs, dev.UUID)
	}
	return me
}
