//go:build !windows

package convert

import (
	"io/fs"
	"syscall"
	"time"
)

// fileStat is what the Sys of package os points to.
type fileStat = syscall.Stat_t

// osInfo has the fields of the FileInfo of package os.
type osInfo struct {
	name    string
	size    int64
	mode    fs.FileMode
	modTime time.Time
	sys     fileStat
}

// fileIdentity is what a FileInfo of package os has beyond what its methods return.
type fileIdentity struct{}

func (*osInfo) identity() fileIdentity { return fileIdentity{} }

func (i *osInfo) set(form *fileForm, sys *fileStat, _ *fileIdentity) {
	*i = osInfo{name: form.Name, size: form.Size, mode: form.Mode, modTime: form.ModTime, sys: *sys}
}
