package fault

import (
	"os"
	"testing"
)

func TestDescribeExit(t *testing.T) {
	for code, want := range map[int64]string{
		-1:          "exit status unknown",
		0:           "exit status 0",
		9009:        "exit status 9009",
		3221225477:  "exit status 0xC0000005: access violation",
		-1073741819: "exit status 0xC0000005: access violation",
		0x80070002:  "exit status 0x80070002",
	} {
		if got := DescribeExit(int(code), nil); got != want {
			t.Errorf("DescribeExit(%d, nil) = %q, want %q", code, got, want)
		}
	}
	if got, want := DescribeExit(-1, os.Kill), "signal: killed"; got != want {
		t.Errorf("DescribeExit(-1, os.Kill) = %q, want %q", got, want)
	}
}
