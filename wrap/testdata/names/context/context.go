// Package context is named like one that generated code imports.
package context

type Context struct{ Name string }
