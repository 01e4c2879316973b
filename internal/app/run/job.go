package run

import (
	"context"
	"errors"

	"github.com/kernelc/kernelc/cache"
	"github.com/kernelc/kernelc/cache/remote"
	"github.com/kernelc/kernelc/internal/app/jobenv"
)

// checkJobServer hides the server of kernelcd --job from a program that cannot
// reach it. Each call of the drop-in nvcc would otherwise wait for it anew, and none could warn.
func checkJobServer(ctx context.Context, env *Environment) error {
	s := env.Settings
	if len(s.JobURLs) == 0 {
		return nil
	}
	client, err := remote.New(remote.Config{URL: s.JobURLs[0], OtherURLs: s.JobURLs[1:], Token: s.JobToken, Pin: s.JobPin})
	if err == nil {
		defer client.Close()
		_, err = client.Get(ctx, cache.Key{})
	}
	if err != nil && !errors.Is(err, cache.ErrNotFound) {
		s.Logger().WarnContext(ctx, "going on without the job's server", "error", err)
		env.list = jobenv.Remove(env.list)
		env.Settings.JobURLs = nil
	}
	return nil
}
