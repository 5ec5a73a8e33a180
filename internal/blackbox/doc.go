// Package blackbox tests package goplugin through its public API, with real processes. The test
// binary is also the plugin: main_test.go chooses its behaviour, and harness_test.go launches it and
// fails a test that leaves a process, a descriptor or a goroutine behind.
package blackbox
