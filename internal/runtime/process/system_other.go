//go:build !linux || goplugin_portable

package process

import "os"

// pin can only hash the file before its path is run.
func (a *attempt) pin() error { return verifyInPlace(a.Path, a.SHA256) }

func outputPipe(Config, string) (r, w *os.File, err error) { return NewOutputPipe() }

// Reopen returns nil: only on Linux can a later host read a child's output.
func Reopen(string, Sink, Sink) *Output { return nil }
