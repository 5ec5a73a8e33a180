// Package goplugin runs plugins as separate processes, behind ordinary Go interfaces.
//
// protoc-gen-goplugin turns a .proto service into an interface and four functions.
// For most programs those are all there is:
//
//	// The plugin.
//	func main() { greetv1plugin.ServeGreeter(greeter{}) }
//
//	// The host.
//	greeter, plugin, err := greetv1plugin.LaunchGreeter(ctx, "./greeter-plugin")
//	if err != nil {
//		return err
//	}
//	defer plugin.Close()
//
// Version negotiation, mutual TLS, logs, crash reports and clean-up need no option.
// The protocol is hashicorp/go-plugin's, over gRPC, so either side can be built with that library.
//
// # Where to look
//
//   - Hosts: [Launch], [Plugin], [Adapters] for several versions, and [WithRestart].
//   - The process: [WithCommand], [WithEnv], [WithSHA256], [WithOutput] and [WithMemoryBudget].
//   - Plugins: [Serve], [Binding], [OnStart] and [OnShutdown].
//   - Calls back to the host: [WithHostServices] and [Host].
//   - Objects as arguments: [ShareService], [ShareReader] and [ShareWriter].
//   - Streams: [Iterate] and [Converse].
//   - Failures: [LaunchError], [VersionError], [CrashError], [PanicError], [ErrClosed] and [Sentinels].
//
// Other packages of this module find plugins (discovery), download them (install), confine them (sandbox),
// look after many at once (pluginset), and test them (goplugintest).
//
// [Client], [Method], [LaunchService], [Unimplemented] and the Call functions are for generated code.
package goplugin
