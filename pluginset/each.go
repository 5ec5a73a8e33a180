package pluginset

import (
	"context"

	"golang.org/x/sync/errgroup"
)

// Result is what one plugin gave to [Each].
type Result[R any] struct {
	Name  string
	Value R
	// Err is the function's error, or the reason why the plugin did not start.
	Err error
}

// Each starts every plugin of the set and calls a function with its client, all side by side, or
// as many at once as [Config.MaxLive] allows. It returns when all have, with the results in the order of [Set.Names].
func Each[T, R any](ctx context.Context, set *Set[T], call func(ctx context.Context, name string, client T) (R, error)) []Result[R] {
	names := set.Names()
	results := make([]Result[R], len(names))
	var calls errgroup.Group
	if limit := set.config.MaxLive; limit > 0 && mustNotWait(ctx) {
		calls.SetLimit(limit) // The room would let every plugin in at once.
	}
	for i, name := range names {
		result := &results[i]
		result.Name = name
		calls.Go(func() error {
			running, release, err := set.occupy(ctx, name)
			if result.Err = err; err == nil {
				defer release()
				result.Value, result.Err = call(holdingAPlace(ctx), name, running.client)
			}
			return nil
		})
	}
	_ = calls.Wait() // The errors are in the results.
	return results
}
