// Host is the least program that links the trampoline.
package main

import _ "github.com/goplugin/goplugin/internal/sandbox/trampoline"

func main() {}
