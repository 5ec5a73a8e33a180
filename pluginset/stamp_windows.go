package pluginset

import (
	"os"
	"unsafe"

	"golang.org/x/sys/windows"
)

// changeTime returns 0 for a file that cannot be read.
func changeTime(path string) int64 {
	file, err := os.Open(path)
	if err != nil {
		return 0
	}
	defer func() { _ = file.Close() }() // It is only read.
	// This is FILE_BASIC_INFO.
	var info struct{ created, accessed, written, changed, attributes int64 }
	buffer, size := (*byte)(unsafe.Pointer(&info)), uint32(unsafe.Sizeof(info))
	err = windows.GetFileInformationByHandleEx(windows.Handle(file.Fd()), windows.FileBasicInfo, buffer, size)
	if err != nil {
		return 0
	}
	return info.changed
}
