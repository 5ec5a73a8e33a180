package pluginset

import (
	"context"
	"errors"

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
// as many at once as [Config.MaxLive] allows. It returns when every function has returned, with the
// results in the order of [Set.Names].
func Each[T, R any](
	ctx context.Context, set *Set[T], call func(ctx context.Context, name string, client T) (R, error),
) []Result[R] {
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
			result.Value, result.Err = callOne(ctx, set, name, call)
			return nil
		})
	}
	_ = calls.Wait() // The errors are in the results.
	return results
}

func callOne[T, R any](
	ctx context.Context, set *Set[T], name string, call func(context.Context, string, T) (R, error),
) (value R, _ error) {
	if call == nil {
		return value, errors.New("pluginset.Each was given a nil function")
	}
	running, release, err := set.occupy(ctx, name)
	if err != nil {
		return value, err
	}
	defer release()
	ctx, letGo := holdingAPlace(ctx)
	defer letGo()
	return call(ctx, name, running.client)
}
