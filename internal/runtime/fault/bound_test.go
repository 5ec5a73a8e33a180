package fault

import (
	"strings"
	"testing"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/goplugin/goplugin/internal/runtime/memory"
)

func TestUnreadErrorsStayWithinTheBudget(t *testing.T) {
	budget := memory.NewBudget(1 << 20)
	outbox := budget.NewOutbox()
	long := status.Error(codes.NotFound, strings.Repeat("x", 50<<10))
	var waiting int
	err := Fit(long, 0, outbox)
	for status.Code(err) == codes.NotFound && waiting < 100 {
		waiting++
		err = Fit(long, 0, outbox)
	}
	if waiting == 0 || waiting > 20 || len(err.Error()) > smallError || !strings.Contains(err.Error(), "memory budget") {
		t.Errorf("%d errors of 50 KiB wait in a budget of 1 MiB, and the next is %.200q", waiting, err)
	}
	budget.Take(budget.Limit() - budget.Used())
	err = Fit(status.Error(codes.NotFound, "short"), 0, outbox)
	if status.Code(err) != codes.NotFound {
		t.Errorf("a short error while the budget is full: got %v, want it unchanged", err)
	}
}
