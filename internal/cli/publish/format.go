package publish

import (
	"bufio"
	"bytes"
	"errors"
	"io"
	"os"
)

// format is what a file's first bytes say that it is.
type format int

const (
	data format = iota
	script
	elf
	machO
	portableExecutable
)

// formatOf takes a file that cannot be read for data. Packing that file reports the cause.
func formatOf(path string) format {
	file, err := os.Open(path)
	if err != nil {
		return data
	}
	defer file.Close() //nolint:errcheck // The file is only read.
	head := make([]byte, 8)
	if _, err := io.ReadFull(file, head); err != nil && !errors.Is(err, io.ErrUnexpectedEOF) {
		return data
	}
	starts := func(magic string) bool { return bytes.HasPrefix(head, []byte(magic)) }
	switch {
	case starts("#!"):
		return script
	case starts("\x7fELF"):
		return elf
	// A universal binary starts like a Java class, but goes on with a count that is lower than any
	// version of Java.
	case starts("\xcf\xfa\xed\xfe"), starts("\xca\xfe\xba\xbe\x00\x00\x00") && head[7] < 45:
		return machO
	case starts("MZ"):
		return portableExecutable
	}
	return data
}

func (f format) runsOn(goos string) bool {
	switch goos {
	case "windows":
		return f == portableExecutable
	case "darwin":
		return f == script || f == machO
	}
	return f == script || f == elf
}

// hasCRLF reports whether a script's first line ends in a carriage return.
func hasCRLF(path string) bool {
	file, err := os.Open(path)
	if err != nil {
		return false
	}
	defer file.Close()                               //nolint:errcheck // The file is only read.
	line, _ := bufio.NewReader(file).ReadSlice('\n') // A line with no end has no carriage return there.
	return bytes.HasSuffix(line, []byte("\r\n"))
}
