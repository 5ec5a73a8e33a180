package blackbox_test

import (
	"context"
	"testing"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/goplugin/goplugin"
)

// gRPC 1.82.1 to 1.84.0 deadlock when hundreds of calls fill a Unix socket in both
// directions. This test is why go.mod requires 1.85.0.
func TestHundredsOfCallersAtOnce(t *testing.T) {
	r := newRig(t)
	client, _ := r.launch("", goplugin.WithoutDirectLane())
	ctx, cancel := context.WithTimeout(r.ctx, time.Minute)
	defer cancel()
	req := &message{Data: make([]byte, 8<<10)}
	var callers errgroup.Group
	for range 600 {
		callers.Go(func() (err error) {
			for i := 0; i < 3 && err == nil; i++ {
				_, err = client.Do(ctx, req)
			}
			return err
		})
	}
	if err := callers.Wait(); err != nil {
		t.Fatalf("with 600 callers, a call failed: %v", err)
	}
}
