package convert

import (
	"sync"
	"syscall"
)

// fileStat is what the Sys of package os points to.
type fileStat = syscall.Win32FileAttributeData

// osInfo has the fields of the FileInfo of package os.
type osInfo struct {
	name                                        string
	FileAttributes                              uint32
	CreationTime, LastAccessTime, LastWriteTime syscall.Filetime
	FileSizeHigh, FileSizeLow                   uint32
	ReparseTag, filetype                        uint32
	sync.Mutex
	// path is empty once the next three are known.
	path              string
	vol, idxhi, idxlo uint32
	appendNameToPath  bool
}

// fileIdentity is what a FileInfo of package os has beyond what its methods return.
type fileIdentity struct {
	reparseTag, fileType, volume, high, low uint32
	// pathLength is zero unless the file could not be opened, and so is the same as no other.
	pathLength uint32
}

func (i *osInfo) identity() fileIdentity {
	i.Lock()
	defer i.Unlock()
	return fileIdentity{i.ReparseTag, i.filetype, i.vol, i.idxhi, i.idxlo, uint32(len(i.path))}
}

func (i *osInfo) set(form *fileForm, sys *fileStat, id *fileIdentity) {
	*i = osInfo{
		name: form.Name, FileAttributes: sys.FileAttributes,
		CreationTime: sys.CreationTime, LastAccessTime: sys.LastAccessTime, LastWriteTime: sys.LastWriteTime,
		FileSizeHigh: sys.FileSizeHigh, FileSizeLow: sys.FileSizeLow,
		ReparseTag: id.reparseTag, filetype: id.fileType, vol: id.volume, idxhi: id.high, idxlo: id.low,
	}
	if id.pathLength != 0 {
		i.path = "\x00" // No file has this path, and the other side must not choose one for us to open.
	}
}
