// Hog keeps one core busy until its stdin is closed.
package main

import (
	"io"
	"os"
)

func main() {
	go func() {
		_, _ = io.Copy(io.Discard, os.Stdin) // An error ends the wait too.
		os.Exit(0)
	}()
	for { //nolint:revive,staticcheck // Spinning is this program's job.
	}
}
