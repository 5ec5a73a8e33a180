// This program only prints a line. The time to run it is the lower bound for a launch.
package main

import "os"

func main() {
	if _, err := os.Stdout.WriteString("ready\n"); err != nil {
		os.Exit(1)
	}
}
