//go:build linux && (amd64 || arm64)

package supervisor

import (
	"encoding/binary"
	"slices"

	"golang.org/x/sys/unix"
)

// maxAttribute is the kernel's limit on an extended attribute, and on a list of their names.
const maxAttribute = 64 << 10

// form is how a call names its file.
type form int

const (
	byPath form = iota
	// byLink is a path whose last link is not followed.
	byLink
	byDescriptor
	// byDirectory is a descriptor, and a path that starts there.
	byDirectory
)

// fileOperation is a call that reaches a file's mode, owner, times, length or extended attributes.
type fileOperation struct {
	form form
	// flags is the index of the argument that has AT_ flags, or 0.
	flags int
	// reads means that the call changes nothing.
	reads bool
	// do makes the call on an O_PATH descriptor. next is the index of the argument after the file.
	do func(c *call, file, next int) (int, error)
}

// operate opens the file, checks where that very file lies, and then makes the call.
func (s *Supervisor) operate(c *call, operation fileOperation) (int, error) {
	file, err := c.target(operation)
	if err != nil {
		return 0, err
	}
	defer closeFD(file)
	where := locate(file)
	access := s.config.Access(where)
	switch kind := typeOf(file); {
	case operation.reads && !access.Read:
		return 0, unix.EOPNOTSUPP
	case operation.reads:
	case kind == unix.S_IFCHR || kind == unix.S_IFBLK: // A grant lets a plugin use a device, and not change it.
		return 0, unix.EROFS
	case !access.Write:
		s.refuseFile(where, "Write")
		return 0, unix.EROFS
	}
	if operation.form == byDirectory {
		return operation.do(c, file, 2)
	}
	return operation.do(c, file, 1)
}

func (c *call) target(operation fileOperation) (int, error) {
	var flags int
	if operation.flags != 0 {
		flags = c.integer(operation.flags)
	}
	if flags&^(unix.AT_SYMLINK_NOFOLLOW|unix.AT_EMPTY_PATH) != 0 {
		return 0, unix.EINVAL
	}
	dir, pathIndex := unix.AT_FDCWD, 0
	if operation.form == byDescriptor || operation.form == byDirectory {
		dir, pathIndex = c.integer(0), 1
	}
	// With a null path, utimensat and futimesat mean the descriptor itself.
	if operation.form == byDescriptor || operation.form == byDirectory && c.Args[pathIndex] == 0 {
		if dir < 0 {
			return 0, unix.EBADF
		}
		return c.resolve(dir, "", true)
	}
	path, err := c.text(pathIndex)
	if err != nil {
		return 0, err
	}
	if path == "" && flags&unix.AT_EMPTY_PATH == 0 {
		return 0, unix.ENOENT
	}
	return c.resolve(dir, path, operation.form != byLink && flags&unix.AT_SYMLINK_NOFOLLOW == 0)
}

// changeMode allows set-group-ID only for a directory, where the bit gives nobody a privilege.
func changeMode(c *call, file, next int) (int, error) {
	mode, kind := uint32(c.Args[next])&0o7777, typeOf(file)
	switch {
	case kind == unix.S_IFLNK:
		return 0, unix.EOPNOTSUPP
	case mode&unix.S_ISUID != 0, mode&unix.S_ISGID != 0 && kind != unix.S_IFDIR:
		return 0, unix.EPERM
	}
	return 0, unix.Chmod(descriptorPath(file), mode)
}

func changeOwner(c *call, file, next int) (int, error) {
	return 0, unix.Fchownat(file, "", c.integer(next), c.integer(next+1), unix.AT_EMPTY_PATH)
}

func truncate(c *call, file, next int) (int, error) {
	return 0, unix.Truncate(descriptorPath(file), int64(c.Args[next]))
}

// changeTimes takes the nanoseconds in the unit of a time's second field, or 0 if there is no such field.
func changeTimes(unit int64) func(c *call, file, next int) (int, error) {
	return func(c *call, file, next int) (int, error) {
		if c.Args[next] == 0 {
			return 0, unix.UtimesNanoAt(unix.AT_FDCWD, descriptorPath(file), nil, 0)
		}
		size := 16
		if unit == 0 {
			size = 8
		}
		raw, err := c.read(c.Args[next], 2*size)
		if err != nil {
			return 0, err
		}
		var times []unix.Timespec
		for fields := range slices.Chunk(raw, size) {
			fraction := int64(binary.NativeEndian.Uint64(fields[size-8:]))
			times = append(times, unix.Timespec{Sec: int64(binary.NativeEndian.Uint64(fields)), Nsec: unit * fraction})
		}
		return 0, unix.UtimesNanoAt(unix.AT_FDCWD, descriptorPath(file), times, 0)
	}
}

func setAttribute(c *call, file, next int) (int, error) {
	name, err := c.text(next)
	if err != nil {
		return 0, err
	}
	if c.Args[next+2] > maxAttribute {
		return 0, unix.E2BIG
	}
	value, err := c.read(c.Args[next+1], int(c.Args[next+2]))
	if err != nil {
		return 0, err
	}
	return 0, unix.Setxattr(descriptorPath(file), name, value, c.integer(next+3))
}

func removeAttribute(c *call, file, next int) (int, error) {
	name, err := c.text(next)
	if err != nil {
		return 0, err
	}
	return 0, unix.Removexattr(descriptorPath(file), name)
}

func getAttribute(c *call, file, next int) (int, error) {
	name, err := c.text(next)
	if err != nil {
		return 0, err
	}
	return c.fill(next+1, func(buffer []byte) (int, error) { return unix.Getxattr(descriptorPath(file), name, buffer) })
}

func listAttributes(c *call, file, next int) (int, error) {
	return c.fill(next, func(buffer []byte) (int, error) { return unix.Listxattr(descriptorPath(file), buffer) })
}

// fill writes what get returns to the buffer that two arguments describe. For a buffer with no
// room, the result is only the size.
func (c *call) fill(i int, get func([]byte) (int, error)) (int, error) {
	buffer := make([]byte, min(c.Args[i+1], maxAttribute))
	n, err := get(buffer)
	if err != nil || len(buffer) == 0 {
		return n, err
	}
	return n, c.write(c.Args[i], buffer[:n])
}
