package turns

import (
	"context"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
)

// race runs tasks that each prepare, and then hold one core for a second if prepare
// says so. It returns the order in which they got it, and when the first did.
func race(t *testing.T, n int, prepare func(ctx context.Context, i int) (wants bool)) (order []int, first time.Duration, spent []time.Duration) {
	spent = make([]time.Duration, n)
	synctest.Test(t, func(t *testing.T) {
		core, start := make(chan struct{}, 1), time.Now()
		Each(t.Context(), n, 4, func(ctx context.Context, i int) {
			if prepare(ctx, i) {
				Take(ctx, func() { core <- struct{}{} })
				if order == nil {
					first = time.Since(start)
				}
				order = append(order, i)
				time.Sleep(time.Second)
				<-core
			}
			spent[i] = Spent(ctx)
		})
	})
	return order, first, spent
}

func TestTasksTakeTheirTurnsInOrderHoweverTheyArrive(t *testing.T) {
	order, _, spent := race(t, 7, func(_ context.Context, i int) bool {
		time.Sleep(time.Duration(7-i) * 10 * time.Millisecond)
		return i != 1
	})
	assert.Equal(t, []int{0, 2, 3, 4, 5, 6}, order)
	assert.Equal(t, 1010*time.Millisecond, spent[6], "its wait does not count")
}

func TestATaskThatIsStuckHoldsUpTheOthersOnlyBriefly(t *testing.T) {
	for _, yields := range []bool{false, true} {
		order, first, _ := race(t, 4, func(ctx context.Context, i int) bool {
			if i == 0 {
				if yields {
					Yield(ctx)
				}
				time.Sleep(time.Hour)
			}
			return true
		})
		assert.Equal(t, []int{1, 2, 3, 0}, order)
		assert.Equal(t, map[bool]time.Duration{false: patience}[yields], first)
	}
}

func TestACancelledTaskDoesNotWaitForItsTurn(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var line Line
		var ahead sync.WaitGroup
		first, _ := line.Join(t.Context())
		ahead.Go(func() { Take(first, func() { time.Sleep(time.Hour) }) })
		ctx, cancel := context.WithTimeout(t.Context(), time.Second)
		defer cancel()
		second, _ := line.Join(ctx)
		start := time.Now()
		Take(second, func() {})
		assert.Equal(t, time.Second, time.Since(start))
		ahead.Wait()
	})
}
