package main

import (
	"context"

	greetv1 "example.com/hello/gen/greet/v1"
)

func (greeter) Countdown(ctx context.Context, req *greetv1.CountdownRequest, send func(*greetv1.CountdownResponse) error) error {
	for n := req.GetFrom(); n > 0; n-- {
		if err := send(&greetv1.CountdownResponse{Number: n}); err != nil {
			return err
		}
	}
	return nil
}
