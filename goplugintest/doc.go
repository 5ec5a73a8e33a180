// Package goplugintest runs plugins in tests, and cleans up after them.
//
// [Launch] starts a [Program] and returns its client. An [InProcess] program needs
// no set-up, and suits a debugger. A [Subprocess] is the test binary run again, so
// it can exit or panic for real. Either way calls are serialized and cross a
// socket, host services and handles work, and [Plugin.Crash] ends the plugin on purpose.
// A [File] is a plugin that is already built, in any language.
//
// To test code that launches a plugin itself, give it the path from [Executable].
package goplugintest
