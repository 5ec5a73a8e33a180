// Package discovery finds installed plugins, chooses among their versions, and pins
// them with a lock file.
//
// A [Finder] looks only in the directories that it is given, and never runs a file.
// Each directory may hold either layout, or both:
//
//	acme-store                 the plugin "store", given the prefix "acme-"
//	acme-store_v1.2.0          the same, with a version
//	example.com/acme/store/1.2.0/linux_amd64/acme-store
//	                           "example.com/acme/store", as in Terraform's filesystem mirror
package discovery
