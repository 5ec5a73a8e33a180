// Package compat checks this checkout against the latest release, which it takes
// from the git history. It holds only tests, and make compat runs them.
//
// testdata/user is a module such as a user would write: a .proto, a plugin, and a
// host in the form of a test binary. The tests build that module with each runtime,
// so it may use only what the release has.
package compat
