package conform

import (
	"errors"
	"os"
)

// The checks that need these functions are skipped on Windows.

func sendSIGTERM(int) {}

func inodeOf(*os.File) (uint64, error) { return 0, errors.ErrUnsupported }
