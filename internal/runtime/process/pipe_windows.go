package process

import (
	"crypto/rand"
	"os"

	"golang.org/x/sys/windows"
)

// pipeBuffer is what Linux gives a pipe. Windows' own 4 KiB would make a child wait for the host after a few lines.
const pipeBuffer = 64 << 10

// NewOutputPipe returns a pipe whose read end has deadlines, as [Drain] needs.
//
// A read from [os.Pipe] cannot be given up here, so this is a named pipe that is read with overlapped I/O.
// Its one instance is connected at once, which leaves nothing for another process to open.
func NewOutputPipe() (r, w *os.File, err error) {
	name := `\\.\pipe\goplugin-` + rand.Text()
	path, err := windows.UTF16PtrFromString(name)
	if err != nil {
		return nil, nil, err
	}
	reader, err := windows.CreateNamedPipe(path,
		windows.PIPE_ACCESS_INBOUND|windows.FILE_FLAG_OVERLAPPED|windows.FILE_FLAG_FIRST_PIPE_INSTANCE,
		windows.PIPE_TYPE_BYTE|windows.PIPE_REJECT_REMOTE_CLIENTS, 1, pipeBuffer, pipeBuffer, 0, nil)
	if err != nil {
		return nil, nil, os.NewSyscallError("CreateNamedPipe", err)
	}
	// The child's end is not overlapped, since few programs can write to such a handle.
	// Some runtimes, such as Node's, read the attributes of their standard streams.
	writer, err := windows.CreateFile(path, windows.GENERIC_WRITE|windows.FILE_READ_ATTRIBUTES, 0, nil, windows.OPEN_EXISTING, 0, 0)
	if err != nil {
		_ = windows.CloseHandle(reader) // Nothing was read.
		return nil, nil, &os.PathError{Op: "open", Path: name, Err: err}
	}
	return os.NewFile(uintptr(reader), name), os.NewFile(uintptr(writer), name), nil
}

func newPipe() (r, w *os.File, err error) { return os.Pipe() }
