// Package behaviour is one suite of tests that runs against a plugin in each
// language, so that the runtimes cannot drift apart.
//
// The contract is proto/behaviour/v1/behaviour.proto. [Actor] implements it in Go,
// for the reference plugin and for the host. What a call means is tested twice, on gRPC alone and
// on lanes, and random calls must end alike on both. To test one language:
//
//	go test ./internal/behaviour -run '/^typescript$'
package behaviour
