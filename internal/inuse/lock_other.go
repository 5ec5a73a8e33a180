//go:build !unix || aix

package inuse

import "os"

// lock does nothing. Windows runs no script as a plugin, and there an open file could not
// be replaced.
func lock(string, bool) (_ *os.File, busy bool) { return nil, false }
