package main

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"time"
)

// launcher returns a function that makes a command a job of Open MPI, which must
// be allowed more ranks than cores and need not look for a network.
func (l *lab) launcher() (job func(ranks int, argv ...string) []string) {
	mpirun := l.tool("openmpi5", "mpirun")
	return func(ranks int, argv ...string) []string {
		return slices.Concat([]string{
			mpirun, "--allow-run-as-root", "--oversubscribe", "--bind-to", "none",
			"--mca", "pml", "ob1", "--mca", "btl", "self,vader", "-n", strconv.Itoa(ranks),
		}, argv)
	}
}

func coldRanks(ctx context.Context, l *lab) {
	ranks, kernels := 16, 8
	if l.quick {
		ranks, kernels = 4, 2
	}
	job := l.launcher()
	manifest, values, nvcc := l.variants(kernels)
	warm := job(ranks, l.kernelc, "warm", "--mpi", "--json", manifest)
	medians := race(l.rounds(3),
		func() time.Duration { return l.warmIn(ctx, l.emptyCache(), kernels, warm...) },
		l.process(ctx, nil, job(ranks, "sh", "-ec", "for v in "+strings.Join(values, " ")+"; do "+nvcc+"; done")...))
	l.add(row{fmt.Sprintf("Cold start of %d MPI ranks and %d kernels", ranks, kernels), "nvcc in each rank", medians[0], medians[1], timesAsFast(8)})
}

// waitingRanks takes the compile's time from the leader's log, so that the start
// of the job does not count.
func waitingRanks(ctx context.Context, l *lab) {
	job := l.launcher()
	compile := func(ranks int) trial {
		return func() time.Duration {
			env := []string{"KERNELC_CACHE_DIR=" + l.path("cache"), "KERNELC_LOG=info"}
			argv := job(ranks, l.kernelc, "warm", "--mpi", "--arch", arch, l.testdata("reduce_cub.cu"))
			log, err := l.command(ctx, env, argv...).CombinedOutput()
			_, took, found := strings.Cut(string(log), " took=")
			if err != nil || !found {
				check(errors.Join(fmt.Errorf("no compile was logged: %s", log), err))
			}
			return must(time.ParseDuration(strings.Fields(took)[0]))
		}
	}
	medians := race(l.rounds(9), compile(8), compile(1))
	l.add(row{"A CUB compile while 8 MPI ranks wait for it", "the same in a job of one rank", medians[0], medians[1], atMost(1.1)})
}
