// Package streams is the parent of the code that is generated for io's interfaces. It declares
// nothing itself.
package streams
