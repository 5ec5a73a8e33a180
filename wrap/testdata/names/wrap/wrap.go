// Package client is named like a generated type, and its directory like an import.
package client

// Context is named like a type of another package.
type Context struct{ Number int }
