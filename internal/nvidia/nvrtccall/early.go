package nvrtccall

import (
	"context"

	"github.com/kernelc/kernelc/cuda"
)

type earlyKey struct{}

// WithEarly returns a context for one call. If the call is compiled, deliver may get its
// output as soon as NVRTC has finished, so that the program need not wait while the
// entry is made and stored. deliver must not change the output.
func WithEarly(ctx context.Context, deliver func(*cuda.Output)) context.Context {
	return context.WithValue(ctx, earlyKey{}, deliver)
}

// Early returns the function that was given to WithEarly, or nil.
func Early(ctx context.Context) func(*cuda.Output) {
	deliver, _ := ctx.Value(earlyKey{}).(func(*cuda.Output))
	return deliver
}
