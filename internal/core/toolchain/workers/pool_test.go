package workers

import (
	"context"
	"log/slog"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"

	"github.com/kernelc/kernelc/cuda"
	"github.com/kernelc/kernelc/internal/core/toolchain"
	"github.com/kernelc/kernelc/internal/testkit/testenv"
)

// A slowTool takes a second for each task.
type slowTool struct{ toolchain.Tool }

func (slowTool) Blueprint() toolchain.Blueprint { return toolchain.Blueprint{} }

func (slowTool) Describe() (string, []string, error) { return "", nil, nil }

func (slowTool) Run(context.Context, toolchain.Task) (*cuda.Output, error) {
	time.Sleep(time.Second)
	return new(cuda.Output), nil
}

func TestOnlyABatchThatLosesForWantOfWorkersSaysSoAndOnlyOnce(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		log := new(testenv.Journal)
		p := &Pool{Used: func(int64) {}, Log: slog.New(slog.NewTextHandler(log, nil))}
		warningsAfter := func(tasks int) int {
			var batch sync.WaitGroup
			for range tasks {
				batch.Go(func() {
					_, err := p.Run(t.Context(), &toolchain.Toolchain{Tool: slowTool{}}, toolchain.Task{})
					assert.NoError(t, err)
				})
			}
			batch.Wait()
			return strings.Count(log.String(), "compiler.OfferWorker")
		}
		for range 5 {
			assert.Zero(t, warningsAfter(1))
		}
		assert.Equal(t, 1, warningsAfter(8))
		assert.Equal(t, 1, warningsAfter(8))
	})
}
