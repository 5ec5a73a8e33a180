// The floor of a launch: a Go program that prints a line.
package main

import "os"

func main() {
	if _, err := os.Stdout.WriteString("ready\n"); err != nil {
		os.Exit(1)
	}
}
