package private

import (
	"fmt"
	"os"
	"unsafe"

	"golang.org/x/sys/windows"
)

// Mkdir makes a new private directory. What is made in the directory inherits its list.
func Mkdir(path string) error {
	name, attributes, err := prepare(path, "OICI")
	if err == nil {
		err = windows.CreateDirectory(name, attributes)
	}
	if err != nil {
		return &os.PathError{Op: "mkdir", Path: path, Err: err}
	}
	return nil
}

func create(path string) (*os.File, error) {
	var file windows.Handle
	name, attributes, err := prepare(path, "")
	if err == nil {
		file, err = windows.CreateFile(name, windows.GENERIC_WRITE, 0, attributes, windows.CREATE_NEW, windows.FILE_ATTRIBUTE_NORMAL, 0)
	}
	if err != nil {
		return nil, &os.PathError{Op: "open", Path: path, Err: err}
	}
	return os.NewFile(uintptr(file), path), nil
}

// prepare returns the arguments that create a path for this user and the system alone.
// The list is there from the start, so that nobody can open the path before the list applies.
func prepare(path, inheritance string) (*uint16, *windows.SecurityAttributes, error) {
	user, err := windows.GetCurrentProcessToken().GetTokenUser()
	if err != nil {
		return nil, nil, err
	}
	// P keeps the parent's entries out, and FA is full access.
	descriptor, err := windows.SecurityDescriptorFromString(fmt.Sprintf("D:P(A;%[1]s;FA;;;SY)(A;%[1]s;FA;;;%[2]s)", inheritance, user.User.Sid))
	if err != nil {
		return nil, nil, err
	}
	name, err := windows.UTF16PtrFromString(path)
	return name, &windows.SecurityAttributes{Length: uint32(unsafe.Sizeof(windows.SecurityAttributes{})), SecurityDescriptor: descriptor}, err
}

// Admit opens a directory from [Mkdir], and all that is in it, to the user of a token too.
func Admit(dir string, token windows.Token) error {
	user, err := token.GetTokenUser()
	if err != nil {
		return err
	}
	descriptor, err := windows.GetNamedSecurityInfo(dir, windows.SE_FILE_OBJECT, windows.DACL_SECURITY_INFORMATION)
	if err != nil {
		return err
	}
	wider, err := windows.SecurityDescriptorFromString(fmt.Sprintf("%s(A;OICI;FA;;;%s)", descriptor, user.User.Sid))
	if err != nil {
		return err
	}
	list, _, err := wider.DACL()
	if err != nil {
		return err
	}
	const parts = windows.DACL_SECURITY_INFORMATION | windows.PROTECTED_DACL_SECURITY_INFORMATION
	return windows.SetNamedSecurityInfo(dir, windows.SE_FILE_OBJECT, parts, nil, nil, list, nil)
}
